"""Approximate nearest-neighbor search for large galleries."""
