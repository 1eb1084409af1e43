"""The `enroll` command."""

import os
import re
from pathlib import Path
from typing import Any

import click

from facespan.cli import console, formats, options
from facespan.cli.console import ProgressReporter, format_count, print_message
from facespan.errors import UsageError
from facespan.person_names import normalize_name
from facespan.records import EnrollmentResult

_PATH_SYNTAX_PATTERN = re.compile(r"[/\\:]|\.\w{2,}$")  # a separator or a suffix
_FORCEABLE_REASON_CODES = {
    "face_too_small",
    "face_blurred",
    "duplicate_sample",
    "inconsistent_identity",
    "matches_other_person",
}


@click.command("enroll")
@click.argument("name", required=False)
@options.paths
@click.option(
    "--folder",
    "directory",
    type=options.PATH_STRING,
    metavar="DIR",
    help="Enroll DIR/<name>/* and DIR/<name>.jpg.",
)
@click.option("--cluster", type=int, metavar="ID", help="Enroll the faces of this cluster.")
@click.option(
    "--face",
    type=click.IntRange(1),
    metavar="N",
    help="Enroll the Nth face from the left, or track N of a video.",
)
@options.create_flag_option(
    "--force", "Also enroll small, blurred and inconsistent faces, and twins."
)
@options.create_flag_option("--no-crops", "Store no face crops, which reindex requires.")
@options.ray
@options.exclude
@options.cropped
@options.create_format_option()
@options.gallery_options
def enroll_people(
    settings: options.GallerySettings,
    name: str | None,
    paths: tuple[str, ...],
    directory: str | None,
    cluster: int | None,
    face: int | None,
    force: bool,
    no_crops: bool,
    ray: str | None,
    exclude: tuple[str, ...],
    cropped: bool,
    output_format: str,
) -> None:
    """Enroll people, creating the gallery if it does not exist.

    Each PATH is an image, a video or a directory of the person NAME.
    """
    from facespan.collection.labeling import is_other_person
    from facespan.media.sources.discovery import SourceList
    from facespan.media.sources.source import detect_media_kind

    input_modes = [bool(paths), directory is not None, cluster is not None]
    if sum(input_modes) != 1 or (name is None) != (directory is not None):
        raise UsageError("expected NAME PATH..., --folder DIR or NAME --cluster ID")
    if face and not paths:
        raise UsageError("--face requires NAME PATH...")
    if ray and not directory:
        raise UsageError("--ray requires --folder")
    if name and os.path.isfile(name) and detect_media_kind(Path(name)):  # noqa: PTH113 - it never raises
        raise UsageError(f"NAME must precede the paths, got the file {name}")
    # `enroll Ada Lovelace ada.jpg` would otherwise add the photo to a person named Ada.
    if len(paths) > 1 and not (os.path.lexists(paths[0]) or _PATH_SYNTAX_PATTERN.search(paths[0])):
        raise UsageError(
            f'PATH {paths[0]} does not exist; quote a name that has spaces: "{name} {paths[0]}"'
        )
    name, crops = "" if name is None else normalize_name(name), not no_crops
    source_list = SourceList.from_inputs(paths, exclude)
    console.report_skipped_files(source_list.skipped_count)
    if paths and not source_list.sources:
        raise console.create_no_media_error(paths)

    with (
        settings.open_gallery(create=cluster is None) as gallery,
        ProgressReporter("Enrolling") as reporter,
    ):
        shared: dict[str, Any] = {"cropped": cropped, "crops": crops, "force": force}
        if directory is not None:
            results = gallery.enroll_folder(
                directory, exclude=exclude, ray=ray, progress=reporter, **shared
            )
        elif cluster is not None:
            results = [gallery.enroll_cluster(name, cluster, crops=crops, force=force)]
            if not results[0] and not is_other_person(results[0]):
                print_message(
                    f"Labeled cluster {cluster}; no face has the quality that a sample requires."
                )
                return
        else:
            results = [gallery.enroll(name, source_list, face=face, progress=reporter, **shared)]
    _report_results(results, output_format)


def _report_results(results: list[EnrollmentResult], output_format: str) -> None:
    rows = [
        {
            "name": result.name,
            "taken": len(result.taken),
            "repeated": len(result.repeated),
            "refused": len(result.refused),
        }
        for result in results
    ]
    formats.print_rows(rows, list(rows[0]), output_format)
    failures = [failure for result in results for failure in result.refused]
    for face in (face for result in results for face in result.faces if face.face_count > 1):
        print_message(
            f"Selected face {face.number} of {face.face_count} in {face.file},"
            f" at x={face.box.x}, y={face.box.y}."
        )
    print_message(*(f"Refused {failure.file}: {failure.reason}" for failure in failures))
    if any(failure.reason_code == "no_primary_face" for failure in failures):
        print_message(
            "To select a face: facespan enroll NAME FILE --face N (from the left, or track N)."
        )
    if any(failure.reason_code in _FORCEABLE_REASON_CODES for failure in failures):
        print_message("To enroll a small, blurred or inconsistent face, or a twin, add --force.")
    enrolled = sum(map(bool, results))
    if len(results) > 1:
        print_message(f"Enrolled {enrolled:,} of {format_count(len(results), 'person', 'people')}.")
    console.exit_on_failures(completed=enrolled, failed=len(failures))
