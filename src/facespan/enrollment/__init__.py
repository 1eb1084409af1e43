"""Enrollment of faces as samples, with the checks that keep other people out."""
