"""Face detection in video frames, with lazily computed embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from cv2.typing import MatLike

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.analysis.salience import compute_salience
from facespan.array_types import RGBImage
from facespan.detection.base import MAX_AMBIGUOUS_CONFIDENCE
from facespan.detection.rotation import compute_roll
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import Box, FaceDetection
from facespan.templates import FaceObservation
from facespan.tracking.geometry import compute_center_distance
from facespan.tracking.view_comparison import FULL_DETAIL_SIZE

SAME_VIEW_CORRELATION = 0.9
"""Reached by an almost unchanged face, and not by two people with equal pose and illumination."""

_PATCH_SIZE, _MAX_SHIFT = 32, 3  # pixels of a patch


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

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of `pixels`."""

    @property
    def preview(self) -> RGBImage:
        """An upright gray subsample of `PREVIEW_SIZE`."""


class Segment(NamedTuple):
    """A detection frame, and the frames since the previous one, for local search."""

    detection_frame: TimedFrame
    earlier_frames: Sequence[TimedFrame] = ()


@dataclass(eq=False)
class FrameDetection:
    """One face in one video frame, with its `observation` once that is computed."""

    frame: TimedFrame
    face: FaceDetection
    observation: FaceObservation | None = None

    @property
    def time(self) -> float:
        return self.frame.time

    @property
    def box(self) -> Box:
        return self.face.box

    @property
    def salience(self) -> float:
        """The face area weighted by centrality."""
        return compute_salience(self.box, *self.frame.size)

    @property
    def view_score(self) -> float:
        """A rank of the views of one face that needs no embedding."""
        return self.face.confidence * min(*self.box[2:], FULL_DETAIL_SIZE)

    @cached_property
    def patch(self) -> MatLike:
        """A small gray image of the face, without the low frequencies that lighting changes."""
        x, y, width, height = self.box
        gray = cv2.cvtColor(self.frame.pixels[y:, x:][:height, :width], cv2.COLOR_RGB2GRAY)
        patch = cv2.resize(gray, (_PATCH_SIZE, _PATCH_SIZE), interpolation=cv2.INTER_AREA)
        values = patch.astype(np.float32)
        return cv2.subtract(values, cv2.GaussianBlur(values, (0, 0), 2))


@dataclass(frozen=True)
class FrameAnalyzer:
    """Detect and embed faces in video frames. Threads may share an instance."""

    analyzer: FaceAnalyzer

    @cached_property
    def thresholds(self) -> IdentityThresholds:
        return IdentityThresholds.from_engine(self.analyzer.engine)

    @property
    def is_pose_sensitive(self) -> bool:
        """Whether a turn of the head can change an embedding as much as another person does."""
        return self.analyzer.engine.embedder.is_pose_sensitive

    def detect_faces(self, frame: TimedFrame) -> list[FrameDetection]:
        """Detect all faces of a frame, without embedding them."""
        faces = sorted(self.analyzer.engine.detect_faces(frame.pixels), key=lambda face: face.box)
        return [FrameDetection(frame, face) for face in faces]

    def embed_detections(self, detections: Sequence[FrameDetection]) -> None:
        """Compute the missing observations of the faces of one frame."""
        if pending := [each for each in detections if each.observation is None]:
            pairs = [(each.frame.pixels, each.face) for each in pending]
            observations = self.analyzer.embed_faces(pairs, pending[0].time)
            for detection, observation in zip(pending, observations, strict=True):
                detection.observation = observation

    def get_observation(self, detection: FrameDetection) -> FaceObservation:
        """Return the observation of a detection, computing it on first use."""
        self.embed_detections([detection])
        assert detection.observation
        return detection.observation

    def detect_near_box(
        self, frame: TimedFrame, box: Box, previous: FrameDetection
    ) -> FrameDetection | None:
        """Detect the face nearest to `box`, at the roll that it has in `previous`."""
        is_roll_known = previous.face.confidence > MAX_AMBIGUOUS_CONFIDENCE
        roll = compute_roll(previous.face.landmarks) if is_roll_known else None
        faces = self.analyzer.engine.detect_faces(frame.pixels, box, roll)
        face = min(faces, key=lambda face: compute_center_distance(face.box, box), default=None)
        return FrameDetection(frame, face) if face else None


def correlate_patches(patch_a: MatLike, patch_b: MatLike) -> float:
    """Return the best correlation over small shifts, which costs less than an embedding."""
    center = patch_a[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT]
    return float(cv2.matchTemplate(patch_b, center, cv2.TM_CCOEFF_NORMED).max())
