"""Changes to labels, which keep the samples of the labeled faces consistent with them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from facespan.collection.cluster_listing import sort_by_quality
from facespan.collection.records import FaceLabels, LabelChange
from facespan.engines import Engine
from facespan.enrollment.enroller import Enroller, EnrollmentRequest
from facespan.enrollment.quality_check import check_quality
from facespan.errors import ConflictError, DataError, UsageError
from facespan.identification.label_overrides import (
    find_own_samples,
    get_label_state,
    is_near_identical,
)
from facespan.identification.resources import GalleryResources
from facespan.matching.thresholds import IdentityThresholds
from facespan.person_names import normalize_name
from facespan.records import EnrollmentResult
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.label_store import LabelOrigin, LabelState
from facespan.storage.sample_store import SampleReference

LabelUpdate = Callable[[FaceLabels], FaceLabels]
"""Returns the new labels of a face from its current ones."""

MAX_ENROLLED_FACES = 32  # per name and call
_QUALITY_REASON_CODES = {"face_too_small", "face_blurred", "face_not_detected"}
_DRAWN_FACE_ERROR = DataError(
    "no face was detected in the box, so it is only a label", reason_code="face_not_detected"
)


class StaleViewError(ConflictError):
    """A change is based on labels or on a cluster that have changed since they were read."""


@dataclass(frozen=True)
class _LabeledFace:
    """An indexed face with its stored decisions and the samples that were enrolled from it."""

    record: IndexedFaceRecord
    state: LabelState
    samples: Sequence[SampleReference]

    @property
    def person_id(self) -> int | None:
        return self.samples[-1].person_id if self.samples else self.state.person_id


def create_naming_update(store: GalleryStore, name: str) -> LabelUpdate:
    """Return the update that labels a face as `name`, spelled as in `store`."""
    name = store.resolve_name(normalize_name(name))
    return lambda labels: FaceLabels(labels.face_id, name, labels.rejected)


def create_rejection_update(store: GalleryStore, name: str) -> LabelUpdate:
    """Return the update that rejects `name`, which must be enrolled or in a doubtful XMP tag."""
    name = store.resolve_name(normalize_name(name))
    if store.find_person_id(name) is None and name not in store.xmp.load_suggestions().values():
        store.get_person_id(name)  # raises NotFoundError
    return lambda labels: replace(
        labels, name=None if labels.name == name else labels.name, rejected=(*labels.rejected, name)
    )


def mark_ignored(labels: FaceLabels) -> FaceLabels:
    """Return `labels` without a name, and ignored."""
    return replace(labels, name=None, ignored=True)


def clear_labels(labels: FaceLabels) -> FaceLabels:
    """Return empty labels. An ignored face is only restored, and keeps its rejections."""
    return FaceLabels(labels.face_id, rejected=labels.rejected if labels.ignored else ())


def describe_labels(labels: FaceLabels) -> str:
    """Return the main decision of `labels` as a phrase that follows "is"."""
    if labels.name is not None:
        return f"named {labels.name}"
    if labels.ignored:
        return "ignored"
    return f"labeled as not {', '.join(labels.rejected)}" if labels.rejected else "unlabeled"


def select_update(
    store: GalleryStore, name: str | None, reject: str | None, ignore: bool, clear: bool
) -> LabelUpdate:
    """Return the update of the one action that is given, as in `Gallery.label_cluster`."""
    if (count := (name is not None) + (reject is not None) + ignore + clear) != 1:
        raise UsageError(f"pass exactly one of name, reject, ignore and clear, got {count}")
    if name is not None:
        return create_naming_update(store, name)
    if reject is not None:
        return create_rejection_update(store, reject)
    return mark_ignored if ignore else clear_labels


def read_labels(resources: GalleryResources, face_ids: Collection[int]) -> list[FaceLabels]:
    """Return the labels of `face_ids` in the gallery of `resources`, in ID order."""
    engine = resources.engine_resolver.resolve_engine()
    with resources.store.read_transaction():
        return _describe_faces(resources.store, _load_faces(resources.store, engine, face_ids))


def update_labels(
    resources: GalleryResources,
    face_ids: Collection[int],
    update: LabelUpdate,
    *,
    origin: LabelOrigin = "user",
    force: bool = False,
    include_crops: bool = True,
    check_identity: bool = False,
    expected: Iterable[FaceLabels] = (),
    label_only_ids: Collection[int] = (),
) -> LabelChange:
    """Change the labels of indexed faces in one transaction.

    The best of the named faces are enrolled if they pass the checks. A sample of a face follows its
    name, and is deleted if the face is ignored or rejected for that person.

    With the `origin` "xmp", faces that the user has labeled or enrolled are left unchanged. With
    `check_identity`, nothing changes if no face is enrolled and one is refused as another person.
    `expected` is as in `Gallery.set_labels`. The faces `label_only_ids` are not enrolled.
    """
    store, engine = resources.store, resources.engine_resolver.resolve_engine()
    with store.write_transaction():
        faces = _load_faces(store, engine, face_ids)
        if origin != "user":
            faces = [face for face in faces if not _is_decided_by_user(face)]
        previous = _describe_faces(store, faces)
        targets = _resolve_names(store, map(update, previous))
        _check_unchanged(previous, _resolve_names(store, expected), targets)
        # Enrollment comes first: it synchronizes the matcher, which must not see uncommitted rows.
        candidates = [face for face in faces if face.record.id not in label_only_ids]
        enrollments = _enroll_faces(resources, engine, candidates, targets, force, include_crops)
        if check_identity and any(map(is_other_person, enrollments)):
            return LabelChange((), enrollments)
        _write_labels(store, engine, faces, targets, origin, include_crops)
        store.clusters.rejoin_faces(
            [old.face_id for old in previous if _is_unlabeling(old, targets[old.face_id])]
        )
        if update is clear_labels:
            cleared = zip(faces, previous, strict=True)
            unknown = [face.record for face, old in cleared if not (old.name or old.ignored)]
            _exempt_from_rejections(store, engine, unknown)
        names = {name for old in previous for name in (old.name, *old.rejected) if name}
        removed = tuple(name for name in sorted(names) if store.find_person_id(name) is None)
    return LabelChange(tuple(previous), enrollments, tuple(targets.values()), removed)


def relabel_sample(resources: GalleryResources, name: str, sample_id: int, to: str | None) -> None:
    """Give the label of the face that a sample was taken from to `to`, or with None remove it.

    Call it in the write transaction that moves or deletes the sample, before it does so.
    """
    store = resources.store
    if key := find_sample_label(store, store.get_person_id(name), sample_id):
        state = store.labels.load_states([key])[key]
        target_id = store.create_people([to])[to] if to else None
        # The name outranks a rejection of `to`, which applies again if the sample moves back.
        store.labels.save_states(
            {key: state._replace(person_id=target_id, ignored=False, origin="user")}
        )


def find_sample_label(store: GalleryStore, person_id: int, sample_id: int) -> int | None:
    """Return the labeled face in `store` from which `sample_id` of `person_id` was taken."""
    engine, sample = store.get_engine(), store.samples.find_sample(sample_id)
    if not engine or not sample or sample.person_id != person_id:
        return None
    threshold = IdentityThresholds(engine.threshold).repetition
    regions = store.labels.find_regions([sample.digest])
    # The label of an erased upload has no embedding, and is recognized by its person.
    states = store.labels.load_states({region.labeled_face_id for region in regions})
    similarities = {key: threshold for key, state in states.items() if state.person_id == person_id}
    similarities |= {
        region.labeled_face_id: float(region.embedding @ sample.embedding)
        for region in regions
        if region.embedding is not None
    }
    key = max(similarities, key=similarities.__getitem__, default=None)
    return key if key and similarities[key] >= threshold else None


def _load_faces(
    store: GalleryStore, engine: Engine, face_ids: Collection[int]
) -> list[_LabeledFace]:
    requested = {face.id: face for face in store.collection.get_faces(face_ids)}
    # The other faces of a file with samples decide which face each sample was taken from.
    enrolled_digests = store.samples.find_samples({face.digest for face in requested.values()})
    file_ids = {
        face.file_id
        for face in requested.values()
        if face.digest in enrolled_digests or face.labeled_face_id
    }
    siblings = {face.id: face for face in store.collection.list_faces(file_ids)}
    records = [*(requested | siblings).values()]
    samples = find_own_samples(
        store, IdentityThresholds.from_engine(engine), [each.template for each in records], records
    )
    states = store.labels.load_states({*filter(None, (each.labeled_face_id for each in records))})
    return [
        _LabeledFace(record, get_label_state(states, record), own_samples)
        for record, own_samples in zip(records, samples, strict=True)
        if record.id in requested
    ]


def _is_unlabeling(old: FaceLabels, new: FaceLabels) -> bool:
    return not (new.name or new.ignored) and {*new.rejected} <= {*old.rejected}


def _is_decided_by_user(face: _LabeledFace) -> bool:
    if face.record.labeled_face_id:
        return face.state.origin == "user" or face.person_id != face.state.person_id
    return bool(face.samples)


def _describe_faces(store: GalleryStore, faces: Sequence[_LabeledFace]) -> list[FaceLabels]:
    names = store.get_names(
        {key for face in faces for key in (face.person_id, *face.state.rejected_ids) if key}
    )
    return [
        FaceLabels(
            face.record.id,
            None if face.person_id is None else names[face.person_id],
            tuple(sorted(names[key] for key in face.state.rejected_ids - {face.person_id})),
            face.state.ignored and not face.person_id,
        )
        for face in faces
    ]


def _resolve_names(store: GalleryStore, labels: Iterable[FaceLabels]) -> dict[int, FaceLabels]:
    """Validate `labels`, and return them by face ID with the stored spelling of each name."""
    labels = list(labels)
    names = {name for each in labels for name in (each.name, *each.rejected) if name is not None}
    stored = {name: store.resolve_name(normalize_name(name)) for name in names}
    resolved = {}
    for each in labels:
        if each.ignored and each.name is not None:
            raise UsageError(f"face {each.face_id} cannot be both named and ignored")
        name = None if each.name is None else stored[each.name]
        rejected = sorted({stored[other] for other in each.rejected if stored[other] != name})
        resolved[each.face_id] = FaceLabels(each.face_id, name, tuple(rejected), each.ignored)
    return resolved


def _check_unchanged(
    current: Iterable[FaceLabels],
    expected: Mapping[int, FaceLabels],
    targets: Mapping[int, FaceLabels],
) -> None:
    """Raise `StaleViewError` if a change would replace labels that its author has not seen."""
    for labels in current:
        if labels not in (expected.get(labels.face_id, labels), targets[labels.face_id]):
            raise StaleViewError(f"face {labels.face_id} is now {describe_labels(labels)}")


def _enroll_faces(
    resources: GalleryResources,
    engine: Engine,
    faces: Sequence[_LabeledFace],
    targets: Mapping[int, FaceLabels],
    force: bool,
    include_crops: bool,
) -> tuple[EnrollmentResult, ...]:
    """Enroll the best of the named faces that are not samples yet."""
    enrolled_ids = {face.record.id for face in faces if face.samples}
    faces_by_name: dict[str, list[IndexedFaceRecord]] = {}
    for record in sort_by_quality(face.record for face in faces):
        if name := targets[record.id].name:
            faces_by_name.setdefault(name, []).append(record)
    if not faces_by_name:
        return ()
    cropped = next(iter(faces_by_name.values()))[0].cropped
    requests = []
    for name, records in faces_by_name.items():
        requests.append(request := EnrollmentRequest(name, force))
        # Low-quality faces are submitted only if there are no others, to report the reason.
        usable = [
            each for each in records if not check_quality(each.template.observations[0].quality)
        ]
        selected = [each for each in usable or records if each.cropped == cropped]
        for index, record in enumerate(selected[:MAX_ENROLLED_FACES]):
            template = record.template
            if record.id in enrolled_ids:
                request.already_enrolled.append(record.file)
                continue
            if template.is_drawn:
                request.add_failure(record.file, index, _DRAWN_FACE_ERROR)
                continue
            if include_crops:
                template = resources.store.collection.load_template_with_crops(record)
            request.add_template(template, record.file, index, record.digest)
    enroller = Enroller(resources, engine, cropped, skip_enrolled_files=False)
    results = enroller.commit_requests(requests)
    return tuple(
        replace(result, repeated=tuple(request.already_enrolled))
        for request, result in zip(requests, results, strict=True)
    )


def is_other_person(result: EnrollmentResult) -> bool:
    """Return whether `result` enrolled nothing, and refused a face for more than its quality."""
    reason_codes = {failure.reason_code for failure in result.refused}
    return not (result.taken or result.repeated) and bool(reason_codes - _QUALITY_REASON_CODES)


def _write_labels(
    store: GalleryStore,
    engine: Engine,
    faces: Sequence[_LabeledFace],
    targets: Mapping[int, FaceLabels],
    origin: LabelOrigin,
    include_crops: bool,
) -> None:
    names = (name for each in targets.values() for name in (each.name, *each.rejected) if name)
    person_ids = store.create_people(names)
    enrolled_ids = {
        face.record.id for face in _load_faces(store, engine, targets.keys()) if face.samples
    }
    states: dict[int, LabelState] = {}
    sample_owners: dict[int, int | None] = {}
    for face in faces:
        record, target = face.record, targets[face.record.id]
        person_id = person_ids[target.name] if target.name else None
        rejected_ids = frozenset(person_ids[name] for name in target.rejected)
        was_enrolled = face.state.was_enrolled if face.samples else record.id in enrolled_ids
        for sample in face.samples:
            is_contradicted = target.ignored or sample.person_id in rejected_ids
            if (person_id or was_enrolled or is_contradicted) and sample.person_id != person_id:
                sample_owners[sample.id] = person_id
        key = record.labeled_face_id
        if not key or face.state.origin == "erasure":
            if target == FaceLabels(record.id):
                continue
            if key:  # a tombstone has no crop or embedding, which the new label needs
                store.labels.delete_labeled_faces([key])
            key = _create_labeled_face(store, record, include_crops)
        was_imported = face.state.was_imported or origin == "xmp"
        states[key] = LabelState(
            person_id, target.ignored, rejected_ids, origin, was_imported, was_enrolled
        )
    store.labels.save_states(states)
    store.reassign_samples(sample_owners)
    # A rejected face can expire before attendance is next updated from it.
    store.attendance.set_people({key: person_ids.get(t.name or "") for key, t in targets.items()})
    store.delete_unused_people(
        {key for face in faces for key in (face.person_id, *face.state.rejected_ids) if key}
    )


def _exempt_from_rejections(
    store: GalleryStore, engine: Engine, cleared: Sequence[IndexedFaceRecord]
) -> None:
    """Store empty labels for the faces that the rejection of a near-identical face would cover."""
    rows = [row for rows in store.labels.load_rejected_embeddings(None).values() for row in rows]
    if not rows:
        return
    thresholds, rejected = IdentityThresholds.from_engine(engine), np.stack(rows)
    face_ids = [
        face.id for face in cleared if is_near_identical(thresholds, face.template, rejected)
    ]
    for face in store.collection.find_faces(face_ids):
        if face.labeled_face_id is None:
            _create_labeled_face(store, face, include_crop=True)


def _create_labeled_face(store: GalleryStore, face: IndexedFaceRecord, include_crop: bool) -> int:
    key = store.labels.create_labeled_face(face.id if include_crop else None)
    [path, *_] = store.paths.list_file_paths([face.file_id]).get(face.file_id, [None])
    store.labels.link_face(key, face.id, face.digest, path, face.template)
    return key
