"""The Representative Feature Chain of Chen, Sanderson, Sun and Lovell, and referenced whitening.

Both model the differences between samples and their class's reference. The reference is the
mean of the class's samples in the `reference` mask, or its first sample if the mask selects
none. Equation numbers are the paper's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from facespan.array_types import FloatArray, IntArray
from facespan.errors import DataError, UsageError
from facespan.methods.linalg import (
    LinearMap,
    compute_group_means,
    compute_whitening_matrix,
    encode_labels,
    fit_eigenfaces,
    iterate_blocks,
)

EQUAL_WEIGHT_ETA = math.sqrt(0.5)  # weights both features of a pair equally
ETA_RANGE = (0.01, 0.99)  # eta = 1 would divide by zero
SEARCH_ITERATIONS = 12  # locates eta to within 0.002
MIN_SQUARED_DISTANCE = 1e-12  # to an impostor, relative to the feature variance
BLOCK_PAIR_COUNT = 1 << 15  # pairs per block, sized for the CPU cache


class ReferencedSamples(NamedTuple):
    """Class references and the samples that differ from them.

    Attributes
    ----------
    samples : ndarray of shape (n_samples, n_components)
    class_indices : ndarray of shape (n_samples,)
        Row of `references` for each sample.
    references : ndarray of shape (n_classes, n_components)
    """

    samples: FloatArray
    class_indices: IntArray
    references: FloatArray

    def compute_scatter(self) -> FloatArray:
        """Return ``C_w = D_w D_w' / n_samples`` (equation 1), with a row for each component."""
        differences = self.samples - self.references[self.class_indices]
        scatter: FloatArray = differences.T @ differences / len(differences)
        return scatter


class ReferencedProjection(NamedTuple):
    """The stages of a fitted projection: PCA, a rotation and a weight for each feature.

    Attributes
    ----------
    eigenfaces : LinearMap
        The PCA projection.
    rotation : ndarray of shape (n_components, n_components)
        Eigenvectors U of the referenced scatter C_w, as columns.
    eigenvalues : ndarray of shape (n_components,)
        Eigenvalues of C_w, in descending order.
    weights : ndarray of shape (n_components,)
        Scale of each rotated feature.
    pair_weights : ndarray of shape (n_components,) or None
        The chain's eta for each feature, or None for whitening.
    reference_feature : int or None
        Index of the chain's reference feature, or None for whitening.
    """

    eigenfaces: LinearMap
    rotation: FloatArray
    eigenvalues: FloatArray
    weights: FloatArray
    pair_weights: FloatArray | None = None
    reference_feature: int | None = None

    def to_linear_map(self) -> LinearMap:
        """Return the composition of the stages, as one `LinearMap`."""
        return self.eigenfaces.compose_with(self.rotation * self.weights)


def fit_feature_chain(
    samples: FloatArray,
    labels: ArrayLike,
    reference: ArrayLike | None = None,
    *,
    n_components: int | float | None = 120,
    reference_feature: int | None = None,
    max_pairs: int = 1_000_000,
) -> ReferencedProjection:
    """Fit PCA, the referenced rotation and the chain weights.

    Parameters
    ----------
    samples : ndarray of shape (n_samples, n_features)
    labels : array-like of shape (n_samples,)
    reference : array-like of bool of shape (n_samples,), optional
        Mask of the reference samples.
    n_components : int, float or None
        Size of the PCA step; see `fit_eigenfaces`.
    reference_feature : int, optional
        Index of the feature that all others are paired with. Defaults to the middle one.
    max_pairs : int
        Maximum number of (sample, class) pairs. More are subsampled with a fixed seed.

    Returns
    -------
    ReferencedProjection
        Projection for comparison by Euclidean distance.

    Raises
    ------
    DataError
        As for `fit_referenced_space`.
    UsageError
        If `n_components`, `reference_feature` or `max_pairs` is out of range.
    """
    eigenfaces, referenced = fit_referenced_space(samples, labels, reference, n_components)
    rotation = compute_referenced_rotation(referenced)
    rotated = ReferencedSamples(
        referenced.samples @ rotation, referenced.class_indices, referenced.references @ rotation
    )
    anchor = len(rotation) // 2 if reference_feature is None else reference_feature
    etas = fit_pair_weights(rotated, anchor, max_pairs)
    eigenvalues = rotated.compute_scatter().diagonal().copy()
    return ReferencedProjection(
        eigenfaces, rotation, eigenvalues, compute_chain_weights(etas), etas, anchor
    )


