"""Face observations and templates: the output of extraction and the input of matching."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray, RGBImage
from facespan.records import Box

DEFAULT_QUALITY = 0.9
"""The quality of an embedding whose image is not available, such as an imported one."""


@dataclass(frozen=True)
class FaceQuality:
    """The quality measures of one face.

    `overall` is the quality that matching uses and results report: 1 for an ordinary photo, and 0
    for a face that cannot be told from other faces in the same condition.
    """

    size: int  # the shorter side of the box, in pixels
    sharpness: float  # high-frequency over mid-frequency energy, so independent of contrast
    pose_illumination_score: float  # 1 if frontal and evenly lit; toward 0 with yaw or poor light
    confidence: float  # of the detector
    overall: float = DEFAULT_QUALITY

    @property
    def resolution_score(self) -> float:
        """A score in [0, 1] that is 1 for a sufficiently large and sharp face."""
        return min(self.size / 80, 1.0) * min(self.sharpness / 0.8, 1.0) ** 2

    @property
    def selection_score(self) -> float:
        """The score that ranks the observations of one person."""
        return self.confidence * (0.5 + self.pose_illumination_score) * self.resolution_score


class FaceCrop(NamedTuple):
    """An upright color crop of a face, with a margin of half the face size."""

    jpeg: bytes
    box: Box  # the face, in crop coordinates


@dataclass(frozen=True, eq=False)
class FaceObservation:
    """One embedded face in one image or video frame."""

    box: Box
    embedding: FloatArray  # of unit length
    quality: FaceQuality
    time: float | None = None  # of a video frame, in seconds
    crop: FaceCrop | None = None  # if requested
    aligned_face: RGBImage | None = None  # the embedder's input, if requested

    @property
    def seek_time(self) -> float | None:
        """A whole millisecond strictly inside the display interval of a video frame.

        A player that seeks to the rounded, or even the exact, start can show the previous frame.
        """
        return None if self.time is None else round(round(self.time, 3) + 0.001, 3)


@dataclass(frozen=True, eq=False)
class FaceTemplate:
    """The observations of one person: a face in an image, or a track in a video.

    A live track is matched on its own, so it has `competitors`: the tracks that compete with it for
    a name. Times are in seconds, and tracks and pages are numbered from 1.
    """

    observations: tuple[FaceObservation, ...]  # in descending order of selection score
    salience: float  # the face area weighted by centrality and, for a track, by duration
    start: float | None = None
    end: float | None = None
    track: int | None = None
    final: bool = True  # False for the provisional template of a live track
    trajectory: tuple[tuple[float, Box], ...] = ()  # the (time, box) entries, if requested
    page: int | None = None  # of a multi-page image
    wall_time: float | None = None  # the Unix time of `start`, for a live source
    snapshot: RGBImage | None = None  # the frame of the first observation, if requested
    competitors: tuple[FaceTemplate, ...] = ()
    is_drawn: bool = False  # whether it stands for a label at which no face was detected

    @property
    def embeddings(self) -> FloatArray:
        """The embeddings, of shape (observation_count, dimension)."""
        return np.array([observation.embedding for observation in self.observations])

    @property
    def quality(self) -> float:
        """The mean quality of the observations, in [0, 1]."""
        return average_quality(self.observations)

    def overlaps_in_time(self, other: FaceTemplate) -> bool:
        """Test whether two templates of one file are simultaneous, as all faces of a page are."""
        return self.page == other.page and all(
            first.end is None or first.end > (second.start or 0) + 1e-6
            for first, second in ((self, other), (other, self))
        )


def average_quality(observations: Sequence[FaceObservation]) -> float:
    """Return the quality of a template: a mean, because scores are linear in the embeddings."""
    return average_quality_values([each.quality.overall for each in observations])


def average_quality_values(qualities: Sequence[float]) -> float:
    """Return `average_quality` of the observations that have these `qualities`."""
    return round(sum(qualities) / len(qualities), 3)
