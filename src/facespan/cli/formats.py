"""Output formats. Each escapes user text for terminals and spreadsheets."""

import sys
from collections.abc import Iterable, Sequence

from facespan.cli.console import print_output
from facespan.output.row_formats import Row, escape_control_characters, format_csv_line, format_row
from facespan.records import Sighting


def print_rows(rows: Sequence[Row], fields: Sequence[str], output_format: str) -> None:
    """The keys of each row must be in the order of `fields`."""
    print_output(format_rows(rows, fields, output_format, sys.stdout.isatty()), end="")


def print_records(records: Iterable[object], fields: Sequence[str], output_format: str) -> None:
    rows = [{field: getattr(record, field) for field in fields} for record in records]
    print_rows(rows, fields, output_format)


def format_rows(
    rows: Sequence[Row], fields: Sequence[str], output_format: str, is_terminal: bool
) -> str:
    """With `is_terminal`, CSV is escaped."""
    if output_format == "table":
        return format_table(rows, fields)
    header = format_csv_line(fields) if output_format == "csv" else ""
    return header + "".join(format_row(row, output_format, is_terminal) for row in rows)


def format_table(rows: Sequence[Row], fields: Sequence[str]) -> str:
    """Return `rows` as aligned text, omitting the `fields` that are None in every row."""
    visible_fields = [field for field in fields if any(row[field] is not None for row in rows)]
    cells = [visible_fields] if rows else []
    cells += ([format_table_cell(row[field]) for field in visible_fields] for row in rows)
    widths = [max(map(_measure_display_width, column)) for column in zip(*cells, strict=True)]
    return "".join(
        "  ".join(
            cell + " " * (width - _measure_display_width(cell))
            for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        + "\n"
        for row in cells
    )


def format_sighting_table(sightings: Iterable[Sighting], fields: Sequence[str]) -> str:
    """Return the table of `sightings`, in which the candidates are text."""
    rows = []
    for sighting in sightings:
        candidates = ", ".join(f"{each.name} {each.score:.3f}" for each in sighting.candidates)
        rows.append(sighting.as_dict() | {"candidates": candidates or None})
    return format_table(rows, fields)


def format_table_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "" if value is None else escape_control_characters(str(value))


def _measure_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
