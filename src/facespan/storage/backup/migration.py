"""Conversion of the JSON members of an older backup to the current version, as they are read."""

from collections.abc import Callable
from functools import partial
from typing import Any

from facespan.storage.backup.schema import BACKUP_VERSION

_Document = dict[str, Any]


def _add_null_column(key: str, chunk: _Document) -> _Document:
    ids = chunk.get("id")
    return chunk | {key: [None] * len(ids) if isinstance(ids, list) else []}


# The conversions that produce each version from the previous one, by table name or "manifest".
# They run before validation, so they must accept any JSON object.
_MIGRATIONS: dict[int, dict[str, Callable[[_Document], _Document]]] = {
    2: {
        "people": partial(_add_null_column, "metadata"),
        "samples": partial(_add_null_column, "quality"),
    },
    3: {"labels": partial(_add_null_column, "xmp_names")},
}


def migrate_document(document: object, kind: str, version: int) -> object:
    """Convert an unvalidated JSON member of `version`. `kind` is its table, or "manifest"."""
    for target_version in range(max(version, 1) + 1, BACKUP_VERSION + 1):
        if isinstance(document, dict) and (convert := _MIGRATIONS[target_version].get(kind)):
            document = convert(document)
    return document
