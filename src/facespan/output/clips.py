"""The clips of a timeline or a reel: appearances that are fitted to the shots of their video."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from facespan.errors import DataError, MediaError, UsageError, prefix_error
from facespan.media.video.cuts import ShotBoundaries
from facespan.output.appearances import Appearance, list_appearances, merge_appearances
from facespan.records import Sighting

_MAX_BRIDGED_SECONDS = 1.0


def list_clips(sightings: Iterable[Sighting]) -> list[Appearance]:
    """Return the appearances in videos, extended to nearby cuts and across short gaps in a shot."""
    appearances = list_appearances(sightings)
    if any(appearance.file is None for appearance in appearances):
        raise UsageError("a timeline or reel refers to video files, but an input was in memory")
    if not appearances:
        raise DataError("no selected person appears in a video, so the output would be empty")
    clips = []
    for file, group in groupby(appearances, key=lambda appearance: appearance.file):
        with prefix_media_errors(file):
            clips += merge_appearances(_fit_to_shots(Path(file or ""), list(group)))
    return clips


@contextmanager
def prefix_media_errors(file: str | None) -> Iterator[None]:
    try:
        yield
    except MediaError as error:
        raise prefix_error(error, file) from None


def _fit_to_shots(path: Path, appearances: list[Appearance]) -> Iterator[Appearance]:
    shots = ShotBoundaries(path, (time for each in appearances for time in (each.start, each.end)))
    previous_ends: dict[str, float] = {}
    for appearance in appearances:
        start, end = shots.extend_span(appearance.start, appearance.end)
        gap_start = previous_ends.get(appearance.name, start)
        if 0 < start - gap_start <= _MAX_BRIDGED_SECONDS and shots.is_one_shot(gap_start, start):
            start = gap_start
        previous_ends[appearance.name] = end
        yield appearance._replace(start=start, end=end)
