"""Import of the trusted names in XMP as labels, and of the doubtful ones as suggestions."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from threading import Event

from facespan.analysis.box_landmarks import clip_box
from facespan.batching import split_batches
from facespan.collection.face_tagging import MIN_BOX_PIXELS, create_region, find_or_draw_face
from facespan.collection.labeling import create_naming_update, update_labels
from facespan.collection.metadata_changes import list_changed_paths, load_current_records
from facespan.collection.records import FaceLabels, IndexResult
from facespan.collection.xmp_names import find_tagged_person
from facespan.collection.xmp_recognition_check import TaggedFace, iterate_evidence, verify_tags
from facespan.errors import MediaError, UsageError
from facespan.identification.drawn_faces import crop_box
from facespan.identification.resources import GalleryResources
from facespan.media.image.decoding import list_pages
from facespan.media.sources.source import Source, detect_media_kind
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import PathRecord
from facespan.storage.xmp_store import hash_name, hash_occurrence
from facespan.xmp.fingerprint import compute_fingerprint, is_same_image
from facespan.xmp.reader import ImageRegions, read_image_regions
from facespan.xmp.sidecar_files import SidecarFinder
from facespan.xmp.stale_regions import (
    UndetectedTag,
    count_tag_names,
    list_person_names,
    list_undetected_tags,
)

_MAX_OTHER_FACE_IOU = 0.1
_BATCH_FILES = 2_000  # each batch enrolls up to `MAX_ENROLLED_FACES` faces per name


def import_xmp_labels(
    resources: GalleryResources,
    sources: Sequence[Source],
    result: IndexResult,
    finder: SidecarFinder,
    *,
    rescan: bool,
    stop: Event | None,
) -> IndexResult:
    """Import the XMP that has changed since the last run, and add the counts to `result`."""
    store = resources.store
    label_count, doubtful_count, suppressed_count, unplaced_count = 0, 0, 0, 0
    errors: list[str] = []
    changed = list_changed_paths(store, finder, sources, "xmp_signature", rescan)
    for batch in split_batches(changed, _BATCH_FILES):
        if stop and stop.is_set():
            break
        signatures = dict(batch)
        records = load_current_records(store, signatures)
        images = {
            path: (record, regions)
            for path, record in records.items()
            if (regions := _read_named_regions(path, finder, errors))
        }
        faces: dict[int, TaggedFace] = {}
        pending = images
        # The tags that corroborate each other come first, so that their samples check the others.
        # The samples of those can in turn confirm suspect tags.
        for requires_support in (True, False, False):
            if pending:
                verified = verify_tags(resources, pending, requires_support=requires_support)
                label_count += _apply_labels(resources, verified, final=not requires_support)
                _release_corrected_labels(store, verified)
                faces |= {face.record.id: face for face in verified}
                file_ids = {face.record.file_id for face in verified if face.doubtful_name}
                pending = {path: x for path, x in pending.items() if x[0].file_id in file_ids}
        undecided = [
            face for face in faces.values() if face.is_corrected or not face.is_decided_by_user
        ]
        suggestions = {face.record.id: name for face in undecided if (name := face.doubtful_name)}
        doubtful_count += len(suggestions)
        suppressed_count += sum(not face.tags for face in undecided)
        counts = _count_unplaced_tags(store, images.values(), faces.values())
        # Copies share their faces, so only one of them is read.
        paths = {record.file_id: path for path, (record, _) in images.items()}
        unplaced = {paths[key]: images[paths[key]] for key, count in counts.items() if count}
        drawn_count, decided_count = _import_undetected_tags(resources, unplaced)
        label_count += drawn_count
        unplaced_count += max(sum(counts.values()) - drawn_count - decided_count, 0)
        with store.write_transaction():
            store.xmp.save_suggestions({each.file_id for each in records.values()}, suggestions)
            store.xmp.save_signatures({path: signatures[path] for path in records}, "xmp_signature")
    return replace(
        result,
        xmp_labels=label_count,
        xmp_errors=tuple(errors),
        xmp_doubtful=doubtful_count,
        xmp_suppressed=suppressed_count,
        xmp_unplaced=unplaced_count,
    )


def _read_named_regions(path: str, finder: SidecarFinder, errors: list[str]) -> ImageRegions | None:
    """Return None unless `path` is an image with a named region. Append to `errors`."""
    try:
        if detect_media_kind(Path(path)) != "image":
            return None
        regions = read_image_regions(Path(path), finder)
    except MediaError as error:
        errors.append(f"{path}: {error}")
        return None
    errors += regions.errors
    return regions if list_person_names(regions) else None


def _count_unplaced_tags(
    store: GalleryStore,
    images: Collection[tuple[PathRecord, ImageRegions]],
    faces: Collection[TaggedFace],
) -> dict[int, int]:
    """Count by file ID the named regions on none of `faces`, except for those of erased faces."""
    counts = defaultdict[int, Counter[str]](Counter)
    for record, regions in images:
        counts[record.file_id] |= count_tag_names(regions)
    for face in faces:
        counts[face.record.file_id] -= Counter(
            {*(tag.name for tag in face.tags), *face.suppressed_names}
        )
    return {
        file_id: sum(names[x] for x in names if not find_tagged_person(store, x).is_suppressed)
        for file_id, names in counts.items()
    }


def _release_corrected_labels(store: GalleryStore, faces: Sequence[TaggedFace]) -> None:
    """Treat each label that another program has corrected as an imported one, which tags change.

    The correction is recorded, so that the user's next decision about the face is final.
    """
    names = {
        key: face.tags[0].name
        for face in faces
        if face.is_corrected and (key := face.record.labeled_face_id)
    }
    if not names:
        return
    with store.write_transaction():
        states, hashes = store.labels.load_states(names), store.xmp.load_name_hashes(names)
        store.labels.save_states(
            {key: state._replace(origin="xmp") for key, state in states.items()}
        )
        store.xmp.save_name_hashes(
            {key: {*hashes.get(key, ()), hash_occurrence(names[key], 0)} for key in states}
        )


def _apply_labels(resources: GalleryResources, faces: Sequence[TaggedFace], final: bool) -> int:
    """Apply the trusted names, and return the number of changed labels.

    Unless the check is `final`, a face whose first tag is still doubtful is left as it is.
    """
    store = resources.store
    faces = [face for face in faces if face.trusted_names and (final or not face.doubtful_name)]
    keys = {face.record.labeled_face_id: face.record.id for face in faces if not face.is_tombstone}
    known_hashes = {
        keys[key]: hashes
        for key, hashes in store.xmp.load_name_hashes([*filter(None, keys)]).items()
    }
    find_person = cache(partial(find_tagged_person, store))
    targets = {
        face.record.id: person
        for face in faces
        if not face.is_decided_by_user
        and (name := _select_changed_name(face, known_hashes.get(face.record.id, set())))
        and (person := find_person(name)).name != face.label
    }
    label_count = 0
    if targets:
        # Only a match adds a sample to an enrolled person: a wrong sample names a stranger.
        enrolled_ids = {
            *store.samples.load_embeddings({each.id for each in targets.values() if each.id})
        }
        unmatched_ids = [
            face_id
            for face in faces
            if (face_id := face.record.id) in targets and not face.shows_person(targets[face_id])
        ]
        change = update_labels(
            resources,
            targets.keys(),
            lambda labels: FaceLabels(
                labels.face_id, targets[labels.face_id].name, labels.rejected
            ),
            origin="xmp",
            label_only_ids={key for key in unmatched_ids if targets[key].id in enrolled_ids},
        )
        label_count = len(change.previous)
    seen = {
        face.record.id: _hash_seen_tags(face)
        for face in faces
        if face.record.id in targets or not face.is_tombstone
    }
    with store.write_transaction():
        store.xmp.save_name_hashes(
            {
                face.labeled_face_id: seen[face.id]
                for face in store.collection.find_faces(seen.keys())
                if face.labeled_face_id
            }
        )
    return label_count


def _select_changed_name(face: TaggedFace, known_hashes: set[int]) -> str | None:
    """Return the name that an edit gave `face`, in whichever packet it was made.

    The deletion of a tag is no such edit: the name that it superseded stays superseded.
    """
    names = face.trusted_names
    for name in names:
        if known_hashes.isdisjoint((hash_name(name), hash_occurrence(name))):
            return name
    is_reverted = (
        face.label is not None
        and hash_name(face.label) in known_hashes
        and face.label not in names
        and hash_occurrence(names[0], names.count(names[0])) not in known_hashes
    )
    return names[0] if is_reverted else None


def _hash_seen_tags(face: TaggedFace) -> set[int]:
    """Return checksums of the first trusted name and of each tag; earlier ones are noticed."""
    names = [tag.name for tag in face.tags]
    counts = Counter(names[(start := names.index(face.trusted_names[0])) :])
    return {
        hash_name(face.trusted_names[0]),
        *(hash_occurrence(name, 0) for name in names[:start]),
        *(hash_occurrence(name, number + 1) for name in counts for number in range(counts[name])),
    }


def _import_undetected_tags(
    resources: GalleryResources, images: Mapping[str, tuple[PathRecord, ImageRegions]]
) -> tuple[int, int]:
    """Return the counts of new labels, and of regions about which there is already a decision."""
    store, label_count, decided_count = resources.store, 0, 0
    for path, _, evidence in iterate_evidence(resources, images):
        record, regions = images[path]
        files = store.collection.find_files([record.digest])
        # The region of an erased face must not bring it back.
        if record.cropped or any(file.has_erased_faces for file in files):
            continue
        labeled = (
            *store.labels.find_regions([record.digest]),
            *store.labels.find_regions_at_path(path),
        )
        tags, boxes = [], [*evidence.boxes]
        for tag in list_undetected_tags(regions, evidence):
            person = find_tagged_person(store, tag.name)
            if person.is_suppressed or person.is_ambiguous:
                continue
            if all(tag.box.overlap(box) <= _MAX_OTHER_FACE_IOU for box in boxes):
                boxes.append(tag.box)
                if any(tag.box.overlap(each.box) > _MAX_OTHER_FACE_IOU for each in labeled):
                    decided_count += 1
                else:
                    tags.append(tag)
        if tags:
            label_count += _draw_tags(resources, Path(path), record.file_id, tags)
    return label_count, decided_count


def _draw_tags(
    resources: GalleryResources, path: Path, file_id: int, tags: list[UndetectedTag]
) -> int:
    store, label_count = resources.store, 0
    try:
        image = (pages := list_pages(path))[0]()
    except MediaError:
        return 0
    for tag in tags:
        with suppress(UsageError):  # the region is outside the image
            crop = crop_box(image, box := clip_box(tag.box, image, "region"))
            if min(box[2:]) < MIN_BOX_PIXELS or (
                tag.fingerprint
                and not is_same_image(tag.fingerprint, compute_fingerprint(crop.jpeg))
            ):
                continue
            update = create_naming_update(store, find_tagged_person(store, tag.name).name)
            region = create_region(box, 1 if len(pages) > 1 else None)
            with store.write_transaction():
                face_id = find_or_draw_face(resources, file_id, region, crop)
                update_labels(resources, [face_id], update, origin="xmp", label_only_ids=[face_id])
                [face] = store.collection.get_faces([face_id])
                hashes = hash_name(tag.name), hash_occurrence(tag.name)
                store.xmp.save_name_hashes({face.labeled_face_id or 0: hashes})
            label_count += 1
    return label_count
