"""Persistence of people, samples, scoring models and indexed files.

This is the only package that holds a database connection or contains SQL.
"""

from facespan.storage.backends.base import ReadOnlyError

__all__ = ["ReadOnlyError"]
