"""The `index`, `find` and `label` commands."""

import os
import sys
from collections.abc import Iterable
from itertools import islice
from typing import Unpack

import click

from facespan.cli import formats, options
from facespan.cli.console import (
    ProgressReporter,
    create_no_media_error,
    exit_on_failures,
    format_count,
    print_message,
    print_output,
    report_failures,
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


@click.command("index", short_help="Add files to the collection, or update it.")
@click.argument("paths", metavar="PATH...", type=options.PATH_STRING, nargs=-1, required=True)
@options.create_flag_option("--rescan", "Also read the files that have not changed.")
@options.create_flag_option("--prune", "Drop missing files even if their drive seems unmounted.")
@options.create_flag_option("--no-xmp", "Do not label faces from XMP face regions.")
@options.exclude
@options.ray
@options.cropped
@options.gallery_options
def index_files(
    paths: tuple[str, ...],
    rescan: bool,
    prune: bool,
    no_xmp: bool,
    exclude: tuple[str, ...],
    ray: str | None,
    cropped: bool,
    **gallery_options: Unpack[options.GalleryOptions],
) -> None:
    """Add new and changed files to the collection, and drop those that are gone from PATH.

    Each PATH is an image, a video or a directory. An interrupted run continues where it stopped.
    The gallery is created if it does not exist.
    """
    # A mistyped path must not create a gallery, which would be bound to this engine.
    if not any(map(os.path.lexists, paths)) and options.is_default_gallery_missing():
        raise create_no_media_error(paths)
    with (
        options.open_gallery(**gallery_options, create=True) as gallery,
        ProgressReporter("Indexing") as reporter,
    ):
        result = gallery.index_files(
            paths,
            cropped=cropped,
            exclude=exclude,
            rescan=rescan,
            prune=prune,
            xmp=not no_xmp,
            ray=ray,
            progress=reporter,
        )
    report_failures(result.failures)
    print_message(
        f"{result.added:,} added, {result.updated:,} updated, {result.unchanged:,} unchanged,"
        f" {result.removed:,} removed."
    )
    print_message(*result.xmp_errors)
    if result.xmp_labels:
        print_message(f"Labeled {format_count(result.xmp_labels, 'face')} from XMP.")
    if result.xmp_doubtful:
        print_message(
            f"Skipped {format_count(result.xmp_doubtful, 'doubtful XMP tag')}. To review:"
            " facespan find --uncertain"
        )
    if result.xmp_suppressed:
        print_message(
            f"Skipped {format_count(result.xmp_suppressed, 'XMP tag')} of removed people."
            " To import a name again, enroll or label it, and run: facespan index --rescan"
        )
    if result.xmp_unplaced:
        print_message(
            f"Skipped {format_count(result.xmp_unplaced, 'XMP tag')} on no detected face."
            " The photo may have been cropped or rotated after tagging."
        )
    if result.unavailable:
        print_message(
            f"Kept {format_count(result.unavailable, 'missing file')}, whose drive may be"
            " unmounted. If they were deleted, add --prune."
        )
    completed_count = result.added + result.updated + result.unchanged
    exit_on_failures(completed=completed_count, failed=len(result.failures))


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


@click.command("label", short_help="Name, reject or ignore indexed faces.")
@click.argument("face_ids", metavar="[FACE_ID]...", type=int, nargs=-1)
@click.option("--cluster", type=int, metavar="ID", help="Label the faces of this cluster.")
@click.option("--name", metavar="NAME", help="The faces show this person.")
@click.option("--not", "reject", metavar="NAME", help="The faces do not show this person.")
@options.create_flag_option("--ignore", "Exclude the faces from searches and clusters.")
@options.create_flag_option("--clear", "Remove the labels of the faces, or restore ignored faces.")
@click.option(
    "--without",
    type=int,
    multiple=True,
    metavar="FACE_ID",
    help="Exclude this face of the cluster. With --name, it is not that person. Repeatable.",
)
@options.gallery_options
def label_faces(
    face_ids: tuple[int, ...],
    cluster: int | None,
    name: str | None,
    reject: str | None,
    ignore: bool,
    clear: bool,
    without: tuple[int, ...],
    **gallery_options: Unpack[options.GalleryOptions],
) -> None:
    """Record a decision about faces, which outranks their scores until it is cleared.

    `facespan find` lists each FACE_ID. Naming also enrolls the faces that pass the checks.
    """
    from facespan.collection.labeling import is_other_person

    if bool(face_ids) == (cluster is not None):
        raise UsageError("expected FACE_ID... or --cluster ID")
    if (name is not None) + (reject is not None) + ignore + clear != 1:
        raise UsageError("expected exactly one of --name, --not, --ignore and --clear")
    if without and cluster is None:
        raise UsageError("--without requires --cluster")
    with options.open_gallery(**gallery_options) as gallery:
        if cluster is not None:
            change = gallery.label_cluster(
                cluster, name, reject=reject, ignore=ignore, clear=clear, without=without
            )
        elif name is not None:
            change = gallery.label_face(face_ids, name)
        elif reject is not None:
            change = gallery.reject_face(face_ids, reject)
        else:
            change = (gallery.ignore_face if ignore else gallery.clear_labels)(face_ids)
    faces = format_count(len({each.face_id for each in change.previous} - {*without}), "face")
    if name is not None:
        enrollment = change.enrollments[0]
        added = format_count(len(enrollment.taken), "sample")
        print_message(f"Labeled {faces} as {enrollment.name}, and enrolled {added}.")
        print_message(*(f"Not enrolled: {each.file}: {each.reason}" for each in enrollment.refused))
        if is_other_person(enrollment):
            selection = " ".join(map(str, face_ids)) or f"--cluster {cluster}"
            print_message(
                f"This may not be {enrollment.name}. To remove the labels:"
                f" facespan label {selection} --clear"
            )
    elif reject is not None:
        print_message(f"Labeled {faces} as not {reject}.")
    else:
        print_message(f"Ignored {faces}." if ignore else f"Cleared the labels of {faces}.")
        if clear and (names := sorted({name for each in change.current for name in each.rejected})):
            print_message(
                f"Restored faces stay labeled as not {', '.join(names)}. To remove that too,"
                " repeat the command."
            )