def fit_whitening(
    samples: FloatArray,
    labels: ArrayLike,
    reference: ArrayLike | None = None,
    *,
    n_components: int | float | None = 120,
    shrinkage: float = 0.3,
) -> ReferencedProjection:
    """Fit PCA followed by regularized whitening of the referenced scatter.

    Parameters
    ----------
    samples, labels, reference, n_components
        See `fit_feature_chain`.
    shrinkage : float
        See `compute_whitening_matrix`.

    Returns
    -------
    ReferencedProjection
        Projection for comparison by cosine similarity.

    Raises
    ------
    DataError
        As for `fit_referenced_space`.
    UsageError
        If `n_components` or `shrinkage` is out of range.
    """
    eigenfaces, referenced = fit_referenced_space(samples, labels, reference, n_components)
    scatter = referenced.compute_scatter()
    whitening = compute_whitening_matrix(scatter, shrinkage)
    weights = np.linalg.norm(whitening, axis=0)
    rotation = whitening / weights
    eigenvalues = np.sum(rotation * (scatter @ rotation), axis=0).clip(0)
    return ReferencedProjection(eigenfaces, rotation, eigenvalues, weights)


def fit_referenced_space(
    samples: FloatArray,
    labels: ArrayLike,
    reference: ArrayLike | None,
    n_components: int | float | None,
) -> tuple[LinearMap, ReferencedSamples]:
    """Fit PCA and project the samples and class references.

    The parameters are as in `fit_feature_chain`.

    Returns
    -------
    eigenfaces : LinearMap
        The PCA projection.
    referenced : ReferencedSamples
        Samples and references in PCA coordinates.

    Raises
    ------
    DataError
        If the samples, labels or mask are invalid, or no sample differs from its reference.
    """
    class_indices = encode_labels(labels, len(samples))
    is_reference = np.zeros(len(class_indices), bool) if reference is None else np.array(reference)
    if is_reference.shape != class_indices.shape or is_reference.dtype != bool:
        raise DataError(
            f"reference must be a mask of {len(class_indices)} booleans, "
            f"got {is_reference.dtype} of shape {is_reference.shape}"
        )
    eigenfaces = fit_eigenfaces(samples, n_components)
    first_indices = np.unique(class_indices, return_index=True)[1]
    is_reference[first_indices[np.bincount(class_indices, weights=is_reference) == 0]] = True
    features = eigenfaces.transform(samples).astype(np.float64)
    references = compute_group_means(features[is_reference], class_indices[is_reference])
    distances = np.linalg.norm(features - references[class_indices], axis=1)
    is_distinct = distances > 1e-5 * np.linalg.norm(features, axis=1).max()
    if not is_distinct.any():
        raise DataError("the within-class scatter requires a person with two different samples")
    return eigenfaces, ReferencedSamples(
        features[is_distinct], class_indices[is_distinct], references
    )


def compute_referenced_rotation(referenced: ReferencedSamples) -> FloatArray:
    """Compute the rotation U that diagonalizes C_w (equation 2).

    Parameters
    ----------
    referenced : ReferencedSamples

    Returns
    -------
    ndarray of shape (n_components, n_components)
        Eigenvectors as columns, in descending order of eigenvalue.
    """
    return np.linalg.eigh(referenced.compute_scatter())[1][:, ::-1]


def fit_pair_weights(
    referenced: ReferencedSamples, anchor: int, max_pairs: int = 1_000_000
) -> FloatArray:
    """Fit each feature's weight eta relative to the reference feature (equation 6).

    Parameters
    ----------
    referenced : ReferencedSamples
        Samples and references after the rotation.
    anchor : int
        Index of the reference feature, whose eta is `EQUAL_WEIGHT_ETA`.
    max_pairs : int
        Maximum number of (sample, class) pairs in the cost function.

    Returns
    -------
    ndarray of shape (n_components,)

    Raises
    ------
    UsageError
        If `anchor` or `max_pairs` is out of range.
    """
    feature_count = referenced.samples.shape[1]
    if not 0 <= anchor < feature_count:
        raise UsageError(f"reference_feature must be in [0, {feature_count - 1}], got {anchor}")
    if max_pairs < 1:
        raise UsageError(f"max_pairs must be >= 1, got {max_pairs}")
    scale = np.sqrt(np.mean(referenced.samples**2) + np.mean(referenced.references**2))
    sample_indices, impostor_indices = _sample_pairs(
        len(referenced.samples), len(referenced.references), max_pairs
    )
    samples = (referenced.samples[sample_indices] / scale).astype(np.float32, "F")
    class_indices = referenced.class_indices[sample_indices]
    references = (referenced.references / scale).astype(np.float32)
    genuine = np.square(samples - references[class_indices]).T.copy()

    def compute_impostor_distances(feature: int) -> FloatArray:
        impostors = references[impostor_indices, feature]
        differences: FloatArray = samples[:, feature] - impostors[:, None]
        return np.square(differences, out=differences)

    impostor_anchor = compute_impostor_distances(anchor) + np.float32(MIN_SQUARED_DISTANCE)
    impostor_anchor[impostor_indices[:, None] == class_indices] = np.inf  # exclude mated pairs
    etas = np.full(feature_count, EQUAL_WEIGHT_ETA)
    for feature in np.delete(np.arange(feature_count), anchor).tolist():
        etas[feature] = _optimize_eta(
            genuine[feature], genuine[anchor], compute_impostor_distances(feature), impostor_anchor
        )
    return etas


