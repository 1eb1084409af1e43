"""Mask files: JSON that a person can edit."""

import json
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from facespan.atomic_write import atomic_write, create_parent_directory
from facespan.errors import DataError
from facespan.media.sources.source import Source
from facespan.redaction.masks import FileMasks, Mask, StrictModel

_MAX_FILE_BYTES = 256 << 20
_CAUSES = {
    "extra_forbidden": "is not a known key",
    "missing": "is missing",
    "model_type": "must be an object",
    "tuple_type": "must be a list",
    "too_short": "must not be empty",
    "bool_type": "must be true or false",
    "string_pattern_mismatch": "must be 64 hexadecimal digits",
}


class MaskDocument(StrictModel):
    """The content of a mask file."""

    format: Literal[1] = 1
    files: tuple[FileMasks, ...]


class MaskFile:
    """A validated mask file, in which each input finds its masks."""

    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                document = parse_mask_document(file.read(_MAX_FILE_BYTES + 1))
        except (OSError, DataError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DataError(f"cannot use the mask file {path}: {cause}") from None
        self._path = path
        self._by_path: dict[str, list[FileMasks]] = defaultdict(list)
        self._by_digest: dict[str | None, list[FileMasks]] = defaultdict(list)
        for entry in document.files:
            # The working directory is a fallback, for a path that was copied from a command.
            paths = (path.parent / entry.file, entry.file)
            forms = (unicodedata.normalize(form, str(p)) for p in paths for form in ("NFC", "NFD"))
            if found := next(filter(os.path.lexists, [str(paths[0]), *forms]), None):
                self._by_path[os.path.realpath(found)].append(entry)
            self._by_digest[entry.sha256 and entry.sha256.lower()].append(entry)

    def find_entry(self, source: Source) -> FileMasks:
        """Return the entry with the path of `source`, or else with its content."""
        is_file = isinstance(source.content, Path)
        listed = self._by_path.get(os.path.realpath(source.file or ""), []) if is_file else []
        digest = source.compute_digest().hex()
        entries = [each for each in listed if (each.sha256 or digest).lower() == digest]
        if not (entries := entries or self._by_digest.get(digest, [])):
            raise DataError(
                f"the sha256 in {self._path} differs: the file changed after its masks were found"
                if listed
                else f"{self._path} does not list this file; paths start at its directory"
            )
        if any(each.masks != entries[0].masks for each in entries[1:]):
            raise DataError(f"{self._path} lists this file more than once, with different masks")
        return entries[0]


def parse_mask_document(content: bytes) -> MaskDocument:
    """Decode and validate a mask file; a `DataError` names the key and the cause."""
    if len(content) > _MAX_FILE_BYTES:
        raise DataError(f"it is over {_MAX_FILE_BYTES:,} bytes")
    try:
        data = json.loads(content, object_pairs_hook=_create_object)
    except UnicodeDecodeError:
        raise DataError("it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"it is not valid JSON: {error}") from None
    try:
        return MaskDocument.model_validate(data)
    except ValidationError as error:
        # A misspelled key is also a missing one, but the misspelling is the cause.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in first["loc"])[1:]
        message = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        value = "" if isinstance(first["input"], dict) else f", got {first['input']!r:.80}"
        cause = _CAUSES.get(first["type"], message)
        raise DataError(f"{key or 'the document'!r:.200} {cause}{value}") from None


def format_mask_file(entries: Iterable[FileMasks]) -> str:
    """Return the text of a mask file, with one keyframe on each line."""

    def format_object(model: FileMasks | Mask, key: str, items: Iterable[str], indent: str) -> str:
        fields = model.model_dump(exclude={key}, exclude_none=True)
        lines = ",".join(f"\n{indent}  {item}" for item in items)
        return f'{json.dumps(fields, ensure_ascii=False)[:-1]}, "{key}": [{lines}\n{indent}]}}'

    def format_mask(mask: Mask) -> str:
        lines = (json.dumps(each.model_dump(exclude_none=True)) for each in mask.keyframes)
        return format_object(mask, "keyframes", lines, "    ")

    files = (format_object(e, "masks", map(format_mask, e.masks), "  ") for e in entries)
    return '{"format": 1, "files": [\n  ' + ",\n  ".join(files) + "\n]}\n"


def write_mask_file(path: Path, entries: Iterable[FileMasks]) -> None:
    """Write a mask file atomically. Relative paths become relative to its directory."""

    def rebase_path(entry: FileMasks) -> FileMasks:
        if Path(entry.file).anchor or not os.path.lexists(entry.file):
            return entry
        file = os.path.relpath(entry.file, os.path.realpath(path.parent))
        return entry.model_copy(update={"file": Path(file).as_posix()})

    create_parent_directory(path)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(format_mask_file(map(rebase_path, entries)), "utf-8", "replace")


def _create_object(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, whose earlier value a JSON parser would discard."""
    if len(result := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise DataError(f"the key {key!r:.80} occurs twice in one object")
    return result
