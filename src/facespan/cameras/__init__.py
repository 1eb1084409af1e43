"""Supervised live sources, their events and attendance."""
