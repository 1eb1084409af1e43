"""The input features of the two papers, as an embedder for experiments."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from facespan.array_types import FloatArray, RGBImage
from facespan.embedding.base import EmbeddingWarper
from facespan.embedding.classic_embedder import ClassicEmbedder


class PixelEmbedder(ClassicEmbedder):
    """Aligns faces as the classic embedder does, and describes them by one feature function.

    `compute_features` maps grayscale images of shape (n, height, width) to unit-norm rows.
    """

    variants: EmbeddingWarper | None = None
    uses_density_offsets = True

    def __init__(self, compute_features: Callable[[RGBImage], FloatArray]) -> None:
        self._compute_features = compute_features

    def compute_embeddings(self, crops: Sequence[RGBImage]) -> FloatArray:
        """Return the features of the aligned faces `crops`, with one row per face."""
        images = [cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) for crop in crops]
        return self._compute_features(np.stack(images) if images else np.empty((0, 1, 1), np.uint8))
