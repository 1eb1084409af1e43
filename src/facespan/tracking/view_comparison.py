"""The test of whether a low similarity shows another person, or only another view."""

from collections.abc import Sequence

from facespan.matching.thresholds import IdentityThresholds
from facespan.templates import FaceObservation, FaceQuality

MIN_DECISIVE_QUALITY = 0.5
"""Below this quality, a low similarity does not show another person."""

FULL_DETAIL_SIZE = 80
"""The face size in pixels from which the embedder gains no detail."""

# For each: the tolerance, and the excess that counts as much as the largest change of pose.
_QUALITY_LOSS = 0.3, 0.25
_CONFIDENCE_LOSS = 0.05, 0.05  # the only measure that responds to a bowed head
_MIN_COMPARABLE_RATIO = 0.7  # of the pose and illumination scores, and of the sizes


def contradicts_views(
    references: Sequence[FaceObservation],
    observation: FaceObservation,
    threshold: float,
    thresholds: IdentityThresholds,
) -> bool:
    """Return whether `observation` is too unlike all `references` to be the same person.

    `threshold` applies to good views of similar pose and size. With a different pose or size it
    falls toward the mean score of different people, and with a poor image it falls further.
    """
    span = threshold - thresholds.non_mated_mean
    confidence = max(each.quality.confidence for each in (*references, observation))
    difference = min(
        _measure_view_difference(each.quality, observation.quality, confidence)
        for each in references
    )
    return compute_max_similarity(references, observation) < threshold - difference * span


def compute_max_similarity(
    references: Sequence[FaceObservation], observation: FaceObservation
) -> float:
    return max(float(other.embedding @ observation.embedding) for other in references)


def _measure_view_difference(a: FaceQuality, b: FaceQuality, max_confidence: float) -> float:
    """Return 0 for similar good views, up to 1 for another pose or size, and more for a defect."""
    qualities = a, b
    pose = _compare_scores(*(each.pose_illumination_score for each in qualities))
    size = _compare_scores(*(min(each.size, FULL_DETAIL_SIZE) for each in qualities))
    quality = _measure_excess(1 - min(each.overall for each in qualities), *_QUALITY_LOSS)
    pitch = _measure_excess(max_confidence - min(a.confidence, b.confidence), *_CONFIDENCE_LOSS)
    return 1 - (pose * size) ** 2 + quality + pitch


def _measure_excess(loss: float, tolerance: float, scale: float) -> float:
    return max(loss - tolerance, 0) / scale


def _compare_scores(a: float, b: float) -> float:
    """Return 1 for comparable scores, falling to 0 with their ratio."""
    limit = _MIN_COMPARABLE_RATIO * max(a, b)
    return min(a, b) / limit if min(a, b) < limit else 1.0
