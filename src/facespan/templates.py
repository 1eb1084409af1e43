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

    Parameters
    ----------
    size : int
        The shorter side of the box, in pixels.
    sharpness : float
        The ratio of high-frequency to mid-frequency energy, so that low contrast does not count as
        blur.
    pose_illumination_score : float
        1 for a frontal, evenly lit face; decreases toward 0 with yaw and uneven or low
        illumination.
    confidence : float
        The detector's confidence.
    overall : float
        The quality that matching uses and results report: 1 for an ordinary photo, and 0 for a
        face that cannot be told from other faces in the same condition.
    """

    size: int
    sharpness: float
    pose_illumination_score: float
    confidence: float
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
    """An upright color crop of a face, with a margin of half the face size.

    Parameters
    ----------
    jpeg : bytes
        The encoded crop.
    box : Box
        The face in crop coordinates.
    """

    jpeg: bytes
    box: Box


@dataclass(frozen=True, eq=False)
class FaceObservation:
    """One embedded face in one image or video frame.

    Parameters
    ----------
    box : Box
        The face in image coordinates.
    embedding : FloatArray
        The unit-length embedding, of shape (dimension,).
    quality : FaceQuality
        The quality measures.
    time : float, optional
        The timestamp of a video frame, in seconds.
    crop : FaceCrop, optional
        The crop, if requested.
    aligned_face : RGBImage, optional
        The embedder's input, if requested.
    """

    box: Box
    embedding: FloatArray
    quality: FaceQuality
    time: float | None = None
    crop: FaceCrop | None = None
    aligned_face: RGBImage | None = None

    @property
    def seek_time(self) -> float | None:
        """A whole millisecond strictly inside the display interval of a video frame.

        A player that seeks to the rounded, or even the exact, start can show the previous frame.
        """
        return None if self.time is None else round(round(self.time, 3) + 0.001, 3)


@dataclass(frozen=True, eq=False)
class FaceTemplate:
    """The observations of one person: a face in an image, or a track in a video.

    Parameters
    ----------
    observations : tuple[FaceObservation, ...]
        In descending order of selection score.
    salience : float
        The face area weighted by centrality and, for a track, by duration.
    start, end : float, optional
        The time span of a track, in seconds.
    track : int, optional
        The track number, starting at 1.
    final : bool, default True
        False for the provisional template of a live track.
    trajectory : tuple[tuple[float, Box], ...], optional
        The (time, box) entries of a track, if requested.
    page : int, optional
        The page of a multi-page image, starting at 1.
    wall_time : float, optional
        The Unix time of `start`, for a live source.
    snapshot : ndarray of shape (height, width, 3), optional
        The frame of the first observation, if requested.
    competitors : tuple[FaceTemplate, ...], optional
        For a live track, which is matched on its own: the tracks that compete with it for a name.
    is_drawn : bool, default False
        Whether it stands for a label at which no face was detected.
    """

    observations: tuple[FaceObservation, ...]
    salience: float
    start: float | None = None
    end: float | None = None
    track: int | None = None
    final: bool = True
    trajectory: tuple[tuple[float, Box], ...] = ()
    page: int | None = None
    wall_time: float | None = None
    snapshot: RGBImage | None = None
    competitors: tuple[FaceTemplate, ...] = ()
    is_drawn: bool = False

    @property
    def embeddings(self) -> FloatArray:
        """The embeddings, of shape (observation_count, dimension)."""
        return np.array([observation.embedding for observation in self.observations])

    @property
    def quality(self) -> float:
        """The mean quality of the observations, in [0, 1]."""
        return average_quality(self.observations)

    def overlaps_in_time(self, other: FaceTemplate) -> bool:
        """Test whether two templates of one file are visible at the same time.

        Parameters
        ----------
        other : FaceTemplate
            Another face of the image, or another track of the video.

        Returns
        -------
        bool
            True for two faces of an image or of one page.
        """
        return self.page == other.page and all(
            first.end is None or first.end > (second.start or 0) + 1e-6
            for first, second in ((self, other), (other, self))
        )


def average_quality(observations: Sequence[FaceObservation]) -> float:
    """Compute the quality of a template.

    Parameters
    ----------
    observations : sequence of FaceObservation
        At least one observation.

    Returns
    -------
    float
        The mean quality. Scores are linear in the embeddings, and so is a shared condition.
    """
    return average_quality_values([each.quality.overall for each in observations])


def average_quality_values(qualities: Sequence[float]) -> float:
    """Return `average_quality` of the observations that have these `qualities`."""
    return round(sum(qualities) / len(qualities), 3)
