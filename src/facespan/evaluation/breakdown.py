"""Error rates by face quality and by user-defined group."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.evaluation.bootstrap import estimate_rate
from facespan.evaluation.dataset import LabeledSample
from facespan.evaluation.groups import QUALITY_ATTRIBUTE, UNASSIGNED_GROUP, FileGroups
from facespan.evaluation.results import Breakdown, Estimate, GroupResult

QUALITY_BANDS = {"0.9 to 1": 0.9, "0.5 to 0.9": 0.5, "below 0.5": 0.0, "no face": -np.inf}
"""The minimum quality of each band."""
MIXED_GROUP = "(mixed)"


class Outcomes(NamedTuple):
    """The binary outcomes from which a rate is estimated.

    `item_indices` has the probe or pair of each outcome. An item can occur in several trials.
    """

    hits: BoolArray
    item_indices: IntArray

    def select_where(self, mask: BoolArray) -> "Outcomes":
        return Outcomes(self.hits[mask], self.item_indices[mask])


def estimate_rates(
    outcomes: Mapping[str, Outcomes], person_indices: IntArray, seed: int
) -> dict[str, Estimate]:
    """Estimate each measure that has at least one outcome."""
    return {
        key: estimate_rate(hits, person_indices[item_indices], seed)
        for key, (hits, item_indices) in outcomes.items()
        if len(hits)
    }


def compute_breakdown(
    outcomes: Mapping[str, Outcomes],
    items: Sequence[Sequence[LabeledSample]],
    qualities: FloatArray,
    person_indices: IntArray,
    groups: FileGroups,
    seed: int,
) -> Breakdown:
    """Estimate the measures separately for each quality band and each group.

    An item without a face has a quality of minus infinity. Groups without an item are omitted.
    """
    band_names = list(QUALITY_BANDS)
    band_indices = (qualities[:, None] < list(QUALITY_BANDS.values())).sum(axis=1)
    partitions = {QUALITY_ATTRIBUTE: (band_names, np.array(band_names)[band_indices])}
    for attribute, group_by_file in groups.items():
        item_groups = [
            {group_by_file.get(sample.file, UNASSIGNED_GROUP) for sample in item} for item in items
        ]
        partitions[attribute] = (
            list(dict.fromkeys([*group_by_file.values(), UNASSIGNED_GROUP, MIXED_GROUP])),
            np.array([names.pop() if len(names) == 1 else MIXED_GROUP for names in item_groups]),
        )

    def evaluate_group(is_member: BoolArray) -> GroupResult:
        selected = {
            key: each.select_where(is_member[each.item_indices]) for key, each in outcomes.items()
        }
        return GroupResult(
            int(is_member.sum()),
            len(np.unique(person_indices[is_member])),
            estimate_rates(selected, person_indices, seed),
        )

    return {
        attribute: {name: evaluate_group(assigned == name) for name in names if name in assigned}
        for attribute, (names, assigned) in partitions.items()
    }
