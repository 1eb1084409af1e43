"""The `evaluate` command."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

import facespan
from facespan.cli import console, formats, options
from facespan.cli.console import ProgressReporter, format_count, print_message, print_output
from facespan.errors import ConflictError
from facespan.output.row_formats import escape_control_characters

if TYPE_CHECKING:
    from facespan.evaluation import Evaluation

_MAX_LISTED_FILES = 5  # files with no face; JSON and the report list all of them


@click.command("evaluate")
@click.argument("directory", type=options.PATH_STRING, metavar="DIR")
@options.create_repeatable_option(
    "--protocol",
    "NAME",
    "single, sets or open-set. Default: all applicable. Repeatable.",
    "protocols",
)
@options.create_repeatable_option(
    "--enroll", "GLOB", "The paths to enroll. Default: a seeded half. Repeatable."
)
@options.create_repeatable_option(
    "--probe", "GLOB", "The paths to identify. Default: the rest. Repeatable."
)
@options.create_path_option("--pairs", "FILE", "Evaluate a pair list in LFW format.")
@options.create_repeatable_option(
    "--method",
    "METHOD",
    "Compare a method of adapt, or auto, fitted on other people. Repeatable.",
    "methods",
)
@click.option(
    "--train",
    type=options.PATH_STRING,
    metavar="DIR",
    help="Fit the methods on this directory. Default: each third of the people in turn.",
)
@click.option(
    "--train-people", type=int, metavar="N", help="Fit the methods on this number of people."
)
@click.option(
    "--splits",
    type=int,
    metavar="N",
    help="Make N random splits into training and test people. Default: three fixed splits.",
)
@options.create_path_option(
    "--groups",
    "FILE",
    "Break down the errors by the groups in a CSV file with a person or file column.",
)
@options.create_path_option("--plot", "FILE", "Write the methods' error curves as SVG.")
@options.create_path_option("--report", "FILE", "Write an HTML report with plots and error cases.")
@options.create_format_option("json")
@options.create_flag_option("--plain", "Ignore the adapted scoring model.")
@click.option(
    "--draws",
    type=int,
    metavar="N",
    help="The number of open-set trials; 0 enrolls all people. Default: up to 100.",
)
@click.option(
    "--seed", default=0, metavar="N", help="The seed of the splits, trials and bootstrap."
)
@options.stranger_rate
@options.exclude
@options.cropped
@options.create_location_option(
    "Use its engine and scoring model. Default: faces.db, if there is one."
)
@options.engine_options
def evaluate_dataset(
    settings: options.GallerySettings, directory: str, output_format: str, **arguments: Any
) -> None:
    """Evaluate recognition on a labeled dataset, without changing the gallery.

    The dataset has the layout DIR/<name>/*.
    """
    location, default_gallery = settings.location, options.find_default_gallery()
    with ProgressReporter("Evaluating") as reporter:
        arguments |= {**settings.engine_arguments, "progress": reporter}
        try:
            evaluation = facespan.evaluate(
                directory, gallery=location or default_gallery, **arguments
            )
        except ConflictError:
            if location or not settings.engine:
                raise
            print_message(f"{default_gallery} has a different engine and is ignored.")
            evaluation = facespan.evaluate(directory, **arguments)
    _print_evaluation(evaluation, output_format)
    _print_notes(evaluation)
    messages = [f"Wrote {path}." for path in (arguments["report"], arguments["plot"]) if path]
    print_message(*messages or ["For plots and error cases: --report FILE.html"])
    console.exit_on_failures(completed=1, failed=len(evaluation.unreadable))


def _print_evaluation(evaluation: Evaluation, output_format: str) -> None:
    if output_format == "json":
        print_output(json.dumps(evaluation.as_dict(), allow_nan=False))
    elif output_format == "table":
        _print_table(evaluation)
    else:
        rows = _list_measure_rows(evaluation)
        formats.print_rows(rows, list(rows[0]), output_format)


def _list_measure_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """List one row per measure, with columns for methods and groups only if there are any."""
    rows = []
    has_groups = any(len(result.breakdown) > 1 for result in evaluation.results.values())
    for method, results in (evaluation.comparison or {"": evaluation.results}).items():
        for protocol, result in results.items():
            values = result.as_dict()
            parts = [({"attribute": None, "group": None} if has_groups else {}, values)]
            parts += [
                ({"attribute": attribute, "group": name}, group)
                for attribute, groups in values["breakdown"].items()
                for name, group in groups.items()
                if has_groups
            ]
            method_column = {"method": method} if evaluation.comparison else {}
            rows += [
                {"protocol": protocol, "measure": key, **estimate, **method_column, **columns}
                for columns, part in parts
                for key, estimate in part["measures"].items()
            ]
    return rows


def _print_table(evaluation: Evaluation) -> None:
    from facespan.evaluation import labels, tables

    def print_cells(header: list[str], rows: list[list[str]]) -> None:
        formats.print_rows([dict(zip(header, row, strict=True)) for row in rows], header, "table")

    print_output(escape_control_characters(labels.format_settings(evaluation)), end="\n\n")
    results = evaluation.results
    if evaluation.comparison:
        print_cells(*tables.build_comparison_table(evaluation)[1:])
    else:
        rows = [
            [label, *(tables.format_estimate(each.measures.get(key)) for each in results.values())]
            for key, (label, _) in labels.get_measure_labels(evaluation).items()
        ]
        print_cells(["measure", *results], rows)
    for table in tables.build_breakdown_tables(evaluation, list(results)[-1]):
        print_output(f"\n{escape_control_characters(table.title)}:")
        print_cells(table.header, table.rows)
    print_output("\nIn brackets: 95% intervals over people.")
    for name, result in results.items():
        print_output(f"{name}: {labels.format_counts(result)}")
    if evaluation.calibration:
        print_output(f"\n{labels.format_calibration(evaluation.calibration)}")


def _print_notes(evaluation: Evaluation) -> None:
    print_message(*evaluation.notes)
    console.report_failures(list(evaluation.unreadable))
    if files := evaluation.no_face:
        print_message(
            f"No face was found in {format_count(len(files), 'file')}; a probe with none is a miss:"
        )
        print_message(
            *(f"  {file}" for file in files[:_MAX_LISTED_FILES]),
            *(["  ..."] if files[_MAX_LISTED_FILES:] else []),
        )
        if not evaluation.cropped and len(files) > evaluation.files / 10:
            print_message("If each image is already a face crop, add --cropped.")
