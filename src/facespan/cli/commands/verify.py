"""The `verify` command."""

import sys
from dataclasses import asdict
from typing import Any

import click

import facespan
from facespan.cli import formats, options
from facespan.cli.console import EXIT_FAILURE
from facespan.errors import UsageError


@click.command("verify")
@click.argument("a", type=options.PATH_STRING)
@click.argument("b", type=options.PATH_STRING, required=False)
@click.option("--person", metavar="NAME", help="Compare A with this enrolled person instead of B.")
@options.create_format_option()
@options.exclude
@options.cropped
@options.engine_options
@options.create_location_option("Use its engine and people. Default: faces.db, if there is one.")
def verify_pair(
    settings: options.GallerySettings,
    a: str,
    b: str | None,
    person: str | None,
    output_format: str,
    **arguments: Any,
) -> None:
    """Verify whether two inputs show the same person, or one shows an enrolled person.

    Each is an image, a video or a directory. Exit code: 0 same, 1 different, 2 undecided.
    """
    has_gallery = settings.location or options.find_default_gallery()
    settings.location = settings.location or options.DEFAULT_GALLERY
    if b is None and person is not None:
        with settings.open_gallery() as gallery:
            verification = gallery.verify(a, person=person, **arguments)
    elif b is not None and person is None:
        if has_gallery:
            settings.inherit_engine()
        verification = facespan.verify(a, b, **arguments, **settings.engine_arguments)
    else:
        raise UsageError("pass either a second input B or --person NAME")
    row = asdict(verification)
    if output_format == "table" and verification.result == "undecided":
        row["result"] = "cannot tell"
    formats.print_rows([row], list(row), output_format)
    sys.exit({"same": 0, "different": 1, "undecided": EXIT_FAILURE}[verification.result])
