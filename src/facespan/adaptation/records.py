"""Input and result records of adaptation."""

from dataclasses import dataclass, field

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.matching import ScoringModel


@dataclass(frozen=True, eq=False)
class LabeledFaces:
    """The training samples of one identity. Each array has one element for each sample."""

    embeddings: FloatArray  # unit-norm rows
    reference: BoolArray  # whether the sample represents enrollment conditions
    groups: IntArray  # shared by the samples of one video or subdirectory; -1 if ungrouped
    pose_illumination_scores: FloatArray  # as in `FaceQuality`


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