def compute_chain_weights(etas: FloatArray) -> FloatArray:
    """Convert pair weights to feature weights (equations 7 to 11).

    The weights satisfy::

        f_i proportional to eta_i / sqrt(1 - eta_i^2),    sum f_i^2 = 1

    Parameters
    ----------
    etas : ndarray of shape (n_components,)
        Pair weights in (0, 1).

    Returns
    -------
    ndarray of shape (n_components,)
    """
    ratios = etas / np.sqrt(1 - etas**2)
    weights: FloatArray = ratios / np.linalg.norm(ratios)
    return weights


def minimize_golden_section(
    compute_cost: Callable[[float], float], low: float, high: float, default: float
) -> float:
    """Minimize a unimodal function by golden-section search.

    Parameters
    ----------
    compute_cost : callable
        Scalar objective.
    low, high : float
        Bounds of the search interval.
    default : float
        Ties are broken toward this point.

    Returns
    -------
    float
        The best point found, or `default` unless that point has a strictly lower cost.
    """
    golden_ratio = (math.sqrt(5) - 1) / 2
    left, right = high - golden_ratio * (high - low), low + golden_ratio * (high - low)
    left_cost, right_cost = compute_cost(left), compute_cost(right)
    for _ in range(SEARCH_ITERATIONS):
        if (left_cost, abs(left - default)) < (right_cost, abs(right - default)):
            high, right, right_cost = right, left, left_cost
            left = high - golden_ratio * (high - low)
            left_cost = compute_cost(left)
        else:
            low, left, left_cost = left, right, right_cost
            right = low + golden_ratio * (high - low)
            right_cost = compute_cost(right)
    best_cost, best_point = min((left_cost, left), (right_cost, right))
    return best_point if best_cost < compute_cost(default) else default


def _optimize_eta(
    genuine: FloatArray,
    genuine_anchor: FloatArray,
    impostor: FloatArray,
    impostor_anchor: FloatArray,
) -> float:
    """Minimize equation 5, given squared genuine (n,) and impostor (m, n) distances."""

    def compute_cost(eta: float) -> float:
        relative_weight = float(eta**2 / (1 - eta**2))  # the anchor's weight is normalized to 1
        genuine_distances = genuine * relative_weight + genuine_anchor
        total = 0.0
        for block in iterate_blocks(len(impostor), len(genuine), BLOCK_PAIR_COUNT):
            ratios = cv2.scaleAdd(impostor[block], relative_weight, impostor_anchor[block])
            np.divide(genuine_distances, ratios, out=ratios)
            cv2.threshold(ratios, 1, 0, cv2.THRESH_TOZERO, ratios)  # keep only ratios > 1
            total += cv2.norm(cv2.sqrt(ratios, ratios), cv2.NORM_L1)
        return total

    return minimize_golden_section(compute_cost, *ETA_RANGE, default=EQUAL_WEIGHT_ETA)


def _sample_pairs(sample_count: int, class_count: int, max_pairs: int) -> tuple[IntArray, IntArray]:
    """Select sample and impostor indices. Impostors are less informative, so are reduced first."""
    impostor_count = min(class_count, max(max_pairs // sample_count, min(64, max_pairs)))
    rng = np.random.default_rng(0)
    sample_indices = rng.permutation(sample_count)[: max_pairs // impostor_count]
    return np.sort(sample_indices), np.sort(rng.permutation(class_count)[:impostor_count])
