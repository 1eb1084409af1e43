"""Keeps a matcher synchronized with a store that other threads and processes modify."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from facespan.array_types import FloatArray
from facespan.engines import Engine
from facespan.identification.engine_resolver import EngineResolver
from facespan.identification.matchers import StoreMatcher, create_matcher
from facespan.matching import MatchDecision
from facespan.matching.matcher import Ranking
from facespan.records import Candidate
from facespan.storage.gallery_store import GalleryStore


class _StaleRevisionError(Exception):
    """The store changed after a matcher was synchronized with it."""


class MatcherCache:
    """Caches one matcher, and updates it incrementally when the store's revision changes.

    The cache changes only inside the store's transactions, which serialize threads.
    """

    def __init__(self, store: GalleryStore, engine_resolver: EngineResolver) -> None:
        self._store, self._engine_resolver = store, engine_resolver
        self._matcher: StoreMatcher | None = None
        self._engine: Engine | None = None
        self._revision = 0

    def match_probes(
        self,
        engine: Engine,
        probes: Sequence[FloatArray],
        stranger_rate: float,
        qualities: Sequence[float],
        top_k: int | None = None,
    ) -> list[tuple[MatchDecision, str | None]]:
        """Match probes against one revision of the gallery, outside the database lock.

        If a write commits meanwhile, the result is discarded and matching is repeated once inside a
        transaction. A deleted person is thus never returned, and writers cannot starve a reader.

        Each decision comes with the name of its rank-1 candidate.
        """
        with suppress(_StaleRevisionError):
            return self._match_current_revision(engine, probes, stranger_rate, qualities, top_k)
        with self._store.read_transaction():
            return self._match_current_revision(engine, probes, stranger_rate, qualities, top_k)

    def find_nearest_names(self, engine: Engine, probes: Sequence[FloatArray]) -> list[str | None]:
        """Find each probe's rank-1 candidate in a transaction, for a write that depends on it."""
        with self._store.read_transaction():
            matcher, _ = self._synchronize_matcher(engine)
            return self._load_names(matcher.find_nearest_people(probes))

    def _match_current_revision(
        self,
        engine: Engine,
        probes: Sequence[FloatArray],
        stranger_rate: float,
        qualities: Sequence[float],
        top_k: int | None,
    ) -> list[tuple[MatchDecision, str | None]]:
        with self._store.read_transaction():
            matcher, revision = self._synchronize_matcher(engine)
        try:
            decisions = matcher.match_probes(probes, stranger_rate, qualities)
            if top_k:
                pairs = zip(decisions, matcher.rank_people(probes, top_k), strict=True)
                decisions = [self._add_candidates(*pair, top_k) for pair in pairs]
            names = self._load_names([decision.nearest for decision in decisions])
        except Exception:  # reads of two revisions can be inconsistent
            self._check_revision(revision)
            raise
        self._check_revision(revision)
        return list(zip(decisions, names, strict=True))

    def _check_revision(self, expected_revision: int) -> None:
        """Validate every read since `expected_revision` was observed: revisions only increase."""
        if self._store.change_log.get_revision() != expected_revision:
            raise _StaleRevisionError

    def _add_candidates(
        self, decision: MatchDecision, ranking: Ranking, top_k: int
    ) -> MatchDecision:
        scores = dict(ranking)
        if decision.nearest is not None and decision.score is not None:
            scores[decision.nearest] = decision.score  # an approximate ranking could omit it
        names = self._store.get_names(scores)
        ranked_ids = sorted(names, key=lambda person_id: (-scores[person_id], person_id))[:top_k]
        candidates = tuple(Candidate(names[key], key, scores[key]) for key in ranked_ids)
        return replace(decision, candidates=candidates)

    def _load_names(self, person_ids: Sequence[int | None]) -> list[str | None]:
        names = self._store.get_names({key for key in person_ids if key is not None})
        return [None if key is None else names.get(key) for key in person_ids]

    def _synchronize_matcher(self, engine: Engine) -> tuple[StoreMatcher, int]:
        """Return the matcher and its revision, reloading only the people who changed."""
        revision = self._store.change_log.get_revision()
        if self._matcher and (self._engine, self._revision) == (engine, revision):
            return self._matcher, revision
        self._engine_resolver.check_compatibility(engine)
        # Evict first, so that a failure cannot leave a partially updated matcher in the cache.
        matcher, self._matcher = self._matcher, None
        changed_ids = None
        # Restoring a database dump can decrease the revision.
        if matcher and self._engine == engine and self._revision < revision:
            changed_ids = self._store.change_log.get_changes_since(self._revision)
        if matcher and changed_ids is not None:
            matcher.apply_changes(changed_ids)
        else:
            del matcher  # frees its memory before the replacement is built
            matcher = create_matcher(self._store, self._engine_resolver.load_scoring_model(engine))
        self._matcher, self._engine, self._revision = matcher, engine, revision
        return matcher, revision
