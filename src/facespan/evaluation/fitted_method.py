"""A recognition method in the form that the protocols evaluate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from facespan.array_types import FloatArray
from facespan.evaluation.dataset import LabeledSample, concatenate_faces
from facespan.evaluation.ranking import Scorer
from facespan.matching import ScoringModel


@dataclass(frozen=True)
class FittedMethod:
    """A method after fitting on one training fold.

    `test_people` is None for everyone. `transform` maps embeddings to the unit-norm input of
    `scoring_model`. A `classifier` replaces its scores, and cannot score pairs because it requires
    a gallery. No decision is measured unless `is_calibrated`.
    """

    scoring_model: ScoringModel
    test_people: frozenset[str] | None = None
    transform: Callable[[FloatArray], FloatArray] | None = None
    classifier: Scorer | None = None
    is_calibrated: bool = True
    uses_images: bool = False

    def is_test_person(self, person: str) -> bool:
        """Return whether `person` belongs to the test set of this fold."""
        return self.test_people is None or person in self.test_people

    def build_templates(
        self, sample_sets: Sequence[Sequence[LabeledSample]]
    ) -> list[FloatArray | None]:
        """Merge each set of samples, and apply `transform` to all of them in one call."""
        templates = [concatenate_faces(samples, self.uses_images) for samples in sample_sets]
        detected = [rows for rows in templates if rows is not None]
        if self.transform is None or not detected:
            return templates
        ends = np.cumsum([len(rows) for rows in detected])
        transformed = iter(np.split(self.transform(np.concatenate(detected)), ends[:-1]))
        return [None if rows is None else next(transformed) for rows in templates]
