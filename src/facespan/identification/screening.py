"""A fast pass over the stored embeddings that rules out the faces that cannot match a person."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.batching import split_batches
from facespan.matching import ScoringModel
from facespan.methods.linalg import iterate_blocks, normalize_rows
from facespan.storage.collection_store import EmbeddingRow, unpack_face_embeddings
from facespan.storage.gallery_store import GalleryStore

_CLUSTER_MARGIN = 0.03  # a cluster can match although none of its faces does
_ROUNDING_MARGIN = 1e-3
_BATCH_FACES = 2048  # their embeddings fit in the processor's cache
_MAX_PARTIAL_FRACTION = 0.25  # of all files; for more, a sequential pass is faster
_MAX_SCORED_PEOPLE = 256  # among more, the cosine of the means first selects a person for each face


class _Scan(NamedTuple):
    """The result of a pass over the faces up to `last_face_id`."""

    key: object
    last_reserved_id: int
    last_face_id: int
    similar_faces: Mapping[int, Mapping[int, int]]


class FaceScreener:
    """Finds the faces that may match people, and continues its last pass when a query repeats.

    Face IDs increase, so a further page of the same search reads only the faces that were added
    since. A face of an edited file keeps its ID and leaves a new one unused, so an unused ID
    restarts the pass.
    """

    def __init__(self, store: GalleryStore) -> None:
        self._store = store
        self._last_scan: _Scan | None = None

    def find_similar_faces(
        self,
        scoring_model: ScoringModel,
        people: Mapping[int, Sequence[FloatArray]],
        file_ids: Sequence[int] | None = None,
    ) -> Mapping[int, Mapping[int, int]]:
        """Find the faces whose score may reach a threshold of each person, who has some templates.

        For each person, the result maps face IDs to file IDs. It may include deleted faces.
        With the ascending `file_ids`, it may omit the faces that decide no name in those files.
        """
        person_ids = [key for key, templates in people.items() for _ in templates]
        if not (references := [each for templates in people.values() for each in templates]):
            return {key: {} for key in people}
        collection, min_score = self._store.collection, compute_screening_score(scoring_model)

        def screen_rows(rows: Sequence[EmbeddingRow], found: Mapping[int, dict[int, int]]) -> None:
            probes = _unpack_probes(rows, references[0].shape[1])
            scores = scoring_model.compute_scores(probes, references)
            for key, column in zip(person_ids, scores.T, strict=True):
                indices = np.flatnonzero(column >= min_score).tolist()
                found[key].update(rows[index][:2] for index in indices)

        if (
            file_ids is not None
            and len(file_ids) < _MAX_PARTIAL_FRACTION * collection.count_files()
        ):
            similar_faces: dict[int, dict[int, int]] = {key: {} for key in people}
            rows = self._store.linkage.load_context_embeddings(file_ids)
            for batch in split_batches(rows + collection.load_embeddings(file_ids), _BATCH_FACES):
                screen_rows(batch, similar_faces)
            return similar_faces
        # The means also identify the model, which may be older than the revision.
        means = scoring_model.compute_means(references).vectors
        revision = self._store.change_log.get_revision()
        scan_key = revision, {*people}, person_ids, hashlib.sha256(means.tobytes()).digest()
        scan, last_reserved_id = self._last_scan, self._store.collection.get_last_reserved_id()
        if not (
            scan
            and scan.key == scan_key
            and self._store.collection.are_ids_used(scan.last_reserved_id, last_reserved_id)
        ):
            scan = _Scan(scan_key, 0, 0, {key: {} for key in people})
        # Copies keep the stored scan unchanged for other threads.
        similar_faces = {key: dict(faces) for key, faces in scan.similar_faces.items()}
        last_id = scan.last_face_id
        while rows := collection.load_embeddings_after(last_id, _BATCH_FACES):
            screen_rows(rows, similar_faces)
            last_id = rows[-1][0]
        self._last_scan = _Scan(scan_key, last_reserved_id, last_id, similar_faces)
        return similar_faces


def compute_min_score(scoring_model: ScoringModel) -> float:
    """Return a lower bound on the threshold of `scoring_model`, for any gallery and quality."""
    calibration = scoring_model.calibration
    gain = 1.0 if calibration.tails is None else float(calibration.tails.gains.min())
    return min(gain, 1.0) * calibration.threshold - _ROUNDING_MARGIN


def compute_screening_score(scoring_model: ScoringModel) -> float:
    """Return the score that at least one face of a linkage cluster has, if the cluster is named."""
    return compute_min_score(scoring_model) - _CLUSTER_MARGIN


def compute_best_scores(
    scoring_model: ScoringModel,
    batches: Iterable[Sequence[EmbeddingRow]],
    people: Sequence[FloatArray],
) -> tuple[IntArray, FloatArray]:
    """Score indexed faces against their nearest person, without thresholds or labels.

    The result has the face ID and the score of each face.
    """
    directions = normalize_rows(scoring_model.compute_means(people).vectors)
    max_cosines = min(_MAX_SCORED_PEOPLE * len(people), 1 << 22)
    face_ids, scores = [np.empty(0, int)], [np.empty(0, np.float32)]
    for rows in batches:
        face_ids.append(np.array([row[0] for row in rows], int))
        probes = _unpack_probes(rows, people[0].shape[1])
        if len(people) <= _MAX_SCORED_PEOPLE:
            scores.append(scoring_model.compute_scores(probes, people).max(axis=1))
            continue
        for block in iterate_blocks(len(probes), len(people), max_cosines):
            cosines = scoring_model.compute_means(probes[block]).vectors @ directions.T
            nearest = [people[index] for index in np.unique(cosines.argmax(axis=1)).tolist()]
            scores.append(scoring_model.compute_scores(probes[block], nearest).max(axis=1))
    return np.concatenate(face_ids), np.concatenate(scores)


def _unpack_probes(rows: Sequence[EmbeddingRow], dimensions: int) -> Sequence[FloatArray]:
    packed = [row[2] for row in rows]
    embeddings = unpack_face_embeddings(packed, dimensions)
    if len(embeddings) > len(packed):  # a track has several embeddings
        ends = np.cumsum([*map(len, packed)]) // embeddings[0].nbytes
        return np.split(embeddings, ends[:-1])
    return cast("Sequence[FloatArray]", embeddings[:, None])
