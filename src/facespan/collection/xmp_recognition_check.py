"""The decision whether an XMP tag can be trusted.

A tag is trusted if recognition confirms it, or if it is not suspect (see `xmp.stale_regions`) and
its face resembles another face with that name, if there is one. Any other tag is doubtful.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from facespan.array_types import FloatArray
from facespan.collection.labeling import read_labels
from facespan.collection.queries import create_search
from facespan.collection.search import CollectionSearch
from facespan.collection.xmp_names import TaggedPerson, find_tagged_person
from facespan.enrollment.quality_check import check_quality
from facespan.identification.resources import GalleryResources
from facespan.matching.thresholds import IdentityThresholds
from facespan.person_names import compute_name_key
from facespan.records import Box
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import PathRecord
from facespan.storage.xmp_store import hash_name, hash_occurrence
from facespan.xmp.fingerprint import compute_fingerprint
from facespan.xmp.reader import ImageRegions
from facespan.xmp.regions import RegionRecord
from facespan.xmp.stale_regions import (
    FaceEvidence,
    Tag,
    iterate_replaced_tags,
    list_person_names,
    place_tags,
)

_MIN_UNMOVED_IOU = 0.5

_FindPerson = Callable[[str], TaggedPerson]


@dataclass(eq=False)
class TaggedFace:
    """An indexed face with its current result, and its tags in order of precedence.

    `is_certain` means that the user or a confident match gives `person_id`; an imported label is
    not evidence about tags. `label` is the name under which the face is labeled or enrolled.
    `is_corrected` means that the first tag has replaced the export of a name that the user gave.
    """

    record: IndexedFaceRecord
    person_id: int | None
    label: str | None
    is_certain: bool
    is_decided_by_user: bool
    is_tombstone: bool
    tags: list[Tag] = field(default_factory=list)
    trusted_names: list[str] = field(default_factory=list)
    suppressed_names: list[str] = field(default_factory=list)
    is_corrected: bool = False

    @property
    def box(self) -> Box:
        return self.record.template.observations[0].box

    @property
    def doubtful_name(self) -> str | None:
        """The name that takes precedence, unless it is trusted."""
        return next((tag.name for tag in self.tags[:1] if tag.name not in self.trusted_names), None)

    def shows_person(self, person: TaggedPerson) -> bool:
        """Return whether the current result is `person`."""
        return person.id is not None and person.id == self.person_id


def verify_tags(
    resources: GalleryResources,
    images: Mapping[str, tuple[PathRecord, ImageRegions]],
    *,
    requires_support: bool,
) -> list[TaggedFace]:
    """Return the faces under the named regions of `images`, which is keyed by path.

    With `requires_support`, a tag is not trusted merely because no other face has its name.
    """
    store, find_person = resources.store, cache(partial(find_tagged_person, resources.store))
    thresholds = IdentityThresholds.from_engine(resources.engine_resolver.resolve_engine())
    tagged_faces = {}
    for path, faces, evidence in iterate_evidence(resources, images):
        regions, keys = images[path][1], [face.record.labeled_face_id or 0 for face in faces]
        known_hashes = [*map(store.xmp.load_name_hashes([*filter(None, keys)]).get, keys)]
        for tag in place_tags(regions, evidence):
            face = faces[tag.face_index]
            tagged_faces[face.record.id] = face
            if _is_suppressed(tag.name, find_person(tag.name), face, known_hashes[tag.face_index]):
                face.suppressed_names.append(tag.name)
            else:
                face.tags.append(tag)
        for index, exported in iterate_replaced_tags(regions, evidence.boxes):
            face = faces[index]
            face.is_corrected |= _is_corrected(face, exported, find_person, known_hashes[index])
    stored_references, tag_references = _collect_references(
        store, tagged_faces.values(), find_person, thresholds.duplicate
    )

    def is_trusted(tag: Tag, face: TaggedFace) -> bool:
        person = find_person(tag.name)
        if face.shows_person(person):
            return True
        if tag.is_suspect or person.is_ambiguous or face.is_certain:
            return False
        if face.record.template.is_drawn:
            return not requires_support
        embedding = face.record.template.embeddings[0]
        stored, tagged = (
            similarities[similarities < thresholds.duplicate]  # a copy of the face is no evidence
            for references in (stored_references, tag_references)
            for similarities in [
                references.get(compute_name_key(person.name), embedding[None]) @ embedding
            ]
        )
        if not stored.size + tagged.size:
            return not requires_support
        is_strict = requires_support or _is_comparable(face)
        threshold = thresholds.verification if is_strict else thresholds.exclusion
        # One edit can leave two outdated tags on a stranger, so a pair does not outweigh a person.
        min_tag_count = 2 if requires_support or stored.size else 1
        return bool(any(stored >= threshold) or np.sum(tagged >= threshold) >= min_tag_count)

    for face in tagged_faces.values():
        face.trusted_names = [tag.name for tag in face.tags if is_trusted(tag, face)]
    return [*tagged_faces.values()]


def iterate_evidence(
    resources: GalleryResources, images: Mapping[str, tuple[PathRecord, ImageRegions]]
) -> Iterator[tuple[str, list[TaggedFace], FaceEvidence]]:
    """Yield the path and the faces of each of `images`, and what is known without its tags."""
    store, find_person = resources.store, cache(partial(find_tagged_person, resources.store))
    file_ids = {record.file_id for record, _ in images.values()}
    faces_by_file = _load_faces(resources, create_search(resources), file_ids)
    for path, (record, regions) in images.items():
        faces = faces_by_file[record.file_id]
        people = {name: find_person(name) for name in list_person_names(regions)}
        evidence = FaceEvidence(
            [face.box for face in faces],
            _locate_people(store, path, record.digest, faces, people),
            {
                name: indices
                for name, person in people.items()
                if (indices := [i for i, face in enumerate(faces) if face.label == person.name])
            },
            cache(partial(_compute_fingerprint_at, store, faces)),
        )
        yield path, faces, evidence


def is_on_first_page(face: IndexedFaceRecord) -> bool:
    """Return whether XMP can describe `face`, which excludes tracks and later pages."""
    return face.template.start is None and face.template.page in (None, 1)


def compute_face_fingerprint(store: GalleryStore, face: IndexedFaceRecord) -> str:
    """Return the perceptual hash of the stored crop of `face`."""
    return compute_fingerprint(store.collection.get_crops(face.id)[0].jpeg)


def _is_suppressed(
    name: str, person: TaggedPerson, face: TaggedFace, known_hashes: set[int] | None
) -> bool:
    """Return whether the tag `name` would undo a removal. See `xmp_erasure`."""
    if not face.is_tombstone:
        return person.is_suppressed
    if known_hashes is None:  # format 2 did not record the names of a removed person
        return person.id is None
    return person.is_suppressed or hash_name(compute_name_key(name)) in known_hashes


def _is_corrected(
    face: TaggedFace,
    exported: RegionRecord,
    find_person: _FindPerson,
    known_hashes: set[int] | None,
) -> bool:
    """Return whether a tag that is new to the gallery has replaced the user's `exported` name."""
    source = "label" if face.record.labeled_face_id else "match"  # the latter for an enrolled face
    if not (face.tags and face.is_decided_by_user and exported.source == source):
        return False
    name = face.tags[0].name
    hashes = {hash_name(name), hash_occurrence(name), hash_occurrence(name, 0)}
    is_renamed = find_person(exported.name).name == face.label != find_person(name).name
    return is_renamed and hashes.isdisjoint(known_hashes or ())


