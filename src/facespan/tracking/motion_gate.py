"""Selection of the live frames that need detection while no track is open."""

from math import inf

import cv2
import numpy as np

from facespan.array_types import BoolArray, FloatArray, RGBImage
from facespan.engines import Engine
from facespan.records import Box
from facespan.tracking.frame_analyzer import TimedFrame

# Sizes are in pixels of a preview, and differences in gray levels.
_SMALL_FACE_SIZE = 3, 3
_MAX_SMALL_CHANGE_SIDE, _REACH = 20, 2
_MIN_DIFFERENCE, _MAX_DIFFERENCE, _CONTRAST_RATIO, _NOISE_RATIO = 12, 24, 0.3, 3
_RECURRENCE_SECONDS = 90.0  # the minutes of a clock change more often
_MAX_SKIPPED_SECONDS = 30.0


class MotionGate:
    """Compares frames with the picture as it was last examined, so that slow changes add up.

    A small change that recurs in one region, such as a clock, is only searched for a face there.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._reference = np.empty((0, 0), np.uint8)
        self._small_change_times: FloatArray = np.empty((0, 0))
        self._detection_time, self._min_difference = -inf, 0.0

    def needs_detection(self, frame: TimedFrame) -> bool:
        """Return whether `frame` may show a face that the last frame to pass did not."""
        preview = frame.preview.copy()
        if preview.shape != self._reference.shape:
            self._small_change_times = np.full(preview.shape, -inf)
        elif frame.time - self._detection_time < _MAX_SKIPPED_SECONDS:
            if (is_changed := self._find_changes(preview)) is None:
                return False
            if self._is_irrelevant(is_changed, frame):
                rebased = cv2.dilate(is_changed.view(np.uint8), np.ones(_SMALL_FACE_SIZE)) > 0
                self._reference[rebased] = preview[rebased]
                return False
        self._reference, self._detection_time = preview, frame.time
        # In a dark frame, a face differs from the background by only a few gray levels.
        self._min_difference = min(_CONTRAST_RATIO * float(preview.std()), _MIN_DIFFERENCE)
        return True

    def _find_changes(self, preview: RGBImage) -> BoolArray | None:
        """Mark the regions of the size of a small face whose change exceeds the noise, if any."""
        differences = cv2.subtract(preview, self._reference, dtype=cv2.CV_16S)
        means = cv2.blur(differences, _SMALL_FACE_SIZE)
        if cv2.norm(means, cv2.NORM_INF) <= self._min_difference:
            return None
        noise = cv2.norm(differences, means, cv2.NORM_L1) / means.size
        threshold = max(self._min_difference, min(_NOISE_RATIO * noise, _MAX_DIFFERENCE))
        offset = round(cv2.mean(means)[0])  # a uniform change of brightness reveals no face
        self._reference = (self._reference + np.int16(offset)).clip(0, 255).astype(np.uint8)
        is_changed = np.abs(means - offset) > threshold
        return is_changed if is_changed.any() else None

    def _is_irrelevant(self, is_changed: BoolArray, frame: TimedFrame) -> bool:
        """Record a small change, and return whether it recurs and has no face."""
        x, y, width, height = cv2.boundingRect(is_changed.view(np.uint8))
        if max(width, height) > _MAX_SMALL_CHANGE_SIDE:
            return False
        is_recurring = frame.time - self._small_change_times[is_changed].min() < _RECURRENCE_SECONDS
        rows, columns = (
            slice(max(a - _REACH, 0), a + b + _REACH) for a, b in ((y, height), (x, width))
        )
        self._small_change_times[rows, columns] = frame.time
        scales = np.divide(frame.size * 2, is_changed.shape[::-1] * 2)
        box = Box(*(scales * (x, y, width, height)).astype(int).tolist())
        return bool(is_recurring) and not self._engine.detect_faces(frame.pixels, box, 0)
