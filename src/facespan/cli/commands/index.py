"""The `index` command."""

import os
from typing import Unpack

import click

from facespan.cli import options
from facespan.cli.console import (
    ProgressReporter,
    create_no_media_error,
    exit_on_failures,
    format_count,
    print_message,
    report_failures,
)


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
