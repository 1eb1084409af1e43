"""The exact position of hard cuts near the ends of tracks.

Tracking skips frames, so a track can start a few frames after its shot and end a few before it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from statistics import median

import av
import cv2

from facespan.media.video.container import open_video, select_video_stream
from facespan.media.video.frames import Frame

_SEARCH_SECONDS = 0.25  # exceeds the distance between the frames that tracking examines
_CONTEXT_SECONDS = 0.4  # on each side, to measure the usual change between frames
_MIN_SEEK_SECONDS = 2.0  # decoding through a shorter gap is faster than seeking to a key frame
_ROUNDING_SECONDS = 0.002
_MIN_CUT_RATIO, _MIN_CUT_DIFFERENCE = 3.0, 1.0  # to the usual change, and in gray levels above it


def extend_to_cuts(path: Path, spans: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Move the ends of time spans outward to a hard cut within a quarter of a second."""
    differences = _measure_differences(path, {time for span in spans for time in span})
    frame_times = sorted(differences)

    def select_frames(start: float, end: float) -> list[float]:
        first = bisect_left(frame_times, start - _ROUNDING_SECONDS)
        return frame_times[first : bisect_right(frame_times, end + _ROUNDING_SECONDS)]

    def find_cut(time: float, offset: float) -> float:
        if not (candidates := select_frames(*sorted((time, time + offset)))):
            return time
        cut = max(candidates, key=differences.__getitem__)
        context = select_frames(time - _CONTEXT_SECONDS, time + _CONTEXT_SECONDS)
        threshold = _MIN_CUT_RATIO * median(differences[t] for t in context) + _MIN_CUT_DIFFERENCE
        return cut if differences[cut] > threshold else time

    return [
        (find_cut(start, -_SEARCH_SECONDS), find_cut(end, _SEARCH_SECONDS)) for start, end in spans
    ]


def _measure_differences(path: Path, times: Iterable[float]) -> dict[float, float]:
    """Return the mean absolute difference from its predecessor of each frame near `times`."""
    differences: dict[float, float] = {}
    with open_video(path) as container:
        stream = select_video_stream(container)
        origin = (container.start_time or 0) / av.time_base
        can_seek = container.format.name not in ("mpegts", "mpeg")  # these seek past key frames
        frames = container.decode(stream)
        position, previous = 0.0, None
        for time in sorted(times):
            start, end = time - _CONTEXT_SECONDS, time + _CONTEXT_SECONDS
            with suppress(av.FFmpegError):  # the analysis has reported the damage
                if can_seek and start > position + _MIN_SEEK_SECONDS:
                    container.seek(round((origin + start) * av.time_base))
                    frames, previous = container.decode(stream), None
                while position < end:
                    if (decoded := next(frames, None)) is None:
                        return differences
                    # A raw stream has no timestamps, which ends the search.
                    position = inf if decoded.time is None else decoded.time - origin
                    frame = Frame(position, position, decoded)
                    if previous and position >= start:
                        difference = cv2.norm(previous.thumbnail, frame.thumbnail, cv2.NORM_L1)
                        differences[position] = difference / frame.thumbnail.size
                    previous = frame
    return differences
