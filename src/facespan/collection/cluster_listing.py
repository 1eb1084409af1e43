"""The stored clusters as the user sees them: their unknown faces and a suggested name."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

from facespan.collection.search import CollectionSearch
from facespan.errors import GalleryError
from facespan.identification.identifier import Identifier
from facespan.identification.joint_scoring import share_photos
from facespan.identification.probe import create_indexed_probes, pool_probes
from facespan.identification.resources import GalleryResources
from facespan.records import Cluster, IndexedFace
from facespan.storage.collection_store import IndexedFaceRecord

_SUGGESTION_FACE_COUNT = 8
# The user confirms a suggestion, so it needs only this fraction of the margin that a name needs.
_SUGGESTION_MARGIN = 0.75
_OMITTED_COUNT_BOUND = 1 << 20


class ClusterRevision(NamedTuple):
    """The two parts of `Cluster.revision`, which together determine the faces that were listed.

    A listing has the faces that joined up to the clustering run `last_run`, less `omitted_count`
    that were not unknown. Matches are not stored, so they cannot be looked up later.
    """

    last_run: int
    omitted_count: int

    def to_integer(self) -> int:
        """Return the public integer, which increases with `last_run`."""
        return self.last_run * _OMITTED_COUNT_BOUND + self.omitted_count % _OMITTED_COUNT_BOUND

    @classmethod
    def from_integer(cls, revision: int) -> Self:
        return cls(*divmod(revision, _OMITTED_COUNT_BOUND))


def list_clusters(
    resources: GalleryResources, search: CollectionSearch, cluster_ids: Collection[int]
) -> list[Cluster]:
    """List the clusters that have unknown faces, with their suggested names, largest first."""
    store = search.store
    with store.read_transaction():
        members = store.clusters.list_members(cluster_ids)
        records = store.collection.find_faces(members)
    runs: dict[int, list[int]] = {}
    for member in (members[face.id] for face in records):
        runs.setdefault(member.cluster_id, []).append(member.revision)
    files = {
        file[0].record.file_id: file for file in search.match_files({f.file_id for f in records})
    }
    unknown = [
        face.record
        for file in files.values()
        for face in file
        if face.is_unknown and face.record.id in members
    ]
    # `label_cluster` without a revision applies to the faces of the last listing.
    omitted_ids = {face.id for face in records} - {face.id for face in unknown}
    if flags := {
        key: not member.is_unlisted
        for key, member in members.items()
        if member.is_unlisted != (key in omitted_ids)
    }:
        with suppress(GalleryError), store.write_transaction():  # the gallery may be read-only
            store.clusters.mark_unlisted(flags)
    listed: dict[int, list[IndexedFaceRecord]] = {}
    for face in sort_by_quality(unknown):
        listed.setdefault(members[face.id].cluster_id, []).append(face)
    # A suggestion is not a name, so the stranger rate of `search` does not apply to it.
    suggestions = _suggest_names(Identifier(resources), [*listed.values()])
    clusters = []
    for (key, faces), suggestion in zip(listed.items(), suggestions, strict=True):
        if suggestion:
            others = [other for key in {face.file_id for face in faces} for other in files[key]]
            named = [other.record for other in others if other.sighting.name == suggestion]
            if share_photos(search.scoring_model, faces, named, len(faces)):
                suggestion = None
        revision = ClusterRevision(max(runs[key]), len(runs[key]) - len(faces))
        clusters.append(Cluster(key, _describe_distinct(faces), revision.to_integer(), suggestion))
    return sorted(clusters, key=lambda cluster: (-len(cluster.faces), cluster.id))


def get_copy_key(face: IndexedFaceRecord) -> tuple[object, ...]:
    """Return a key that `face` shares with the same face in every file with the same pixels."""
    best = face.template.observations[0]
    return best.box, best.quality


def sort_by_quality(faces: Iterable[IndexedFaceRecord]) -> list[IndexedFaceRecord]:
    """Return `faces` by descending selection score of their best observation, then by ID."""
    return sorted(
        faces, key=lambda face: (-face.template.observations[0].quality.selection_score, face.id)
    )


def _describe_distinct(faces: Iterable[IndexedFaceRecord]) -> tuple[IndexedFace, ...]:
    """Return the public records of `faces`, without the later copies of the same pixels."""
    members: dict[tuple[object, ...], IndexedFace] = {}
    for face in faces:
        template, best = face.template, face.template.observations[0]
        member = IndexedFace(
            face.id, face.file, best.box, template.start, template.end, best.seek_time
        )
        members.setdefault(get_copy_key(face), member)
    return tuple(members.values())


def _suggest_names(
    identifier: Identifier, clusters: Sequence[Sequence[IndexedFaceRecord]]
) -> list[str | None]:
    """Identify the best faces of each cluster as one probe, excluding rejected people."""
    probes = [
        pool_probes(
            (
                replace(face.template, observations=face.template.observations[:1])
                for face in faces[:_SUGGESTION_FACE_COUNT]
            ),
            create_indexed_probes(face for face in faces if face.labeled_face_id is not None),
        )
        for faces in clusters
    ]
    mean = identifier.scoring_model.calibration.mean
    return [
        row.nearest
        if row.source != "label"
        and row.score is not None
        and row.threshold is not None
        and row.score - mean >= _SUGGESTION_MARGIN * (row.threshold - mean)
        else None
        for row in identifier.identify_probes(probes)
    ]
