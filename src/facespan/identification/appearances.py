"""The appearances of people: the linkage clusters in which the user has labeled them.

A person who changed, as from childhood to adulthood, has several, and they are never averaged.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray
from facespan.matching import ScoringModel
from facespan.methods.linalg import iterate_blocks, normalize_rows
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.linkage_store import REPRESENTATIVE_COUNT

_CANDIDATE_PEOPLE, _APPEARANCES_PER_PERSON, _MAX_RANK = 3, 2, 64


@dataclass(frozen=True, eq=False)
class FaceSet:
    """Faces of one person. `vectors` has the transformed mean embedding of each."""

    faces: Sequence[IndexedFaceRecord]
    vectors: FloatArray

    @property
    def embeddings(self) -> FloatArray:
        return np.concatenate([face.template.embeddings for face in self.faces])

    @cached_property
    def mean(self) -> FloatArray:
        mean: FloatArray = self.vectors.sum(axis=0) / len(self.faces)
        return mean

    @cached_property
    def quality(self) -> float:
        return sum(face.template.quality for face in self.faces) / len(self.faces)

    @cached_property
    def size(self) -> int:
        """The number of embeddings."""
        return sum(len(face.template.observations) for face in self.faces)

    @cached_property
    def face_ids(self) -> set[int]:
        return {face.id for face in self.faces}

    def select_faces(self, rows: Sequence[int]) -> FaceSet:
        return FaceSet([self.faces[row] for row in rows], self.vectors[[*rows]])

    def exclude_faces(self, other: FaceSet) -> FaceSet:
        """Return the faces that `other` lacks."""
        if self.face_ids.isdisjoint(other.face_ids):
            return self
        return self.select_faces(
            [i for i, f in enumerate(self.faces) if f.id not in other.face_ids]
        )


class _Key(NamedTuple):
    cluster_id: int
    person_id: int


class AppearanceIndex:
    """Finds and loads appearances on demand. It reads the labels once, so it serves one query."""

    def __init__(self, store: GalleryStore, scoring_model: ScoringModel) -> None:
        self._store, self._scoring_model = store, scoring_model
        self._labels = _group_faces(store.linkage.list_labeled_faces())
        self._rejected_ids = _group_faces(store.linkage.list_rejected_faces())
        self._keys = [_Key(key, each) for key, people in self._labels.items() for each in people]
        self._person_ids = {key.person_id for key in self._keys}
        self._appearances: dict[_Key, FaceSet] = {}
        self._rejections: dict[int, dict[int, FaceSet]] = {}

    def is_named(self, cluster_id: int) -> bool:
        """Test whether a cluster has a face that is labeled with a name."""
        return cluster_id in self._labels

    def has_labels(self, cluster_id: int) -> bool:
        """Test whether the user has named a face of a cluster, or denied it a name."""
        return self.is_named(cluster_id) or cluster_id in self._rejected_ids

    def has_person(self, person_id: int) -> bool:
        return person_id in self._person_ids

    def load_person(self, person_id: int) -> list[FaceSet]:
        keys = [key for key in self._keys if key.person_id == person_id]
        self._load_appearances(keys)
        return [self._appearances[key] for key in keys if key in self._appearances]

    def find_appearances(
        self, means: FloatArray, cluster_ids: Sequence[int]
    ) -> list[list[tuple[int, FaceSet]]]:
        """Return the appearances in each probe's cluster and its likeliest others, by person."""
        candidates = [
            {_Key(key, each) for each in self._labels.get(key, ())} for key in cluster_ids
        ]
        keys, directions = self._search_table
        for block in iterate_blocks(len(means) if keys else 0, len(keys), 1 << 20):
            rankings = np.argsort(-means[block] @ directions.T, axis=1)[:, :_MAX_RANK].tolist()
            for selected, ranking in zip(candidates[block], rankings, strict=True):
                counts: dict[int, int] = {}
                for key in map(keys.__getitem__, ranking):
                    counts[key.person_id] = counts.get(key.person_id, 0) + 1
                    if len(counts) > _CANDIDATE_PEOPLE:
                        break
                    if counts[key.person_id] <= _APPEARANCES_PER_PERSON:
                        selected.add(key)
        self._load_appearances(set[_Key]().union(*candidates))
        return [
            [
                (key.person_id, self._appearances[key])
                for key in sorted(each)
                if key in self._appearances
            ]
            for each in candidates
        ]

    def load_rejections(self, cluster_id: int) -> Mapping[int, FaceSet]:
        """Return the faces of a cluster that the user denied each person, by person ID."""
        if cluster_id in self._rejected_ids and cluster_id not in self._rejections:
            self._rejections[cluster_id] = self._load_sets(self._rejected_ids[cluster_id])
        return self._rejections.get(cluster_id, {})

    def load_clusters(self, cluster_ids: Collection[int]) -> dict[int, FaceSet]:
        """Return the representatives that are not ignored, of each cluster that has any."""
        return self._load_sets(self._store.linkage.list_representatives(cluster_ids))

    def create_singletons(self, faces: Sequence[IndexedFaceRecord]) -> list[FaceSet]:
        if not faces:
            return []
        means = self._scoring_model.compute_means([face.template.embeddings for face in faces])
        return [
            FaceSet([face], row) for face, row in zip(faces, means.vectors[:, None], strict=True)
        ]

    def _load_appearances(self, keys: Collection[_Key]) -> None:
        """Where several people are labeled in one cluster, each face goes to its nearest label."""
        cluster_ids = {key.cluster_id for key in keys if key not in self._appearances}
        for cluster_id, members in self.load_clusters(cluster_ids).items():
            if len(people := self._labels[cluster_id]) == 1:
                self._appearances[_Key(cluster_id, *people)] = members
                continue
            labeled = self._load_sets(people)
            scores = [(members.vectors @ each.vectors.T).max(axis=1) for each in labeled.values()]
            for index, (person_id, own) in enumerate(labeled.items()):
                rows = np.flatnonzero(np.argmax(scores, axis=0) == index).tolist()
                self._appearances[_Key(cluster_id, person_id)] = (
                    members.select_faces(rows) if rows else own
                )

    @cached_property
    def _search_table(self) -> tuple[list[_Key], FloatArray]:
        """The appearances, and the direction of the first labeled face of each."""
        keys = {self._labels[key.cluster_id][key.person_id][0]: key for key in self._keys}
        if not (probes := self._store.collection.load_probes(keys)):
            return [], np.empty((0, 0))
        means = self._scoring_model.compute_means([each for each, _ in probes.values()])
        return [keys[face_id] for face_id in probes], normalize_rows(means.vectors)

    def _load_sets(self, face_ids: Mapping[int, list[int]]) -> dict[int, FaceSet]:
        records = self._store.collection.find_faces([i for ids in face_ids.values() for i in ids])
        if not (records := [each for each in records if not each.ignored]):
            return {}
        means = self._scoring_model.compute_means([each.template.embeddings for each in records])
        faces, rows = FaceSet(records, means.vectors), {f.id: i for i, f in enumerate(records)}
        return {
            key: faces.select_faces(found)
            for key, ids in face_ids.items()
            if (found := sorted(rows[each] for each in ids if each in rows))
        }


def _group_faces(rows: Iterable[tuple[int, int, int]]) -> dict[int, dict[int, list[int]]]:
    """Return up to `REPRESENTATIVE_COUNT` face IDs by cluster ID and person ID."""
    groups: dict[int, dict[int, list[int]]] = {}
    for cluster_id, person_id, face_id in rows:
        face_ids = groups.setdefault(cluster_id, {}).setdefault(person_id, [])
        if len(face_ids) < REPRESENTATIVE_COUNT:
            face_ids.append(face_id)
    return groups
