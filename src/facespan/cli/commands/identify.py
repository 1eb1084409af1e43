"""The `identify` command."""

from __future__ import annotations

import hashlib
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import click

import facespan
from facespan.cli import console, options, result_writer
from facespan.cli.console import ProgressReporter, format_count, print_message
from facespan.errors import DataError, MediaError, UsageError
from facespan.records import Sighting

if TYPE_CHECKING:
    from facespan.media.sources.source import Source

# Every other parameter can change the rows, so a different value invalidates them for --resume.
_NEUTRAL_PARAMETERS = {"paths", "output", "output_format", "resume", "ray", "wait", "keep_days"}


@click.command("identify")
@click.argument("paths", metavar="PATH...", type=options.PATH_STRING, nargs=-1, required=True)
@options.create_format_option(
    *result_writer.FORMATS_BY_SUFFIX.values(),
    default=None,
    help="Default: by the suffix of --output, else table.",
)
@options.create_flag_option("--as-set", "Treat all inputs as one person, with one result.")
@options.create_repeatable_option(
    "--person", "NAME", "List only this person. Repeat it to list any of several people."
)
@options.create_flag_option("--summary", "List screen time and appearances per person and file.")
@options.create_path_option(
    "--annotate",
    "DIR",
    "Write copies with boxes and names to this directory.",
    callback=options.check_output_directory,
)
@options.create_path_option(
    "--snapshots", "DIR", "Write the best frame of each track to this directory."
)
@options.create_flag_option("--keep", "Index the faces of files, and store those of live sources.")
@click.option(
    "--keep-days",
    type=float,
    metavar="N",
    help="With --keep, erase unnamed live faces after N days. Default: 7.",
)
@options.create_flag_option("--wait", "Retry a live source that is not up yet.")
@options.create_path_option(
    "--output", "FILE", "Write the results to this file. FILE.mp4 is a reel."
)
@options.create_flag_option("--resume", "Skip the files whose rows in --output are current.")
@click.option(
    "--known",
    type=options.PATH_STRING,
    metavar="DIR",
    help="Match against DIR/<name>/* and DIR/<name>.jpg instead of the gallery, storing nothing.",
)
@options.top_k
@click.option(
    "--min-face-size",
    type=click.IntRange(0),
    default=0,
    metavar="PIXELS",
    help="Search images for faces from this size. A large size is faster.",
)
@options.ray
@options.stranger_rate
@options.exclude
@options.cropped
@options.gallery_options
def identify_faces(
    settings: options.GallerySettings,
    paths: tuple[str, ...],
    output_format: str | None,
    as_set: bool,
    person: tuple[str, ...],
    summary: bool,
    annotate: Path | None,
    snapshots: Path | None,
    keep: bool,
    keep_days: float | None,
    wait: bool,
    output: Path | None,
    resume: bool,
    known: str | None,
    min_face_size: int,
    ray: str | None,
    exclude: tuple[str, ...],
    **shared: Any,
) -> None:
    """Identify the faces in images, videos and live streams.

    A PATH is an image, a video, a directory, a stream URL, camera:0, or - for standard input.
    """
    from facespan.identification.options import DEFAULT_KEEP_DAYS
    from facespan.media.sources.discovery import SourceList
    from facespan.media.sources.source import is_live_address

    if keep_days is not None and not keep:
        raise UsageError("--keep-days requires --keep")
    if as_set and (person or annotate or snapshots or keep or resume or ray):
        raise UsageError(
            "--as-set cannot be combined with --person, --annotate, --snapshots, --keep,"
            " --resume or --ray"
        )
    if min_face_size and (as_set or keep):
        raise UsageError("--min-face-size cannot be combined with --as-set or --keep")
    if resume and not output:
        raise UsageError("--resume requires --output FILE")
    output_format = result_writer.select_output_format(output_format, output)
    if resume and output_format not in result_writer.RESUMABLE_FORMATS:
        raise UsageError(f"--resume requires the format csv or jsonl, got {output_format}")
    if summary and (resume or as_set):
        raise UsageError("--summary cannot be combined with --resume or --as-set")
    if summary and output_format not in result_writer.TABLE_FORMATS:
        raise UsageError(f"--summary requires the format table, csv or jsonl, got {output_format}")
    is_subtitles = output_format in result_writer.SUBTITLE_FORMATS
    is_edit = output_format in result_writer.EDIT_FORMATS
    if is_edit and as_set:
        raise UsageError(f"--as-set cannot be combined with the {output_format} format")
    if is_edit:
        result_writer.check_edit_output(output_format, output)

    if shared["top_k"] is not None and (summary or is_edit or is_subtitles):
        raise UsageError("--top-k requires the format table, csv or jsonl, without --summary")
    if known is not None and (keep or resume):
        raise UsageError("--known cannot be combined with --keep or --resume")
    # Without its gallery, --resume would replace every stored name with `unknown`.
    is_new = options.is_default_gallery_missing() and not (person or resume or as_set)
    if known is not None:
        if not options.is_default_gallery_missing():
            settings.inherit_engine()
        settings.location = ":memory:"
    elif is_new:
        print_message(f"There is no {options.DEFAULT_GALLERY} here, so every face is unknown.")
        settings.location = options.DEFAULT_GALLERY if keep else ":memory:"

    with ExitStack() as stack:
        stop = Event()
        if is_live := any(map(is_live_address, paths)):
            # A stop event, unlike KeyboardInterrupt, yields the final results of open tracks.
            previous_handler = signal.signal(signal.SIGINT, lambda *_: stop.set())
            stack.callback(signal.signal, signal.SIGINT, previous_handler)
        gallery = stack.enter_context(settings.open_gallery(create=is_new))
        if known is not None:
            _enroll_known_people(gallery, known, shared["cropped"])
        source_list = SourceList.from_inputs(paths, exclude)
        if annotate:  # an input directory can contain the output of an earlier run
            from facespan.output.annotator import is_annotated_copy

            explicit_paths = set(paths)
            source_list.sources = [
                source
                for source in source_list.sources
                if source.file in explicit_paths or not is_annotated_copy(Path(source.file or ""))
            ]
        console.report_skipped_files(source_list.skipped_count)
        if is_edit:
            source_list.sources = _select_videos(source_list.sources, output_format)
        # An input without files can be the mount point of a drive that an earlier run has read.
        if not (total := len(source_list.sources)) and not (resume and output and output.exists()):
            raise console.create_no_media_error(paths)
        if is_subtitles and (
            total > 1 or as_set or source_list.sources[0].detect_kind() == "image"
        ):
            raise UsageError(f"the {output_format} format requires exactly one video")
        first_cluster = 1
        has_rows = output_format in result_writer.RESUMABLE_FORMATS and not summary
        if output:
            is_resumable = has_rows and not (as_set or known)
            if not resume:
                result_writer.check_output_empty(output, is_resumable=is_resumable)
            if has_rows and (output.is_file() or not output.exists()):
                from facespan.cli.resume import find_max_cluster, open_resume_state

                state = stack.enter_context(open_resume_state(output, _digest_settings(gallery)))
                if resume:
                    source_list.sources = state.prepare_resume(
                        output_format, source_list.sources, paths
                    )
                    total = max(total, len(source_list.sources))
                    first_cluster += find_max_cluster(output, output_format)
                else:  # another run may have finished before the lock was acquired
                    result_writer.check_output_empty(output, is_resumable=is_resumable)
                state.record_sources(source_list.sources)
        stream = (
            stack.enter_context(result_writer.open_output(output, output_format))
            if output and not is_edit
            else sys.stdout
        )

        is_streamed = stream.isatty() and (has_rows or (is_live and not summary))
        reporter = stack.enter_context(ProgressReporter("Identifying", enabled=not is_streamed))
        sightings: Iterable[Sighting]
        if as_set:
            sightings = gallery.identify_set_with_errors(source_list, progress=reporter, **shared)
        else:
            sightings = gallery.stream(
                source_list,
                person=person or None,
                keep=keep,
                keep_days=DEFAULT_KEEP_DAYS if keep_days is None else keep_days,
                wait=wait,
                annotate=annotate,
                snapshots=snapshots,
                ray=ray,
                progress=reporter,
                stop=stop,
                min_face_size=min_face_size,
                first_cluster=first_cluster,
                **shared,
            )
        counter = _ResultCounter(sightings, reporter)
        if summary:
            result_writer.write_summary(counter, output_format, stream)
        elif is_edit:
            result_writer.write_edit(counter, output_format, output, reel=bool(person))
        else:
            result_writer.write_sightings(counter, output_format, stream, is_live=is_live)
    console.exit_on_failures(
        completed=counter.success_count or total - counter.error_count, failed=counter.error_count
    )


