"""The `cluster` and `kept` commands."""

from __future__ import annotations

from pathlib import Path
from typing import Unpack

import click

import facespan
from facespan.cli import formats, options
from facespan.cli.console import (
    ProgressReporter,
    confirm_or_exit,
    create_no_media_error,
    exit_on_failures,
    format_count,
    print_message,
    report_failures,
    report_skipped_files,
    report_slow_erasure,
)
from facespan.cli.rows import (
    CLUSTER_FACE_COLUMNS,
    INDEXED_FILE_COLUMNS,
    serialize_cluster_face,
    serialize_indexed_file,
)
from facespan.errors import UsageError
from facespan.records import Cluster, EnrollmentFailure

_MAX_SHEET_CLUSTERS, _MAX_SHEET_FACES = 100, 10


@click.command("cluster", short_help="Cluster the unknown faces.")
@click.argument("paths", metavar="[PATH]...", type=options.PATH_STRING, nargs=-1)
@options.create_flag_option("--singles", "Also show clusters of one face in the table and sheet.")
@options.create_sheet_option("facespan-clusters.png")
@options.create_format_option()
@options.stranger_rate
@options.exclude
@options.cropped
@options.gallery_options
def cluster_faces(
    paths: tuple[str, ...],
    singles: bool,
    sheet: Path,
    output_format: str,
    stranger_rate: float,
    exclude: tuple[str, ...],
    cropped: bool,
    **gallery_options: Unpack[options.GalleryOptions],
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
    report_skipped_files(source_list.skipped_count)
    if paths and not source_list.sources:
        raise create_no_media_error(paths)
    failures: list[EnrollmentFailure] = []
    with options.open_gallery(**gallery_options, create=bool(paths)) as gallery:
        with ProgressReporter("Reading") as reporter:
            clusters = gallery.cluster(
                source_list if paths else None,
                cropped=cropped,
                stranger_rate=stranger_rate,
                progress=reporter,
                left_out=failures.append,
            )
        shown = [each for each in clusters if singles or len(each.faces) > 1] or clusters
        _print_clusters(shown if output_format == "table" else clusters, output_format)
        report_failures(failures)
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
    exit_on_failures(
        completed=len(clusters) or len(source_list.sources) - len(failures), failed=len(failures)
    )


@click.command("kept", short_help="List or delete the indexed files.")
@options.create_flag_option("--clear", "Delete all indexed faces and their clusters.")
@options.create_flag_option("--labels", "With --clear, delete all labels too.")
@options.yes
@options.create_format_option()
@options.location_only
def manage_indexed_files(
    clear: bool, labels: bool, yes: bool, output_format: str, location: str
) -> None:
    """List the files that index, cluster, identify --keep and the review page have indexed."""
    if labels and not clear:
        raise UsageError("--labels requires --clear")
    with options.open_gallery(location) as gallery:
        files = gallery.kept.files()
        if clear:
            description = f"the indexed faces of {format_count(len(files), 'file')}"
            description += " and all labels" if labels else ""
            confirm_or_exit(f"Erase {description}?", yes)
            with report_slow_erasure():
                gallery.kept.clear(labels=labels)
            print_message(f"Erased {description}.")
        else:
            rows = [serialize_indexed_file(file) for file in files]
            formats.print_rows(rows, INDEXED_FILE_COLUMNS, output_format)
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
    rows: list[dict[str, object]]
    if output_format == "table":
        rows = [
            {
                "cluster": cluster.id,
                "faces": len(cluster.faces),
                "example": cluster.faces[0].file,
                "suggestion": cluster.suggestion,
            }
            for cluster in clusters
        ]
        formats.print_rows(rows, ("cluster", "faces", "example", "suggestion"), output_format)
    else:
        rows = [
            serialize_cluster_face(cluster.id, face)
            for cluster in clusters
            for face in cluster.faces
        ]
        formats.print_rows(rows, CLUSTER_FACE_COLUMNS, output_format)


def _write_cluster_sheet(gallery: facespan.Gallery, clusters: list[Cluster], sheet: Path) -> None:
    from facespan.media.image.decoding import read_image
    from facespan.output.contact_sheet import Tile, write_contact_sheet

    rows = []
    for cluster in clusters:
        # Sample evenly by rank, because clustering errors are most likely in the last faces.
        step = max(len(cluster.faces) / _MAX_SHEET_FACES, 1)
        faces = [
            cluster.faces[int(index * step)]
            for index in range(min(len(cluster.faces), _MAX_SHEET_FACES))
        ]
        tiles = [Tile(read_image(gallery.kept.crop(face.id)), f"face {face.id}") for face in faces]
        rows.append((f"Cluster {cluster.id}: {format_count(len(cluster.faces), 'face')}", tiles))
    write_contact_sheet(sheet, rows, packed=True)
