"""The `export-xmp` command."""

from __future__ import annotations

from typing import Unpack

import click

from facespan.cli import options
from facespan.cli.console import (
    ProgressReporter,
    exit_on_failures,
    format_count,
    print_output,
    report_failures,
)


@click.command("export-xmp", short_help="Write names to XMP sidecars.")
@click.argument("paths", metavar="[PATH]...", type=options.PATH_STRING, nargs=-1)
@options.create_flag_option("--labels-only", "Omit the automatic matches.")
@options.stranger_rate
@options.gallery_options
def export_xmp(
    paths: tuple[str, ...],
    labels_only: bool,
    stranger_rate: float,
    **gallery_options: Unpack[options.GalleryOptions],
) -> None:
    """Write the names in indexed images to XMP sidecars.

    An existing photo.jpg.xmp or photo.xmp is updated, or else photo.jpg.xmp is created. Other
    metadata is preserved, and no image is modified. Without a PATH, the whole collection is
    exported.
    """
    with (
        options.open_gallery(**gallery_options) as gallery,
        ProgressReporter("Exporting") as reporter,
    ):
        result = gallery.export_xmp(
            paths or None, labels_only=labels_only, stranger_rate=stranger_rate, progress=reporter
        )
    report_failures(result.failures)
    print_output(
        f"Wrote {format_count(result.written, 'sidecar')}; {result.unchanged:,} unchanged."
    )
    exit_on_failures(completed=result.written + result.unchanged, failed=len(result.failures))
