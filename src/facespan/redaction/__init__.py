"""Redacted copies of images and videos: `finding` computes masks, and `rendering` fills them."""

from facespan.redaction.records import RedactionResult, ReviewItem
from facespan.redaction.redactor import redact_files
from facespan.redaction.rendering import Style

__all__ = ["RedactionResult", "ReviewItem", "Style", "redact_files"]
