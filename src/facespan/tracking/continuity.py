"""Evidence from pixels alone that a region of a video shows the same object over time."""

from __future__ import annotations

from collections import deque
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from facespan.array_types import RGBImage
from facespan.records import Box
from facespan.tracking.frame_analyzer import FrameDetection, TimedFrame
from facespan.tracking.geometry import scale_box

_HISTORY_SECONDS, _MAX_HISTORY_LENGTH = 1.5, 64
_MAX_STEP_SECONDS = 0.21  # between frames; a face can be replaced unseen in a longer one
_NEIGHBOR_COUNT, _OUTLIER_COUNT = 5, 2
_MIN_NEIGHBOR_RATIO, _MARGIN = 2.0, 3.0  # the margin is in gray levels
_HEAD_SCALE, _SEARCH_SCALE = 1.5, 2.5  # in face sizes
_MIN_HEAD_CORRELATION, _MIN_CORRELATION_ACROSS_CUT = 0.7, 0.9


class _Preview(NamedTuple):
    time: float
    pixels: RGBImage
    follows_cut: bool


class FrameHistory:
    """The previews of the latest frames, in which a local cut can be told from motion."""

    def __init__(self) -> None:
        self._previews: deque[_Preview] = deque(maxlen=_MAX_HISTORY_LENGTH)

    def add_frame(self, frame: TimedFrame) -> None:
        """Append `frame`, unless it is the latest frame already."""
        previews = self._previews
        if previews and previews[-1].time == frame.time:
            return
        if previews and previews[-1].pixels.shape != frame.preview.shape:
            previews.clear()
        previews.append(_Preview(frame.time, frame.preview, frame.follows_cut))
        while previews[0].time < frame.time - _HISTORY_SECONDS:
            previews.popleft()

    def find_cuts(self, box: Box, frame: TimedFrame, start: float, end: float) -> list[float]:
        """Return the times in (`start`, `end`] at which `box`, in pixels of `frame`, jumps.

        A jump is a difference far above those of the neighboring frames, which no shift explains.
        """
        previews, region = self._previews, _get_preview_region(box, frame)
        if start < previews[0].time:
            return [end]
        window_region = _get_preview_region(scale_box(box, _SEARCH_SCALE), frame)
        steps = np.diff([preview.time for preview in previews])
        crops = [preview.pixels[region] for preview in previews]
        differences = np.array([cv2.norm(a, b, cv2.NORM_L1) / a.size for a, b in pairwise(crops)])

        def is_jump(index: int) -> bool:
            first = max(index - _NEIGHBOR_COUNT, 0)
            # Motion changes more in a longer step, and the decoder skips frames irregularly.
            scaled = differences * np.maximum(steps[index] / steps, 1)
            neighbors = np.delete(scaled[first : index + _NEIGHBOR_COUNT + 1], index - first)
            usual = min(np.sort(neighbors)[-_OUTLIER_COUNT - 1 :], default=0)
            limit = _MIN_NEIGHBOR_RATIO * usual + _MARGIN
            window = previews[index + 1].pixels[window_region]
            if previews[index + 1].follows_cut:  # a large object near the camera passes for a cut
                return _compute_correlation(crops[index], window) < _MIN_CORRELATION_ACROSS_CUT
            return bool(
                limit < differences[index] and limit < _measure_residual(crops[index], window)
            )

        return [
            preview.time
            for index, preview in enumerate([*previews][1:])
            if start < preview.time <= end and (steps[index] > _MAX_STEP_SECONDS or is_jump(index))
        ]


def is_head_present(detection: FrameDetection, frame: TimedFrame) -> bool:
    """Return whether the head of `detection` is still near its position in a later `frame`."""
    if frame.preview.shape != detection.frame.preview.shape:
        return False
    head, window = (
        each.preview[_get_preview_region(scale_box(detection.box, scale), detection.frame)]
        for each, scale in ((detection.frame, _HEAD_SCALE), (frame, _SEARCH_SCALE))
    )
    return _compute_correlation(head, window) >= _MIN_HEAD_CORRELATION


def _compute_correlation(crop: RGBImage, window: RGBImage) -> float:
    return float(cv2.matchTemplate(window, crop, cv2.TM_CCOEFF_NORMED).max())


def _measure_residual(crop: RGBImage, window: RGBImage) -> float:
    """Return the mean absolute difference of `crop` from its best match in `window`."""
    x, y = cv2.minMaxLoc(cv2.matchTemplate(window, crop, cv2.TM_SQDIFF))[2]
    return cv2.norm(crop, window[y:, x:][: len(crop), : crop.shape[1]], cv2.NORM_L1) / crop.size


def _get_preview_region(box: Box, frame: TimedFrame) -> tuple[slice, ...]:
    """Return the rows and columns of a preview that cover `box`, at least one of each."""
    counts = np.array(frame.preview.shape)
    scale = counts / frame.size[::-1]
    starts = np.clip(scale * (box.y, box.x), 0, counts - 1).astype(int)
    stops = np.maximum(np.ceil(scale * (box.y + box.height, box.x + box.width)), starts + 1)
    return tuple(map(slice, starts, stops.astype(int)))
