"""Following of a drawn box through its shot, whatever the box shows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby, takewhile
from math import ceil, inf
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from facespan.array_types import RGBImage
from facespan.errors import UsageError
from facespan.media.video.cuts import find_cuts, measure_differences
from facespan.media.video.frames import Frame
from facespan.media.video.reader import read_frame_at, read_video
from facespan.records import Box
from facespan.redaction.mask_paths import reduce_to_keyframes
from facespan.redaction.masks import Keyframe
from facespan.tracking.geometry import enclose_boxes, scale_box

_MAX_FRAME_SIDE, _MAX_BOX_SIDE = 960, 80  # in pixels, while tracking
_STEP_SECONDS, _REVERSED_SECONDS = 0.06, 2.0
_CUT_CONTEXT = 5  # the frames that `find_cuts` reads on each side of a cut
_TRACKED_SCALE, _LOST_SCALE, _SEARCH_SCALE = 1.2, 2.0, 7.0
_VIEW_LAG, _VIEW_COUNT = 5, 30  # in tracking steps
_MIN_TRACKED_CORRELATION, _MIN_FOUND_CORRELATION, _MIN_CONTRAST = 0.45, 0.75, 2.0
_PATCH_SIZE = 16, 16  # coarse, so that it survives a change of pose


class _View(NamedTuple):
    box: Box
    patch: MatLike
    pixels: RGBImage


def follow_box(
    path: Path, time: float, box: Box, on_frame: Callable[[float], None], *, backward: bool = True
) -> tuple[tuple[Keyframe, ...], list[tuple[float, float]]]:
    """Return keyframes for the shot at `time`, and the spans in which the subject was lost.

    In those spans an enlarged box stays where the subject was last seen. `on_frame` receives the
    time of each frame, and may raise to cancel.
    """
    first = read_frame_at(path, time)
    if not box.overlap(Box(0, 0, *first.size)):
        raise UsageError(f"box {[*box]} is outside the frame of size {[*first.size]}")
    scale = min(_MAX_FRAME_SIDE / max(first.size), _MAX_BOX_SIDE / min(box[2:]), 1)
    end_times = {}

    def read_frames(start: float, stop: float = inf) -> Iterator[Frame]:
        with closing(read_video(path, start=start, decode_all_frames=True)) as frames:
            for frame in takewhile(lambda frame: frame.time < stop, frames):
                if frame.time >= start:
                    end_times[frame.time] = frame.end_time
                    pixels = cv2.resize(frame.pixels, None, None, scale, scale, cv2.INTER_AREA)
                    yield Frame.from_array(np.asarray(pixels), frame.time, frame.end_time)

    def read_frames_backward(stop: float) -> Iterator[Frame]:
        while stop > 0:
            start = max(stop - _REVERSED_SECONDS, 0)
            yield from reversed([*read_frames(start, stop)])
            stop = start

    initial_box = Box(*(ceil(value * scale) for value in box))
    boxes: dict[float, Box] = {}
    lost_spans = []
    for frames in [read_frames(first.time), read_frames_backward(first.end_time)][: 1 + backward]:
        located = _follow_until_cut(frames, initial_box, on_frame)
        runs = [dict(run) for _, run in groupby(located.items(), lambda item: item[1] is None)]
        boxes.update(_cover_runs(runs))
        lost_spans += [(min(run), max(run)) for run in runs[1::2]]
    times = sorted(boxes)
    keyframes = reduce_to_keyframes(
        [(time, end_times[time]) for time in times],
        [Box(*(round(value / scale) for value in boxes[time])) for time in times],
    )
    return keyframes, sorted(lost_spans)


def _follow_until_cut(
    frames: Iterable[Frame], box: Box, on_frame: Callable[[float], None]
) -> dict[float, Box | None]:
    """Return the subject's box, or None, by time: at short steps, and in the shot's last frame."""
    follower, times, differences = _Follower(box), [], []
    for frame, difference in measure_differences(frames):
        on_frame(frame.time)
        times.append(frame.time)
        differences.append(difference)
        follower.add_frame(frame)
        recent = differences[-2 * _CUT_CONTEXT - 1 :]
        if len(recent) - _CUT_CONTEXT - 1 in find_cuts(recent, strict=True):
            break
    shot = times[: min(find_cuts(differences, strict=True), default=None)]
    located = {time: follower.boxes[time] for time in shot if time in follower.boxes}
    return {**located, shot[-1]: [*located.values()][-1]}


def _cover_runs(runs: Sequence[dict[float, Box | None]]) -> Iterator[tuple[float, Box]]:
    """Add a margin to each box. A run without boxes gets the area around its neighbors' boxes."""
    for index, run in enumerate(runs):
        before, after = runs[index - 1], runs[index + 1 : index + 2]
        ends = [[*before.values()][-1], *(next(iter(each.values())) for each in after)]
        gap_boxes = [scale_box(box, _LOST_SCALE) for box in ends if box]
        for time, box in run.items():
            yield time, scale_box(box, _TRACKED_SCALE) if box else enclose_boxes(gap_boxes)


