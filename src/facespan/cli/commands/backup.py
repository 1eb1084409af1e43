"""The `export` and `import` commands."""

import click

from facespan.cli import options
from facespan.cli.console import format_count, print_message


@click.command("export")
@click.argument("file", type=options.PATH_STRING)
@options.create_flag_option("--force", "Replace FILE even if it is another gallery's backup.")
@options.location_only
def export_gallery(settings: options.GallerySettings, file: str, force: bool) -> None:
    """Write the gallery to a ZIP backup."""
    with settings.open_gallery() as gallery:
        person_count = gallery.export(file, force=force)
    print_message(f"Exported {format_count(person_count, 'person', 'people')} to {file}.")


@click.command("import")
@click.argument("file", type=options.PATH_STRING)
@options.location_only
def import_gallery(settings: options.GallerySettings, file: str) -> None:
    """Restore a backup into a new or empty gallery."""
    from facespan.gallery import import_backup

    person_count = import_backup(file, settings.location)
    print_message(f"Imported {format_count(person_count, 'person', 'people')} from {file}.")
    print_message("A backup has no collection. To search files again: facespan index [PATH]")
