"""Following of a drawn box through its shot, whatever the box shows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby, takewhile
from math import ceil, inf
from pathlib import Path
from typing import Any, NamedTuple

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
_MIN_TRACKED_CORRELATION, _MIN_FOUND_CORRELATION, _MIN_CONTRAST = 0.45, 0.8, 2.0
_PATCH_SIZE = 16, 16  # coarse, so that it survives a change of pose


class _View(NamedTuple):
    box: Box
    patch: MatLike
    pixels: RGBImage


class _Step(NamedTuple):
    time: float
    box: Box
    is_lost: bool


def follow_box(
    path: Path, time: float, box: Box, on_frame: Callable[[float], None], *, backward: bool = True
) -> tuple[tuple[Keyframe, ...], list[tuple[float, float]]]:
    """Return keyframes for the shot at `time`, and the spans in which the subject was lost.

    In those spans the box covers both where the subject was last seen and where it may be now.
    `on_frame` receives the time of each frame, and may raise to cancel.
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
        steps = _follow_until_cut(frames, initial_box, on_frame)
        boxes.update((step.time, step.box) for step in steps)
        for is_lost, run in groupby(steps, lambda step: step.is_lost):
            if is_lost:
                lost_spans.append((min(span := [step.time for step in run]), max(span)))
    times = sorted(boxes)
    keyframes = reduce_to_keyframes(
        [(time, end_times[time]) for time in times],
        [Box(*(round(value / scale) for value in boxes[time])) for time in times],
    )
    return keyframes, sorted(lost_spans)


def _follow_until_cut(
    frames: Iterable[Frame], box: Box, on_frame: Callable[[float], None]
) -> list[_Step]:
    """Return the mask at short intervals, and in the last frame of the shot."""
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
    shot_times = set(shot)
    steps = [step for step in follower.steps if step.time in shot_times]
    return [*steps, steps[-1]._replace(time=shot[-1])]


class _Follower:
    """OpenCV's CSRT tracker, checked against earlier views, because it drifts to an occluder.

    It misses a fast change of size, so the mask also covers the box of a median flow tracker.
    """

    def __init__(self, box: Box) -> None:
        self.steps: list[_Step] = []
        self._last_box, self._lost_count = box, 0
        self._views: list[_View] = []
        self._tracker: cv2.Tracker | None = None
        self._flow_tracker: Any = None

    def add_frame(self, frame: Frame) -> None:
        if not self.steps:
            self.steps.append(_Step(frame.time, scale_box(self._last_box, _TRACKED_SCALE), False))
            with suppress(cv2.error):  # as for a box of a few pixels, which then stays in place
                self._start_tracker(frame, _create_view(frame, self._last_box))
        elif abs(frame.time - self.steps[-1].time) >= _STEP_SECONDS:
            guess = view = None
            with suppress(cv2.error):  # as for a box outside the frame
                if self._tracker and (result := self._tracker.update(frame.pixels))[0]:
                    guess = _create_view(frame, Box(*result[1]))
                view = guess if guess and self._is_subject(guess) else self._search_subject(frame)
            if view:
                self._add_found_step(frame.time, view)
            else:
                self._add_lost_step(frame.time, guess)
            with suppress(cv2.error):
                self._add_flow_box(frame, view)

    def _add_flow_box(self, frame: Frame, view: _View | None) -> None:
        if not self._flow_tracker:
            return
        is_found, rectangle = self._flow_tracker.update(frame.pixels)
        box, step = scale_box(Box(*map(round, rectangle)), _TRACKED_SCALE), self.steps[-1]
        if is_found and box.overlap(step.box):
            self.steps[-1] = step._replace(box=enclose_boxes([step.box, box]))
        elif view:
            self._start_flow_tracker(frame, view.box)

    def _start_flow_tracker(self, frame: Frame, box: Box) -> None:
        self._flow_tracker = cv2.legacy.TrackerMedianFlow.create()
        self._flow_tracker.init(frame.pixels, box)

    def _add_found_step(self, time: float, view: _View) -> None:
        for index in range(-self._lost_count, 0):  # the subject moved here during the gap
            box = enclose_boxes([self.steps[index].box, scale_box(view.box, _LOST_SCALE)])
            self.steps[index] = self.steps[index]._replace(box=box)
        self.steps.append(_Step(time, scale_box(view.box, _TRACKED_SCALE), False))
        self._last_box, self._lost_count = view.box, 0
        self._views.append(view)
        del self._views[1:-_VIEW_COUNT]

    def _add_lost_step(self, time: float, guess: _View | None) -> None:
        self._views = self._get_trusted_views()
        self._lost_count += 1
        boxes = [self._last_box, *([guess.box] if guess else [])]
        box = enclose_boxes([scale_box(each, _LOST_SCALE) for each in boxes])
        self.steps.append(_Step(time, box, True))

    def _get_trusted_views(self) -> list[_View]:
        """Omit the latest views, which may show an occluder, unless a loss has removed them."""
        return self._views if self._lost_count else self._views[:-_VIEW_LAG] or self._views[:1]

    def _start_tracker(self, frame: Frame, view: _View) -> None:
        if _has_contrast(view):
            parameters = cv2.TrackerCSRT.Params()
            parameters.template_size, parameters.number_of_scales = 100, 17  # for speed
            parameters.scale_step = 1.04
            tracker = cv2.TrackerCSRT.create(parameters)
            tracker.init(frame.pixels, view.box)
            self._tracker, self._views = tracker, self._views or [view]
            self._start_flow_tracker(frame, view.box)

    def _is_subject(self, view: _View) -> bool:
        return _has_contrast(view) and any(
            _match_template(other.patch, view.patch[1:-1, 1:-1])[0] >= _MIN_TRACKED_CORRELATION
            for other in reversed(self._get_trusted_views())
        )

    def _search_subject(self, frame: Frame) -> _View | None:
        x, y, width, height = scale_box(self._last_box, _SEARCH_SCALE)
        region = frame.pixels[max(y, 0) : y + height, max(x, 0) : x + width]
        for view in self._get_trusted_views()[-1:]:
            score, (left, top) = _match_template(region, view.pixels)
            if score >= _MIN_FOUND_CORRELATION:
                found = _create_view(frame, Box(max(x, 0) + left, max(y, 0) + top, *view.box[2:]))
                self._start_tracker(frame, found)
                return found
        return None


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
