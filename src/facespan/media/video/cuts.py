"""Detection of hard cuts, for tracking, redaction and timelines."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from heapq import nlargest
from math import inf
from pathlib import Path

import av
import cv2

from facespan.media.video.container import open_video, select_video_stream
from facespan.media.video.frames import Frame

_NEIGHBOR_COUNT, _OUTLIER_COUNT, _MIN_NEIGHBOR_RATIO = 5, 2, 2.0
_MARGIN, _STRICT_MARGIN = 1.0, 10.0  # in gray levels
_SEARCH_SECONDS = 0.25  # exceeds the distance between the frames that tracking examines
_DECODED_SECONDS = 0.5  # on each side of a time: the search interval and its neighbors
_MIN_SEEK_SECONDS = 2.0  # decoding through a shorter gap is faster than seeking to a key frame
_ROUNDING_SECONDS = 0.002


def measure_differences(frames: Iterable[Frame]) -> Iterator[tuple[Frame, float]]:
    """Yield each frame with its mean absolute difference from the previous one, in gray levels."""
    previous = None
    for frame in frames:
        thumbnail = frame.thumbnail
        total = 0.0 if previous is None else cv2.norm(previous, thumbnail, cv2.NORM_L1)
        yield frame, total / thumbnail.size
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


def extend_to_cuts(path: Path, spans: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Move the ends of spans, in seconds, outward to a cut within a quarter of a second.

    Tracking skips frames, so a track can start a few frames after its shot and end a few before it.
    """
    with open_video(path) as container:
        # The first frame after a gap can pass for a cut, but is outside every search interval.
        frames = _decode_near(container, sorted({time for span in spans for time in span}))
        differences = {frame.time: difference for frame, difference in measure_differences(frames)}
    frame_times = list(differences)
    cut_times = sorted(frame_times[index] for index in find_cuts([*differences.values()]))

    def find_cut(time: float, offset: float) -> float:
        first = bisect_left(cut_times, min(time, time + offset) - _ROUNDING_SECONDS)
        stop = bisect_right(cut_times, max(time, time + offset) + _ROUNDING_SECONDS)
        return max(cut_times[first:stop], key=differences.__getitem__, default=time)

    return [
        (find_cut(start, -_SEARCH_SECONDS), find_cut(end, _SEARCH_SECONDS)) for start, end in spans
    ]


def _is_cut(differences: Sequence[float], index: int, outlier_count: int, margin: float) -> bool:
    before = differences[max(index - _NEIGHBOR_COUNT, 0) : index]
    after = differences[index + 1 : index + 1 + _NEIGHBOR_COUNT]
    usual = min(nlargest(outlier_count + 1, [*before, *after]))
    return differences[index] > _MIN_NEIGHBOR_RATIO * usual + margin


def _decode_near(container: av.container.InputContainer, times: Iterable[float]) -> Iterator[Frame]:
    """Yield the frames around each of the sorted `times`, seeking across long gaps."""
    stream = select_video_stream(container)
    origin = (container.start_time or 0) / av.time_base
    can_seek = container.format.name not in ("mpegts", "mpeg")  # these seek past key frames
    frames, position = container.decode(stream), 0.0
    for time in times:
        start = time - _DECODED_SECONDS
        with suppress(av.FFmpegError):  # the analysis has reported the damage
            if can_seek and start > position + _MIN_SEEK_SECONDS:
                container.seek(round((origin + start) * av.time_base))
                frames = container.decode(stream)
            while position < time + _DECODED_SECONDS:
                decoded = next(frames, None)
                if decoded is None or decoded.time is None:  # a raw stream has no timestamps
                    return
                if (position := decoded.time - origin) >= start:
                    yield Frame(position, position, decoded)
