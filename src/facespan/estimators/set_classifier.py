"""The base class of the image set classifiers."""

from abc import ABCMeta, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from facespan.array_types import FloatArray, IntArray
from facespan.errors import UsageError
from facespan.estimators.image_sets import FLOAT_DTYPES, ImageSets, is_set_sequence, validate_sets
from facespan.methods.linalg import encode_labels


class SetClassifier(ClassifierMixin, BaseEstimator, metaclass=ABCMeta):  # type: ignore[misc]
    """A classifier that scores each class by its most similar enrolled set.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted unique labels.
    class_indices_ : ndarray of shape (n_sets,)
        Index in `classes_` of each enrolled set.
    n_features_in_ : int
        Number of features seen during `fit`.
    """

    classes_: NDArray[Any]
    class_indices_: IntArray
    n_features_in_: int

    def decision_function(self, X: ImageSets) -> FloatArray:
        """Compute the similarity of each set to each class.

        Parameters
        ----------
        X : sequence of array-like of shape (n_samples_i, n_features)

        Returns
        -------
        ndarray of shape (n_sets, n_classes)
            Columns follow `classes_`. A binary problem also has two columns.
        """
        return self._compute_class_scores(self._validate_probes(X))

    def predict(self, X: ImageSets) -> NDArray[Any]:
        """Predict the highest-scoring class of each set.

        Parameters
        ----------
        X : sequence of array-like of shape (n_samples_i, n_features)

        Returns
        -------
        ndarray of shape (n_sets,)
        """
        best_indices = self.decision_function(X).argmax(axis=1)
        return np.asarray(self.classes_[best_indices])

    @abstractmethod
    def _compute_set_scores(self, sets: list[FloatArray]) -> FloatArray:
        """Compute the similarity of each probe set to each enrolled set."""

    def _compute_class_scores(self, sets: list[FloatArray]) -> FloatArray:
        order = np.argsort(self.class_indices_)
        starts = np.unique(self.class_indices_[order], return_index=True)[1]
        return np.maximum.reduceat(self._compute_set_scores(sets)[:, order], starts, axis=1)

    def _fit_classes(self, X: ImageSets, y: ArrayLike) -> list[FloatArray]:
        """Validate the arguments of `fit`, store the classes and return the sets."""
        if not is_set_sequence(X):
            X, y = validate_data(self, X, y, dtype=FLOAT_DTYPES)
        sets = validate_sets(X)
        self.class_indices_ = encode_labels(y, len(sets))
        self.classes_ = np.unique(np.asarray(y))
        if self.classes_.dtype.kind == "f" and type_of_target(y) == "continuous":
            raise UsageError("y must contain class labels, got continuous values")
        self.n_features_in_ = sets[0].shape[1]
        return sets

    def _validate_probes(self, X: ImageSets) -> list[FloatArray]:
        check_is_fitted(self)
        if not is_set_sequence(X):
            X = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        return validate_sets(X, self.n_features_in_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # the checks use 2D points, which share one plane
        return tags


def require_nonempty_bases(
    is_nonempty_before: ArrayLike, is_nonempty_after: ArrayLike, removed_count: int
) -> None:
    """Raise `UsageError` if removing the directions of a constraint reduces a set to rank 0."""
    if not np.array_equal(is_nonempty_before, is_nonempty_after):
        raise UsageError(
            f"removing {removed_count} directions reduces an enrolled set to rank 0; "
            "decrease n_removed, or pass constraint_sets of other people"
        )