def _compute_fingerprint_at(store: GalleryStore, faces: Sequence[TaggedFace], index: int) -> str:
    return compute_face_fingerprint(store, faces[index].record)


def _load_faces(
    resources: GalleryResources, search: CollectionSearch, file_ids: Collection[int]
) -> dict[int, list[TaggedFace]]:
    """Return the faces that XMP can describe, by file ID."""
    files = search.match_files(file_ids, use_context=False)
    matches = {face.record.id: face for file in files for face in file}
    labels = {each.face_id: each.name for each in read_labels(resources, matches.keys())}
    states = resources.store.labels.load_states(
        {key for face in matches.values() if (key := face.record.labeled_face_id)}
    )
    faces_by_file = defaultdict(list)
    for record, sighting in (face for face in matches.values() if is_on_first_page(face.record)):
        label, person_id = labels[record.id], sighting.person_id
        state = states.get(record.labeled_face_id) if record.labeled_face_id else None
        is_tombstone = state is not None and state.origin == "erasure"
        if state and not is_tombstone:
            is_decided = state.origin == "user" or state.person_id != person_id
        else:
            is_decided = bool(label)
        is_certain = is_decided if label else bool(person_id) and not search.is_uncertain(sighting)
        faces_by_file[record.file_id].append(
            TaggedFace(record, person_id, label, is_certain, is_decided, is_tombstone)
        )
    return faces_by_file


