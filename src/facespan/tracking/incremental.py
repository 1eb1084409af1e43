"""Tracking of frames that the caller pushes one at a time.

Full detection runs on a few frames per second, and on any frame in which a face disappears or
changes. In the other frames, each face is found by local search.
"""

from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from cv2.typing import MatLike

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.array_types import RGBImage
from facespan.templates import FaceObservation, FaceTemplate
from facespan.tracking.config import LIVE_INTERVAL_SECONDS, TrackerConfig
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, Segment
from facespan.tracking.live_association import LiveAssociator
from facespan.tracking.patches import patches_match

_DEFAULT_FRAME_SECONDS = 1 / 30
_MIN_STEP_SECONDS = 0.001
_MAX_FRAME_SECONDS = 0.2  # a longer step is a pause, not the display time of a frame
_SEARCH_INTERVAL_SECONDS = 0.06  # between detections while a track is lost or there is none
_MAX_FOLLOWED_FRAMES = 15  # between detections, whatever the timestamps
_MAX_REUSE_SECONDS = 1.1


@dataclass(eq=False)
class _ArrayFrame:
    pixels: RGBImage
    time: float
    end_time: float
    skipped_seconds: float = 0.0
    follows_cut: bool = False
    received_at: float | None = None


class _EmbeddedFace(NamedTuple):
    time: float
    observation: FaceObservation
    patch: MatLike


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
        self._embedded_faces: list[_EmbeddedFace] = []
        self._clock = FrameClock()
        self._detection_time, self._followed_count = -inf, 0

    def add_frame(self, pixels: RGBImage, timestamp: float) -> bool:
        """Find the faces of `pixels`, which are retained, and return whether full detection ran."""
        frame = _ArrayFrame(pixels, *self._clock.advance_time(timestamp))
        if not self._is_detection_due(frame) and self.associator.follow_tracks(frame):
            self._followed_count += 1
            return False
        detections = self._frame_analyzer.detect_faces(frame)
        self._embedded_faces = [self._embed_face(detection) for detection in detections]
        self.associator.update_tracks(Segment(frame), detections)
        self.associator.number_visible_tracks()
        self._detection_time, self._followed_count = frame.time, 0
        return True

    def flush_tracks(self) -> list[FaceTemplate]:
        """Close all tracks. The next frame starts a new sequence, with any timestamp."""
        self._clock, self._detection_time, self._embedded_faces = FrameClock(), -inf, []
        return list(self.associator.flush_open_tracks())

    def _is_detection_due(self, frame: _ArrayFrame) -> bool:
        if self._followed_count >= _MAX_FOLLOWED_FRAMES:
            return True
        if self.associator.lost_tracks or not self.associator.visible_tracks:
            return frame.time - self._detection_time >= _SEARCH_INTERVAL_SECONDS
        return frame.end_time - self._detection_time > LIVE_INTERVAL_SECONDS

    def _embed_face(self, detection: FrameDetection) -> _EmbeddedFace:
        """Give `detection` an observation, reusing the recent embedding of an unchanged face."""
        for face in self._embedded_faces:
            is_recent = detection.time - face.time <= _MAX_REUSE_SECONDS
            if is_recent and patches_match(face.patch, detection.patch):
                observation = replace(face.observation, box=detection.box, time=detection.time)
                detection.observation, detection.is_reused = observation, True
                return face
        observation = self._frame_analyzer.get_observation(detection)
        return _EmbeddedFace(detection.time, observation, detection.patch)
