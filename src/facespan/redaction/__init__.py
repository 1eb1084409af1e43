"""Redacted copies of images and videos, in which faces are masked."""

from facespan.redaction.records import RedactionResult, ReviewItem
from facespan.redaction.redactor import Redactor, redact_files
from facespan.redaction.selection import PersonSelection
from facespan.redaction.styles import Style

__all__ = ["PersonSelection", "RedactionResult", "Redactor", "ReviewItem", "Style", "redact_files"]
