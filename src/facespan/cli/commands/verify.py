"""The `verify` command."""

import sys
from typing import Unpack

import click

import facespan
from facespan.cli import formats, options
from facespan.cli.console import EXIT_FAILURE
from facespan.cli.rows import VERIFICATION_COLUMNS, serialize_record
from facespan.errors import UsageError


@click.command("verify")
@click.argument("a", type=options.PATH_STRING)
@click.argument("b", type=options.PATH_STRING, required=False)
@click.option("--person", metavar="NAME", help="Compare A with this enrolled person instead of B.")
@options.create_format_option()
@options.exclude
@options.cropped
@options.engine_options
@options.location_option(help="Use its engine and people. Default: faces.db, if there is one.")
def verify_pair(
    a: str,
    b: str | None,
    person: str | None,
    output_format: str,
    exclude: tuple[str, ...],
    cropped: bool,
    location: str | None,
    **engine_options: Unpack[options.EngineOptions],
) -> None:
    """Verify whether two inputs show the same person, or one shows an enrolled person.

    Each is an image, a video or a directory. Exit code: 0 same, 1 different, 2 undecided.
    """
    if b is None and person is not None:
        with options.open_gallery(location or options.DEFAULT_GALLERY, **engine_options) as gallery:
            verification = gallery.verify(a, person=person, cropped=cropped, exclude=exclude)
    elif b is not None and person is None:
        if not engine_options["engine"] and (
            location := location or options.find_default_gallery()
        ):
            with options.open_gallery(location, **engine_options) as gallery:
                engine_options["engine"] = gallery.engine.reference
        verification = facespan.verify(
            a,
            b,
            cropped=cropped,
            exclude=exclude,
            download=options.report_download_progress,
            engine=engine_options["engine"],
            models=engine_options["models"],
            provider=engine_options["provider"],
        )
    else:
        raise UsageError("pass either a second input B or --person NAME")
    row = serialize_record(verification, VERIFICATION_COLUMNS)
    if output_format == "table" and verification.result == "undecided":
        row["result"] = "cannot tell"
    formats.print_rows([row], list(row), output_format)
    sys.exit({"same": 0, "different": 1, "undecided": EXIT_FAILURE}[verification.result])
