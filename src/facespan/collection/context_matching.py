"""Names from context for the indexed faces that have no match alone."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from facespan.identification.label_resolution import find_overrides, find_own_samples
from facespan.matching import MatchDecision, ScoringModel
from facespan.matching.context import ContextFace, ProbeMatcher, match_with_context
from facespan.matching.neighbor_graph import NEIGHBOR_COUNT, NO_NEIGHBOR
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import Sighting
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.label_store import LabelState

_MAX_VERIFIED_FACES = 4096  # among more, most are matches, and verifying them saves no time


class Candidates(NamedTuple):
    """Where a person may be found.

    Attributes
    ----------
    file_ids : set of int
        A superset of the files in which a face has the person's name.
    face_ids : set of int
        A superset of the faces to which context gives that name.
    """

    file_ids: set[int]
    face_ids: set[int]


@dataclass(frozen=True)
class ContextMatcher:
    """Matches indexed faces together with their stored neighbors.

    Parameters
    ----------
    store : GalleryStore
        The gallery.
    scoring_model : ScoringModel
        The active scoring model.
    thresholds : IdentityThresholds
        The thresholds of the engine.
    match_probes : ProbeMatcher
        Matches templates against the gallery, without regard to labels.
    """

    store: GalleryStore
    scoring_model: ScoringModel
    thresholds: IdentityThresholds
    match_probes: ProbeMatcher

    def complete_sightings(
        self,
        faces: Sequence[IndexedFaceRecord],
        sightings: Sequence[Sighting],
        context_ids: Container[int] | None,
    ) -> list[Sighting]:
        """Name unknown faces from their context. No other result changes.

        Parameters
        ----------
        faces : sequence of IndexedFaceRecord
            All faces of some files.
        sightings : sequence of Sighting
            The result of each face alone, after labels.
        context_ids : container of int or None
            The only faces to try; None selects all.

        Returns
        -------
        list of Sighting
            The results, where `source` is "context" for each new name.
        """
        results = list(sightings)
        matches = self._match_unknown_faces(faces, sightings, context_ids)
        overrides = find_overrides(
            self.store,
            self.thresholds,
            [faces[index].template for index in matches],
            [faces[index] for index in matches],
            [*matches.values()],
        )
        allowed = [pair for row, pair in enumerate(matches.items()) if row not in overrides]
        names = self.store.get_names({match.nearest or 0 for _, match in allowed})
        named: dict[tuple[int, int | None], list[IndexedFaceRecord]] = {}
        for face, sighting in zip(faces, sightings, strict=True):
            named.setdefault((face.file_id, sighting.person_id), []).append(face)
        for index, match in sorted(allowed, key=lambda pair: -(pair[1].score or 0)):
            face, name = faces[index], names.get(match.nearest or 0)
            competitors = named.setdefault((face.file_id, match.nearest), [])
            if name and not any(
                face.template.overlaps_in_time(each.template) for each in competitors
            ):
                competitors.append(face)
                results[index] = replace(
                    sightings[index],
                    status="match",
                    name=name,
                    nearest=name,
                    score=match.score,
                    threshold=match.threshold,
                    person_id=match.nearest,
                    source="context",
                    cluster=None,
                )
        return results

    def find_candidates(self, person_id: int, similar_faces: Mapping[int, int]) -> Candidates:
        """Find the files and faces in which a score, a label or context can name a person.

        Context names only the neighbors of a face that a score or a label names.

        Parameters
        ----------
        person_id : int
            The person.
        similar_faces : mapping of int to int
            The file ID of each face, by face ID, whose score may reach a threshold of the person.

        Returns
        -------
        Candidates
            The IDs of the files and of the faces.
        """
        store = self.store
        if len(similar_faces) <= _MAX_VERIFIED_FACES:
            probes = store.collection.load_probes(similar_faces)
            decisions = self.match_probes(
                [embeddings for embeddings, _ in probes.values()],
                [quality for _, quality in probes.values()],
            )
            similar_faces = {
                face_id: similar_faces[face_id]
                for face_id, decision in zip(probes, decisions, strict=True)
                if decision.matched and decision.nearest == person_id
            }
        labeled_file_ids = store.labels.list_file_ids(person_id)
        named_ids = store.neighbors.list_anchor_ids(person_id, labeled_file_ids).union(
            similar_faces
        )
        neighbors = store.neighbors.find_neighbors(named_ids)
        return Candidates(
            labeled_file_ids.union(similar_faces.values(), neighbors.values()),
            named_ids.union(neighbors),
        )

    def _match_unknown_faces(
        self,
        faces: Sequence[IndexedFaceRecord],
        sightings: Sequence[Sighting],
        context_ids: Container[int] | None,
    ) -> dict[int, MatchDecision]:
        """Return the matches that context proposes, by index in `faces`."""
        indices = {
            face.id: index
            for index, (face, sighting) in enumerate(zip(faces, sightings, strict=True))
            if sighting.source is None
            and not face.ignored
            and (context_ids is None or face.id in context_ids)
        }
        with self.store.read_transaction():
            lists = self._load_mutual_neighbors([*indices])
            context = self._load_context_faces({*lists}.union(*lists.values()))
        probe_ids = [key for key in lists if key in context]
        rows = {key: row for row, key in enumerate(dict.fromkeys([*probe_ids, *context]))}
        neighbors = np.full((len(probe_ids), NEIGHBOR_COUNT), NO_NEIGHBOR)
        for row, key in enumerate(probe_ids):
            neighbors[row, : len(lists[key])] = [rows.get(each, NO_NEIGHBOR) for each in lists[key]]
        matches = match_with_context(
            self.scoring_model,
            self.match_probes,
            [context[key] for key in rows],
            [sightings[indices[key]].threshold for key in probe_ids],
            neighbors,
        )
        return {indices[probe_ids[row]]: match for row, match in matches.items()}

    def _load_mutual_neighbors(self, face_ids: Sequence[int]) -> Mapping[int, list[int]]:
        """Return the neighbors that also list the face, for the faces that have any."""
        lists = self.store.neighbors.load_lists(face_ids)
        reverse = self.store.neighbors.load_lists(set[int]().union(*lists.values()))
        return {
            key: mutual
            for key, neighbor_ids in lists.items()
            if (mutual := [each for each in neighbor_ids if key in reverse.get(each, ())])
        }

    def _load_context_faces(self, face_ids: set[int]) -> dict[int, ContextFace]:
        """Return those of `face_ids` that exist and are not ignored, with their labels."""
        store = self.store
        # Few faces have labels, and the others load several times faster without their records.
        labeled_ids = store.collection.filter_labeled_faces(face_ids)
        probes = store.collection.load_probes(face_ids - labeled_ids)
        context = {face_id: ContextFace(*probe) for face_id, probe in probes.items()}
        faces = [face for face in store.collection.find_faces(labeled_ids) if not face.ignored]
        states = store.labels.load_states({face.labeled_face_id or 0 for face in faces})
        samples = find_own_samples(store, self.thresholds, [face.template for face in faces], faces)
        unlabeled = LabelState()
        for face, own_samples in zip(faces, samples, strict=True):
            state = states.get(face.labeled_face_id or 0, unlabeled)
            person_id = own_samples[-1].person_id if own_samples else state.person_id
            context[face.id] = ContextFace(
                face.template.embeddings,
                face.template.quality,
                person_id,
                state.rejected_ids - {person_id},
                is_enrolled=bool(own_samples),
            )
        return context
