"""The `export-xmp` command."""

from typing import Any

import click

from facespan.cli import console, options
from facespan.cli.console import ProgressReporter, format_count, print_output


@click.command("export-xmp", short_help="Write names to XMP sidecars.")
@options.paths
@options.create_flag_option("--labels-only", "Omit the automatic matches.")
@options.stranger_rate
@options.gallery_options
def export_xmp(settings: options.GallerySettings, paths: tuple[str, ...], **arguments: Any) -> None:
    """Write the names in indexed images to XMP sidecars.

    An existing photo.jpg.xmp or photo.xmp is updated, or else photo.jpg.xmp is created. Other
    metadata is preserved, and no image is modified. Without a PATH, the whole collection is
    exported.
    """
    with settings.open_gallery() as gallery, ProgressReporter("Exporting") as reporter:
        result = gallery.export_xmp(paths or None, progress=reporter, **arguments)
    console.report_failures(result.failures)
    print_output(
        f"Wrote {format_count(result.written, 'sidecar')}; {result.unchanged:,} unchanged."
    )
    console.exit_on_failures(
        completed=result.written + result.unchanged, failed=len(result.failures)
    )
