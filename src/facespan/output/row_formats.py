"""Rows as CSV and JSON lines, with user text escaped for terminals and spreadsheets."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

Row = Mapping[str, Any]

CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_encode_json = json.JSONEncoder(ensure_ascii=False).encode


def escape_control_characters(text: str) -> str:
    """Return `text` with its control, line break and bidirectional characters escaped."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_row(row: Row, output_format: str, is_terminal: bool = False) -> str:
    """With `is_terminal`, CSV is escaped further."""
    if output_format == "jsonl":
        text = _encode_json(row)
        return CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"
    text = format_csv_line(row.values())
    return escape_control_characters(text[:-1]) + "\n" if is_terminal else text


def format_csv_line(values: Iterable[object]) -> str:
    """Return `values` as one CSV line, with spreadsheet formulas escaped."""
    buffer = io.StringIO()
    # With the default line terminator, the writer also quotes cells that contain "\r".
    csv.writer(buffer).writerow(map(_format_csv_cell, values))
    return buffer.getvalue()[:-2] + "\n"


def unescape_csv_cell(cell: str) -> str:
    """Return the original text of a `cell` written by `format_csv_line`."""
    return cell[1:] if _is_formula(cell) else cell


def _format_csv_cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _is_formula(value) else value
    return _encode_json(value) if isinstance(value, bool | tuple | list) else value


def _is_formula(text: str) -> bool:
    """Return whether `text`, ignoring leading apostrophes, is a spreadsheet formula."""
    return text.lstrip("' ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
