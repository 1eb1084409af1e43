"""Storage of the approximate nearest neighbor (ANN) index, updated with each sample write."""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.batching import group_values, split_batches
from facespan.matching import ScoringModel
from facespan.matching.ann.quantizer import (
    BLOCK_SIZE,
    MAX_DIMENSIONS,
    Quantizer,
    count_block_entries,
)
from facespan.matching.cohort import MAX_COHORT_SIZE, compute_sampling_keys
from facespan.matching.mean_embeddings import MeanEmbeddings
from facespan.matching.serialization import deserialize_scoring_model
from facespan.methods.linalg import normalize_rows
from facespan.storage.backends.base import Database
from facespan.storage.embeddings import EmbeddingsByPerson, iterate_embeddings, load_embeddings
from facespan.storage.sql_batching import Store

MIN_INDEXED_PEOPLE = 50_000  # smaller galleries use exact search
_QUANTIZER_TRAINING_SIZE = 4096  # people sampled to fit the quantizer
_COHORT_OVERSAMPLING = 4  # spare candidates keep the cohort full if half the gallery is deleted
_BLOCKS_PER_QUERY = 16  # small reads let the allocator reuse memory


class AnnIndexStore(Store):
    """Access to the quantized mean embeddings and the cohort sample of a large gallery."""

    def __init__(self, database: Database, load_model_bytes: Callable[[], bytes | None]) -> None:
        super().__init__(database)
        self._load_model_bytes = load_model_bytes

    def load_quantizer(self) -> Quantizer | None:
        """Return the index's quantizer, or None if the gallery has no index."""
        rows = self._execute("SELECT arrays FROM index_quantiser")
        return Quantizer.from_bytes(rows[0][0]) if rows else None

    def list_block_ids(self) -> list[int]:
        """Return the IDs of all non-empty code blocks."""
        return [block_id for (block_id,) in self._execute("SELECT id FROM index_blocks")]

    def read_blocks(self, block_ids: Collection[int]) -> Iterator[tuple[int, bytes]]:
        """Yield the ID and the codes of each existing block. A person's is `id // BLOCK_SIZE`."""
        query = "SELECT id, codes FROM index_blocks WHERE id IN ({})"
        for batch in split_batches(sorted(block_ids), _BLOCKS_PER_QUERY):
            yield from self._execute_in_batches(query, batch)

    def list_cohort_ids(self) -> list[int]:
        """Return the IDs of the people that an exact matcher would sample as its cohort."""
        rows = self._execute(
            f"SELECT id FROM index_cohort ORDER BY lot, id LIMIT {MAX_COHORT_SIZE}"
        )
        return [person_id for (person_id,) in rows]

    def apply_changes(self, person_ids: Collection[int] | None) -> bool:
        """Update the index for `person_ids`, or rebuild it for None, in the caller's transaction.

        Return whether it was built or dropped, so that readers must reload.
        """
        state = self._execute("SELECT people, built_for, cutoff FROM index_state")
        if state and person_ids is not None and len(person_ids) < state[0][1]:
            [(person_count, count_at_build, cutoff)] = state
            person_count += self._update_blocks(person_ids, cutoff)
            self._execute("UPDATE index_state SET people = ?", person_count)
            # Only a bulk write triggers a refit after growth, so single enrollments stay fast.
            needs_refit = person_count > 2 * count_at_build and len(person_ids) >= BLOCK_SIZE
            if not needs_refit and 2 * person_count >= count_at_build:
                return False
        if state:
            for table in ("state", "quantiser", "blocks", "cohort"):
                self._execute(f"DELETE FROM index_{table}")
        return self._build_index() or bool(state)

    def _update_blocks(self, person_ids: Collection[int], cutoff: float) -> int:
        """Re-encode `person_ids` and return the change in the number of indexed people."""
        scoring_model, quantizer, count_delta = self._load_scoring_model(), self.load_quantizer(), 0
        assert quantizer
        self._execute_in_batches("DELETE FROM index_cohort WHERE id IN ({})", person_ids)
        blocks = group_values((key // BLOCK_SIZE, key) for key in sorted(person_ids))
        for block_id, changed_ids in blocks.items():
            old_block = dict(self.read_blocks([block_id])).get(block_id)
            embeddings = load_embeddings(self._database, changed_ids)
            ids = _get_person_ids(embeddings)
            means = _compute_means(scoring_model, embeddings) if embeddings else None
            new_block = quantizer.update_block(
                old_block, np.array(changed_ids) % BLOCK_SIZE, ids % BLOCK_SIZE, means
            )
            count_delta += count_block_entries(new_block) - count_block_entries(old_block)
            self._execute("DELETE FROM index_blocks WHERE id = ?", block_id)
            if count_block_entries(new_block):
                self._execute("INSERT INTO index_blocks VALUES (?, ?)", block_id, new_block)
            if means:
                self._insert_cohort_candidates(ids, compute_sampling_keys(means.vectors), cutoff)
        return count_delta

    def _build_index(self) -> bool:
        """Build the index and return True, unless the gallery is too small or too wide."""
        [(person_count,)] = self._execute("SELECT count(*) FROM people")
        if person_count < MIN_INDEXED_PEOPLE:
            return False
        scoring_model = self._load_scoring_model()
        first = next(iterate_embeddings(self._database, 1))
        if _compute_means(scoring_model, first).vectors.shape[1] > MAX_DIMENSIONS:
            return False
        # A multiplicative hash of the ID gives a deterministic pseudo-random sample.
        query = "SELECT id FROM people ORDER BY id % 65521 * 40503 % 65521, id LIMIT ?"
        training_ids = [key for (key,) in self._execute(query, _QUANTIZER_TRAINING_SIZE)]
        means = _compute_means(scoring_model, load_embeddings(self._database, training_ids))
        quantizer, key_batches = Quantizer.fit(normalize_rows(means.vectors)), []
        for embeddings in iterate_embeddings(self._database, BLOCK_SIZE):
            ids, means = _get_person_ids(embeddings), _compute_means(scoring_model, embeddings)
            block = quantizer.update_block(None, ids[:0], ids % BLOCK_SIZE, means)
            self._execute(
                "INSERT INTO index_blocks VALUES (?, ?)", int(ids[0]) // BLOCK_SIZE, block
            )
            key_batches.append((ids, compute_sampling_keys(means.vectors)))
        ids, sampling_keys = map(np.concatenate, zip(*key_batches, strict=True))
        cutoff = float(np.sort(sampling_keys)[: _COHORT_OVERSAMPLING * MAX_COHORT_SIZE][-1])
        self._insert_cohort_candidates(ids, sampling_keys, cutoff)
        self._execute("INSERT INTO index_quantiser VALUES (?)", quantizer.to_bytes())
        self._execute(
            "INSERT INTO index_state VALUES (?, ?, ?)", person_count, person_count, cutoff
        )
        return True

    def _insert_cohort_candidates(self, ids: IntArray, keys: FloatArray, cutoff: float) -> None:
        selected = keys <= cutoff
        rows = zip(ids[selected].tolist(), keys[selected].tolist(), strict=True)
        self._execute_many("INSERT INTO index_cohort VALUES (?, ?)", rows)

    def _load_scoring_model(self) -> ScoringModel:
        if model_bytes := self._load_model_bytes():
            return deserialize_scoring_model(model_bytes)
        return ScoringModel.create_default(0.5)  # `compute_means` ignores the threshold


def _get_person_ids(embeddings: EmbeddingsByPerson) -> IntArray:
    return np.fromiter(embeddings, np.int64, len(embeddings))


def _compute_means(scoring_model: ScoringModel, embeddings: EmbeddingsByPerson) -> MeanEmbeddings:
    return scoring_model.compute_means(list(embeddings.values()))
