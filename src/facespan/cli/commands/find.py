"""The `find` command."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import click

from facespan.cli import console, formats, options, result_writer
from facespan.cli.console import format_count, print_message, print_output
from facespan.errors import UsageError
from facespan.gallery import Gallery
from facespan.output import row_formats
from facespan.output.appearances import format_person
from facespan.records import SIGHTING_FIELDS, Sighting

_TABLE_COLUMNS = (
    *("face_id", "file", "name", "source", "score", "cluster", "box", "page", "start", "end"),
    *("captured_at", "candidates"),
)
_UNCERTAIN_COLUMNS = (
    *("face_id", "file", "name", "nearest", "source", "score", "threshold", "box", "candidates"),
)
_UNCERTAIN_TOP_K = 3


@click.command("find", short_help="Search the collection.")
@options.paths
@options.create_repeatable_option(
    "--person", "NAME", "Only this person. Repeat it for people who are visible together.", "people"
)
@options.create_flag_option("--unknown", "Only faces without a name.")
@options.create_flag_option("--ignored", "Search the ignored faces instead of the others.")
@options.create_flag_option("--uncertain", "List doubtful XMP tags and uncertain results.")
@click.option("--since", metavar="DATE", help="The first capture date: YYYY[-MM[-DD]].")
@click.option("--until", metavar="DATE", help="The last capture date, which is included.")
@click.option(
    "--like",
    type=options.PATH_STRING,
    metavar="FILE",
    help="Only the person in this image or video, enrolled or not. A FACE_ID works too.",
)
@click.option("--face", type=int, metavar="N", help="With --like, use face N from the left.")
@click.option("--cluster", type=int, metavar="ID", help="Only the faces of this cluster.")
@options.create_path_option("--copy-to", "DIR", "Also copy the files here.")
@options.top_k
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Stop after N rows.")
@options.create_format_option(
    "paths",
    *result_writer.EDIT_FORMATS,
    default=None,
    help="Default: by the suffix of --output, else table.",
)
@options.create_path_option(
    "--output", "FILE", "Write the rows or a timeline to this file. FILE.mp4 is a reel."
)
@options.create_flag_option("--null", "End each of the paths with NUL, for xargs -0.")
@options.stranger_rate
@options.gallery_options
def find_faces(
    settings: options.GallerySettings,
    paths: tuple[str, ...],
    unknown: bool,
    ignored: bool,
    uncertain: bool,
    like: str | None,
    face: int | None,
    cluster: int | None,
    copy_to: Path | None,
    limit: int | None,
    output_format: str | None,
    output: Path | None,
    null: bool,
    **arguments: Any,
) -> None:
    """List indexed faces with their current names. Only a reel or timeline opens indexed files.

    With PATH, only those files and directories are searched. With --uncertain, the faces whose
    label would settle the most results come first, and the default limit is 100. The column
    `nearest` has the name to confirm or reject, and the table lists three `candidates`.
    """
    if uncertain and (unknown or ignored or (like, face, cluster) != (None, None, None)):
        raise UsageError(
            "--uncertain cannot be combined with --unknown, --ignored, --like or --cluster"
        )
    output_format = result_writer.select_output_format(output_format, output)
    if is_edit := output_format in result_writer.EDIT_FORMATS:
        result_writer.check_edit_output(output_format, output)
    elif output and output_format not in result_writer.RESUMABLE_FORMATS:
        raise UsageError(f"--output takes csv, jsonl, a timeline or mp4, got {output_format}")
    elif output:
        result_writer.check_output_empty(output, is_resumable=False)
    if null and output_format != "paths":
        raise UsageError("--null requires --format paths")
    if uncertain and arguments["top_k"] is None and output_format == "table":
        arguments["top_k"] = _UNCERTAIN_TOP_K
    is_face_id = like and like.isascii() and like.isdigit() and not os.path.lexists(like)
    with settings.open_gallery() as gallery:
        sightings: Iterable[Sighting]
        if uncertain:
            sightings = gallery.find_uncertain_faces(paths or None, limit=limit or 100, **arguments)
        else:
            arguments |= {"unknown": unknown, "ignored": ignored, "face": face, "cluster": cluster}
            example = int(like) if like and is_face_id else like
            sightings = gallery.iterate_faces(paths or None, like=example, **arguments)
        if output_format == "paths":
            sightings = _select_paths(gallery, sightings)
        files: dict[int | None, Sighting] = {}
        rows = _record_files(islice(sightings, limit), files)
        skipped_count = 0
        if output_format == "paths":
            skipped_count = _print_paths(rows, null)
        elif is_edit:
            if unknown or like or cluster is not None:  # these select people without a name
                rows = (replace(row, name=format_person(row)) for row in rows)
            is_reel = bool(arguments["people"] or like) or cluster is not None
            tracks = gallery.kept.locate_videos(row for row in rows if row.name)
            result_writer.write_edit(tracks, output_format, output, reel=is_reel)
        elif output:
            with result_writer.open_output(output, output_format) as stream:
                result_writer.write_sightings(rows, output_format, stream)
        else:
            _print_rows(rows, _UNCERTAIN_COLUMNS if uncertain else _TABLE_COLUMNS, output_format)
        if not files:
            hint = "To add files: facespan index PATH"
            if uncertain:
                hint = "To list the unknown ones: facespan find --unknown"
            elif arguments["since"] or arguments["until"]:
                hint = "Files without a date are excluded. To read dates: facespan index PATH"
            print_message(f"Found no {'uncertain' if uncertain else 'matching'} faces. {hint}")
        elif copy_to:
            result = gallery.copy_files(files.values(), copy_to)
            console.report_failures(result.failures)
            existing = f", which already had {result.existing:,}" if result.existing else ""
            print_message(
                f"Copied {format_count(len(result.copied), 'file')} to {copy_to}{existing}."
            )
            completed_count = len(result.copied) + result.existing
            console.exit_on_failures(completed=completed_count, failed=len(result.failures))
    console.exit_on_failures(completed=len(files) - skipped_count, failed=skipped_count)


def _record_files(
    rows: Iterable[Sighting], files: dict[int | None, Sighting]
) -> Iterator[Sighting]:
    """Yield `rows`, and store the first one of each file in `files`."""
    for row in rows:
        files.setdefault(row.file_id, row)
        yield row


def _select_paths(gallery: Gallery, rows: Iterable[Sighting]) -> Iterator[Sighting]:
    """Yield one row for each path. The `file` of a camera's frame is not a path."""
    seen_paths = set()
    for row in rows:
        if row.file not in seen_paths and row.file_id and gallery.kept.get_paths(row.file_id):
            seen_paths.add(row.file)
            yield row


def _print_paths(rows: Iterable[Sighting], null: bool) -> int:
    """Print the bytes of each path, and return how many a line cannot hold."""
    skipped_count = 0
    for path in (row.file or "" for row in rows):
        if sys.stdout.isatty():
            print_output(row_formats.escape_control_characters(path))
        elif not null and ("\n" in path or "\r" in path):  # it would be read as other paths
            print_message(f"Skipped {path}: the path has a line break; add --null")
            skipped_count += 1
        else:
            sys.stdout.buffer.write(os.fsencode(path) + (b"\0" if null else b"\n"))
    return skipped_count


def _print_rows(rows: Iterable[Sighting], columns: Sequence[str], output_format: str) -> None:
    if output_format == "table":  # column widths depend on all rows
        print_output(formats.format_sighting_table(rows, columns), end="")
        return
    formats.print_rows([], SIGHTING_FIELDS, output_format)
    is_terminal = sys.stdout.isatty()
    for row in map(Sighting.as_dict, rows):
        print_output(row_formats.format_row(row, output_format, is_terminal), end="")
