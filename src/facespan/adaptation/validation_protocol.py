"""The identification protocol that evaluates a scoring model on held-out identities."""

from collections.abc import Sequence

import numpy as np

from facespan.adaptation.records import LabeledFaces
from facespan.array_types import BoolArray, FloatArray, IntArray
from facespan.matching.calibration import classify_comparison
from facespan.matching.scoring_model import ScoringModel
from facespan.methods.linalg import iterate_blocks
from facespan.methods.metrics import compute_true_ranks

TARGET_PROBE_COUNT = 600  # approximate number of single-image probes per split
PROBE_SET_SIZE = 4  # ungrouped images per probe set
REFERENCE_GALLERY_SIZE = 100  # gallery size that expected_rank1 assumes


class GalleryProbeSplit:
    """A gallery/probe split that covers single-image and image set comparisons.

    Each identity is enrolled twice, from one image and from a set. Score matrices have ``2 *
    n_probes`` rows: all probes against the single images, then against the sets.

    `distractors` are enrolled after `identities` and provide no probes. `y_true` has the column of
    each row's identity, or -1 if it has no mated comparison.
    """

    def __init__(
        self, identities: Sequence[LabeledFaces], distractors: Sequence[LabeledFaces] = ()
    ) -> None:
        enrolled = [*identities, *distractors]
        self._gallery = [each.embeddings[_rank_samples(each)[:1]] for each in enrolled]
        self._gallery += [each.embeddings[_select_gallery_samples(each)] for each in enrolled]
        self._probes: list[FloatArray] = []
        class_indices, is_mated = [], []
        for index, identity in enumerate(identities):
            max_count = max(TARGET_PROBE_COUNT // len(identities), PROBE_SET_SIZE)
            probes = _build_probes(identity, max_count)
            # A single-sample identity still contributes non-mated comparisons.
            self._probes += probes or [identity.embeddings]
            class_indices += [index] * (len(probes) or 1)
            is_mated += [True] * len(probes) or [False]
        self.identity_count = len(identities)
        row_classes = np.tile(class_indices, 2)
        self.y_true: IntArray = np.where(np.tile(is_mated, 2), row_classes, -1)
        self.is_non_mated: BoolArray = row_classes[:, None] != np.arange(len(enrolled))
        probe_sizes = np.array([[len(rows)] for rows in self._probes])
        types = classify_comparison(probe_sizes, np.array([len(rows) for rows in self._gallery]))
        self.comparison_types: IntArray = np.vstack(np.hsplit(types, 2))

    def compute_scores(self, model: ScoringModel) -> FloatArray:
        """Score every probe against both galleries."""
        return np.vstack(np.hsplit(model.compute_scores(self._probes, self._gallery), 2))

    def compute_metrics(self, scores: FloatArray) -> FloatArray:
        """Compute the observed and expected rank-1 accuracy of each identity.

        For the empirical distribution function F of the pooled impostor scores::

            expected_rank1 = F(genuine_score) ** gallery_size

        The gallery size is `REFERENCE_GALLERY_SIZE`, or less if impostor scores are few. Unlike
        rank-1 accuracy on a small gallery, this metric still separates accurate models, and it
        favors those for which one threshold suits all identities.

        The result has shape (2, n_probed_identities): the observed accuracy, then the expected one.
        """
        is_mated = self.y_true >= 0
        mated_cells = np.flatnonzero(is_mated), self.y_true[is_mated]
        genuine, types = scores[mated_cells], self.comparison_types[mated_cells]
        expected_rank1 = np.zeros(len(genuine))
        for each_type in np.unique(types):
            impostor = np.sort(scores[self.is_non_mated & (self.comparison_types == each_type)])
            cdf = np.searchsorted(impostor, genuine[types == each_type]) / (len(impostor) + 1)
            gallery_size = min(REFERENCE_GALLERY_SIZE, len(impostor) // 4 + 1)
            expected_rank1[types == each_type] = cdf**gallery_size
        # Weight the comparison types equally, although single images are more numerous.
        strata = mated_cells[1] * 4 + types
        weights = 1 / np.bincount(strata)[strata]
        identity_indices = np.unique(mated_cells[1], return_inverse=True)[1]
        weights = weights / np.bincount(identity_indices, weights)[identity_indices]
        metrics = compute_true_ranks(scores, self.y_true) == 1, expected_rank1
        return np.array([np.bincount(identity_indices, weights * metric) for metric in metrics])


def _rank_samples(identity: LabeledFaces) -> IntArray:
    """Order sample indices: references first, then by descending pose and illumination score."""
    order: IntArray = np.lexsort((-identity.pose_illumination_scores, ~identity.reference))
    return order


def _select_gallery_samples(identity: LabeledFaces) -> BoolArray:
    """Select the references and their groups, leaving a probe if there are two samples or more.

    If that selects all samples, none, or one ungrouped image, the top-ranked third is used.
    """
    groups = identity.groups
    is_enrolled = identity.reference | np.isin(groups, groups[identity.reference & (groups >= 0)])
    is_single_image = is_enrolled.sum() == 1 and (groups < 0).all()
    if is_enrolled.all() or not is_enrolled.any() or is_single_image:
        return np.isin(np.arange(len(groups)), _rank_samples(identity)[: (len(groups) + 2) // 3])
    return np.asarray(is_enrolled)


def _build_probes(identity: LabeledFaces, max_count: int) -> list[FloatArray]:
    """Build probes: single images, one set per group, and sets of similar ungrouped images."""
    indices = np.flatnonzero(~_select_gallery_samples(identity))
    indices = indices[np.argsort(identity.pose_illumination_scores[indices], kind="stable")]
    groups = identity.groups[indices]
    ungrouped = _subsample_evenly(indices[groups < 0], max_count)
    sets = [ungrouped[block] for block in iterate_blocks(len(ungrouped), 1, PROBE_SET_SIZE)]
    selected_groups = _subsample_evenly(np.unique(groups[groups >= 0]), max_count)
    sets += [indices[groups == group] for group in selected_groups]
    probes = [*_subsample_evenly(indices, max_count)[:, None], *(x for x in sets if len(x) > 1)]
    return [identity.embeddings[probe_indices] for probe_indices in probes]


def _subsample_evenly(values: IntArray, max_count: int) -> IntArray:
    positions = np.linspace(0, len(values) - 1, min(len(values), max_count))
    selected: IntArray = values[positions.round().astype(int)]
    return selected
