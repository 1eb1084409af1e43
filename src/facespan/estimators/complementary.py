"""The complementary matcher of Huang, Liu and Cheng: score fusion of CMSM and LDA."""

from collections.abc import Iterator
from itertools import compress
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from facespan.array_types import FloatArray
from facespan.errors import UsageError
from facespan.estimators.image_sets import ImageSets, validate_sets
from facespan.estimators.subspace import ConstrainedMutualSubspace
from facespan.estimators.transformers import require_component_count
from facespan.methods.discriminant import compute_set_distances, fit_lda
from facespan.methods.fusion import (
    convert_distance_to_similarity,
    fit_posterior_fusion,
    fuse_scores,
)
from facespan.methods.linalg import compute_group_means, encode_labels, fit_eigenfaces

DEFAULT_WEIGHTS = (0.85, 0.15)  # not fitted on halves of a set, whose correlation favors LDA
MIN_PROBE_COUNT = 10  # weights fitted on fewer held-out sets are unreliable

ValidationSplit = tuple[list[FloatArray], NDArray[Any], ImageSets | None]
"""Sets to divide into gallery and probes, their labels, and the constraint sets."""


class ComplementaryMatcher(ConstrainedMutualSubspace):
    """Image set classifier that fuses CMSM similarity and LDA distance.

    For the smallest canonical angle theta_1 and the distance to a class mean in LDA space::

        similarity = w_1 cos^2(theta_1) + w_2 (1 - distance / sigma)

    Parameters
    ----------
    rank, n_removed
        See `ConstrainedMutualSubspace`.
    n_components : int or float, default=None
        Principal components kept before LDA: a count, a fraction of the variance, or all.
        A count above the rank of the frames is an error.
    shrinkage : float, default=0.3
        Regularization of the within-class scatter, as a fraction of its mean eigenvalue.
    frames : {"mean", "first"}, default="mean"
        Whether the LDA distance is the mean over all frames or that of the first frame.
    weights : tuple of float, default=None
        (w_1, w_2). By default they are fitted on held-out sets; see `fit`.

    Attributes
    ----------
    weights_ : ndarray of shape (2,)
        Fusion weights in use.
    n_held_out_ : int
        Number of held-out sets that the weights were fitted on; 0 if they were not fitted.
    lda_ : LinearMap
        LDA projection.
    means_ : ndarray of shape (n_classes, n_axes)
        Class means in LDA space.
    sigma_ : float
        Mean distance from the enrolled frames to the class means.
    eigenvalues_, n_removed_, removed_, classes_, bases_, n_features_in_
        See `ConstrainedMutualSubspace`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> faces, labels = rng.normal(size=(5, 40)), [0, 1, 2, 3, 4] * 3
    >>> sets = [faces[label] + 0.3 * rng.normal(size=(4, 40)) for label in labels]
    >>> matcher = ComplementaryMatcher().fit(sets, labels)
    >>> matcher.n_held_out_, matcher.predict([faces[3:4]]).tolist()
    (10, [3])
    """

    def __init__(
        self,
        rank: int = 9,
        *,
        n_removed: int | float | None = None,
        n_components: int | float | None = None,
        shrinkage: float = 0.3,
        frames: Literal["mean", "first"] = "mean",
        weights: tuple[float, float] | None = None,
    ) -> None:
        self.rank = rank
        self.n_removed = n_removed
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.frames = frames
        self.weights = weights

    def fit(
        self,
        X: ImageSets,
        y: ArrayLike,
        constraint_sets: ImageSets | None = None,
        constraint_labels: ArrayLike | None = None,
    ) -> Self:
        """Enroll image sets and fit the fusion weights.

        The weights are fitted on a split that enrolls each person's first set and uses the
        others as probes; see `facespan.methods.fusion.fit_posterior_fusion`. With fewer than 10
        probe sets they are (0.85, 0.15).

        Parameters
        ----------
        X, y, constraint_sets
            See `ConstrainedMutualSubspace.fit`.
        constraint_labels : array-like of shape (n_constraint_sets,), optional
            If given, each half of these people is added to the split in turn, while the other
            half defines the constraint.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an argument or a constructor parameter is invalid.
        """
        if self.frames not in ("mean", "first"):
            raise UsageError(f"frames must be 'mean' or 'first', got {self.frames!r}")
        weights = np.array(DEFAULT_WEIGHTS if self.weights is None else self.weights, float)
        if weights.shape != (2,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise UsageError(
                f"weights must be two finite numbers >= 0, not both 0, got {self.weights!r}"
            )
        sets = self._fit_classes(X, y)
        labels = self.classes_[self.class_indices_]
        self._fit_matchers(sets, labels, constraint_sets)
        if isinstance(self.n_components, int | np.integer):
            eigenfaces = fit_eigenfaces(np.concatenate(sets), self.n_components)
            require_component_count(self.n_components, eigenfaces)
        self.weights_ = weights
        self.n_held_out_ = 0
        if self.weights is None:
            splits = _generate_validation_splits(sets, labels, constraint_sets, constraint_labels)
            self._fit_weights(splits)
        return self

    def part_scores(self, X: ImageSets) -> tuple[FloatArray, FloatArray]:
        """Compute the two similarities that `decision_function` fuses, for the same `X`.

        Returns
        -------
        cmsm_scores, lda_scores : ndarray of shape (n_sets, n_classes)
        """
        sets = self._validate_probes(X)
        frame_count = 1 if self.frames == "first" else None
        features = [self.lda_.transform(samples[:frame_count]) for samples in sets]
        distances = compute_set_distances(features, self.means_)
        lda_scores = convert_distance_to_similarity(distances, self.sigma_)
        return self._compute_class_scores(sets), lda_scores

    def decision_function(self, X: ImageSets) -> FloatArray:
        """Return the fused similarities. `X` and the result are as in `MutualSubspace`."""
        return fuse_scores(self.part_scores(X), self.weights_)

    def _fit_matchers(
        self, sets: list[FloatArray], labels: NDArray[Any], constraint_sets: ImageSets | None
    ) -> None:
        super().fit(sets, labels, constraint_sets)
        frames = np.concatenate(sets)
        class_indices = self.class_indices_.repeat([len(samples) for samples in sets])
        self.lda_ = fit_lda(
            frames, class_indices, n_components=self.n_components, shrinkage=self.shrinkage
        )
        features = self.lda_.transform(frames)
        self.means_ = compute_group_means(features, class_indices)
        self.sigma_ = float(compute_set_distances([features], self.means_).mean())

    def _fit_weights(self, splits: Iterator[ValidationSplit]) -> None:
        matcher = clone(self)
        if self.n_removed is not None:
            # A split has fewer constraint sets, so it removes the same fraction of their span.
            matcher.set_params(n_removed=self.n_removed_ / max(len(self.eigenvalues_), 1))
        scored_splits = []
        for sets, labels, constraint_sets in splits:
            _, first_indices, class_indices = np.unique(
                labels, return_index=True, return_inverse=True
            )
            probe_indices = np.delete(np.arange(len(sets)), first_indices)
            if len(probe_indices) and len(first_indices) > 1:
                matcher._fit_matchers(
                    [sets[i] for i in first_indices], class_indices[first_indices], constraint_sets
                )
                scores = matcher.part_scores([sets[i] for i in probe_indices])
                scored_splits.append((scores, class_indices[probe_indices]))
        probe_count = sum(len(y_true) for _, y_true in scored_splits)
        if probe_count >= MIN_PROBE_COUNT:
            self.weights_, self.n_held_out_ = fit_posterior_fusion(scored_splits), probe_count


def _generate_validation_splits(
    sets: list[FloatArray],
    labels: NDArray[Any],
    constraint_sets: ImageSets | None,
    constraint_labels: ArrayLike | None,
) -> Iterator[ValidationSplit]:
    """Yield splits whose probes are disjoint from the constraint sets.

    A constraint removes most of the span of its own sets, which makes them unusable as probes.
    """
    if constraint_labels is None:
        yield sets, labels, constraint_sets
        return
    if constraint_sets is None:
        raise UsageError("constraint_labels requires constraint_sets")
    constraint_sets = validate_sets(constraint_sets)
    fold_indices = encode_labels(constraint_labels, len(constraint_sets)) % 2
    if not fold_indices.any():
        raise UsageError("constraint_labels must contain at least two people")
    labels, constraint_labels = labels.astype(str), np.asarray(constraint_labels, str)
    for is_held_out in (fold_indices == 0, fold_indices == 1):
        # A label in both lists may denote one person or two, so use only one occurrence.
        is_retained = ~np.isin(labels, constraint_labels[is_held_out])
        yield (
            [*compress(sets, is_retained), *compress(constraint_sets, is_held_out)],
            np.concatenate([labels[is_retained], constraint_labels[is_held_out]]),
            list(compress(constraint_sets, ~is_held_out)),
        )
