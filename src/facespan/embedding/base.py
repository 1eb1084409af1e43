"""The interface of face embedders."""

from collections.abc import Sequence
from typing import Protocol

from facespan.array_types import FloatArray, RGBImage
from facespan.records import FaceDetection


class EmbeddingWarper(Protocol):
    """A finite set of small geometric warps that act on embeddings. Warp 0 is the identity."""

    penalties: FloatArray
    """The gain in cosine that each warp must exceed to be preferred to the identity."""

    def score_warps(self, embedding: FloatArray, references: FloatArray) -> FloatArray:
        """Return the cosines of each warp of a unit-norm probe, of shape (warps, references)."""

    def apply_warp(self, embeddings: FloatArray, index: int) -> FloatArray:
        """Apply one warp, preserving the norm of each embedding."""


class Embedder(Protocol):
    """A feature extractor that maps faces to embeddings. Implementations are thread-safe."""

    variants: EmbeddingWarper | None
    """The misalignments of an embedding that matching searches, if any."""
    uses_density_offsets: bool
    """Whether thresholds follow the density of the cohort around a face."""
    is_pose_sensitive: bool
    """Whether a turn of the head can change an embedding as much as another person does."""

    def align_face(self, image: RGBImage, face: FaceDetection) -> RGBImage:
        """Warp a face to the input size and pose of `compute_embeddings`."""

    def compute_embeddings(self, crops: Sequence[RGBImage]) -> FloatArray:
        """Return one L2-normalized float32 row per output of `align_face`, also for none."""

    def estimate_non_mated_mean(self) -> float:
        """Estimate the mean cosine of different people without real faces; 0 if it is unknown."""
