"""Streaming output of sightings."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, fields
from datetime import datetime, timedelta
from pathlib import Path
from typing import TextIO

import facespan.output
from facespan.atomic_write import translate_write_errors
from facespan.cli import formats
from facespan.cli.console import ProgressReporter, format_count, print_message
from facespan.errors import FacespanError, UsageError
from facespan.output import row_formats
from facespan.records import SIGHTING_FIELDS, Sighting

RESUMABLE_FORMATS = "csv", "jsonl"
TABLE_FORMATS = "table", *RESUMABLE_FORMATS
SUBTITLE_FORMATS = "vtt", "srt"
EDIT_FORMATS = "otio", "edl", "xml", "fcpxml", "mp4"
"""The timelines, and the playable reel."""
FORMATS_BY_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"} | {
    f".{name}": name for name in (*SUBTITLE_FORMATS, *EDIT_FORMATS)
}
"""The format that each suffix of --output selects. It also defines the choices of --format."""

_TABLE_COLUMNS = (
    *("file", "status", "name", "cluster", "nearest", "score", "threshold", "box", "face_number"),
    *("page", "track", "start", "end", "time", "candidates", "error"),
)


def write_sightings(
    sightings: Iterable[Sighting], output_format: str, stream: TextIO, *, is_live: bool = False
) -> None:
    """With `is_live`, tables are streamed."""
    if output_format in ("csv", "jsonl"):
        terminal = stream.isatty()
        is_resumed = stream is not sys.stdout and stream.seekable() and stream.tell()
        if output_format == "csv" and not is_resumed:
            stream.write(row_formats.format_csv_line(SIGHTING_FIELDS))
        for sighting in sightings:
            stream.write(row_formats.format_row(sighting.as_dict(), output_format, terminal))
            stream.flush()
        return
    rows: list[Sighting] = []
    try:
        for sighting in sightings:
            rows.append(sighting)
            if is_live and output_format == "table":  # column widths depend on all rows
                stream.write(_format_live_event(sighting))
                stream.flush()
    finally:  # partial results are written after Ctrl-C
        if output_format in SUBTITLE_FORMATS:
            format_subtitles = facespan.output.subtitles.SUBTITLE_FORMATTERS[output_format]
            stream.write(format_subtitles(_report_errors(rows)))
        else:
            if not is_live:
                stream.write(formats.format_sighting_table(rows, _TABLE_COLUMNS))
            if any(row.start is not None for row in rows):
                stream.write(_format_screen_time(rows))
        stream.flush()


def write_summary(sightings: Iterable[Sighting], output_format: str, stream: TextIO) -> None:
    summaries = facespan.output.appearances.summarize_sightings(_report_errors(sightings))
    rows = [
        {key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()}
        for row in map(asdict, summaries)
    ]
    columns = [field.name for field in fields(facespan.output.appearances.PersonSummary)]
    stream.write(formats.format_rows(rows, columns, output_format, stream.isatty()))
    stream.flush()


def write_edit(
    sightings: Iterable[Sighting], output_format: str, output: Path | None, *, reel: bool
) -> None:
    """Write a playable reel or a timeline to `output`, which `check_edit_output` has accepted."""
    rows = _report_errors(sightings)
    if output and output_format == "mp4":
        from facespan.output.reel import write_reel

        check_output_empty(output, is_resumable=False)  # the analysis can take hours
        with ProgressReporter("Writing") as reporter:
            result = write_reel(rows, output, overwrite=True, progress=reporter)
        for file in result.files_with_lost_audio:
            print_message(f"{file}: audio that cannot be decoded is silent in the reel")
        clips = format_count(result.clip_count, "clip")
        print_message(f"Wrote {clips}, {result.duration:.1f} s, to {output}.")
        return
    from facespan.output.timeline import format_timeline

    document = format_timeline(rows, output_format, reel=reel)
    with open_output(output, output_format) if output else nullcontext(sys.stdout) as stream:
        stream.write(document)
        stream.flush()


def check_edit_output(output_format: str, output: Path | None) -> None:
    """Raise UsageError if `write_edit` cannot create `output`, before any video is read."""
    if output_format == "mp4" and (not output or (output.exists() and not output.is_file())):
        raise UsageError("the mp4 format requires --output with the path of a regular file")
    if output:
        check_output_empty(output, is_resumable=False)
        if output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
            raise UsageError(f"cannot write {output}: expected a file in a writable directory")


def select_output_format(requested_format: str | None, output: Path | None) -> str:
    """Select the format from --format, or else from the suffix of --output."""
    if requested_format or not output:
        return requested_format or "table"
    if not output.suffix:
        return "jsonl"
    if output.suffix.lower() not in FORMATS_BY_SUFFIX:
        raise UsageError(
            f"--output has the unsupported suffix {output.suffix}; use one of"
            f" {', '.join(FORMATS_BY_SUFFIX)}, or select a format with --format"
        )
    return FORMATS_BY_SUFFIX[output.suffix.lower()]


@contextmanager
def open_output(path: Path, output_format: str) -> Iterator[TextIO]:
    """Open `path` to append. An error deletes it, unless `output_format` can be resumed."""
    with translate_write_errors(path):
        stream = path.open("a", encoding="utf-8", errors="backslashreplace", newline="")
        try:
            with stream:
                yield stream
        except (OSError, FacespanError):
            if output_format not in RESUMABLE_FORMATS and path.is_file():
                path.resolve().unlink()
            raise


def check_output_empty(path: Path, *, is_resumable: bool) -> None:
    """Raise UsageError if `path` is a file with content; suggest --resume if `is_resumable`."""
    if path.is_file() and path.stat().st_size:
        remedy = "pass --resume to update it" if is_resumable else "choose another --output"
        raise UsageError(f"{path} exists; {remedy}, or delete it")


def _report_errors(sightings: Iterable[Sighting]) -> list[Sighting]:
    """Return `sightings` as a list, and print the errors, for formats that have no error rows."""
    rows = list(sightings)
    print_message(*(f"{row.file}: {row.error}" for row in rows if row.error))
    return rows


def _format_live_event(row: Sighting) -> str:
    if row.error:
        return f"{formats.format_table_cell(row.file)}  {formats.format_table_cell(row.error)}\n"
    seconds = (row.end if row.final else row.start) or 0
    timestamp = facespan.output.subtitles.format_timestamp(seconds)
    if row.timestamp:
        elapsed = timedelta(seconds=seconds - (row.start or 0))
        timestamp = f"{datetime.fromisoformat(row.timestamp) + elapsed:%Y-%m-%d %H:%M:%S}"
    person = facespan.output.appearances.format_person(row)
    event = "ended" if row.final else "started"
    cells = row.file, timestamp, f"track {row.track}", person, row.score, event
    return "  ".join(map(formats.format_table_cell, cells)) + "\n"


def _format_screen_time(rows: Sequence[Sighting]) -> str:
    """Tabulate each person's time on screen in all files, counting overlapping tracks once."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for name, _, start, end in facespan.output.appearances.list_appearances(rows):
        seconds[name] += end - start
    track_counts = Counter(row.name for row in rows if row.final and row.start is not None)
    summary = [
        {"person": name, "on screen": f"{total:.1f} s", "tracks": track_counts[name]}
        for name, total in sorted(seconds.items(), key=lambda item: -item[1])
    ]
    return "\n" + formats.format_table(summary, [*summary[0]]) if summary else ""
