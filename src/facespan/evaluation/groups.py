"""Reads the user's assignment of people and files to groups, for the breakdown of errors.

person,site,glasses
Ada,north,no
"""

import csv
import io
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from facespan.engines.settings import PathLike
from facespan.errors import DataError
from facespan.evaluation.dataset import LabeledFile
from facespan.evaluation.splits import matches_any_pattern

QUALITY_ATTRIBUTE = "quality"
UNASSIGNED_GROUP = "(none)"
MAX_BYTES = 1 << 26
MAX_ATTRIBUTE_COUNT = 50
MAX_GROUP_COUNT = 200  # per attribute
MAX_PATTERN_COUNT = 200  # each is compared with every file

FileGroups = Mapping[str, Mapping[str, str]]
"""The group of each file, by attribute."""

_KEY_COLUMNS = "person", "name", "file", "path"
_DELIMITERS = ",;\t|"


class _Row(NamedTuple):
    location: str
    key: str
    groups: Mapping[str, str]


def load_groups(
    source: PathLike | Mapping[str, Mapping[str, object]], files: Sequence[LabeledFile]
) -> tuple[FileGroups, list[str]]:
    """Assign the files of a dataset to groups.

    `source` is a UTF-8 CSV file or ``{attribute: {key: group}}``, where a key is a person's name,
    the end of a path or a glob pattern. The keys that match no file are also returned.
    """
    name = "groups" if isinstance(source, Mapping) else os.fspath(source)
    try:
        if not isinstance(source, Mapping):
            return _assign_groups(list(_read_rows(Path(source))), files)
        rows = [
            _Row(f"key {key!r}", _normalize_text(key), {attribute: _normalize_text(group)})
            for attribute, group_by_key in source.items()
            for key, group in group_by_key.items()
        ]
        return _assign_groups(rows, files)
    except OSError as error:
        raise DataError(f"{name}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise DataError(
            f"{name}: the encoding must be UTF-8 ({error.reason});"
            ' in a spreadsheet program, save the file as "CSV UTF-8"'
        ) from error
    except (DataError, csv.Error) as error:
        raise DataError(f"{name}: {error}") from error


def _normalize_text(value: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(value)).replace("\u200b", "").split())


def _read_rows(path: Path) -> Iterator[_Row]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise DataError(f"the file size exceeds the limit of {MAX_BYTES >> 20} MiB")
    lines = io.StringIO(content.decode("utf-8-sig"), newline=None).readlines()
    header_index, delimiter, header = _find_header(lines)
    key_index = next(i for i, name in enumerate(header) if name.lower() in _KEY_COLUMNS)
    attributes = {i: name for i, name in enumerate(header) if name and i != key_index}
    if len(set(attributes.values())) < len(attributes):
        raise DataError(f"line {header_index + 1}: column names must be unique")
    reader = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True)
    for fields in reader:
        location = f"line {header_index + 1 + reader.line_num}"
        cells = [_normalize_text(field) for field in fields] + [""] * len(header)
        if any(cells[len(header) :]):
            raise DataError(f"{location}: expected {len(header)} fields, got {len(fields)}")
        if cells[key_index] and cells[: len(header)] != header:
            yield _Row(location, cells[key_index], {n: cells[i] for i, n in attributes.items()})


def _find_header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the index, delimiter and fields of the first line that names a key column."""
    for index, line in enumerate(lines[:100]):
        for delimiter in _DELIMITERS:
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [_normalize_text(field) for field in fields]
            if sum(map(bool, header)) > 1 and any(name.lower() in _KEY_COLUMNS for name in header):
                return index, delimiter, header
    raise DataError(
        "expected a header such as 'person,group',"
        f" with one of the key columns {', '.join(_KEY_COLUMNS)}"
    )


def _assign_groups(
    rows: Sequence[_Row], files: Sequence[LabeledFile]
) -> tuple[FileGroups, list[str]]:
    files_by_key = defaultdict(list)
    for label in files:
        parts = PurePath(label.file).parts
        suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
        for key in {label.person, *suffixes}:
            files_by_key[_normalize_text(key).casefold()].append(label)
    patterns = {row.key for row in rows if re.search(r"[*?]", row.key)}
    if len(patterns) > MAX_PATTERN_COUNT:
        raise DataError(f"pattern count {len(patterns)} exceeds the limit of {MAX_PATTERN_COUNT}")

    groups: dict[str, dict[str, str]] = defaultdict(dict)
    spellings: dict[tuple[str, str], str] = {}
    unmatched_keys = []
    for location, key, row_groups in rows:
        matches = files_by_key.get(key.replace("\\", "/").removeprefix("./").casefold(), [])
        if not matches and key in patterns:
            matches = [label for label in files if matches_any_pattern(label, [key])]
        if not matches:
            unmatched_keys.append(key)
        for attribute, text in row_groups.items():
            group = spellings.setdefault((attribute, text.casefold()), text)
            for label in matches if group else ():
                if (previous := groups[attribute].setdefault(label.file, group)) != group:
                    raise DataError(
                        f"{location}: {label.file} has both {previous!r} and {group!r}"
                        f" as its {attribute!r}"
                    )
    _validate_groups(groups, files[0])
    return dict(groups), list(dict.fromkeys(unmatched_keys))


def _validate_groups(groups: FileGroups, example: LabeledFile) -> None:
    if not groups:
        raise DataError(f"no row assigns a group to a person or file, such as {example.person!r}")
    if QUALITY_ATTRIBUTE in groups:
        raise DataError(f"the attribute name {QUALITY_ATTRIBUTE!r} is reserved; rename it")
    if len(groups) > MAX_ATTRIBUTE_COUNT:
        raise DataError(f"attribute count {len(groups)} exceeds the limit of {MAX_ATTRIBUTE_COUNT}")
    for attribute, group_by_file in groups.items():
        if (count := len(set(group_by_file.values()))) > MAX_GROUP_COUNT:
            raise DataError(f"{attribute!r} has {count} groups; the limit is {MAX_GROUP_COUNT}")
