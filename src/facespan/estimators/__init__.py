"""Recognition methods as scikit-learn estimators."""

from facespan.estimators.complementary import ComplementaryMatcher
from facespan.estimators.illumination import AnisotropicSmoothing
from facespan.estimators.image_sets import SetwiseTransformer
from facespan.estimators.kernel_subspace import (
    KernelConstrainedMutualSubspace,
    KernelMutualSubspace,
)
from facespan.estimators.subspace import ConstrainedMutualSubspace, MutualSubspace
from facespan.estimators.transformers import (
    GeneralizedDiscriminantAnalysis,
    ReferencedWhitening,
    RepresentativeFeatureChain,
)

__all__ = [
    "AnisotropicSmoothing",
    "ComplementaryMatcher",
    "ConstrainedMutualSubspace",
    "GeneralizedDiscriminantAnalysis",
    "KernelConstrainedMutualSubspace",
    "KernelMutualSubspace",
    "MutualSubspace",
    "ReferencedWhitening",
    "RepresentativeFeatureChain",
    "SetwiseTransformer",
]
