"""Exact and approximate nearest neighbor (ANN) matchers over the people of a store."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import count
from threading import Lock

from facespan.array_types import FloatArray
from facespan.matching import MatchDecision, Matcher, ScoringModel
from facespan.matching.ann.quantizer import BLOCK_SIZE, Quantizer
from facespan.matching.matcher import Ranking
from facespan.methods.linalg import normalize_rows
from facespan.storage.gallery_store import GalleryStore

_EFFORT_GROWTH_FACTOR = 8


class ExactMatcher:
    """Compares each probe with all enrolled people, whose embeddings are in memory."""

    def __init__(self, store: GalleryStore, scoring_model: ScoringModel) -> None:
        self._store = store
        self._matcher = Matcher(scoring_model, *store.samples.load_references())

    def apply_changes(self, person_ids: set[int]) -> None:
        """Reload the added, modified or deleted `person_ids`. Requires a transaction."""
        embeddings, qualities = self._store.samples.load_references(person_ids)
        self._matcher = self._matcher.with_changes(
            embeddings, person_ids - embeddings.keys(), qualities
        )

    def match_probes(
        self, probes: Sequence[FloatArray], stranger_rate: float, qualities: Sequence[float]
    ) -> list[MatchDecision]:
        """Return a decision for each of `probes`, given `qualities`, at `stranger_rate`."""
        return self._matcher.match_probes(probes, stranger_rate, qualities)

    def find_nearest_people(self, probes: Sequence[FloatArray]) -> list[int | None]:
        """Return the rank-1 person ID of each of `probes`; None if the gallery is empty."""
        return self._matcher.find_nearest_people(probes)

    def rank_people(self, probes: Sequence[FloatArray], top_k: int) -> list[Ranking]:
        return self._matcher.rank_people(probes, top_k)


class AnnMatcher:
    """Keeps only the ANN codes and the cohort in memory, and loads candidates on demand."""

    def __init__(
        self, store: GalleryStore, scoring_model: ScoringModel, quantizer: Quantizer
    ) -> None:
        from facespan.matching.ann.search import AnnSearcher

        self._store, self._scoring_model = store, scoring_model
        self._searcher = AnnSearcher(quantizer, scoring_model)
        # Updates take this lock inside a transaction, so a search must not read the store under it.
        self._searcher_lock = Lock()
        self._cohort_ids: list[int] = []
        self._reload_blocks(set(store.ann_index.list_block_ids()), set())

    def apply_changes(self, person_ids: set[int]) -> None:
        """Reload the added, modified or deleted `person_ids`. Requires a transaction."""
        self._reload_blocks({person_id // BLOCK_SIZE for person_id in person_ids}, person_ids)

    def match_probes(
        self, probes: Sequence[FloatArray], stranger_rate: float, qualities: Sequence[float]
    ) -> list[MatchDecision]:
        """Return a decision for each probe. It is valid only if the store has not changed."""
        return [
            self._match_probe(probe, stranger_rate, quality)
            for probe, quality in zip(probes, qualities, strict=True)
        ]

    def find_nearest_people(self, probes: Sequence[FloatArray]) -> list[int | None]:
        decisions = self.match_probes(probes, 0.01, [1.0] * len(probes))
        return [decision.nearest for decision in decisions]

    def rank_people(self, probes: Sequence[FloatArray], top_k: int) -> list[Ranking]:
        """Return about the `top_k` best people for each of `probes`, with exact scores."""
        rankings = []
        for probe in probes:
            [mean] = normalize_rows(self._scoring_model.compute_means([probe]).vectors)
            with self._searcher_lock:
                person_ids = self._searcher.search_shortlist(mean, top_k)
            matcher = Matcher(self._scoring_model, self._store.samples.load_embeddings(person_ids))
            rankings += matcher.rank_people([probe], top_k)
        return rankings

    def _match_probe(
        self, probe: FloatArray, stranger_rate: float, quality: float
    ) -> MatchDecision:
        means = self._scoring_model.compute_means([probe])
        mean = means.vectors[0] / math.sqrt(means.squared_norms[0])
        for attempt in count():
            with self._searcher_lock:
                candidate_ids, is_complete = self._searcher.search_candidates(
                    mean, len(probe), _EFFORT_GROWTH_FACTOR**attempt
                )
                person_count = self._searcher.person_count
                cohort_matcher = self._cohort_matcher
            candidates, qualities = self._store.samples.load_references(candidate_ids)
            matcher = cohort_matcher.with_candidates(candidates, person_count, qualities)
            [decision] = matcher.match_probes([probe], stranger_rate, [quality], means)
            # Widen the search while a person outside the candidate list could change a match.
            is_below_threshold = (decision.score or 0) < (decision.threshold or 0)
            if is_complete or (candidate_ids and is_below_threshold):
                break
        return decision

    def _reload_blocks(self, block_ids: set[int], changed_person_ids: set[int]) -> None:
        ann_index = self._store.ann_index
        with self._searcher_lock:
            self._searcher.update_blocks(block_ids, ann_index.read_blocks(block_ids))
            cohort_ids = ann_index.list_cohort_ids()
            if cohort_ids != self._cohort_ids or not changed_person_ids.isdisjoint(cohort_ids):
                cohort, qualities = self._store.samples.load_references(cohort_ids)
                self._cohort_matcher = Matcher(self._scoring_model, cohort, qualities)
                self._cohort_ids = cohort_ids


StoreMatcher = ExactMatcher | AnnMatcher


def create_matcher(store: GalleryStore, scoring_model: ScoringModel) -> StoreMatcher:
    """Return a matcher with `scoring_model`: ANN if `store` has an index and FAISS is present."""
    quantizer = store.ann_index.load_quantizer()
    if quantizer and find_spec("faiss"):
        return AnnMatcher(store, scoring_model, quantizer)
    return ExactMatcher(store, scoring_model)
