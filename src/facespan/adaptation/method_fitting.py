"""The adaptation methods and the fitting of their components."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from facespan.adaptation.records import LabeledFaces
from facespan.array_types import FloatArray
from facespan.matching.calibration import Calibration
from facespan.matching.scoring_model import SUBSPACE_RANK, ScoringModel
from facespan.matching.transforms import EmbeddingTransform, ResidualWhitening
from facespan.methods.discriminant import fit_gda, fit_lda
from facespan.methods.feature_chain import fit_feature_chain, fit_whitening
from facespan.methods.linalg import LinearMap, fit_eigenfaces
from facespan.methods.subspace import compute_set_bases, fit_constraint

MAX_PCA_COMPONENTS = 300  # size of the PCA step before the linear methods
MAX_CHAIN_PAIRS = 100_000
MAX_GDA_LANDMARKS = 500
MAX_CONSTRAINT_IDENTITIES = 500
SHRINKAGES = (0.1, 0.3, 1.0)  # search grid of the whitening methods
UNCALIBRATED = Calibration(0.0, 0.5)

ProjectionMethod = Literal["plain", "lda", "gda", "feature-chain", "whitening", "wccn"]
SubspaceMethod = Literal["msm", "cmsm"]


class MethodSpec(NamedTuple):
    """The components of a method. If both are set, their scores are fused.

    `projection` is the transform under which mean embeddings are compared; "plain" is the identity.
    """

    projection: ProjectionMethod | None
    subspace_method: SubspaceMethod | None = None


METHOD_SPECS = {
    "whitening": MethodSpec("whitening"),
    "wccn": MethodSpec("wccn"),
    "feature-chain": MethodSpec("feature-chain"),
    "lda": MethodSpec("lda"),
    "gda": MethodSpec("gda"),
    "msm": MethodSpec(None, "msm"),
    "cmsm": MethodSpec(None, "cmsm"),
    "mean+msm": MethodSpec("plain", "msm"),
    "mean+cmsm": MethodSpec("plain", "cmsm"),
    "complementary": MethodSpec("lda", "cmsm"),
    "whitening+msm": MethodSpec("whitening", "msm"),
    "whitening+cmsm": MethodSpec("whitening", "cmsm"),
    "wccn+msm": MethodSpec("wccn", "msm"),
    "wccn+cmsm": MethodSpec("wccn", "cmsm"),
}
METHODS = ("none", *METHOD_SPECS)


class MethodParameters(NamedTuple):
    method: str
    subspace_weight: float = 0.0
    shrinkage: float = 0.3


class MethodFitter:
    def __init__(self, identities: Sequence[LabeledFaces], seed: int) -> None:
        self._identities, self._seed = identities, seed
        self._labels = np.arange(len(identities)).repeat([len(x.embeddings) for x in identities])
        self._transform_cache: dict[tuple[ProjectionMethod, float], EmbeddingTransform] = {}

    def fit_scoring_model(
        self, parameters: MethodParameters, calibration: Calibration = UNCALIBRATED
    ) -> ScoringModel:
        """Build a method's scoring model, fitting the components that are not cached.

        The default `calibration` is a placeholder, which is sufficient for ranking.
        """
        projection, subspace_method = METHOD_SPECS[parameters.method]
        transform = None
        if projection not in (None, "plain"):
            key = projection, parameters.shrinkage
            if key not in self._transform_cache:
                self._transform_cache[key] = self._fit_projection(*key)
            transform = self._transform_cache[key]
        constraint = self._constraint if subspace_method == "cmsm" else None
        return ScoringModel(
            parameters.method, calibration, parameters.subspace_weight, transform, constraint
        )

    def _fit_projection(self, projection: ProjectionMethod, shrinkage: float) -> EmbeddingTransform:
        labels = self._labels
        if projection == "gda":
            samples = self._concatenate_embeddings()
            return fit_gda(samples, labels, max_landmarks=MAX_GDA_LANDMARKS, seed=self._seed)
        eigenfaces, features = self._pca_projection
        if projection == "lda":
            return eigenfaces.compose_with(fit_lda(features, labels).matrix)
        # WCCN marks every sample as a reference, which makes the reference the class mean.
        is_reference = np.concatenate([identity.reference for identity in self._identities])
        is_reference |= projection == "wccn"
        if projection == "feature-chain":
            stages = fit_feature_chain(features, labels, is_reference, max_pairs=MAX_CHAIN_PAIRS)
        else:
            stages = fit_whitening(
                features, labels, is_reference, n_components=None, shrinkage=shrinkage
            )
        linear_map = eigenfaces.compose_with(stages.to_linear_map().matrix)
        return ResidualWhitening.from_linear_map(linear_map)

    def _concatenate_embeddings(self) -> FloatArray:
        return np.concatenate([identity.embeddings for identity in self._identities])

    @cached_property
    def _pca_projection(self) -> tuple[LinearMap, FloatArray]:
        samples = self._concatenate_embeddings()
        eigenfaces = fit_eigenfaces(samples, MAX_PCA_COMPONENTS)
        return eigenfaces, eigenfaces.transform(samples)

    @cached_property
    def _constraint(self) -> FloatArray:
        """CMSM directions shared by more than two identities, as these may also be enrolled."""
        identities = self._identities[:MAX_CONSTRAINT_IDENTITIES]
        bases = compute_set_bases([identity.embeddings for identity in identities], SUBSPACE_RANK)
        removed = fit_constraint(bases).removed
        shared_directions: FloatArray = removed[np.square(bases @ removed.T).sum(axis=(0, 1)) > 2]
        return shared_directions
