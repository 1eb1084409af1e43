"""Detection of hard cuts, for tracking, redaction and timelines."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from heapq import nlargest
from math import inf
from pathlib import Path

import cv2

from facespan.array_types import RGBImage
from facespan.media.video.frames import Frame
from facespan.media.video.reader import VideoCursor

_NEIGHBOR_COUNT, _OUTLIER_COUNT, _MIN_NEIGHBOR_RATIO = 5, 2, 2.0
_MARGIN, _STRICT_MARGIN = 1.0, 10.0  # in gray levels
_SEARCH_SECONDS = 0.25  # exceeds the distance between the frames that tracking examines
_DECODED_SECONDS = 0.5  # on each side of a time: the search interval and its neighbors
_ROUNDING_SECONDS = 0.002


def measure_differences(frames: Iterable[Frame]) -> Iterator[tuple[Frame, float]]:
    """Yield each frame with its mean absolute difference from the previous one, in gray levels."""
    previous = None
    for frame in frames:
        thumbnail = frame.thumbnail
        yield frame, 0.0 if previous is None else _measure_difference(previous, thumbnail)
        previous = thumbnail


def find_cuts(differences: Sequence[float], *, strict: bool = False) -> list[int]:
    """Return the index of each frame whose difference far exceeds those of its neighbors.

    By default two neighbors may be as large, as beside a jerk or another cut. With `strict` none
    may, which rules out a flash, and the change must be large.
    """
    tolerance = (0, _STRICT_MARGIN) if strict else (_OUTLIER_COUNT, _MARGIN)
    return [i for i in range(1, len(differences)) if _is_cut(differences, i, *tolerance)]


def mark_cuts(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Set `follows_cut` without delay, for a difference far above all the preceding ones."""
    recent = deque([inf], maxlen=_NEIGHBOR_COUNT + 1)
    for frame, difference in measure_differences(frames):
        recent.append(difference)
        frame.follows_cut = _is_cut([*recent], len(recent) - 1, 0, _MARGIN)
        yield frame


class ShotBoundaries:
    """The cuts of a video within half a second of some `times`. Only those parts are decoded."""

    def __init__(self, path: Path, times: Iterable[float]) -> None:
        self._thumbnails: dict[float, RGBImage] = {}
        self._differences: dict[float, float] = {}
        # The first frame after a gap can pass for a cut, but is outside every search interval.
        for frame, difference in measure_differences(_decode_near(path, sorted(times))):
            self._thumbnails[frame.time] = frame.thumbnail
            self._differences[frame.time] = difference
        self._times = list(self._differences)
        self._cut_times = [self._times[index] for index in find_cuts([*self._differences.values()])]

    def extend_span(self, start: float, end: float) -> tuple[float, float]:
        """Move the ends of a span, in seconds, outward to a cut within a quarter of a second.

        Tracking skips frames, so a track can start a few frames after its shot or end before it.
        """
        before = _select_times(self._cut_times, start - _SEARCH_SECONDS, start)
        after = _select_times(self._cut_times, end, end + _SEARCH_SECONDS)
        return self._select_cut(before[::-1], start), self._select_cut(after, end)

    def is_one_shot(self, start: float, end: float) -> bool:
        """Return whether a span of up to 1 s has no cut, and no dissolve to a shot and back."""
        if _select_times(self._cut_times, start, end):
            return False
        thumbnails = [self._thumbnails[time] for time in _select_times(self._times, start, end)]
        return all(
            min(_measure_difference(each, thumbnails[0]), _measure_difference(each, thumbnails[-1]))
            < _measure_difference(thumbnails[0], thumbnails[-1]) + _STRICT_MARGIN
            for each in thumbnails
        )

    def _select_cut(self, times: Sequence[float], default: float) -> float:
        """Return the first cut that is not much weaker than the others, as camera shake is."""
        limit = max(map(self._differences.__getitem__, times), default=0) / _MIN_NEIGHBOR_RATIO
        return next((time for time in times if self._differences[time] >= limit), default)


def _select_times(times: list[float], start: float, end: float) -> list[float]:
    first = bisect_left(times, start - _ROUNDING_SECONDS)
    return times[first : bisect_right(times, end + _ROUNDING_SECONDS)]


def _measure_difference(first: RGBImage, second: RGBImage) -> float:
    return cv2.norm(first, second, cv2.NORM_L1) / first.size


def _is_cut(differences: Sequence[float], index: int, outlier_count: int, margin: float) -> bool:
    before = differences[max(index - _NEIGHBOR_COUNT, 0) : index]
    after = differences[index + 1 : index + 1 + _NEIGHBOR_COUNT]
    usual = min(nlargest(outlier_count + 1, [*before, *after]))
    return differences[index] > _MIN_NEIGHBOR_RATIO * usual + margin


def _decode_near(path: Path, times: Iterable[float]) -> Iterator[Frame]:
    """Yield the frames around each of the sorted `times`."""
    position = 0.0
    with closing(VideoCursor(path)) as cursor:
        for time in times:
            position = max(position, time - _DECODED_SECONDS)
            while position < time + _DECODED_SECONDS:
                if (frame := cursor.read_frame(position)).end_time <= position:
                    return
                yield frame
                position = frame.end_time
