"""Tracking of frames that the caller pushes one at a time.

Full detection runs on a few frames per second, and on any frame in which a face disappears or
changes. In the other frames, each face is found by local search.
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import cv2
import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.array_types import RGBImage
from facespan.media.video.frames import PREVIEW_SIZE
from facespan.templates import FaceTemplate
from facespan.tracking.config import LIVE_INTERVAL_SECONDS, TrackerConfig
from facespan.tracking.frame_analyzer import FrameAnalyzer, Segment
from facespan.tracking.live_association import LiveAssociator

_DEFAULT_FRAME_SECONDS = 1 / 30
_MIN_STEP_SECONDS = 0.001
_MAX_FRAME_SECONDS = 0.2  # a longer step is a pause, not the display time of a frame
_SEARCH_INTERVAL_SECONDS = 0.06  # between detections while a track is lost or there is none
_MAX_FOLLOWED_FRAMES = 15  # between detections, whatever the timestamps


@dataclass(eq=False)
class _ArrayFrame:
    pixels: RGBImage
    time: float
    end_time: float
    skipped_seconds: float = 0.0
    follows_cut: bool = False
    received_at: float | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    @cached_property
    def preview(self) -> RGBImage:
        pixels = cv2.resize(self.pixels, PREVIEW_SIZE, interpolation=cv2.INTER_NEAREST)
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)


class FrameClock:
    """Convert a caller's timestamps to strictly increasing times.

    Increasing timestamps are unchanged. A repeated one advances the time by one frame. After a
    step backward, time continues from the previous frame.
    """

    def __init__(self) -> None:
        self._timestamp = self._time = -inf
        self._offset, self._frame_seconds = 0.0, _DEFAULT_FRAME_SECONDS

    def advance_time(self, timestamp: float) -> tuple[float, float]:
        """Register the next frame, and return its start and estimated end in seconds."""
        step = timestamp - self._timestamp
        if step > 0:
            time = max(timestamp + self._offset, self._time + min(step, _MIN_STEP_SECONDS))
            if _MIN_STEP_SECONDS <= step <= _MAX_FRAME_SECONDS:
                self._frame_seconds = step
        else:
            time = self._time + self._frame_seconds
        if step < 0:
            self._offset = time - timestamp
        self._timestamp, self._time = timestamp, time
        return time, time + self._frame_seconds


class IncrementalTracker:
    """Update tracks with each pushed frame. A visible track has a number or a predecessor."""

    def __init__(self, analyzer: FaceAnalyzer) -> None:
        self._frame_analyzer = FrameAnalyzer(analyzer)
        self.associator = LiveAssociator(self._frame_analyzer, TrackerConfig())
        self._clock = FrameClock()
        self._detection_time, self._followed_count = -inf, 0

    def add_frame(self, pixels: RGBImage, timestamp: float) -> bool:
        """Find the faces of `pixels`, which are retained, and return whether full detection ran."""
        frame = _ArrayFrame(pixels, *self._clock.advance_time(timestamp))
        if not self._is_detection_due(frame) and self.associator.follow_tracks(frame):
            self._followed_count += 1
            return False
        detections = self._frame_analyzer.detect_faces(frame)
        self.associator.update_tracks(Segment(frame), detections)
        self.associator.number_visible_tracks()
        self._detection_time, self._followed_count = frame.time, 0
        return True

    def flush_tracks(self) -> list[FaceTemplate]:
        """Close all tracks. The next frame starts a new sequence, with any timestamp."""
        self._clock, self._detection_time = FrameClock(), -inf
        return list(self.associator.flush_open_tracks())

    def _is_detection_due(self, frame: _ArrayFrame) -> bool:
        if self._followed_count >= _MAX_FOLLOWED_FRAMES:
            return True
        if self.associator.hidden_tracks or not self.associator.visible_tracks:
            return frame.time - self._detection_time >= _SEARCH_INTERVAL_SECONDS
        return frame.end_time - self._detection_time > LIVE_INTERVAL_SECONDS
