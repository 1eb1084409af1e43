"""Every similarity threshold that means "the same person", derived from one calibration."""

from dataclasses import dataclass
from typing import Self

from facespan.matching.calibration import Calibration
from facespan.matching.scoring_model import EngineCalibration
from facespan.matching.shared_condition import compute_shared_condition, raise_threshold

REPETITION_MARGIN = 0.45  # the fraction of (1 - threshold) that a second face of a person must add


@dataclass(frozen=True)
class IdentityThresholds:
    """Cosine similarity thresholds for tracking, enrollment, clustering and labels.

    `verification` is the cosine at a false match rate of 0.001.
    """

    verification: float
    non_mated_mean: float = 0.0

    @classmethod
    def from_engine(cls, engine: EngineCalibration) -> Self:
        """Return the thresholds for the embeddings of `engine`."""
        return cls(engine.threshold, engine.impostor_mean)

    @classmethod
    def from_calibration(cls, calibration: Calibration) -> Self:
        """Return the thresholds for the scores of a scoring model with `calibration`."""
        return cls(calibration.threshold, calibration.mean)

    @property
    def association(self) -> float:
        """Minimum to link a detection to a track. It exceeds non-mated scores within one scene."""
        return self._interpolate_to_one(0.3)

    @property
    def resumption(self) -> float:
        """Replaces `association` at the position of a track, for a pose-sensitive embedder."""
        return self._interpolate_to_one(0.2)

    @property
    def drift(self) -> float:
        """Below this, a track has changed identity, however gradually."""
        return 0.25 * self.non_mated_mean + 0.75 * self.verification

    @property
    def exclusion(self) -> float:
        """Below this, a sharp frontal face is almost never mated. Many other people reach it."""
        return 0.4 * self.non_mated_mean + 0.6 * self.verification

    @property
    def replacement(self) -> float:
        """Below this, a face at the position of a lost track is another person."""
        return self._interpolate_to_one(0.1)

    @property
    def conflict(self) -> float:
        """Minimum for a match with another person to refuse an enrollment."""
        return self._interpolate_to_one(0.2)

    @property
    def duplicate(self) -> float:
        """Reached by copies of one image, and not by twins."""
        return self._interpolate_to_one(0.85)

    @property
    def identical(self) -> float:
        """Reached by the same pixels in any container, also between float32 and int8."""
        return self._interpolate_to_one(0.96)

    @property
    def clustering(self) -> float:
        """Minimum average linkage between two clusters."""
        return self._interpolate_to_one(0.27)

    @property
    def repetition(self) -> float:
        """Minimum for two faces of one image to be one person, as in a mirror or a collage."""
        return self._interpolate_to_one(REPETITION_MARGIN)

    @property
    def edited_copy(self) -> float:
        """Reached by a face after its image was cropped, scaled or retouched."""
        return self._interpolate_to_one(0.65)

    def allow_for_quality(self, threshold: float, quality_a: float, quality_b: float) -> float:
        """Raise `threshold` for a shared condition; its excess over `verification` counts."""
        shared = compute_shared_condition(quality_a, quality_b)
        return max(threshold, float(raise_threshold(min(threshold, self.verification), shared)))

    def _interpolate_to_one(self, fraction: float) -> float:
        return self.verification + fraction * (1 - self.verification)
