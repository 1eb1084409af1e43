"""The decision whether an XMP tag can be trusted.

A tag is trusted if recognition confirms it, or if it is not suspect (see `xmp.tag_placement`) and
recognition does not contradict it. Any other tag is doubtful.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import takewhile

import numpy as np

from facespan.array_types import FloatArray
from facespan.collection.labeling import read_labels
from facespan.collection.queries import create_search
from facespan.collection.search import CollectionSearch
from facespan.collection.xmp_names import TaggedPerson, find_tagged_person
from facespan.enrollment.quality_check import check_quality
from facespan.identification.resources import GalleryResources
from facespan.person_names import compute_name_key
from facespan.records import Box
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import PathRecord
from facespan.storage.xmp_store import hash_name
from facespan.xmp.fingerprint import compute_fingerprint
from facespan.xmp.reader import ImageRegions
from facespan.xmp.tag_placement import FaceEvidence, Tag, list_person_names, place_tags

_MIN_UNMOVED_IOU = 0.5

_FindPerson = Callable[[str], TaggedPerson]


@dataclass(eq=False)
class TaggedFace:
    """An indexed face with its current result, and its tags in order of precedence.

    `is_certain` means that the user or a confident match gives `person_id`; an imported label is
    not evidence about tags. `label` is the name under which the face is labeled or enrolled.
    """

    record: IndexedFaceRecord
    person_id: int | None
    label: str | None
    is_certain: bool
    is_decided_by_user: bool
    is_tombstone: bool
    tags: list[Tag] = field(default_factory=list)
    trusted_names: list[str] = field(default_factory=list)

    @property
    def box(self) -> Box:
        """The bounding box in the upright image."""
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

    A face whose first tag names an erased person has no `tags`. With `requires_support`, a tag is
    trusted only if its face matches a sample of the person, or another face with that tag.
    """
    store, search = resources.store, create_search(resources)
    find_person, thresholds = (
        cache(partial(find_tagged_person, store)),
        search.identifier.thresholds,
    )
    faces_by_file = _load_faces(resources, search, {each.file_id for each, _ in images.values()})
    tagged_faces = {}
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
        for tag in place_tags(regions, evidence):
            (face := faces[tag.face_index]).tags.append(tag)
            tagged_faces[face.record.id] = face
    references = _collect_references(store, tagged_faces.values(), find_person)

    def is_trusted(tag: Tag, face: TaggedFace) -> bool:
        person = find_person(tag.name)
        if face.shows_person(person):
            return True
        if tag.is_suspect or person.is_ambiguous or face.is_certain:
            return False
        # The correction of an imported label must not be compared with its own sample.
        if face.label:
            return True
        if not _is_comparable(face):
            return not requires_support
        face_ids, embeddings = references[compute_name_key(person.name)]
        similarities = (embeddings @ face.record.template.embeddings[0])[face_ids != face.record.id]
        if requires_support:
            return bool((similarities >= thresholds.verification).any())
        return not similarities.size or similarities.max() >= thresholds.exclusion

    for face in tagged_faces.values():
        # An erased name also blocks the names that it superseded.
        face.tags = [*takewhile(lambda tag: not find_person(tag.name).is_erased, face.tags)]
        face.trusted_names = [tag.name for tag in face.tags if is_trusted(tag, face)]
    return [*tagged_faces.values()]


def is_on_first_page(face: IndexedFaceRecord) -> bool:
    """Return whether XMP can describe `face`, which excludes tracks and later pages."""
    return face.template.start is None and face.template.page in (None, 1)


def compute_face_fingerprint(store: GalleryStore, face: IndexedFaceRecord) -> str:
    """Return the perceptual hash of the stored crop of `face`."""
    return compute_fingerprint(store.collection.get_crops(face.id)[0].jpeg)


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
        is_decided = state.origin != "xmp" or state.person_id != person_id if state else bool(label)
        is_certain = is_decided if label else bool(person_id) and not search.is_uncertain(sighting)
        is_tombstone = state is not None and state.origin == "erasure"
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
    store: GalleryStore, faces: Iterable[TaggedFace], find_person: _FindPerson
) -> dict[str, tuple[FloatArray, FloatArray]]:
    """Return by name key the IDs and embeddings of the tagged faces, and the samples with ID -1."""
    rows, keys = defaultdict(list), {}
    for face in filter(_is_comparable, faces):
        for person in {find_person(tag.name) for tag in face.tags if not tag.is_suspect}:
            key = compute_name_key(person.name)
            rows[key].append((face.record.id, face.record.template.embeddings[0]))
            if person.id:
                keys[person.id] = key
    for person_id, samples in store.samples.load_embeddings(keys).items():
        rows[keys[person_id]] += [(-1, embedding) for embedding in samples]
    return {
        key: (np.array([face_id for face_id, _ in pairs]), np.stack([row for _, row in pairs]))
        for key, pairs in rows.items()
    }


def _is_comparable(face: TaggedFace) -> bool:
    """Return whether `face` is good enough that a low score means another person."""
    return not check_quality(face.record.template.observations[0].quality)
