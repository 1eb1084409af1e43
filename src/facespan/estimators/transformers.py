"""Supervised projections that generalize to people outside the training set."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from facespan.array_types import FloatArray
from facespan.errors import UsageError
from facespan.estimators.image_sets import (
    FLOAT_DTYPES,
    ImageSets,
    expand_to_samples,
    is_set_sequence,
    transform_sets,
    validate_sets,
)
from facespan.methods.discriminant import KernelMap, fit_gda
from facespan.methods.feature_chain import ReferencedProjection, fit_feature_chain, fit_whitening
from facespan.methods.linalg import LinearMap, normalize_rows

AUTO_COMPONENT_COUNT = 120

ComponentCount = int | float | Literal["auto"] | None


def require_component_count(n_components: ComponentCount, eigenfaces: LinearMap) -> None:
    """Raise `UsageError` if PCA kept fewer components than an integer `n_components` requests."""
    rank = eigenfaces.matrix.shape[1]
    if isinstance(n_components, int | np.integer) and n_components > rank:
        raise UsageError(
            f"n_components={n_components} exceeds {rank}, the rank of the centered samples"
        )


class _SupervisedProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    map_: LinearMap | KernelMap

    def transform(self, X: ImageSets) -> FloatArray | list[FloatArray]:
        """Project samples for comparison by Euclidean distance.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a sequence of them

        Returns
        -------
        ndarray of shape (n_samples, n_components), or a list of them
            A list, as the set classifiers accept, if `X` is a sequence of image sets.
        """
        check_is_fitted(self)
        if is_set_sequence(X):
            return transform_sets(self._project_samples, validate_sets(X, self.n_features_in_))
        return self._project_samples(validate_data(self, X, dtype=FLOAT_DTYPES, reset=False))

    def _validate_training_data(
        self, X: ImageSets, y: ArrayLike, reference: ArrayLike | None = None
    ) -> tuple[FloatArray, NDArray[Any], ArrayLike | None]:
        """Return the sample matrix, with a label and a reference flag for each sample."""
        if is_set_sequence(X):
            sets = validate_sets(X)
            X, y = np.concatenate(sets), expand_to_samples(y, sets, "y")
            if reference is not None:
                reference = expand_to_samples(reference, sets, "reference")
        samples, labels = validate_data(self, X, y, dtype=FLOAT_DTYPES, ensure_min_samples=2)
        return samples, labels, reference

    def _project_samples(self, samples: FloatArray) -> FloatArray:
        return self.map_.transform(samples)

    @property
    def _n_features_out(self) -> int:
        return int(self.map_.matrix.shape[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class _ReferencedTransformer(_SupervisedProjection):
    n_components: ComponentCount

    def _resolve_parameters(self) -> dict[str, Any]:
        """Return the keyword arguments of the function in `facespan.methods.feature_chain`."""
        if isinstance(self.n_components, str) and self.n_components != "auto":
            raise UsageError(f"n_components must be a number or 'auto', got {self.n_components!r}")
        n_components = AUTO_COMPONENT_COUNT if self.n_components == "auto" else self.n_components
        return {**self.get_params(), "n_components": n_components}

    def _store_stages(self, stages: ReferencedProjection) -> None:
        require_component_count(self.n_components, stages.eigenfaces)
        self.mean_, self.components_ = stages.eigenfaces.center, stages.eigenfaces.matrix.T
        self.n_components_ = len(self.components_)
        self.rotation_, self.eigenvalues_ = stages.rotation, stages.eigenvalues
        self.weights_ = stages.weights
        self.map_ = stages.to_linear_map()


class RepresentativeFeatureChain(_ReferencedTransformer):
    """Projection for single-image galleries (Chen, Sanderson, Sun and Lovell).

    PCA features s are rotated by U, the eigenvectors of the scatter of the samples about their
    class references. Each feature i is paired with one reference feature, and eta_i minimizes
    the misclassification cost in their plane::

        output = f * (U' s),    f_i proportional to eta_i / sqrt(1 - eta_i^2),    sum f_i^2 = 1

    Parameters
    ----------
    n_components : int, float, "auto" or None, default="auto"
        Principal components kept: a count, a fraction of the variance, "auto" for at most 120,
        or None for all. A count above the rank of the samples is an error.
    reference_feature : int, default=None
        Index of the reference feature after the rotation. Defaults to the middle one.
    max_pairs : int, default=1_000_000
        Maximum number of (sample, class) pairs. More are subsampled with a fixed seed.

    Attributes
    ----------
    n_components_ : int
        Number of principal components kept.
    mean_ : ndarray of shape (n_features,)
        Mean of the training samples.
    components_ : ndarray of shape (n_components_, n_features)
        Principal axes (eigenfaces).
    rotation_ : ndarray of shape (n_components_, n_components_)
        U, with the eigenvectors as columns.
    eigenvalues_ : ndarray of shape (n_components_,)
        Eigenvalues of the referenced scatter, in descending order.
    reference_feature_ : int
        Index of the reference feature.
    pair_weights_ : ndarray of shape (n_components_,)
        eta_i of each rotated feature.
    weights_ : ndarray of shape (n_components_,)
        f_i of each rotated feature.
    map_ : LinearMap
        `center` (n_features,) and `matrix` (n_features, n_components) of the whole chain.

    Examples
    --------
    >>> import numpy as np
    >>> X, y = np.random.default_rng(0).normal(size=(30, 50)), np.arange(30) // 5
    >>> chain = RepresentativeFeatureChain(8).fit(X, y, reference=np.arange(30) % 5 == 0)
    >>> chain.transform(X).shape
    (30, 8)
    """

    def __init__(
        self,
        n_components: ComponentCount = "auto",
        *,
        reference_feature: int | None = None,
        max_pairs: int = 1_000_000,
    ) -> None:
        self.n_components = n_components
        self.reference_feature = reference_feature
        self.max_pairs = max_pairs

    def fit(self, X: ImageSets, y: ArrayLike, reference: ArrayLike | None = None) -> Self:
        """Fit the projection.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a sequence of image sets
        y : array-like of shape (n_samples,) or (n_sets,)
        reference : array-like of bool of shape (n_samples,) or (n_sets,), optional
            A class's reference is the mean of its selected samples, or else its first sample.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an argument is invalid, or no class has two different samples.
        """
        stages = fit_feature_chain(
            *self._validate_training_data(X, y, reference), **self._resolve_parameters()
        )
        self._store_stages(stages)
        self.pair_weights_, self.reference_feature_ = stages.pair_weights, stages.reference_feature
        return self


class ReferencedWhitening(_ReferencedTransformer):
    """The feature chain's rotation with closed-form weights.

    For PCA features s, and eigenvectors U and eigenvalues lambda of the referenced scatter::

        output_i proportional to (U' s)_i / sqrt(lambda_i + shrinkage mean(lambda))

    The output has unit norm, so Euclidean distance and cosine similarity rank identically.

    Parameters
    ----------
    n_components : int, float, "auto" or None, default="auto"
        Principal components kept: a count, a fraction of the variance, "auto" for at most 120,
        or None for all. A count above the rank of the samples is an error.
    shrinkage : float, default=0.3
        Larger values amplify low-variance axes less.

    Attributes
    ----------
    n_components_, mean_, components_, rotation_, eigenvalues_
        See `RepresentativeFeatureChain`.
    weights_ : ndarray of shape (n_components_,)
        Scale of each rotated feature.
    map_ : LinearMap
        `center` (n_features,) and `matrix` (n_features, n_components), before normalization.

    Examples
    --------
    >>> import numpy as np
    >>> X, y = np.random.default_rng(0).normal(size=(30, 50)), np.arange(30) // 5
    >>> ReferencedWhitening(8).fit_transform(X, y).shape
    (30, 8)
    """

    def __init__(self, n_components: ComponentCount = "auto", *, shrinkage: float = 0.3) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage

    def fit(self, X: ImageSets, y: ArrayLike, reference: ArrayLike | None = None) -> Self:
        """Fit the projection.

        The parameters, the result and the exceptions are as in `RepresentativeFeatureChain.fit`.
        """
        stages = fit_whitening(
            *self._validate_training_data(X, y, reference), **self._resolve_parameters()
        )
        self._store_stages(stages)
        return self

    def _project_samples(self, samples: FloatArray) -> FloatArray:
        return normalize_rows(super()._project_samples(samples))


class GeneralizedDiscriminantAnalysis(_SupervisedProjection):
    """Kernel LDA (Baudat and Anouar), with at most ``n_classes - 1`` output axes.

    The projection W maximizes det(W' S_b W) / det(W' S_w W) in the feature space of::

        k(a, b) = exp(-gamma |a - b|^2)

    Parameters
    ----------
    gamma : float, default=None
        Defaults to the reciprocal of the mean squared distance between samples.
    shrinkage : float, default=0.3
        Regularization of S_w, as a fraction of its mean eigenvalue.
    max_landmarks : int, default=1000
        The fit is exact up to this many samples. Above it, W lies in the span of a random
        subset.
    seed : int, default=0
        Seed for that subset.

    Attributes
    ----------
    gamma_ : float
        Kernel coefficient in use.
    map_ : KernelMap
        The fitted `landmarks`, `gamma`, `center` and `matrix`.

    Examples
    --------
    >>> import numpy as np
    >>> X, y = np.random.default_rng(0).normal(size=(30, 50)), np.arange(30) // 5
    >>> GeneralizedDiscriminantAnalysis().fit_transform(X, y).shape
    (30, 5)
    """

    def __init__(
        self,
        gamma: float | None = None,
        *,
        shrinkage: float = 0.3,
        max_landmarks: int = 1000,
        seed: int = 0,
    ) -> None:
        self.gamma = gamma
        self.shrinkage = shrinkage
        self.max_landmarks = max_landmarks
        self.seed = seed

    def fit(self, X: ImageSets, y: ArrayLike) -> Self:
        """Fit the projection.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a sequence of image sets
        y : array-like of shape (n_samples,) or (n_sets,)

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an argument is invalid, or there are fewer than two distinct class means.
        """
        samples, labels, _ = self._validate_training_data(X, y)
        self.map_ = fit_gda(samples, labels, **self.get_params())
        self.gamma_ = self.map_.gamma
        return self
