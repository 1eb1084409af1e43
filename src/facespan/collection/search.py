"""Queries on the collection.

Matches are never stored: each query computes them for the files that it returns, so that they
always reflect the current people and labels.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from facespan.array_types import FloatArray
from facespan.batching import split_batches
from facespan.identification.example_search import find_faces_like
from facespan.identification.identifier import Identifier
from facespan.identification.probe import Probe, create_indexed_probes
from facespan.identification.screening import FaceScreener, compute_min_score
from facespan.matching import ScoringModel
from facespan.media.sources.paths import is_under
from facespan.methods.linalg import normalize_rows
from facespan.records import Sighting
from facespan.storage.collection_store import DateRange, IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore

_MIN_BATCH_FILES, _MATCHING_BATCH_FILES = 64, 256
# The uncertain range around a threshold, in units of its distance from the non-mated mean. It is
# wider for a named face, because a false match costs more than a false non-match.
_UNKNOWN_FACE_MARGIN, _NAMED_FACE_MARGIN = 0.25, 0.5


class MatchedFace(NamedTuple):
    record: IndexedFaceRecord
    sighting: Sighting

    @property
    def is_ignored(self) -> bool:
        """Whether the face is ignored, and was not enrolled afterwards."""
        return self.record.ignored and self.sighting.name is None

    @property
    def is_unknown(self) -> bool:
        """Whether the face has no name and is not ignored."""
        return self.sighting.name is None and not self.record.ignored


@dataclass(frozen=True)
class FaceQuery:
    """The conditions of a search, all of which must hold.

    The people must be visible at the same time, and with a face that meets `unknown`, `example`
    and `cluster_id`, if any is given. `ignored` searches the ignored faces instead of the others.
    `roots` are canonical paths.
    """

    person_ids: frozenset[int] = frozenset()
    unknown: bool = False
    ignored: bool = False
    roots: frozenset[str] | None = None
    include_uploads: bool = False
    dates: DateRange | None = None
    example: Probe | None = None
    cluster_id: int | None = None

    def list_file_ids(self, store: GalleryStore) -> list[int]:
        """Return the sorted IDs of the files that the paths and the dates select."""
        list_files = store.collection.list_file_ids
        if self.dates is not None:
            list_files = partial(store.collection.list_file_ids_between, self.dates)
        if self.roots is None:
            return list_files(include_temporary=self.include_uploads)
        file_ids = set[int]().union(*map(store.paths.list_file_ids_under, self.roots))
        if self.dates is not None:
            file_ids.intersection_update(list_files(include_temporary=False))
        return sorted(file_ids)


@dataclass(frozen=True)
class CollectionSearch:
    identifier: Identifier
    screener: FaceScreener

    @property
    def store(self) -> GalleryStore:
        return self.identifier.store

    @property
    def scoring_model(self) -> ScoringModel:
        return self.identifier.scoring_model

    def match_files(
        self, file_ids: Collection[int], *, use_context: bool = True
    ) -> Iterator[list[MatchedFace]]:
        """Yield the current results of each file that has faces, in file ID order."""
        for batch in split_batches(sorted(file_ids), _MATCHING_BATCH_FILES):
            faces = self.store.collection.list_faces(batch)
            probes = create_indexed_probes(faces)
            sightings = self.identifier.identify_probes(probes, use_context=use_context)
            for _, group in groupby(map(MatchedFace, faces, sightings), lambda f: f.record.file_id):
                yield list(group)

    def match_faces(self, faces: Collection[IndexedFaceRecord]) -> list[MatchedFace]:
        """Return the current results of `faces`, in file ID order."""
        face_ids = {face.id for face in faces}
        files = self.match_files({face.file_id for face in faces})
        return [face for file in files for face in file if face.record.id in face_ids]

    def iterate_files(
        self, query: FaceQuery, first_file_id: int = 0
    ) -> Iterator[list[MatchedFace]]:
        """Yield the faces that satisfy `query`, file by file, starting at `first_file_id`."""
        file_ids = [key for key in query.list_file_ids(self.store) if key >= first_file_id]
        face_ids = None
        if (candidates := self._find_candidates(query)) is not None:
            face_ids = {face.id for face in candidates}
            file_ids = sorted({face.file_id for face in candidates}.intersection(file_ids))
        if query.ignored:
            file_ids = sorted(self.store.labels.list_ignored_file_ids().intersection(file_ids))
        if query.person_ids and len(file_ids) > _MIN_BATCH_FILES:
            file_ids = sorted(
                set(file_ids).intersection(*self._screen_files(query.person_ids, file_ids))
            )
        start, batch_size = 0, _MIN_BATCH_FILES
        while batch := file_ids[start : start + batch_size]:
            start, batch_size = start + batch_size, min(2 * batch_size, _MATCHING_BATCH_FILES)
            for faces in self.match_files(batch):
                if selected := _select_faces(faces, query, face_ids):
                    yield selected

    def expand_paths(
        self, faces: Sequence[MatchedFace], roots: frozenset[str] | None = None
    ) -> list[Sighting]:
        """Return the results of one file's `faces` for each of its paths at or below `roots`."""
        file_id = faces[0].record.file_id
        if not (paths := self.store.paths.list_file_paths([file_id]).get(file_id)):
            return [face.sighting for face in faces]
        return [
            replace(face.sighting, file=path)
            for path in paths
            if roots is None or is_under(path, roots)
            for face in faces
        ]

    def compute_min_uncertain_score(self) -> float:
        """Return a lower bound on the uncertain scores, which needs no face's own threshold."""
        calibration, prior = self.scoring_model.calibration, self.scoring_model.identification_prior
        threshold = compute_min_score(self.scoring_model) + prior.threshold - calibration.threshold
        return threshold - _UNKNOWN_FACE_MARGIN * (threshold - calibration.mean)

    def is_uncertain(self, sighting: Sighting) -> bool:
        """Return whether `sighting` has no label, and a score too near its threshold to trust."""
        score, threshold = sighting.score, sighting.threshold
        if sighting.source == "label" or score is None or threshold is None:
            return False
        distance = threshold - self.scoring_model.calibration.mean
        if sighting.name:
            return score < threshold + _NAMED_FACE_MARGIN * distance
        return score > threshold - _UNKNOWN_FACE_MARGIN * distance

    def _screen_files(
        self, person_ids: Collection[int], file_ids: Sequence[int]
    ) -> Iterator[set[int]]:
        """Yield, for each person, a superset of those `file_ids` in which a face has their name."""
        store, scorer = self.store, self.identifier.joint_scorer
        people: dict[int, list[FloatArray]] = {
            key: [each.embeddings for each in scorer.appearances.load_person(key)]
            for key in person_ids
        }
        if self.scoring_model.mapping is None:  # an appearance is compared by its mean alone
            for templates in people.values():
                templates[:] = [normalize_rows(each.mean(axis=0)[None]) for each in templates]
        for key, samples in store.samples.load_embeddings(person_ids).items():
            people[key].append(samples)
        similar_faces = self.screener.find_similar_faces(self.scoring_model, people, file_ids)
        for key, faces in similar_faces.items():
            cluster_ids = scorer.filter_clusters(
                {*store.linkage.get_cluster_ids(faces).values()}, key
            )
            linked_ids = store.linkage.list_file_ids(cluster_ids)
            yield linked_ids.union(faces.values(), store.labels.list_file_ids(key))

    def _find_candidates(self, query: FaceQuery) -> list[IndexedFaceRecord] | None:
        if query.example:
            return find_faces_like(self.identifier, self.screener, query.example)
        if query.cluster_id:
            members = self.store.clusters.list_members([query.cluster_id])
            return self.store.collection.find_faces(members)
        return None