class _Follower:
    """OpenCV's CSRT tracker, checked against earlier views, because it drifts to an occluder."""

    def __init__(self, box: Box) -> None:
        self.boxes: dict[float, Box | None] = {}
        self._initial_box = box
        self._views: list[_View] = []
        self._tracker: cv2.Tracker | None = None

    def add_frame(self, frame: Frame) -> None:
        if not self.boxes:
            self._start_tracker(frame, self._initial_box)
        elif abs(frame.time - next(reversed(self.boxes))) >= _STEP_SECONDS:
            self.boxes[frame.time] = None
            with suppress(cv2.error):  # as for a box outside the frame
                if self._tracker:
                    self._update_tracker(self._tracker, frame)
                else:
                    self._search_subject(frame)

    def _start_tracker(self, frame: Frame, box: Box) -> None:
        self.boxes[frame.time] = box
        parameters = cv2.TrackerCSRT.Params()
        parameters.template_size, parameters.number_of_scales = 100, 17  # about twice as fast
        parameters.scale_step = 1.04
        with suppress(cv2.error):  # as for a box of a few pixels, which then stays in place
            view = _create_view(frame, box)
            if _has_contrast(view):
                tracker = cv2.TrackerCSRT.create(parameters)
                tracker.init(frame.pixels, box)
                self._tracker = tracker
                self._views.append(view)

    def _update_tracker(self, tracker: cv2.Tracker, frame: Frame) -> None:
        self._tracker = None
        is_found, rectangle = tracker.update(frame.pixels)
        trusted_count = max(len(self._views) - _VIEW_LAG, 1)
        if is_found:
            view = _create_view(frame, Box(*rectangle))
            if _has_contrast(view) and any(
                _match_template(other.patch, view.patch[1:-1, 1:-1])[0] >= _MIN_TRACKED_CORRELATION
                for other in reversed(self._views[:trusted_count])
            ):
                self._tracker, self.boxes[frame.time] = tracker, view.box
                self._views.append(view)
                del self._views[1:-_VIEW_COUNT]
                return
        del self._views[trusted_count:]  # these may show the occluder

    def _search_subject(self, frame: Frame) -> None:
        for view in self._views[-1:] + self._views[:1]:
            x, y, width, height = scale_box(self._views[-1].box, _SEARCH_SCALE)
            region = frame.pixels[max(y, 0) : y + height, max(x, 0) : x + width]
            score, (left, top) = _match_template(region, view.pixels)
            if score >= _MIN_FOUND_CORRELATION:
                self._start_tracker(frame, Box(max(x, 0) + left, max(y, 0) + top, *view.box[2:]))
                return


def _create_view(frame: Frame, box: Box) -> _View:
    x, y = max(box.x, 0), max(box.y, 0)
    pixels = frame.pixels[y : box.y + box.height, x : box.x + box.width].copy()
    return _View(box, cv2.resize(pixels, _PATCH_SIZE, interpolation=cv2.INTER_AREA), pixels)


def _has_contrast(view: _View) -> bool:
    """Return False for a flat view, which matches anything."""
    return bool(view.pixels.std(axis=(0, 1)).max() >= _MIN_CONTRAST)


def _match_template(image: MatLike, template: MatLike) -> tuple[float, Sequence[int]]:
    _, score, _, position = cv2.minMaxLoc(cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED))
    return score, position
