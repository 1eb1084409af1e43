"""The `adapt` command."""

from typing import Any

import click

from facespan.cli import console, formats, options
from facespan.cli.console import ProgressReporter, print_message, print_output
from facespan.errors import UsageError
from facespan.records import EnrollmentFailure


@click.command("adapt", short_help="Fit a scoring model to labeled faces.")
@click.argument("directory", type=options.PATH_STRING, metavar="[DIR]", required=False)
@click.option(
    "--method",
    metavar="NAME",
    help="Use this method, such as complementary, feature-chain or whitening, even if it validates"
    " worse.",
)
@click.option(
    "--reference", metavar="GLOB", help="Each person's reference image. Default: the most frontal."
)
@options.create_flag_option("--undo", "Restore the previous scoring model.")
@options.create_flag_option("--create", "With DIR, create the gallery if it does not exist.")
@click.option(
    "--seed", type=click.IntRange(0), metavar="N", default=0, help="The cross-validation seed."
)
@options.exclude
@options.cropped
@options.gallery_options
def adapt_gallery(
    settings: options.GallerySettings,
    directory: str | None,
    undo: bool,
    create: bool,
    **arguments: Any,
) -> None:
    """Fit a scoring model to labeled faces, and use it for all later matching.

    The training data is DIR/<name>/*, or by default the gallery's samples.
    """
    if undo and (directory or arguments["method"] or arguments["reference"]):
        raise UsageError("--undo cannot be combined with DIR, --method or --reference")
    failures: list[EnrollmentFailure] = []
    create = directory is not None and (create or options.is_default_gallery_missing())
    with settings.open_gallery(create=create) as gallery:
        if undo:
            gallery.undo_adapt()
            print_output(f"method: {gallery.method}")
            print_message("Restored the previous scoring model.")
            return
        try:
            with ProgressReporter("Adapting") as reporter:
                result = gallery.adapt(
                    directory, progress=reporter, left_out=failures.append, **arguments
                )
        finally:
            console.report_failures(failures)
    rows = [
        {"candidate": name, "rank 1": f"{accuracy:.1%}"} for name, accuracy in result.trials.items()
    ]
    formats.print_rows(rows, ("candidate", "rank 1"), "table")
    if result.before is not None and result.after is not None:
        print_output(f"before: {result.before:.1%} of held-out probes\nafter: {result.after:.1%}")
    print_output(f"method: {result.method}")
    print_message(f"{'Adapted' if result.space else 'Nothing was changed'}: {result.reason}")
    console.exit_on_failures(
        completed=1, failed=sum(failure.reason_code != "no_face" for failure in failures)
    )