def _select_faces(
    faces: Sequence[MatchedFace], query: FaceQuery, face_ids: Collection[int] | None
) -> list[MatchedFace]:
    """Return the requested faces of one file that are visible with all other requested people."""
    faces = [face for face in faces if face.is_ignored == query.ignored]
    # The key None stands for the one face that is not requested by name.
    requires_unknown = query.unknown or query.cluster_id is not None
    required_ids = {*query.person_ids, *[None] * (requires_unknown or face_ids is not None)}
    if not required_ids:
        return faces

    def list_met_ids(face: MatchedFace) -> set[int | None]:
        person_id = face.sighting.person_id
        is_other = not (requires_unknown and person_id) and (
            face_ids is None or face.record.id in face_ids
        )
        return required_ids & {person_id or 0, None if is_other else 0}

    faces = [*filter(list_met_ids, faces)]
    if len(required_ids) == 1:
        return faces
    selected_ids: set[int] = set()
    for latest in (face.record.template for face in faces):
        # Intervals have a common instant if they all contain the latest start.
        visible = [
            face
            for face in faces
            if (template := face.record.template) is latest
            or (template.overlaps_in_time(latest) and (template.start or 0) <= (latest.start or 0))
        ]
        if set[int | None]().union(*map(list_met_ids, visible)) == required_ids:
            selected_ids.update(face.record.id for face in visible)
            if latest.start is None and latest.page is None:
                break  # all faces of a single image are visible together
    return [face for face in faces if face.record.id in selected_ids]
