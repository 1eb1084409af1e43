"""The `redact` command."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import facespan
from facespan.cli import console, formats, options
from facespan.cli.console import ProgressReporter, format_count, print_message
from facespan.errors import UsageError
from facespan.output.subtitles import format_timestamp

if TYPE_CHECKING:
    from facespan.redaction import RedactionResult

_REVIEW_FIELDS = "file", "output", "start", "end", "page", "reason_code", "reason", "boxes"


@click.command("redact")
@click.argument("paths", metavar="PATH...", type=options.PATH_STRING, nargs=-1, required=True)
@options.create_path_option(
    "--output-directory",
    "DIR",
    "Write the copies to this directory.",
    callback=options.check_output_directory,
    required=True,
)
@options.create_repeatable_option(
    "--except", "NAME", "Leave this person visible. Repeatable.", "except_people"
)
@options.create_repeatable_option(
    "--only", "NAME", "Hide only this person. Repeatable.", "only_people"
)
@click.option(
    "--style",
    type=click.Choice(["blur", "pixelate", "solid"]),
    default="blur",
    show_default=True,
    help="How masks are filled.",
)
@options.create_path_option("--save-masks", "FILE", "Also write the masks as JSON.")
@options.create_path_option("--masks", "FILE", "Render these masks, with no detection.")
@options.create_flag_option("--overwrite", "Replace existing files, but never an input.")
@options.stranger_rate_option(default=0.001)
@options.create_format_option(help="The format of the list of moments to check.")
@options.exclude
@options.gallery_options
def redact_faces(
    settings: options.GallerySettings,
    paths: tuple[str, ...],
    output_directory: Path,
    except_people: tuple[str, ...],
    only_people: tuple[str, ...],
    stranger_rate: float,
    output_format: str,
    **arguments: Any,
) -> None:
    """Write copies of images and videos with the faces hidden.

    It ends by listing the moments to check. Without --except or --only it needs no gallery.
    """
    if except_people and only_people:
        raise UsageError("--except cannot be combined with --only")
    has_names, masks = bool(except_people or only_people), arguments["masks"]
    if masks and (has_names or arguments["save_masks"]):
        raise UsageError("--masks cannot be combined with --except, --only or --save-masks")
    # In `--only Ada Bob`, Bob is parsed as a path, and the copies would show his face.
    for path in paths if has_names else ():
        if not os.path.lexists(path):
            option = "--only" if only_people else "--except"
            raise UsageError(
                f"PATH {path} does not exist; repeat {option} for each person, and quote a name"
                " that has spaces"
            )
    with ProgressReporter("Redacting") as reporter:
        arguments["progress"] = reporter
        has_gallery = settings.location != options.DEFAULT_GALLERY or options.find_default_gallery()
        if has_names or (has_gallery and not settings.engine and not masks):
            with settings.open_gallery() as gallery:
                results = gallery.redact_files(
                    paths,
                    output_directory,
                    except_people=except_people or None,
                    only_people=only_people or None,
                    stranger_rate=stranger_rate,
                    **arguments,
                )
        else:
            arguments |= settings.engine_arguments
            results = facespan.redact_files(paths, output_directory, **arguments)
    if not results:
        raise console.create_no_media_error(paths)
    _report_results(results, output_directory, output_format)


def _report_results(
    results: list[RedactionResult], output_directory: Path, output_format: str
) -> None:
    written = [result for result in results if not result.error]
    print_message(*(f"Not redacted: {each.file}: {each.error}" for each in results if each.error))
    rows: list[dict[str, Any]] = [
        {"file": result.file, "output": str(result.output)}
        | {name: getattr(item, name) for name in _REVIEW_FIELDS[2:]}
        for result in written
        for item in result.review_items
    ]
    print_message(
        f"Wrote {format_count(len(written), 'file')} to {output_directory}, with"
        f" {format_count(sum(each.hidden_count for each in written), 'face')} hidden and"
        f" {sum(each.visible_count for each in written):,} visible."
        f" {format_count(len(rows), 'moment')} to check{':' if rows else '.'}"
    )
    if output_format != "table":
        formats.print_rows(rows, _REVIEW_FIELDS, output_format)
    elif rows:
        table = [
            {
                "output": row["output"],
                "at": _format_position(row),
                "box": next(iter(row["boxes"]), None),
                "check": row["reason"],
            }
            for row in rows
        ]
        formats.print_rows(table, list(table[0]), output_format)
    console.exit_on_failures(completed=len(written), failed=len(results) - len(written))


def _format_position(row: dict[str, Any]) -> str:
    if row["start"] is not None:
        return f"{format_timestamp(row['start'])} to {format_timestamp(row['end'])}"
    return f"page {row['page']}" if row["page"] else ""
