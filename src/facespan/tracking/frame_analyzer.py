"""Face detection in video frames, with lazily computed embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.analysis.salience import compute_salience
from facespan.array_types import RGBImage
from facespan.detection.base import MAX_AMBIGUOUS_CONFIDENCE
from facespan.detection.rotation import compute_roll
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import Box, FaceDetection
from facespan.templates import FaceObservation
from facespan.tracking.config import TrackerConfig
from facespan.tracking.patch_following import locate_upper_face
from facespan.tracking.trajectory import compute_center_distance

_PATCH_SIZE = 32
_MAX_SHIFT = 3  # pixels of misalignment tolerated between two patches


class TimedFrame(Protocol):
    """The part of `facespan.media.video.frames.Frame` that association uses."""

    time: float
    end_time: float
    skipped_seconds: float
    received_at: float | None
    follows_cut: bool

    @property
    def pixels(self) -> RGBImage:
        """The upright 8-bit RGB pixels."""


class Window(NamedTuple):
    """A detection frame, and the frames since the previous one, for local search."""

    detection_frame: TimedFrame
    earlier_frames: Sequence[TimedFrame] = ()


class _Reference(NamedTuple):
    """An embedded face with its patch. It does not keep its frame in memory."""

    observation: FaceObservation
    patch: cv2.typing.MatLike


@dataclass(eq=False)
class FrameDetection:
    """One face in one video frame, with its `observation` once that is computed.

    `reference` is the earlier face whose embedding is reused.
    """

    frame: TimedFrame
    face: FaceDetection
    observation: FaceObservation | None = None
    reference: _Reference | None = None

    @property
    def time(self) -> float:
        """The timestamp of the frame, in seconds."""
        return self.frame.time

    @property
    def box(self) -> Box:
        """The face in frame coordinates."""
        return self.face.box

    @property
    def salience(self) -> float:
        """The face area weighted by centrality."""
        return compute_salience(self.box, *self.frame.pixels.shape[1::-1])

    @cached_property
    def patch(self) -> cv2.typing.MatLike:
        """A 32x32 gray patch without the low frequencies, which depend on lighting."""
        x, y, width, height = self.box
        gray = cv2.cvtColor(self.frame.pixels[y : y + height, x : x + width], cv2.COLOR_RGB2GRAY)
        patch = cv2.resize(gray, (_PATCH_SIZE, _PATCH_SIZE), interpolation=cv2.INTER_AREA).astype(
            np.float32
        )
        return cv2.subtract(patch, cv2.GaussianBlur(patch, (0, 0), 2))


@dataclass(frozen=True)
class FrameAnalyzer:
    """Detect and compare faces in video frames. Threads may share an instance."""

    analyzer: FaceAnalyzer
    config: TrackerConfig

    @cached_property
    def thresholds(self) -> IdentityThresholds:
        """The similarity thresholds of the engine."""
        return IdentityThresholds.from_engine(self.analyzer.engine)

    @property
    def is_pose_sensitive(self) -> bool:
        """Whether a turn of the head can change an embedding as much as another person does."""
        return self.analyzer.engine.embedder.is_pose_sensitive

    def detect_faces(self, frame: TimedFrame) -> list[FrameDetection]:
        """Detect all faces of a frame, without embedding them."""
        faces = sorted(self.analyzer.engine.detect_faces(frame.pixels), key=lambda face: face.box)
        return [FrameDetection(frame, face) for face in faces]

    def embed_detections(
        self, detections: Sequence[FrameDetection], previous: Sequence[FrameDetection]
    ) -> None:
        """Give each detection an observation, reusing the embedding of an unchanged face."""
        references = [each.reference or _create_reference(each) for each in previous]
        changed = []
        for detection in detections:
            if detection.observation:
                continue
            unchanged = (each for each in references if self._is_unchanged(each, detection))
            if reference := next(unchanged, None):
                detection.reference = reference
                detection.observation = replace(
                    reference.observation, box=detection.box, time=detection.time
                )
            else:
                changed.append(detection)
        if changed:
            pairs = [(each.frame.pixels, each.face) for each in changed]
            observations = self.analyzer.embed_faces(pairs, changed[0].time)
            for detection, observation in zip(changed, observations, strict=True):
                detection.observation = observation

    def detect_near_box(
        self, frame: TimedFrame, box: Box, previous: FrameDetection
    ) -> FrameDetection | None:
        """Detect the face nearest to `box`, at the roll that it has in `previous`."""
        is_roll_known = previous.face.confidence > MAX_AMBIGUOUS_CONFIDENCE
        roll = compute_roll(previous.face.landmarks) if is_roll_known else None
        faces = self.analyzer.engine.detect_faces(frame.pixels, box, roll)
        face = min(faces, key=lambda face: compute_center_distance(face.box, box), default=None)
        return FrameDetection(frame, face) if face else None

    def follow_face(self, previous: FrameDetection, frame: TimedFrame) -> FrameDetection | None:
        """Find a face in an adjacent frame, or return None if it is absent or another person.

        For a pose-sensitive embedder, matching pixels suffice.
        """
        detection = self.detect_near_box(frame, previous.box, previous)
        if detection and self.is_same_face(previous, detection):
            return detection
        if not (detection and self.is_pose_sensitive):
            return None
        box = locate_upper_face(previous.frame.pixels, previous.box, frame.pixels)
        return (
            detection if box and box.overlap(detection.box) > self.config.coincidence_iou else None
        )

    def get_observation(self, detection: FrameDetection) -> FaceObservation:
        """Return the observation of a detection, computing it on first use."""
        if detection.observation is None:
            pairs = [(detection.frame.pixels, detection.face)]
            [detection.observation] = self.analyzer.embed_faces(pairs, detection.time)
        return detection.observation

    def is_same_face(self, previous: FrameDetection, current: FrameDetection) -> bool:
        """Compare detections of adjacent frames by their patches, and else by their embeddings."""
        if self._patches_match(previous.patch, current.patch):
            return True
        a, b = self.get_observation(previous), self.get_observation(current)
        # Continuity is evidence too. An allowance for quality would end a dark track in each frame.
        return float(a.embedding @ b.embedding) >= self.thresholds.association

    def _is_unchanged(self, reference: _Reference, detection: FrameDetection) -> bool:
        embedded = reference.observation
        return detection.time - (
            embedded.time or 0
        ) <= self.config.max_reuse_seconds and self._patches_match(reference.patch, detection.patch)

    def _patches_match(self, patch_a: cv2.typing.MatLike, patch_b: cv2.typing.MatLike) -> bool:
        center = patch_a[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT]
        correlations = cv2.matchTemplate(patch_b, center, cv2.TM_CCOEFF_NORMED)
        return bool(correlations.max() >= self.config.min_patch_correlation)


def _create_reference(detection: FrameDetection) -> _Reference:
    assert detection.observation
    return _Reference(detection.observation, detection.patch)
