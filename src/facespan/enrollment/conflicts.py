"""The enrollment check against other people: near-duplicates and confident matches."""

from collections.abc import Sequence

import numpy as np

from facespan.array_types import FloatArray
from facespan.engines import Engine
from facespan.errors import DataError
from facespan.identification.resources import GalleryResources
from facespan.matching import MatchDecision, Matcher
from facespan.matching.consistency import ScoredTemplate
from facespan.matching.thresholds import IdentityThresholds
from facespan.methods.linalg import normalize_rows

CONFLICT_STRANGER_RATE = 1e-3  # the FPIR at which a new person matches an enrolled one
MATCH_REASON_CODE = "matches_other_person"


class EmbeddingBuffer:
    """A preallocated matrix of embeddings that grows by rows."""

    def __init__(self, capacity: int, dimensions: int) -> None:
        self._rows, self._row_count = np.empty((capacity, dimensions), np.float32), 0

    def append_rows(self, embeddings: FloatArray) -> None:
        """Append `embeddings`, of shape (n, dimensions)."""
        start, self._row_count = self._row_count, self._row_count + len(embeddings)
        self._rows[start : self._row_count] = embeddings

    def find_nearest_row(self, embeddings: FloatArray, threshold: float) -> int | None:
        """Return the row most similar to any of `embeddings`, if it reaches `threshold`."""
        similarities = (self._rows[: self._row_count] @ embeddings.T).max(axis=1)
        return int(similarities.argmax()) if (similarities >= threshold).any() else None


class ConflictFinder:
    """Finds the templates of one write transaction that belong to another person.

    Create it before the first write, because the cached matcher must hold committed data only.
    `checked` has the stored name and the hashable template of every later `find_conflict` call,
    and `capacity` is the total number of embeddings that `add_person` may receive.
    """

    def __init__(
        self,
        resources: GalleryResources,
        engine: Engine,
        checked: Sequence[tuple[str, ScoredTemplate]],
        capacity: int,
    ) -> None:
        self._resources, self._engine = resources, engine
        self._thresholds = IdentityThresholds.from_engine(engine)
        self._added_rows = EmbeddingBuffer(capacity, engine.dimensions)
        self._added_means = EmbeddingBuffer(capacity, engine.dimensions)
        self._row_names: list[str] = []
        self._added_people: list[tuple[str, FloatArray, float]] = []
        self._added_matcher: Matcher | None = None
        self._stored_conflicts: dict[ScoredTemplate, DataError] = {}
        self._nearest_to_own: set[ScoredTemplate] = set()
        if checked:
            self._check_stored_people(checked)

    def add_person(self, name: str, templates: Sequence[ScoredTemplate]) -> None:
        """Record that the transaction has stored `templates` for `name`."""
        if not templates:
            return
        embeddings = np.concatenate([template.embeddings for template in templates])
        quality = float(np.mean([template.quality for template in templates]))
        self._added_rows.append_rows(embeddings)
        self._added_means.append_rows(_compute_unit_mean(embeddings))
        self._row_names += [name] * len(embeddings)
        self._added_people.append((name, embeddings, quality))
        self._added_matcher = None

    def find_conflict(self, name: str, template: ScoredTemplate) -> DataError | None:
        """Return an error that names the stored or added person whom `template` shows, if any."""
        if error := self._stored_conflicts.get(template):
            return error
        row = self._added_rows.find_nearest_row(template.embeddings, self._thresholds.duplicate)
        if row is not None and self._row_names[row] != name:
            return _create_duplicate_error(self._row_names[row])
        mean = _compute_unit_mean(template.embeddings)
        if (
            template in self._nearest_to_own
            or self._added_means.find_nearest_row(mean, self._thresholds.conflict) is None
        ):
            return None
        [decision] = self._get_added_matcher().match_probes(
            [template.embeddings], CONFLICT_STRANGER_RATE, [template.quality]
        )
        assert decision.nearest is not None
        other_name = self._added_people[decision.nearest][0]
        is_conflict = other_name != name and self._is_confident(decision, name)
        return _create_match_error(other_name) if is_conflict else None

    def _check_stored_people(self, checked: Sequence[tuple[str, ScoredTemplate]]) -> None:
        store, matcher_cache = self._resources.store, self._resources.matcher_cache
        probes = [template.embeddings for _, template in checked]
        # The rank-1 search needs no cohort, so only the rare similar templates get a decision.
        nearest_names = matcher_cache.find_nearest_names(self._engine, probes)
        person_ids = {name: store.get_person_id(name) for name in {*nearest_names} if name}
        references = store.samples.load_embeddings(person_ids.values())
        similar = []
        for (name, template), probe, other_name in zip(checked, probes, nearest_names, strict=True):
            if other_name == name:
                self._nearest_to_own.add(template)
            elif other_name:
                reference = references[person_ids[other_name]]
                cosine = np.vdot(_compute_unit_mean(reference), _compute_unit_mean(probe))
                if (reference @ probe.T).max() >= self._thresholds.duplicate:
                    self._stored_conflicts[template] = _create_duplicate_error(other_name)
                elif cosine >= self._thresholds.conflict:
                    similar.append((name, template))
        probes = [template.embeddings for _, template in similar]
        qualities = [template.quality for _, template in similar]
        rate = CONFLICT_STRANGER_RATE
        matches = matcher_cache.match_probes(self._engine, probes, rate, qualities)
        for (name, template), (decision, other_name) in zip(similar, matches, strict=True):
            if other_name and other_name != name and self._is_confident(decision, name):
                self._stored_conflicts[template] = _create_match_error(other_name)

    def _is_confident(self, decision: MatchDecision, name: str) -> bool:
        """Return whether rank 1 matches. A tie counts, unless it may be a tie with `name`."""
        store = self._resources.store
        return decision.matched or (decision.is_tie and store.find_person_id(name) is None)

    def _get_added_matcher(self) -> Matcher:
        if not self._added_matcher:
            _, embeddings, qualities = zip(*self._added_people, strict=True)
            self._added_matcher = Matcher(
                self._resources.engine_resolver.load_scoring_model(self._engine),
                dict(enumerate(embeddings)),
                dict(enumerate(qualities)),
            )
        return self._added_matcher


def _compute_unit_mean(embeddings: FloatArray) -> FloatArray:
    return normalize_rows(embeddings.mean(axis=0, keepdims=True))


def _create_duplicate_error(other_name: str) -> DataError:
    message = f"a near-duplicate of a sample of {other_name}"
    return DataError(message, reason_code="duplicate_sample")


def _create_match_error(other_name: str) -> DataError:
    message = f"the face matches {other_name}, who is already enrolled"
    return DataError(message, reason_code=MATCH_REASON_CODE)
