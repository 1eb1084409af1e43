"""An embedder that needs no model file."""

from collections.abc import Sequence

import cv2
import numpy as np

from facespan.alignment import CROP_LAYOUT, warp_image
from facespan.array_types import FloatArray, RGBImage
from facespan.embedding.base import EmbeddingWarper
from facespan.embedding.classic_warping import ClassicWarper
from facespan.methods.illumination import apply_anisotropic_smoothing
from facespan.methods.linalg import normalize_rows
from facespan.records import FaceDetection

AST_SIDE = 32
"""Side of the square AST image that forms the first part of an embedding."""

_WIDTH, _HEIGHT = 84, 96
_BIN_COUNT, _CELL_ROWS, _CELL_COLUMNS = 16, 14, 10
_DIMENSIONS = AST_SIDE**2 + _BIN_COUNT * _CELL_ROWS * _CELL_COLUMNS // 2

# Under uneven illumination most edges are shadows, so the AST weight rises with the spread.
_ILLUMINATION_SPREAD_RANGE = 0.25, 0.6
_AST_WEIGHT_RANGE = 0.18, 0.9


class ClassicEmbedder:
    """Concatenates anisotropic smoothing (AST) features and gradient histograms.

    AST is robust to illumination and the histograms to pose. The embedding is ``[sqrt(w) * ast,
    sqrt(1 - w) * histograms]``, where ``w`` increases with the illumination spread of the face.
    """

    variants: EmbeddingWarper | None = ClassicWarper(
        (_HEIGHT, _WIDTH), AST_SIDE, (_CELL_ROWS, _CELL_COLUMNS)
    )
    # On these features, density offsets reject mated probes and no additional non-mated ones.
    uses_density_offsets = False
    is_pose_sensitive = True

    def estimate_non_mated_mean(self) -> float:
        return 0.0

    def align_face(self, image: RGBImage, face: FaceDetection) -> RGBImage:
        # A full affine transform, so that a face crop of any aspect ratio fills the output.
        points = np.column_stack([face.landmarks, np.ones(5)])
        matrix = np.linalg.lstsq(points, CROP_LAYOUT * (_WIDTH, _HEIGHT) - 0.5)[0].T
        return warp_image(image, matrix, (_WIDTH, _HEIGHT), cv2.BORDER_REPLICATE)

    def compute_embeddings(self, crops: Sequence[RGBImage]) -> FloatArray:
        if not len(crops):
            return np.empty((0, _DIMENSIONS), np.float32)
        gray_crops = np.stack([cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) for crop in crops])
        # The offset limits noise in the logarithm of dark pixels.
        intensities = gray_crops + np.float32(4)
        spreads = _compute_illumination_spread(intensities)
        weights = np.interp(spreads, _ILLUMINATION_SPREAD_RANGE, _AST_WEIGHT_RANGE)
        weights = weights[:, None].astype(np.float32)
        ast_features = apply_anisotropic_smoothing(gray_crops, size=AST_SIDE)
        histograms = np.stack([_compute_gradient_histograms(each) for each in np.log(intensities)])
        parts = np.sqrt(weights) * ast_features, np.sqrt(1 - weights) * normalize_rows(histograms)
        return normalize_rows(np.hstack(parts))


def _compute_pooling_weights(pixel_count: int, cell_count: int) -> FloatArray:
    """Compute Gaussian weights of shape (cell_count, pixel_count), which tolerate small shifts."""
    positions = (np.arange(pixel_count) + 0.5) * cell_count / pixel_count - 0.5
    weights: FloatArray = np.exp(-2 * (positions - np.arange(cell_count)[:, None]) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights.astype(np.float32)


_ROW_POOLING = _compute_pooling_weights(_HEIGHT, _CELL_ROWS)
_COLUMN_POOLING = _compute_pooling_weights(_WIDTH, _CELL_COLUMNS).T
_INNER_ROW_POOLING = _compute_pooling_weights(_HEIGHT, 8)[2:7]
_INNER_COLUMN_POOLING = _compute_pooling_weights(_WIDTH, 7)[1:6].T
_PIXEL_OFFSETS = np.arange(_HEIGHT * _WIDTH) * (_BIN_COUNT + 2)
_MIRRORED_BINS = (_BIN_COUNT // 2 - np.arange(_BIN_COUNT)) % _BIN_COUNT


def _compute_illumination_spread(intensities: FloatArray) -> FloatArray:
    """Compute the standard deviation of log intensity over large inner patches of each face."""
    patch_means = _INNER_ROW_POOLING @ intensities @ _INNER_COLUMN_POOLING
    spread: FloatArray = np.log(patch_means).std(axis=(1, 2))
    return spread


def _compute_gradient_histograms(log_image: FloatArray) -> FloatArray:
    """Compute per-cell gradient orientation histograms, summed over the two halves of the face."""
    blurred = cv2.GaussianBlur(log_image, (0, 0), 0.7)
    gradient_x = cv2.Sobel(blurred, -1, 1, 0, ksize=1)
    gradient_y = cv2.Sobel(blurred, -1, 0, 1, ksize=1)
    magnitude, angle = cv2.cartToPolar(gradient_x, gradient_y)
    # Local contrast normalization gives weak shading as much weight as strong edges.
    votes = (magnitude / (cv2.blur(magnitude, (5, 5)) + 0.2 * magnitude.mean() + 1e-4)).ravel()

    bin_positions = angle.ravel() * np.float32(_BIN_COUNT / (2 * np.pi))
    lower_bins = np.floor(bin_positions)
    upper_votes = votes * (bin_positions - lower_bins)
    lower_indices = lower_bins.astype(np.intp) + _PIXEL_OFFSETS
    # Two extra bins avoid a modulo operation per pixel.
    planes = np.zeros(len(votes) * (_BIN_COUNT + 2), np.float32)
    planes[lower_indices], planes[1:][lower_indices] = votes - upper_votes, upper_votes

    rows = (_ROW_POOLING @ planes.reshape(_HEIGHT, -1)).reshape(_CELL_ROWS, _WIDTH, -1)
    pooled = rows.transpose(2, 0, 1).reshape(-1, _WIDTH) @ _COLUMN_POOLING
    pooled = pooled.reshape(-1, _CELL_ROWS, _CELL_COLUMNS)
    pooled[:2] += pooled[_BIN_COUNT:]
    cells = np.sqrt(pooled[:_BIN_COUNT])
    # Adding the mirrored half compensates for yaw.
    symmetric = (cells + cells[_MIRRORED_BINS, :, ::-1])[:, :, : _CELL_COLUMNS // 2]
    # Differences of adjacent bins remove the component that is common to all faces.
    differences: FloatArray = (symmetric - np.roll(symmetric, 1, axis=0)).ravel()
    return differences
