"""Validation of image sets, and their conversion to and from sample matrices."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MetaEstimatorMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from facespan.array_types import FloatArray
from facespan.errors import UsageError

FLOAT_DTYPES = (np.float64, np.float32)

ImageSets = Sequence[FloatArray] | FloatArray
"""Arrays of shape (n_samples_i, n_features). Each row of a 2D array is a set of one sample."""


def is_set_sequence(X: Any) -> bool:
    """Distinguish a sequence of image sets from a matrix with one sample per row."""
    if getattr(X, "ndim", None) == 2 or not isinstance(X, Iterable):
        return False
    if iter(X) is X:  # inspecting an iterator would consume it
        return True
    try:
        return max((np.ndim(item) for item in X), default=2) > 1
    except ValueError:  # a ragged set, which validate_sets reports
        return True


def validate_sets(
    sets: ImageSets, feature_count: int | None = None, item_name: str = "set"
) -> list[FloatArray]:
    """Return image sets as finite matrices: float32 if every set is, and otherwise float64.

    `feature_count` defaults to that of the first set. A `UsageError` calls one set `item_name`.
    """
    arrays = []
    for index, image_set in enumerate(sets):
        try:
            arrays.append(np.atleast_2d(image_set))
        except ValueError as error:
            raise UsageError(f"{item_name} {index} has rows of different lengths") from error
    if not arrays:
        raise UsageError(f"{item_name}s is empty")
    feature_count = feature_count or arrays[0].shape[-1]
    for index, samples in enumerate(arrays):
        if samples.ndim > 2:
            raise UsageError(
                f"{item_name} {index} has shape {samples.shape}, expected (n_samples, n_features);"
                " flatten the images or apply AnisotropicSmoothing"
            )
        if samples.shape[1:] != (feature_count,) or not samples.size:
            raise UsageError(
                f"{item_name} {index} has shape {samples.shape}, expected (n >= 1, {feature_count})"
            )
        if samples.dtype.kind not in "buif" or not np.isfinite(samples).all():
            raise UsageError(f"{item_name} {index} contains NaN, infinity or non-numeric values")
    dtype = np.float32 if all(samples.dtype == np.float32 for samples in arrays) else np.float64
    return [samples.astype(dtype, copy=False) for samples in arrays]


def expand_to_samples(values: ArrayLike, sets: Sequence[FloatArray], name: str) -> NDArray[Any]:
    """Repeat the value of each set for all its samples, unless there is already one per sample."""
    array, sizes = np.asarray(values), [len(samples) for samples in sets]
    if array.shape not in ((len(sets),), (sum(sizes),)):
        raise UsageError(
            f"{name} must have one value per set ({len(sets)}) or per sample ({sum(sizes)}), "
            f"got shape {array.shape}"
        )
    return array.repeat(sizes) if len(array) == len(sets) else array


def transform_sets(
    transform: Callable[[FloatArray], FloatArray], sets: Sequence[FloatArray]
) -> list[FloatArray]:
    """Apply `transform`, which preserves the row count, to the samples of all sets in one call."""
    boundaries = np.cumsum([len(samples) for samples in sets])[:-1]
    return np.split(np.asarray(transform(np.concatenate(sets))), boundaries)


class SetwiseTransformer(MetaEstimatorMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Apply any scikit-learn transformer to the samples of image sets.

    It lets a transformer such as PCA precede a set classifier in a pipeline. The transformers
    of this package accept image sets directly.

    Parameters
    ----------
    transformer : estimator
        A transformer of sample matrices, with dense output.

    Attributes
    ----------
    transformer_ : estimator
        A clone of `transformer`, fitted on the samples of all sets.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.decomposition import PCA
    >>> sets = np.random.default_rng(0).normal(size=(2, 5, 40))
    >>> [samples.shape for samples in SetwiseTransformer(PCA(3)).fit_transform(sets)]
    [(5, 3), (5, 3)]
    """

    def __init__(self, transformer: BaseEstimator) -> None:
        self.transformer = transformer

    def fit(self, X: ImageSets, y: ArrayLike | None = None) -> Self:
        """Fit the transformer on the samples of all sets.

        Parameters
        ----------
        X : sequence of array-like of shape (n_samples_i, n_features)
        y : array-like of shape (n_sets,), optional
            Each sample gets the label of its set.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `X` or `y` is invalid.
        """
        sets = validate_sets(X)
        labels = None if y is None else expand_to_samples(y, sets, "y")
        self.transformer_ = clone(self.transformer).fit(np.concatenate(sets), labels)
        return self

    def transform(self, X: ImageSets) -> FloatArray | list[FloatArray]:
        """Transform the samples of each set.

        Parameters
        ----------
        X : sequence of array-like of shape (n_samples_i, n_features)

        Returns
        -------
        list of ndarray of shape (n_samples_i, n_outputs)
            One matrix instead, if `X` is a matrix of samples.
        """
        check_is_fitted(self)
        if not is_set_sequence(X):
            return np.asarray(self.transformer_.transform(X))
        return transform_sets(self.transformer_.transform, validate_sets(X))
