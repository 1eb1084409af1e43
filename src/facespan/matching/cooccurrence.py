"""The same-photo rule: faces that are visible at the same time are different people."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.matching.scoring_model import SCORE_DECIMALS, ScoringModel
from facespan.matching.shared_condition import compute_shared_condition, raise_threshold
from facespan.matching.thresholds import REPETITION_MARGIN, IdentityThresholds
from facespan.templates import FaceTemplate


def differs_from_any(
    scoring_model: ScoringModel, template: FaceTemplate, others: Iterable[FaceTemplate]
) -> bool:
    """Test whether `template` must be another person than one of `others` of the same file."""
    simultaneous = [*filter(template.overlaps_in_time, others)]
    if not simultaneous:
        return False
    return not _find_repetitions(scoring_model, [template], simultaneous).all()


def find_distinct_groups(
    scoring_model: ScoringModel,
    templates: Sequence[FaceTemplate],
    vectors: FloatArray | None = None,
) -> Iterator[IntArray]:
    """Yield the indices of different people among the templates of one file, at each start time.

    `vectors` are their unit-length mean embeddings, which rule out repetitions at little cost.
    """
    visible: list[int] = []
    order = sorted(range(len(templates)), key=lambda index: _get_position(templates[index]))
    for _, entering in groupby(order, lambda index: _get_position(templates[index])):
        first, *others = entering
        visible = [i for i in visible if templates[i].overlaps_in_time(templates[first])]
        visible += [first, *others]
        if len(visible) < 2:
            continue
        indices, rows = np.array(visible), None if vectors is None else vectors[visible]
        min_cosine = scoring_model.calibration.threshold
        if rows is None or np.count_nonzero(rows @ rows.T > min_cosine) > len(rows):
            group = [templates[index] for index in visible]
            is_repeated = np.tril(_find_repetitions(scoring_model, group, group), -1).any(axis=1)
            indices = indices[~is_repeated]
        yield indices


def compute_contested_threshold(threshold: float) -> float:
    """Return the score at which a face shares a name with any simultaneous face."""
    return round(float(raise_threshold(threshold, REPETITION_MARGIN)), SCORE_DECIMALS)


def _find_repetitions(
    scoring_model: ScoringModel, rows: Sequence[FaceTemplate], columns: Sequence[FaceTemplate]
) -> BoolArray:
    """Mark the exceptions: pairs so similar that they are one face in a mirror or a collage."""
    threshold = IdentityThresholds.from_calibration(scoring_model.calibration).repetition
    shared = compute_shared_condition(
        np.array([[each.quality] for each in rows]), np.array([each.quality for each in columns])
    )
    scores = scoring_model.compute_scores(
        [each.embeddings for each in rows], [each.embeddings for each in columns]
    )
    return scores >= raise_threshold(threshold, shared)


def _get_position(template: FaceTemplate) -> tuple[int, float]:
    return template.page or 1, template.start or 0.0
