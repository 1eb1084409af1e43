"""Image set classifiers based on canonical angles in a kernel's feature space."""

from functools import partial
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from facespan.array_types import FloatArray
from facespan.errors import UsageError
from facespan.estimators.image_sets import ImageSets, validate_sets
from facespan.estimators.set_classifier import SetClassifier, require_nonempty_bases
from facespan.methods.kernel_subspace import (
    ConstrainedKernelBases,
    Kernel,
    KernelConstraint,
    apply_kernel_constraint,
    compute_kernel_bases,
    compute_kernel_similarity,
    compute_linear_kernel,
    compute_rbf_kernel,
    fit_kernel_constraint,
)
from facespan.methods.linalg import iterate_blocks


class KernelMutualSubspace(SetClassifier):
    """Kernel Mutual Subspace Method classifier of image sets.

    This is `MutualSubspace` in the feature space of a kernel, where a subspace can follow a
    nonlinear variation such as pose. The default kernel is::

        k(a, b) = exp(-gamma |a - b|^2)

    The enrolled samples are stored, and a set may have at most 3,000 samples.

    Parameters
    ----------
    rank : int, default=9
        Maximum dimension of a set's subspace.
    kernel : {"rbf", "linear"} or callable, default="rbf"
        "linear" is equivalent to `MutualSubspace`. A callable maps two sample matrices to their
        kernel matrix, as the functions in `sklearn.metrics.pairwise` do.
    gamma : float, default=None
        Coefficient of the "rbf" kernel. Defaults to the reciprocal of the mean squared distance
        between the enrolled samples.

    Attributes
    ----------
    gamma_ : float or None
        Coefficient in use, or None unless `kernel` is "rbf".
    kernel_ : callable
        The kernel function.
    bases_ : ConstrainedKernelBases
        Bases of the enrolled sets, as combinations of their samples.
    constraint_ : None
        This classifier removes no directions.
    classes_, n_features_in_
        See `MutualSubspace`.

    Examples
    --------
    >>> import numpy as np
    >>> ada, bo = np.random.default_rng(0).normal(size=(2, 5, 40))
    >>> KernelMutualSubspace().fit([ada, bo], ["Ada", "Bo"]).predict([bo[:2] + 0.1]).tolist()
    ['Bo']
    """

    constraint_: KernelConstraint | None
    gamma_: float | None
    kernel_: Kernel
    _gamma_scale = 1.0  # the default gamma, times the mean squared distance between samples

    def __init__(
        self,
        rank: int = 9,
        *,
        kernel: Literal["rbf", "linear"] | Kernel = "rbf",
        gamma: float | None = None,
    ) -> None:
        self.rank = rank
        self.kernel = kernel
        self.gamma = gamma

    def fit(self, X: ImageSets, y: ArrayLike) -> Self:
        """Enroll image sets. The parameters, result and exceptions are as in `MutualSubspace`."""
        sets = self._fit_classes(X, y)
        self._fit_kernel(sets)
        self.constraint_ = None
        self.bases_ = self._compute_bases(sets)
        return self

    def _fit_kernel(self, sets: list[FloatArray]) -> None:
        if self.kernel == "rbf":
            gamma = self.gamma
            if gamma is not None and (isinstance(gamma, str) or not 0 < gamma < np.inf):
                raise UsageError(f"gamma must be a finite number > 0 or None, got {self.gamma!r}")
            mean_squared_distance = 2 * np.concatenate(sets).var(axis=0, dtype=np.float64).sum()
            self.gamma_ = float(self.gamma or self._gamma_scale / (mean_squared_distance or 1))
            self.kernel_ = partial(compute_rbf_kernel, gamma=self.gamma_)
        elif self.kernel != "linear" and not callable(self.kernel):
            raise UsageError(f"kernel must be 'rbf', 'linear' or a callable, got {self.kernel!r}")
        elif self.gamma is not None:
            raise UsageError(f"gamma={self.gamma!r} requires kernel='rbf', got {self.kernel!r}")
        else:
            self.gamma_ = None
            self.kernel_ = self.kernel if callable(self.kernel) else compute_linear_kernel

    def _compute_bases(self, sets: list[FloatArray]) -> ConstrainedKernelBases:
        bases = compute_kernel_bases(sets, self.kernel_, self.rank)
        return apply_kernel_constraint(bases, self.constraint_, self.kernel_)

    def _compute_set_scores(self, sets: list[FloatArray]) -> FloatArray:
        probe_rank = min(self.rank, max(len(samples) for samples in sets))
        vector_count = self.bases_.bases.coefficients.shape[0]
        if self.constraint_ is not None:
            vector_count += self.constraint_.removed.shape[1]
        blocks = iterate_blocks(len(sets), probe_rank * vector_count)
        probes = (self._compute_bases(sets[block]) for block in blocks)
        scores = [compute_kernel_similarity(each, self.bases_, self.kernel_) for each in probes]
        return np.concatenate(scores)


