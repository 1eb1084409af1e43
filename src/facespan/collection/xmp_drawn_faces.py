"""Import of the named XMP regions in which no face was detected, as drawn faces."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from facespan.analysis.box_landmarks import clip_box
from facespan.collection.face_tagging import MIN_BOX_PIXELS, create_region, find_or_draw_face
from facespan.collection.labeling import create_naming_update, update_labels
from facespan.collection.xmp_names import find_tagged_person
from facespan.collection.xmp_recognition_check import iterate_evidence
from facespan.errors import MediaError, UsageError
from facespan.identification.drawn_faces import crop_box
from facespan.identification.resources import GalleryResources
from facespan.media.image.decoding import list_pages
from facespan.storage.path_store import PathRecord
from facespan.storage.xmp_store import hash_name, hash_occurrence
from facespan.xmp.fingerprint import compute_fingerprint, is_same_image
from facespan.xmp.reader import ImageRegions
from facespan.xmp.stale_regions import UndetectedTag, list_undetected_tags

_MAX_OTHER_FACE_IOU = 0.1


def import_undetected_tags(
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
