"""The `cluster` and `kept` commands."""

from __future__ import annotations

import time
from operator import attrgetter
from pathlib import Path
from typing import Any

import click

import facespan
from facespan.cli import console, formats, options
from facespan.cli.console import ProgressReporter, format_count, print_message
from facespan.errors import UsageError
from facespan.records import Cluster, EnrollmentFailure, IndexedFile

_MAX_SHEET_CLUSTERS, _MAX_SHEET_FACES = 100, 10
_FILE_COLUMNS = "id", "file", "faces", "expires"
_FACE_COLUMNS = "id", "file", "box", "start", "end", "time"


@click.command("cluster", short_help="Cluster the unknown faces.")
@options.paths
@options.create_flag_option("--singles", "Also show clusters of one face in the table and sheet.")
@options.create_sheet_option("facespan-clusters.png")
@options.create_format_option()
@options.stranger_rate
@options.exclude
@options.cropped
@options.gallery_options
def cluster_faces(
    settings: options.GallerySettings,
    paths: tuple[str, ...],
    singles: bool,
    sheet: Path,
    output_format: str,
    exclude: tuple[str, ...],
    **arguments: Any,
) -> None:
    """Cluster the unknown faces, to name them with label --cluster ID --name NAME.

    A PATH is an image, a video or a directory. The default is the whole collection. The table
    and the sheet only count the clusters of one face, unless there are no others.
    """
    from facespan.media.sources.discovery import SourceList
    from facespan.output.contact_sheet import check_sheet_replaceable, is_contact_sheet

    check_sheet_replaceable(sheet)
    source_list = SourceList.from_inputs(paths, exclude)
    source_list.sources = [
        source for source in source_list.sources if not is_contact_sheet(Path(source.file or ""))
    ]
    console.report_skipped_files(source_list.skipped_count)
    if paths and not source_list.sources:
        raise console.create_no_media_error(paths)
    failures: list[EnrollmentFailure] = []
    with settings.open_gallery(create=bool(paths)) as gallery:
        with ProgressReporter("Reading") as reporter:
            clusters = gallery.cluster(
                source_list if paths else None,
                progress=reporter,
                left_out=failures.append,
                **arguments,
            )
        shown = [each for each in clusters if singles or len(each.faces) > 1] or clusters
        _print_clusters(shown if output_format == "table" else clusters, output_format)
        console.report_failures(failures)
        if clusters:
            _write_cluster_sheet(gallery, shown[:_MAX_SHEET_CLUSTERS], sheet)
            sheet_scope = (
                f"the largest {_MAX_SHEET_CLUSTERS}" if len(shown) > _MAX_SHEET_CLUSTERS else "them"
            )
            print_message(f"{format_count(len(shown), 'cluster')}; {sheet} shows {sheet_scope}.")
            if hidden_count := len(clusters) - len(shown):
                print_message(
                    f"{format_count(hidden_count, 'more cluster')} of one face. To show every"
                    " cluster, add --singles."
                )
            print_message("To name a cluster: facespan label --cluster ID --name NAME")
        else:
            print_message("There are no unknown faces.")
    console.exit_on_failures(
        completed=len(clusters) or len(source_list.sources) - len(failures), failed=len(failures)
    )


@click.command("kept", short_help="List or delete the indexed files.")
@options.create_flag_option("--clear", "Delete all indexed faces and their clusters.")
@options.create_flag_option("--labels", "With --clear, delete all labels too.")
@options.yes
@options.create_format_option()
@options.location_only
def manage_indexed_files(
    settings: options.GallerySettings, clear: bool, labels: bool, yes: bool, output_format: str
) -> None:
    """List the files that index, cluster, identify --keep and the review page have indexed."""
    if labels and not clear:
        raise UsageError("--labels requires --clear")
    with settings.open_gallery() as gallery:
        files = gallery.kept.files()
        if clear:
            description = f"the indexed faces of {format_count(len(files), 'file')}"
            description += " and all labels" if labels else ""
            console.confirm_or_exit(f"Erase {description}?", yes)
            with console.report_slow_erasure():
                gallery.kept.clear(labels=labels)
            print_message(f"Erased {description}.")
        else:
            rows = [*map(_serialize_file, files)]
            formats.print_rows(rows, _FILE_COLUMNS, output_format)
            if not files:
                print_message("No files are indexed.")
        if label_count := gallery.kept.count_unindexed_labels():
            print_message(
                f"The gallery keeps {format_count(label_count, 'label')} of files that are not"
                " indexed, with the crop and embedding of each face that was not an upload."
                " To erase all labels: facespan kept --clear --labels"
            )


def _print_clusters(clusters: list[Cluster], output_format: str) -> None:
    """Print one row per cluster for the table format, otherwise one row per face."""
    if output_format == "table":
        columns = ["cluster", "faces", "example", "suggestion"]
        values: list[tuple[object, ...]] = [
            (each.id, len(each.faces), each.faces[0].file, each.suggestion) for each in clusters
        ]
    else:
        columns, get_values = ["cluster", *_FACE_COLUMNS], attrgetter(*_FACE_COLUMNS)
        values = [(each.id, *get_values(face)) for each in clusters for face in each.faces]
    rows = [dict(zip(columns, row, strict=True)) for row in values]
    formats.print_rows(rows, columns, output_format)


def _serialize_file(record: IndexedFile) -> dict[str, object]:
    expires = record.expires and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.expires))
    return {"id": record.id, "file": record.file, "faces": record.faces, "expires": expires}


def _write_cluster_sheet(gallery: facespan.Gallery, clusters: list[Cluster], sheet: Path) -> None:
    from facespan.media.image.decoding import read_image
    from facespan.output.contact_sheet import Tile, write_contact_sheet

    rows = []
    for cluster in clusters:
        # Sample evenly by rank, because clustering errors are most likely in the last faces.
        step = max(len(cluster.faces) / _MAX_SHEET_FACES, 1)
        count = min(len(cluster.faces), _MAX_SHEET_FACES)
        faces = [cluster.faces[int(index * step)] for index in range(count)]
        tiles = [Tile(read_image(gallery.kept.crop(face.id)), f"face {face.id}") for face in faces]
        rows.append((f"Cluster {cluster.id}: {format_count(len(cluster.faces), 'face')}", tiles))
    write_contact_sheet(sheet, rows, packed=True)