class KernelConstrainedMutualSubspace(KernelMutualSubspace):
    """Kernel Constrained Mutual Subspace Method (Fukui, Stenger and Yamaguchi).

    This is `ConstrainedMutualSubspace` in the feature space of a kernel. As there, the constraint
    subspace is the whole orthogonal complement of the removed directions.

    Parameters
    ----------
    rank, kernel
        See `KernelMutualSubspace`.
    n_removed : int or float, default=None
        See `ConstrainedMutualSubspace`.
    gamma : float, default=None
        Defaults to 0.01 divided by the mean squared distance between the enrolled and constraint
        samples. About 100 times that suits neural embeddings, but not pixels under varied light.
    max_constraint_sets : int, default=300
        The time to fit the constraint is cubic in the number of its sets, so more than this
        many are subsampled with a fixed seed.

    Attributes
    ----------
    constraint_ : KernelConstraint
        The removed directions, as combinations of the constraint sets' basis vectors.
    eigenvalues_, n_removed_
        See `ConstrainedMutualSubspace`.
    gamma_, kernel_, bases_, classes_, n_features_in_
        See `KernelMutualSubspace`.

    Examples
    --------
    >>> import numpy as np
    >>> ada, bo, *others = np.random.default_rng(0).normal(size=(6, 5, 40))
    >>> kcmsm = KernelConstrainedMutualSubspace().fit([ada, bo], ["Ada", "Bo"], others)
    >>> kcmsm.n_removed_, kcmsm.predict([ada[:3] + 0.1]).tolist()
    (10, ['Ada'])
    """

    _gamma_scale = 0.01

    def __init__(
        self,
        rank: int = 9,
        *,
        n_removed: int | float | None = None,
        kernel: Literal["rbf", "linear"] | Kernel = "rbf",
        gamma: float | None = None,
        max_constraint_sets: int = 300,
    ) -> None:
        self.rank = rank
        self.n_removed = n_removed
        self.kernel = kernel
        self.gamma = gamma
        self.max_constraint_sets = max_constraint_sets

    def fit(self, X: ImageSets, y: ArrayLike, constraint_sets: ImageSets | None = None) -> Self:
        """Fit the constraint subspace and enroll image sets.

        The parameters, the result and the exceptions are as in `ConstrainedMutualSubspace.fit`.
        """
        if self.max_constraint_sets < 1:
            raise UsageError(f"max_constraint_sets must be >= 1, got {self.max_constraint_sets}")
        sets = self._fit_classes(X, y)
        other_sets = []
        if constraint_sets is not None:
            other_sets = validate_sets(constraint_sets, self.n_features_in_, "constraint set")
        self._fit_kernel(sets + other_sets)
        candidates = other_sets or sets
        indices = np.random.default_rng(0).permutation(len(candidates))[: self.max_constraint_sets]
        constraint_bases = compute_kernel_bases(
            [candidates[index] for index in np.sort(indices)], self.kernel_, self.rank
        )
        self.constraint_ = fit_kernel_constraint(
            constraint_bases, self.kernel_, self.n_removed, enrolled=not other_sets
        )
        self.eigenvalues_ = self.constraint_.eigenvalues
        self.n_removed_ = len(self.constraint_.removed)
        self.bases_ = self._compute_bases(sets)
        is_nonempty = self.bases_.normalizers.any(axis=(1, 2))
        require_nonempty_bases(self.bases_.bases.count_vectors() > 0, is_nonempty, self.n_removed_)
        return self
