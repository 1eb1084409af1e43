"""The intervals in which each person is on screen, and their totals."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from facespan.batching import group_values
from facespan.records import Sighting

_MAX_JOINED_GAP_SECONDS = 0.002  # timestamp rounding; less than one frame at any usual rate


class Appearance(NamedTuple):
    """The seconds from `start` up to `end` for which a person is continuously on screen."""

    name: str
    file: str | None
    start: float
    end: float


@dataclass(frozen=True)
class PersonSummary:
    """The appearances of one person in one file.

    Attributes
    ----------
    file : str or None
        The path of the input; None for an in-memory input.
    name : str
        The person.
    appearances : int
        The number of separate intervals in a video, or of faces in an image.
    screen_time : float or None
        The total duration in seconds, counting overlapping tracks once; None for an image.
    first, last : float or None
        The start of the first interval and the end of the last, in seconds; None for an image.
    """

    file: str | None
    name: str
    appearances: int
    screen_time: float | None = None
    first: float | None = None
    last: float | None = None


def format_person(row: Sighting, *, short: bool = False) -> str:
    """Return the name in `row`, or else "unknown 3" with its `cluster`, or "?3" if `short`."""
    if row.name:
        return row.name
    return f"?{row.cluster or ''}" if short else f"unknown {row.cluster or ''}".rstrip()


def list_appearances(sightings: Iterable[Sighting]) -> list[Appearance]:
    """Merge each person's overlapping and adjacent final tracks, by file and then by start."""
    return merge_appearances(
        Appearance(row.name, row.file, row.start, row.end)
        for row in sightings
        if row.name and row.final and row.start is not None and row.end is not None
    )


def merge_appearances(intervals: Iterable[Appearance]) -> list[Appearance]:
    """Merge the overlapping and adjacent `intervals` of each name, by file and then by start."""
    appearances: list[Appearance] = []
    for tracks in group_values((track.file, track) for track in intervals).values():
        latest_indices: dict[str, int] = {}
        for track in sorted(tracks, key=lambda track: (track.start, track.name)):
            index = latest_indices.get(track.name)
            if index is None or track.start > appearances[index].end + _MAX_JOINED_GAP_SECONDS:
                latest_indices[track.name] = len(appearances)
                appearances.append(track)
            elif track.end > appearances[index].end:
                appearances[index] = appearances[index]._replace(end=track.end)
    return appearances


def summarize_sightings(sightings: Iterable[Sighting]) -> list[PersonSummary]:
    """Total the screen time and appearances of each person in each file.

    Parameters
    ----------
    sightings : iterable of Sighting
        Results. Unknown faces, provisional results and errors are ignored.

    Returns
    -------
    list of PersonSummary
        The totals by file, in input order, then by descending screen time.
    """
    rows_by_file = group_values((row.file, row) for row in sightings if row.name)
    return [each for file, rows in rows_by_file.items() for each in _summarize_file(file, rows)]


def _summarize_file(file: str | None, rows: list[Sighting]) -> list[PersonSummary]:
    face_counts = Counter(row.name for row in rows if row.name and row.start is None)
    summaries = [PersonSummary(file, name, count) for name, count in face_counts.items()]
    for name, spans in group_values((span.name, span) for span in list_appearances(rows)).items():
        seconds = round(sum(span.end - span.start for span in spans), 6)
        first, last = spans[0].start, spans[-1].end
        summaries.append(PersonSummary(file, name, len(spans), seconds, first, last))
    return sorted(summaries, key=lambda summary: (-(summary.screen_time or 0), summary.name))
