"""Input and result records of adaptation."""

from dataclasses import dataclass, field

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.matching import ScoringModel


@dataclass(frozen=True, eq=False)
class LabeledFaces:
    """The training samples of one identity.

    Attributes
    ----------
    embeddings : ndarray of shape (n_samples, n_features)
        Unit-norm embeddings.
    reference : ndarray of shape (n_samples,)
        Boolean mask of the samples that represent enrollment conditions.
    groups : ndarray of shape (n_samples,)
        Identifier shared by the samples of one video or subdirectory; -1 if ungrouped.
    pose_illumination_scores : ndarray of shape (n_samples,)
        In [0, 1]; higher for frontal, evenly lit faces.
    """

    embeddings: FloatArray
    reference: BoolArray
    groups: IntArray
    pose_illumination_scores: FloatArray


@dataclass(frozen=True)
class AdaptationResult:
    """The result of adapting a gallery's scoring model.

    Attributes
    ----------
    space : ScoringModel or None
        The new scoring model, or None if the current one is retained.
    method : str
        Method of the model now in use.
    before, after : float or None
        Held-out rank-1 accuracy of the previous model and of the one now in use. None if there
        is too little data for cross-validation.
    trials : dict of str to float
        Held-out rank-1 accuracy of each candidate method.
    reason : str
        Human-readable explanation of the selection.
    """

    space: ScoringModel | None
    method: str
    before: float | None = None
    after: float | None = None
    trials: dict[str, float] = field(default_factory=dict)
    reason: str = ""