def _locate_people(
    store: GalleryStore,
    path: str,
    digest: bytes,
    faces: Sequence[TaggedFace],
    people: Mapping[str, TaggedPerson],
) -> dict[str, set[int]]:
    """Return `FaceEvidence.locations`, from recognition and from the path's earlier contents."""
    indices = {face.record.labeled_face_id: index for index, face in enumerate(faces)}
    moved_ids = {
        key
        for region in store.labels.find_regions_at_path(path)
        if region.digest != digest
        and (
            (key := region.labeled_face_id) not in indices
            or region.box.overlap(faces[indices[key]].box) < _MIN_UNMOVED_IOU
        )
    }
    states, hashes = store.labels.load_states(moved_ids), store.xmp.load_name_hashes(moved_ids)
    locations = {}
    for name, person in people.items():
        own_ids = [
            key
            for key, state in states.items()
            if hash_name(name) in hashes.get(key, ())
            or (person.id and state.person_id == person.id)
        ]
        matches = {index for index, face in enumerate(faces) if face.shows_person(person)}
        if own_ids or any(faces[index].is_certain for index in matches):
            locations[name] = matches | {indices[key] for key in own_ids if key in indices}
    return locations


def _collect_references(
    store: GalleryStore,
    faces: Collection[TaggedFace],
    find_person: _FindPerson,
    duplicate_threshold: float,
) -> list[dict[str, FloatArray]]:
    """Return by name key the embeddings of the labels and samples, and of the tagged faces."""
    rows, tagged_rows = (defaultdict[str, list[FloatArray]](list) for _ in range(2))
    name_keys = {}
    for face in faces:
        for person in {find_person(tag.name) for tag in face.tags if not tag.is_suspect}:
            key = compute_name_key(person.name)
            if person.id:
                name_keys[person.id] = key
            # The tag of a face that is known to be someone else is no evidence.
            is_known = face.is_certain or face.is_decided_by_user
            if _is_comparable(face) and ((is_match := face.shows_person(person)) or not is_known):
                (rows if is_match else tagged_rows)[key].append(face.record.template.embeddings[0])
    # An imported label whose tag now has another name no longer describes its person.
    withdrawn = defaultdict(list)
    for face in faces:
        people = (find_person(tag.name) for tag in face.tags)
        if face.label and not face.is_decided_by_user and not any(map(face.shows_person, people)):
            withdrawn[face.person_id].append(face.record.template.embeddings[0])
    samples = store.samples.load_embeddings(name_keys)
    stored = [(person_id, row) for person_id in samples for row in samples[person_id]]
    stored += store.xmp.load_label_embeddings(name_keys)
    for person_id, embedding in stored:
        if not any(embedding @ other >= duplicate_threshold for other in withdrawn[person_id]):
            rows[name_keys[person_id]].append(embedding)
    return [{key: np.stack(each[key]) for key in each} for each in (rows, tagged_rows)]


def _is_comparable(face: TaggedFace) -> bool:
    """Return whether `face` is good enough that a low score means another person."""
    return not check_quality(face.record.template.observations[0].quality)