def _enroll_known_people(gallery: facespan.Gallery, directory: str, cropped: bool) -> None:
    with ProgressReporter("Enrolling") as reporter:
        results = gallery.enroll_folder(directory, cropped=cropped, crops=False, progress=reporter)
    console.report_failures([failure for result in results for failure in result.refused])
    if not any(results):
        raise DataError(f"--known: no person could be enrolled from {directory}")


def _select_videos(sources: list[Source], output_format: str) -> list[Source]:
    """Return `sources` without the images; raise UsageError if the format cannot hold them."""
    from facespan.output.timeline import check_timeline

    videos = [source for source in sources if not _is_image(source)]
    if not videos or any(source.is_live for source in videos):
        raise UsageError(f"the {output_format} format requires video files")
    if output_format != "mp4":
        check_timeline((source.file or "" for source in videos), output_format)
    if image_count := len(sources) - len(videos):
        print_message(
            f"Skipped {format_count(image_count, 'image')}: a reel or timeline takes videos."
        )
    return videos


def _is_image(source: Source) -> bool:
    """Return False also for an unreadable file, so that the analysis reports its error."""
    from facespan.media.sources.source import detect_media_kind

    try:
        return isinstance(source.content, Path) and detect_media_kind(source.content) == "image"
    except MediaError:
        return False


def _digest_settings(gallery: facespan.Gallery) -> str:
    """Return a digest of the release, the gallery's contents and the options of this run."""
    parameters = click.get_current_context().params
    names = sorted(parameters.keys() - _NEUTRAL_PARAMETERS)
    settings = [
        facespan.__version__,
        gallery.compute_fingerprint(),
        *(f"{name}={parameters[name]}" for name in names),
    ]
    return hashlib.sha256(ascii(settings).encode()).hexdigest()[:16]


class _ResultCounter:
    """Count sightings during iteration, and close the progress bar before a table is printed."""

    def __init__(self, sightings: Iterable[Sighting], reporter: ProgressReporter) -> None:
        self._sightings, self._reporter = sightings, reporter
        self.success_count = self.error_count = 0

    def __iter__(self) -> Iterator[Sighting]:
        with self._reporter:
            for row in self._sightings:
                self.error_count += row.status == "error"
                self.success_count += row.status != "error"
                yield row
