"""The `index` command."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import click

import facespan
from facespan.cli import console, formats, options
from facespan.cli.console import ProgressReporter, format_count, print_message
from facespan.errors import UsageError


@click.command("index", short_help="Add files to the collection, or update it.")
@options.paths
@options.create_flag_option("--watch", "Keep indexing changes until Ctrl-C.")
@click.option("--list", "show_list", is_flag=True, help="List the paths that were given before.")
@options.create_flag_option("--remove", "Forget PATH and drop its faces. Labels stay.")
@options.create_flag_option("--rescan", "Also read the files that have not changed.")
@options.create_flag_option("--prune", "Drop missing files even if their drive seems unmounted.")
@options.create_flag_option("--no-xmp", "Do not label faces from XMP face regions.")
@options.exclude
@options.ray
@options.cropped
@options.gallery_options
def index_files(
    settings: options.GallerySettings,
    paths: tuple[str, ...],
    watch: bool,
    show_list: bool,
    remove: bool,
    no_xmp: bool,
    **arguments: Any,
) -> None:
    """Add new and changed files to the collection, and drop those that are gone from PATH.

    Each PATH is an image, a video or a directory. Without one, the paths that were given before are
    updated with their options. An interrupted run continues where it stopped. The gallery is
    created if it does not exist.
    """
    if show_list + remove + any((watch, no_xmp, *arguments.values())) > 1:
        raise UsageError("--list and --remove cannot be combined with another option of index")
    if (show_list and paths) or (remove and not paths):
        raise UsageError("--remove requires PATH" if remove else "--list takes no PATH")
    create = bool(paths) and not remove
    # A mistyped path must not create a gallery, which would be bound to this engine.
    if create and not any(map(os.path.lexists, paths)) and options.is_default_gallery_missing():
        raise console.create_no_media_error(paths)
    with (
        suppress(*[KeyboardInterrupt] * watch),
        settings.open_gallery(create=create) as gallery,
        ProgressReporter("Indexing") as reporter,
    ):
        arguments |= {"xmp": not no_xmp, "progress": reporter}
        if show_list:
            _print_paths(gallery.kept.list_indexed_paths())
        elif remove:
            files = format_count(gallery.kept.remove_paths(paths), "file")
            print_message(f"Dropped {files} from the collection. Their labels stay.")
        elif watch:
            for count, result in enumerate(gallery.watch_files(paths or None, **arguments)):
                reporter.close()
                _report_result(result)
                print_message(*["Watching for changes. Ctrl-C stops it."] * (not count))
        else:
            result = gallery.index_files(paths or None, **arguments)
            reporter.close()
            _report_result(result)
            completed_count = result.added + result.updated + result.moved + result.unchanged
            console.exit_on_failures(completed=completed_count, failed=len(result.failures))


def _print_paths(paths: list[facespan.IndexedPath]) -> None:
    rows = [vars(each) | {"exclude": " ".join(each.exclude)} for each in paths]
    formats.print_rows(rows, ("path", "exclude", "cropped", "xmp"), "table")
    if not rows:
        print_message("The gallery has no stored paths. To add one: facespan index PATH")


def _report_result(result: facespan.IndexResult) -> None:
    console.report_failures(result.failures)
    moved = f", {result.moved:,} moved" if result.moved else ""
    print_message(
        f"{result.added:,} added, {result.updated:,} updated, {result.unchanged:,} unchanged,"
        f" {result.removed:,} removed{moved}."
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
            " unmounted. If they have moved, run: facespan index NEW_PATH. If they were deleted,"
            " add --prune."
        )
