"""Every similarity threshold that means "the same person", derived from one calibration."""

from typing import Self

from facespan.matching.calibration import Calibration
from facespan.matching.scoring_model import EngineCalibration
from facespan.matching.shared_condition import compute_shared_condition, raise_threshold

REPETITION_MARGIN = 0.45  # the fraction of (1 - threshold) that a second face of a person must add


class IdentityThresholds:
    """Cosine similarity thresholds for tracking, enrollment, clustering and labels.

    `verification` is the cosine at a false match rate of 0.001.
    """

    def __init__(self, verification: float, non_mated_mean: float = 0.0) -> None:
        self.verification, self.non_mated_mean = verification, non_mated_mean
        headroom = 1 - verification
        # Below this, a sharp frontal face is almost never mated. Many other people reach it.
        self.exclusion = 0.4 * non_mated_mean + 0.6 * verification
        # Below this, a track has changed identity, however gradually.
        self.drift = 0.25 * non_mated_mean + 0.75 * verification
        # Below this, a face at the position of a lost track is another person.
        self.replacement = verification + 0.1 * headroom
        # Minimum to link a detection to a track. It exceeds non-mated scores within one scene.
        self.association = verification + 0.3 * headroom
        # Replaces `association` at the position of a track, for a pose-sensitive embedder.
        self.resumption = verification + 0.2 * headroom
        # Minimum for a match with another person to refuse an enrollment.
        self.conflict = verification + 0.2 * headroom
        # Minimum average linkage between two clusters.
        self.clustering = verification + 0.27 * headroom
        # Minimum for two faces of one image to be one person, as in a mirror or a collage.
        self.repetition = verification + REPETITION_MARGIN * headroom
        # Reached by a face after its image was cropped, scaled or retouched.
        self.edited_copy = verification + 0.65 * headroom
        # Reached by copies of one image, and not by twins.
        self.duplicate = verification + 0.85 * headroom
        # Reached by the same pixels in any container, also between float32 and int8.
        self.identical = verification + 0.96 * headroom

    @classmethod
    def from_engine(cls, engine: EngineCalibration) -> Self:
        return cls(engine.threshold, engine.impostor_mean)

    @classmethod
    def from_calibration(cls, calibration: Calibration) -> Self:
        return cls(calibration.threshold, calibration.mean)

    def allow_for_quality(self, threshold: float, quality_a: float, quality_b: float) -> float:
        """Raise `threshold` for a shared condition; its excess over `verification` counts."""
        shared = compute_shared_condition(quality_a, quality_b)
        return max(threshold, float(raise_threshold(min(threshold, self.verification), shared)))
