"""Online clustering that numbers the unknown people of one run."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from facespan.array_types import FloatArray
from facespan.matching.cooccurrence import differs_from_any
from facespan.matching.scoring_model import ScoringModel
from facespan.matching.shared_condition import MAX_SHARED_CONDITION
from facespan.matching.thresholds import IdentityThresholds
from facespan.templates import FaceTemplate

MAX_CACHED_PEOPLE = 2048
_MAX_BACKGROUND_ROWS = 256
_BACKGROUND_TOLERANCE = 0.1  # what the clustering threshold already allows for


def compute_linkage_vectors(
    scoring_model: ScoringModel, templates: Sequence[FaceTemplate], others: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Represent templates for clustering, so that dot products are on the scale of match scores.

    The mean embedding of a track is shorter the more the face moves, so it is normalized. That also
    enlarges the components that a defect and a shared scene contribute. The latter is estimated
    from the track's median similarity to different people, and counts as a defect.

    The result has the unit-length vectors and the defects in [0, 1]. `others` are the vectors of
    further people, for the estimate of the scene's component.
    """
    means = scoring_model.compute_means([template.embeddings for template in templates])
    norms = np.sqrt(means.squared_norms).astype(np.float32)
    vectors = means.vectors / norms[:, None]
    defects = np.array([1 - template.quality for template in templates]) / norms
    if (track_indices := np.flatnonzero(means.sizes > 1)).size:
        calibration = scoring_model.calibration
        threshold = IdentityThresholds.from_calibration(calibration).clustering
        rows = vectors if others is None else np.concatenate([vectors, others])
        rows = rows[:: len(rows) // _MAX_BACKGROUND_ROWS + 1]
        for index in track_indices:
            similarities = rows @ vectors[index]
            # The prior prevents one poor track of the same person from determining the median.
            values = np.append(similarities[similarities < threshold], [calibration.mean] * 2)
            excess = np.median(values) - calibration.mean - _BACKGROUND_TOLERANCE
            defects[index] = max(defects[index], np.sqrt(max(excess, 0)))
    return vectors, np.minimum(defects, 1)


class UnknownNumbering:
    """Give each unknown face the number of the most similar earlier person, or a new number.

    The criterion is the average linkage of `cluster_templates`. A number never changes once it is
    reported, and is never reused. The cost per face is bounded, because the least recently seen
    person is evicted when `capacity` is reached.
    """

    def __init__(
        self, scoring_model: ScoringModel, first_number: int = 1, capacity: int = MAX_CACHED_PEOPLE
    ) -> None:
        self._scoring_model, self._next_number = scoring_model, first_number
        self._thresholds = IdentityThresholds.from_calibration(scoring_model.calibration)
        self._means = np.zeros((0, 0), np.float32)  # the last column is the defect
        self._numbers, self._sizes = np.zeros(capacity, int), np.zeros(capacity, int)
        self._last_uses, self._use_count = np.zeros(capacity, int), 0
        self._open_tracks: dict[tuple[Hashable, int | None], tuple[int, FaceTemplate]] = {}

    def number_faces(
        self,
        templates: Sequence[FaceTemplate],
        stored_numbers: Sequence[int | None],
        source: Hashable = None,
    ) -> list[int]:
        """Number the unknown faces of one file, or one result of a live source."""
        others = self._means[: np.count_nonzero(self._numbers), :-1] if self._means.size else None
        vectors = np.column_stack(compute_linkage_vectors(self._scoring_model, templates, others))
        vectors = vectors.astype(np.float32)
        if not self._means.size:
            self._means = np.zeros((len(self._numbers), vectors.shape[1]), np.float32)
        numbers = [
            self._open_tracks.pop((source, template.track), (stored, template))[0]
            for template, stored in zip(templates, stored_numbers, strict=True)
        ]
        order = list(range(len(templates)))
        if len(order) > 1:  # the best match claims a number first, and new people follow in order
            scores = [self._compute_similarities(each).max(initial=-1) for each in vectors]
            order.sort(key=lambda i: (not numbers[i], -max(scores[i], self._thresholds.clustering)))
        templates_by_number: defaultdict[int, list[FaceTemplate]] = defaultdict(list)
        for (other_source, _), (open_number, open_track) in self._open_tracks.items():
            if other_source == source:
                templates_by_number[open_number].append(open_track)
        for index in order:
            template, vector = templates[index], vectors[index]
            number = numbers[index] or self._find_number(template, vector, templates_by_number)
            numbers[index] = number
            templates_by_number[number].append(template)
            self._add_member(number, vector)
            if not template.final:
                self._open_tracks[source, template.track] = number, replace(template, end=None)
        return cast(list[int], numbers)

    def close_tracks(self, templates: Sequence[FaceTemplate], source: Hashable) -> None:
        """Release the numbers of the live tracks `templates` of `source`, which have names now."""
        for template in templates:
            self._open_tracks.pop((source, template.track), None)

    def _compute_similarities(self, vector: FloatArray) -> FloatArray:
        """Return the average linkage to each cached person, less the penalty for defects."""
        means = self._means[: np.count_nonzero(self._numbers)]
        shared = vector[-1] * means[:, -1]
        penalties = MAX_SHARED_CONDITION * (1 - self._thresholds.clustering) * shared
        return np.asarray(means[:, :-1] @ vector[:-1] - penalties)

    def _find_number(
        self,
        template: FaceTemplate,
        vector: FloatArray,
        templates_by_number: defaultdict[int, list[FaceTemplate]],
    ) -> int:
        similarities = self._compute_similarities(vector)
        rows = np.flatnonzero(similarities >= self._thresholds.clustering)
        for row in rows[np.argsort(-similarities[rows], kind="stable")]:
            number = int(self._numbers[row])
            if not differs_from_any(self._scoring_model, template, templates_by_number[number]):
                return number
        self._next_number += 1
        return self._next_number - 1

    def _add_member(self, number: int, vector: FloatArray) -> None:
        rows = np.flatnonzero(self._numbers == number)
        row = rows[0] if rows.size else self._last_uses.argmin()
        self._numbers[row], self._sizes[row] = number, self._sizes[row] * rows.size + 1
        self._means[row] += (vector - self._means[row]) / self._sizes[row]
        self._last_uses[row] = self._use_count = self._use_count + 1
