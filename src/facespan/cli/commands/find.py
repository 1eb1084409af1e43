"""The `find` command."""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import Unpack

import click

from facespan.cli import formats, options
from facespan.cli.console import (
    print_message,
    print_output,
)
from facespan.cli.rows import serialize_table_sighting
from facespan.errors import UsageError
from facespan.output import row_formats
from facespan.records import SIGHTING_FIELDS, Sighting

_TABLE_COLUMNS = (
    *("face_id", "file", "name", "source", "score", "cluster", "box", "page", "start", "end"),
    "candidates",
)
_UNCERTAIN_COLUMNS = (
    *("face_id", "file", "name", "nearest", "source", "score", "threshold", "box", "candidates"),
)
_UNCERTAIN_TOP_K = 3


@click.command("find", short_help="Search the collection.")
@click.argument("paths", metavar="[PATH]...", type=options.PATH_STRING, nargs=-1)
@click.option(
    "--person",
    "people",
    multiple=True,
    metavar="NAME",
    help="Only this person. Repeat it for people who are visible together.",
)
@options.create_flag_option("--unknown", "Only faces without a name.")
@options.create_flag_option("--ignored", "Search the ignored faces instead of the others.")
@options.create_flag_option("--uncertain", "List doubtful XMP tags and uncertain results.")
@options.top_k
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Stop after N rows.")
@options.create_format_option()
@options.stranger_rate
@options.gallery_options
def find_faces(
    paths: tuple[str, ...],
    people: tuple[str, ...],
    unknown: bool,
    ignored: bool,
    uncertain: bool,
    top_k: int | None,
    limit: int | None,
    output_format: str,
    stranger_rate: float,
    **gallery_options: Unpack[options.GalleryOptions],
) -> None:
    """List indexed faces with their current names, without opening any image or video.

    With PATH, only those files and directories are searched. With --uncertain, the faces whose
    label would settle the most results come first, and the default limit is 100. The column
    `nearest` has the name to confirm or reject, and the table lists three `candidates`.
    """
    if uncertain and (unknown or ignored):
        raise UsageError("--uncertain cannot be combined with --unknown or --ignored")
    if uncertain and top_k is None and output_format == "table":
        top_k = _UNCERTAIN_TOP_K
    with options.open_gallery(**gallery_options) as gallery:
        sightings: Iterable[Sighting]
        if uncertain:
            sightings = gallery.find_uncertain_faces(
                paths or None,
                people=people,
                limit=limit or 100,
                stranger_rate=stranger_rate,
                top_k=top_k,
            )
        else:
            sightings = gallery.iterate_faces(
                paths or None,
                people=people,
                unknown=unknown,
                ignored=ignored,
                stranger_rate=stranger_rate,
                top_k=top_k,
            )
        sightings = islice(sightings, limit)
        if output_format == "table":  # column widths depend on all rows
            columns = _UNCERTAIN_COLUMNS if uncertain else _TABLE_COLUMNS
            rows = [*map(serialize_table_sighting, sightings)]
            formats.print_rows(rows, columns, output_format)
            row_count = len(rows)
        else:
            formats.print_rows([], SIGHTING_FIELDS, output_format)
            row_count, is_terminal = 0, sys.stdout.isatty()
            for row in map(Sighting.as_dict, sightings):
                print_output(row_formats.format_row(row, output_format, is_terminal), end="")
                row_count += 1
    if not row_count:
        hint = (
            "To list the unknown ones: facespan find --unknown"
            if uncertain
            else "To add files: facespan index PATH"
        )
        print_message(f"Found no {'uncertain' if uncertain else 'matching'} faces. {hint}")
