"""Queries on the collection.

Matches are never stored: each query computes them for the files that it returns, so that they
always reflect the current people and labels.
"""

from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from facespan.batching import split_batches
from facespan.identification.context_matching import find_candidates
from facespan.identification.identifier import Identifier
from facespan.identification.probe import create_indexed_probes
from facespan.identification.screening import FaceScreener, compute_best_scores, compute_min_score
from facespan.matching import ScoringModel
from facespan.media.sources.paths import is_under
from facespan.records import Sighting
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore

_MIN_BATCH_FILES, _MATCHING_BATCH_FILES, _SCORING_BATCH_FILES = 64, 256, 1024
_QUEUE_CANDIDATE_FACTOR = 3  # thresholds differ between faces, so more are matched than returned
# The uncertain range around a threshold, in units of its distance from the non-mated mean. It is
# wider for a named face, because a false match costs more than a false non-match.
_UNKNOWN_FACE_MARGIN, _NAMED_FACE_MARGIN = 0.25, 0.5


class MatchedFace(NamedTuple):
    """An indexed face with its current result."""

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

    The people, and an `unknown` face, must be visible at the same time. `ignored` searches the
    ignored faces instead of the others. `roots` are canonical paths.
    """

    person_ids: frozenset[int] = frozenset()
    unknown: bool = False
    ignored: bool = False
    roots: frozenset[str] | None = None
    include_uploads: bool = False


@dataclass(frozen=True)
class CollectionSearch:
    """Matches and selects indexed faces."""

    identifier: Identifier
    screener: FaceScreener

    @property
    def store(self) -> GalleryStore:
        return self.identifier.store

    @property
    def scoring_model(self) -> ScoringModel:
        return self.identifier.scoring_model

    def match_files(
        self, file_ids: Collection[int], context_ids: Container[int] | None = None
    ) -> Iterator[list[MatchedFace]]:
        """Yield the current results of each file that has faces, in file ID order.

        Context is tried only for the faces in `context_ids`, or by default for all.
        """
        for batch in split_batches(sorted(file_ids), _MATCHING_BATCH_FILES):
            matched = self._match_records(self.store.collection.list_faces(batch), context_ids)
            for _, file_faces in groupby(matched, lambda face: face.record.file_id):
                yield list(file_faces)

    def match_faces(self, faces: Collection[IndexedFaceRecord]) -> list[MatchedFace]:
        """Return the current results of `faces`, in file ID order."""
        results = self._match_records(sorted(faces, key=lambda face: face.file_id))
        # The other faces of a file can take a name away, and cannot give one.
        files = self.match_files({face.record.file_id for face in results if face.sighting.name})
        verified = {face.record.id: face for file in files for face in file}
        return [verified.get(face.record.id, face) for face in results]

    def iterate_files(
        self, query: FaceQuery, first_file_id: int = 0
    ) -> Iterator[list[MatchedFace]]:
        """Yield the faces that satisfy `query`, file by file, starting at `first_file_id`."""
        file_ids = [key for key in self.list_file_ids(query) if key >= first_file_id]
        if query.ignored:
            file_ids = sorted(self.store.labels.list_ignored_file_ids().intersection(file_ids))
        context_ids: set[int] | None = None
        if query.person_ids and len(file_ids) > _MIN_BATCH_FILES:
            similar_faces = self.screener.find_similar_faces(self.scoring_model, query.person_ids)
            candidates = [find_candidates(self.identifier, *item) for item in similar_faces.items()]
            file_ids = sorted(set(file_ids).intersection(*(each.file_ids for each in candidates)))
            if not query.unknown:  # the names that context gives to other faces do not matter
                context_ids = set[int]().union(*(each.face_ids for each in candidates))
        start, batch_size = 0, _MIN_BATCH_FILES
        while batch := file_ids[start : start + batch_size]:
            start, batch_size = start + batch_size, min(2 * batch_size, _MATCHING_BATCH_FILES)
            for faces in self.match_files(batch, context_ids):
                if selected := _select_faces(faces, query):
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

    def list_uncertain_faces(self, query: FaceQuery, limit: int) -> list[MatchedFace]:
        """List the unlabeled faces whose score is near their threshold, on either side."""
        people = [*self.store.samples.load_embeddings(query.person_ids or None).values()]
        file_ids = self.list_file_ids(query)
        if not people or not file_ids:
            return []
        batches = map(
            self.store.collection.load_embeddings, split_batches(file_ids, _SCORING_BATCH_FILES)
        )
        face_file_ids, best_scores = compute_best_scores(self.scoring_model, batches, people)
        sample_ids = face_file_ids[:: len(face_file_ids) // _MIN_BATCH_FILES + 1].tolist()
        thresholds = [
            face.sighting.threshold or 0
            for file in self.match_files({*sample_ids})
            for face in file
        ]
        # A lower bound on the uncertain scores, which needs no face's own threshold.
        calibration = self.scoring_model.calibration
        min_score = (compute_min_score(self.scoring_model) + calibration.mean) / 2
        order = np.argsort(np.abs(best_scores - np.median(thresholds or [0])), kind="stable")
        ordered_ids = [
            *dict.fromkeys(face_file_ids[order[best_scores[order] > min_score]].tolist())
        ]
        faces: list[MatchedFace] = []
        for batch in split_batches(ordered_ids, step := _QUEUE_CANDIDATE_FACTOR * limit):
            faces += [
                face
                for file in self.match_files(batch)
                for face in file
                if face.sighting.source != "label" and (face.sighting.score or -1) > min_score
            ]
            if query.person_ids:
                names = self.store.get_names(query.person_ids).values()
                faces = [face for face in faces if face.sighting.nearest in names]
            if len(faces) >= step:
                break
        faces = [face for face in faces if self.is_uncertain(face.sighting)]
        return sorted(
            faces, key=lambda face: abs((face.sighting.score or 0) - (face.sighting.threshold or 0))
        )[:limit]

    def is_uncertain(self, sighting: Sighting) -> bool:
        """Return whether `sighting` has no label, and a score too near its threshold to trust."""
        score, threshold = sighting.score, sighting.threshold
        if sighting.source == "label" or score is None or threshold is None:
            return False
        distance = threshold - self.scoring_model.calibration.mean
        if sighting.name:
            return score < threshold + _NAMED_FACE_MARGIN * distance
        return score > threshold - _UNKNOWN_FACE_MARGIN * distance

    def _match_records(
        self, faces: Sequence[IndexedFaceRecord], context_ids: Container[int] | None = None
    ) -> list[MatchedFace]:
        face_ids = {face.id for face in faces if context_ids is None or face.id in context_ids}
        sightings = self.identifier.identify_probes(create_indexed_probes(faces), face_ids)
        return [*map(MatchedFace, faces, sightings)]

    def list_file_ids(self, query: FaceQuery) -> list[int]:
        """Return the sorted IDs of the files that the paths of `query` select."""
        if query.roots is None:
            return self.store.collection.list_file_ids(include_temporary=query.include_uploads)
        return sorted(set[int]().union(*map(self.store.paths.list_file_ids_under, query.roots)))


def _select_faces(faces: Sequence[MatchedFace], query: FaceQuery) -> list[MatchedFace]:
    """Return the requested faces of one file that are visible with all other requested people."""
    faces = [face for face in faces if face.is_ignored == query.ignored]
    required_ids: set[int | None] = {*query.person_ids, *([None] if query.unknown else [])}
    if not required_ids:
        return faces
    faces = [face for face in faces if face.sighting.person_id in required_ids]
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
        if {face.sighting.person_id for face in visible} == required_ids:
            selected_ids.update(face.record.id for face in visible)
            if latest.start is None and latest.page is None:
                break  # all faces of a single image are visible together
    return [face for face in faces if face.record.id in selected_ids]
