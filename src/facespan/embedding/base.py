"""The interface of face embedders."""

from collections.abc import Sequence
from typing import Protocol

from facespan.array_types import FloatArray, RGBImage
from facespan.embedding.network_profile import NetworkProfile
from facespan.records import FaceDetection


class EmbeddingWarper(Protocol):
    """A finite set of small geometric warps that act on embeddings. Warp 0 is the identity."""

    penalties: FloatArray
    """The gain in search score that each warp must exceed to be preferred to the identity."""

    def prepare_references(self, embeddings: FloatArray) -> FloatArray:
        """Append the features that `score_warps` needs to unit-norm reference embeddings.

        Parameters
        ----------
        embeddings : ndarray of shape (n_references, dimensions)

        Returns
        -------
        ndarray of shape (n_references, n_features)
            The first `dimensions` columns are `embeddings`.
        """

    def score_warps(self, embedding: FloatArray, references: FloatArray) -> FloatArray:
        """Compute the search score of each warp of a probe against each reference.

        Parameters
        ----------
        embedding : ndarray of shape (dimensions,)
            The probe, with unit norm.
        references : ndarray of shape (n_references, n_features)
            Rows of the result of `prepare_references`.

        Returns
        -------
        ndarray of shape (n_warps, n_references)
        """

    def apply_warp(self, embeddings: FloatArray, index: int) -> FloatArray:
        """Apply one warp, preserving the norm of each embedding.

        Parameters
        ----------
        embeddings : ndarray of shape (n_embeddings, dimensions)
        index : int
            The index of the warp.

        Returns
        -------
        ndarray of shape (n_embeddings, dimensions)
        """


class Embedder(Protocol):
    """A feature extractor that maps faces to embeddings. Implementations are thread-safe."""

    profile: NetworkProfile
    """The measured behavior of the network on degraded input."""
    variants: EmbeddingWarper | None
    """The misalignments of an embedding that matching searches, if any."""
    uses_density_offsets: bool
    """Whether thresholds follow the density of the cohort around a face."""
    is_pose_sensitive: bool
    """Whether a turn of the head can change an embedding as much as another person does."""

    def align_face(self, image: RGBImage, face: FaceDetection) -> RGBImage:
        """Warp a face to the input size and pose of `compute_embeddings`.

        Parameters
        ----------
        image : ndarray of shape (height, width, 3)
            RGB image, uint8.
        face : FaceDetection
            Detection with five landmarks in image coordinates.

        Returns
        -------
        ndarray of shape (crop_height, crop_width, 3)
            The aligned RGB crop.
        """

    def compute_embeddings(self, crops: Sequence[RGBImage]) -> FloatArray:
        """Compute the embeddings of aligned faces.

        Parameters
        ----------
        crops : sequence of ndarray
            Outputs of `align_face`. May be empty.

        Returns
        -------
        ndarray of shape (len(crops), dimensions)
            L2-normalized float32 embeddings.
        """
