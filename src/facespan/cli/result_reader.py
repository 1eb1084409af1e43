"""Parsing of the CSV and JSON Lines files that `identify` writes."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

from facespan.errors import DataError
from facespan.output import row_formats
from facespan.records import SIGHTING_FIELDS

_MIN_COLUMN_COUNT = 13  # later releases append columns
_FIRST_CSV_CELL = re.compile(r'(?:"[^"]*")+|[^,]*')


def read_result_rows(path: Path, output_format: str) -> Iterator[tuple[str, bool, str]]:
    """Yield the `file` field, the error flag and the text of each complete row of a results file.

    CSV rows of an earlier release are padded to the current columns. A file that `identify` did
    not write in `output_format` raises `DataError`.
    """
    is_csv = output_format == "csv"
    text, start_line, padding = "", 1, ""
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            for line_number, line in enumerate(stream, 1):
                text += line
                if not text.endswith("\n") or (is_csv and text.count('"') % 2):
                    continue  # a truncated row, or a file name with a line break
                if is_csv and start_line == 1:
                    columns = tuple(text.rstrip().split(","))
                    if columns != SIGHTING_FIELDS[: max(len(columns), _MIN_COLUMN_COUNT)]:
                        raise ValueError
                    padding = "," * (len(SIGHTING_FIELDS) - len(columns))
                elif text.strip():
                    text = text.rstrip("\r\n") + padding + "\n"
                    row = _parse_csv_row(text) if is_csv else json.loads(text)
                    if not isinstance(row["file"], str):
                        raise TypeError
                    yield row["file"], row["status"] == "error", text
                text, start_line = "", line_number + 1
        expected_prefix = row_formats.format_csv_line(SIGHTING_FIELDS) if is_csv else '{"file": '
        if start_line == 1 and not expected_prefix.startswith(text[: len(expected_prefix)]):
            raise ValueError
    except (ValueError, LookupError, TypeError, RecursionError, csv.Error):
        raise DataError(
            f"{path}, line {start_line}: expected {output_format} output of facespan identify"
        ) from None


def find_max_cluster(path: Path, output_format: str) -> int:
    """Return the highest `cluster` in the `output_format` file `path`, or 0 if it has none."""
    parse_row = _parse_csv_row if output_format == "csv" else json.loads
    rows = read_result_rows(path, output_format) if path.exists() else ()
    values = (str(parse_row(text).get("cluster")) for _, _, text in rows)
    return max((int(value) for value in values if value.isdecimal()), default=0)


def replace_file_field(text: str, output_format: str, file: str) -> str:
    """Return the row `text`, in `output_format`, with `file` as its `file` field."""
    if output_format == "jsonl":
        return row_formats.format_row(json.loads(text) | {"file": file}, output_format)
    return _FIRST_CSV_CELL.sub(lambda _: row_formats.format_csv_line([file])[:-1], text, count=1)


def _parse_csv_row(text: str) -> dict[str, str]:
    cells = map(row_formats.unescape_csv_cell, next(csv.reader([text])))
    return dict(zip(SIGHTING_FIELDS, cells, strict=True))
