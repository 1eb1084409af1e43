"""Validation and serialization of the JSON metadata of a person."""

import json
from typing import Any

from facespan.errors import UsageError

Metadata = dict[str, Any]

MAX_METADATA_BYTES = 16 << 10  # a backup chunk of people stays below its size limit
MAX_METADATA_DEPTH = 32


def encode_metadata(metadata: Metadata) -> str | None:
    """Validate metadata and encode it as ASCII JSON, which every backend stores; None if empty."""
    if not isinstance(metadata, dict):
        raise UsageError(f"metadata must be a JSON object, not {type(metadata).__name__}")
    _check_structure(metadata, 1)
    try:
        text = json.dumps(metadata, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise UsageError(f"metadata must contain only JSON values: {error}") from error
    if len(text) > MAX_METADATA_BYTES:
        raise UsageError(
            f"metadata of {len(text):,} bytes exceeds the limit of {MAX_METADATA_BYTES:,}"
        )
    return text if metadata else None


def decode_metadata(text: str | None) -> Metadata:
    return dict(json.loads(text)) if text else {}


def _check_structure(value: object, depth: int) -> None:
    """Reject deep nesting, and keys that JSON would silently convert to strings."""
    if not isinstance(value, dict | list | tuple):
        return
    if depth > MAX_METADATA_DEPTH:
        raise UsageError(f"metadata is nested more than {MAX_METADATA_DEPTH} levels deep")
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        raise UsageError("metadata keys must be strings")
    for item in value.values() if isinstance(value, dict) else value:
        _check_structure(item, depth + 1)
