"""Candidate selection for large galleries: a coarse search, then re-ranking by fine codes."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.matching.ann.fast_scan import ByteArray, FastScanIndex
from facespan.matching.ann.quantizer import (
    BLOCK_SIZE,
    COARSE_DISTORTION,
    COARSE_NOISE,
    FINE_NOISE,
    FINE_VALUES,
    Quantizer,
    count_block_entries,
)
from facespan.matching.matcher import CANDIDATE_COUNT, MIN_SCORE_MARGIN, get_candidate_count
from facespan.matching.scoring_model import ScoringModel

MIN_COARSE_CANDIDATES = 256  # re-ranked with the fine codes
COARSE_REDUCTION_FACTOR = 1600  # large galleries re-rank one person in this many
MAX_EXACT_CANDIDATES = 24  # selected by their means for exact scoring
_RANKING_COARSE_FACTOR = 8  # lower ranks are closer together than rank 1 and rank 2


class CandidateList(NamedTuple):
    """The people selected for exact scoring.

    With `is_complete`, every omitted person is below rank 1 by more than the quantization noise.
    """

    person_ids: list[int]
    is_complete: bool


class AnnSearcher:
    """An in-memory index of a gallery's codes. It requires FAISS and is not thread-safe."""

    def __init__(self, quantizer: Quantizer, scoring_model: ScoringModel) -> None:
        self._candidate_count = get_candidate_count(scoring_model)
        self._cosine_predicts_score = self._candidate_count == CANDIDATE_COUNT
        weight = scoring_model.subspace_weight
        self._subspace_gain = weight / (1 - weight) if self._cosine_predicts_score else 0
        # Twice the matcher's margin, as a safety factor.
        self._score_margin = 2 * MIN_SCORE_MARGIN * scoring_model.calibration.scale
        self._quantizer, width = quantizer, quantizer.width
        self._index = FastScanIndex(quantizer.centroids, width // 3)
        self._row_by_block: dict[int, int] = {}
        self._first_ids: list[int] = []
        self._fine_codes = np.empty((0, width // 4), np.uint8)
        self._sizes = np.empty(0, np.uint8)
        self.person_count = 0

    def update_blocks(
        self, block_numbers: Collection[int], blocks: Iterable[tuple[int, bytes]]
    ) -> None:
        """Replace `block_numbers` by the (number, content) `blocks`. The others become empty."""
        self._allocate_blocks(block_numbers)
        coarse = self._index.get_packed_codes().reshape(len(self._row_by_block), -1)
        fine, sizes = (
            array.reshape(len(self._row_by_block), BLOCK_SIZE, -1)
            for array in (self._fine_codes, self._sizes)
        )
        rows = [self._row_by_block[number] for number in block_numbers]
        self.person_count -= int(np.count_nonzero(sizes[rows]))
        coarse[rows], sizes[rows] = 0, 0
        for number, block in blocks:
            row = self._row_by_block[number]
            coarse[row], fine[row], sizes[row, :, 0] = self._quantizer.split_block(block)
            self.person_count += count_block_entries(block)

    def search_candidates(
        self, probe: FloatArray, template_size: int, effort: int = 1
    ) -> CandidateList:
        """Select the people who can affect the decision for the unit-norm mean embedding `probe`.

        `effort` multiplies the candidate counts, for a retry after an incomplete result.
        """
        min_count = max(MIN_COARSE_CANDIDATES, 16 * self._candidate_count)
        count = effort * max(min_count, self.person_count // COARSE_REDUCTION_FACTOR)
        if count >= self.person_count:
            return CandidateList(self._get_person_ids(np.flatnonzero(self._sizes)), True)
        center, rotation, scale, _ = self._quantizer
        rotated = probe @ rotation
        coarse, slots = self._index.search_top_k(rotated, count)
        reduced_count = 4 * self._candidate_count
        lead = (coarse[0] - coarse[reduced_count]) / (1 - COARSE_DISTORTION)
        if effort == 1 and lead > 4 * COARSE_NOISE:
            # Rank 1 leads by more than the quantization noise, so lower ranks cannot win.
            coarse, slots = coarse[:reduced_count], slots[:reduced_count]
        fine = self._refine_estimates(rotated, coarse, slots)
        max_count = max(MAX_EXACT_CANDIDATES, 2 * self._candidate_count) * effort
        order = fine.argsort()[::-1][: max_count + 1]
        estimates, slots = fine[order].tolist(), slots[order]

        # The error of a difference exceeds 5 * FINE_NOISE with probability about 1 / 5,000.
        min_estimate = estimates[0] - 5 * FINE_NOISE - self._score_margin / scale
        close_count = sum(estimate > min_estimate for estimate in estimates)
        selected_count = (
            min(close_count, MAX_EXACT_CANDIDATES * effort)
            if self._cosine_predicts_score
            else 2 * self._candidate_count * effort
        )
        # With several embeddings on either side, a lower rank can win on the subspace score.
        if self._subspace_gain:
            headroom = (1 - float(probe @ center)) / scale - estimates[0]
            min_estimate -= self._subspace_gain * max(headroom, 0)
            reference_sizes = self._sizes[slots[: 2 * self._candidate_count]].tolist()
            for rank, reference_size in enumerate(reference_sizes):
                if template_size * reference_size > 1 and estimates[rank] > min_estimate:
                    selected_count = max(selected_count, rank + 1)
        coarse_gap = estimates[0] - float(coarse[-1]) / (1 - COARSE_DISTORTION)
        is_complete = coarse_gap > 3 * COARSE_NOISE and 0 < close_count <= selected_count
        return CandidateList(self._get_person_ids(slots[:selected_count]), is_complete)

    def search_shortlist(self, probe: FloatArray, top_k: int) -> list[int]:
        """Return person ids that probably include the `top_k` nearest to a unit-norm `probe`."""
        exact_count = 3 * top_k + max(MAX_EXACT_CANDIDATES, 2 * self._candidate_count)
        count = _RANKING_COARSE_FACTOR * max(
            MIN_COARSE_CANDIDATES, 4 * exact_count, self.person_count // COARSE_REDUCTION_FACTOR
        )
        if count >= self.person_count:
            return self._get_person_ids(np.flatnonzero(self._sizes))
        rotated = probe @ self._quantizer.rotation
        coarse, slots = self._index.search_top_k(rotated, count)
        order = self._refine_estimates(rotated, coarse, slots).argsort()[::-1]
        return self._get_person_ids(slots[order[:exact_count]])

    def _refine_estimates(
        self, rotated: FloatArray, coarse: FloatArray, slots: IntArray
    ) -> FloatArray:
        """Add the fine codes to the coarse similarities. An empty slot gets negative infinity."""
        residuals = FINE_VALUES.take(self._fine_codes.take(slots, axis=0), axis=0)
        fine: FloatArray = coarse + residuals.reshape(len(slots), -1) @ rotated
        fine[self._sizes.take(slots) == 0] = -np.inf
        return fine

    def _get_person_ids(self, slots: IntArray) -> list[int]:
        return [self._first_ids[slot // BLOCK_SIZE] + slot % BLOCK_SIZE for slot in slots.tolist()]

    def _allocate_blocks(self, block_numbers: Collection[int]) -> None:
        for number in sorted(block_numbers):
            self._row_by_block.setdefault(number, len(self._row_by_block))
        if (size := BLOCK_SIZE * len(self._row_by_block)) > len(self._sizes):
            self._first_ids = [BLOCK_SIZE * number for number in self._row_by_block]
            self._fine_codes = _pad_rows(self._fine_codes, size)
            self._sizes = _pad_rows(self._sizes, size)
            self._index.resize_storage(size)


def _pad_rows(array: ByteArray, length: int) -> ByteArray:
    padded = np.zeros((length, *array.shape[1:]), np.uint8)
    padded[: len(array)] = array
    return padded
