"""Image set classifiers based on canonical angles."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import null_space

from facespan.array_types import FloatArray
from facespan.estimators.image_sets import ImageSets, validate_sets
from facespan.estimators.set_classifier import SetClassifier, require_nonempty_bases
from facespan.methods.subspace import (
    apply_constraint,
    compute_set_bases,
    compute_subspace_similarity,
    fit_constraint,
)


class MutualSubspace(SetClassifier):
    """Mutual Subspace Method (MSM) classifier of image sets.

    Each set is represented by the subspace that its samples span. Orthonormal bases P and Q are
    compared by their smallest canonical angle theta_1::

        similarity = cos^2(theta_1) = (largest singular value of P Q')^2

    A class with several sets scores the maximum over them.

    Parameters
    ----------
    rank : int, default=9
        Maximum dimension of a set's subspace.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted unique labels.
    bases_ : ndarray of shape (n_sets, r, n_features)
        Bases of the enrolled sets, padded with zero rows.
    n_features_in_ : int
        Number of features seen during `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> ada, bo = np.random.default_rng(0).normal(size=(2, 5, 40))
    >>> MutualSubspace().fit([ada, bo], ["Ada", "Bo"]).predict([bo[:2] + 0.1]).tolist()
    ['Bo']
    """

    def __init__(self, rank: int = 9) -> None:
        self.rank = rank

    def fit(self, X: ImageSets, y: ArrayLike) -> Self:
        """Enroll image sets.

        Parameters
        ----------
        X : sequence of array-like of shape (n_samples_i, n_features)
        y : array-like of shape (n_sets,)

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If `X`, `y` or `rank` is invalid.
        """
        self.bases_ = compute_set_bases(self._fit_classes(X, y), self.rank)
        return self

    def _compute_set_scores(self, sets: list[FloatArray]) -> FloatArray:
        return compute_subspace_similarity(self._compute_probe_bases(sets), self.bases_)

    def _compute_probe_bases(self, sets: list[FloatArray]) -> FloatArray:
        return compute_set_bases(sets, self.rank)


class ConstrainedMutualSubspace(MutualSubspace):
    """Constrained Mutual Subspace Method (CMSM) classifier of image sets.

    The bases P_j of the constraint sets define::

        S = sum_j P_j' P_j

    The leading eigenvectors of S, which are common to all faces, are projected out of every
    basis. The bases are then orthonormalized and compared as in `MutualSubspace`.

    Parameters
    ----------
    rank : int, default=9
        Maximum dimension of a set's subspace.
    n_removed : int or float, default=None
        Number of eigenvectors to remove (the paper's f - t), or a fraction of rank(S). A number
        above rank(S) is an error. Defaults to ``min(296, rank(S) / 2, n_features / 4)``. Without
        constraint sets, the default removes only directions that nearly all enrolled sets share.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (rank(S),)
        Nonzero eigenvalues of S, in descending order.
    n_removed_ : int
        Number of eigenvectors removed.
    removed_ : ndarray of shape (n_removed_, n_features)
        Directions excluded from the constraint subspace.
    classes_, bases_, n_features_in_
        See `MutualSubspace`.

    Examples
    --------
    >>> import numpy as np
    >>> ada, bo, *others = np.random.default_rng(0).normal(size=(6, 5, 40))
    >>> cmsm = ConstrainedMutualSubspace().fit([ada, bo], ["Ada", "Bo"], constraint_sets=others)
    >>> cmsm.removed_.shape, cmsm.predict([ada[:3] + 0.1]).tolist()
    ((10, 40), ['Ada'])
    """

    def __init__(self, rank: int = 9, *, n_removed: int | float | None = None) -> None:
        self.rank = rank
        self.n_removed = n_removed

    def fit(self, X: ImageSets, y: ArrayLike, constraint_sets: ImageSets | None = None) -> Self:
        """Fit the constraint subspace and enroll image sets.

        Parameters
        ----------
        X : sequence of array-like of shape (n_samples_i, n_features)
        y : array-like of shape (n_sets,)
        constraint_sets : sequence of array-like of shape (n_samples_j, n_features), optional
            Preferably of people who are not enrolled. Defaults to `X`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an argument is invalid, or the constraint reduces an enrolled set to rank 0.
        """
        super().fit(X, y)
        constraint_bases = self.bases_
        if constraint_sets is not None:
            other_sets = validate_sets(constraint_sets, self.n_features_in_, "constraint set")
            constraint_bases = compute_set_bases(other_sets, self.rank)
        self.eigenvalues_, removed = fit_constraint(
            constraint_bases, self.n_removed, enrolled=constraint_sets is None
        )
        bases = apply_constraint(self.bases_, removed)
        require_nonempty_bases(self.bases_.any(axis=(1, 2)), bases.any(axis=(1, 2)), len(removed))
        self.removed_, self.n_removed_, self.bases_ = removed, len(removed), bases
        return self

    @property
    def constraint_basis_(self) -> FloatArray:
        """An orthonormal basis of the constraint subspace, computed on each access.

        Its shape is (n_features - n_removed_, n_features).
        """
        return np.asarray(null_space(self.removed_).T)

    def _compute_probe_bases(self, sets: list[FloatArray]) -> FloatArray:
        return apply_constraint(super()._compute_probe_bases(sets), self.removed_)
