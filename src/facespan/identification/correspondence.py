"""Correspondence between the faces of different versions of a file, by which labels follow them."""

import os
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from facespan.array_types import FloatArray
from facespan.assignment import assign_greedily
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.image.decoding import read_image
from facespan.records import Box
from facespan.storage.label_store import LabelRegion, LabelStore
from facespan.templates import FaceCrop, FaceTemplate

_MIN_BOX_IOU = 0.3  # between the boxes that two detectors give one face
_MIN_CONCENTRIC_IOU = 0.1  # between a detection and a box that is drawn around the whole head
_MIN_RETAG_IOU = 0.9  # between the boxes of one face before and after its metadata is rewritten
_MIN_PIXEL_CORRELATION = 0.92  # reached by two crops of one image, and not by two portraits
_MISSING_CANDIDATE_COUNT = 3
_PATCH_PIXELS = 40
_PATCH_SCALES = np.geomspace(0.85, 1.18, 12)  # box sizes differ between detections of one face


class FileVersion(NamedTuple):
    """One version of a file. `previous_digest` is the content that its canonical `path` had."""

    digest: bytes
    templates: Sequence[FaceTemplate]
    path: str | None = None
    previous_digest: bytes | None = None


class MissingFaces:
    """The labeled faces whose file is no longer at its path, and may be both moved and edited."""

    def __init__(self, labels: LabelStore) -> None:
        embeddings = {
            region.labeled_face_id: region.embedding
            for path in labels.list_paths()
            if not os.path.lexists(path)
            for region in labels.find_regions_at_path(path)
            if region.embedding is not None
        }
        self._ids, self._embeddings = [*embeddings], np.array([*embeddings.values()])

    def find_nearest(self, template: FaceTemplate) -> list[tuple[float, int]]:
        """Return the cosines and the IDs of the faces that are nearest to `template`."""
        if not self._ids:
            return []
        similarities = (self._embeddings @ template.embeddings.T).max(axis=1)
        rows = np.argsort(-similarities)[:_MISSING_CANDIDATE_COUNT]
        return [(float(similarities[row]), self._ids[row]) for row in rows]


def find_labeled_faces(
    labels: LabelStore,
    thresholds: IdentityThresholds,
    version: FileVersion,
    missing: MissingFaces | None = None,
) -> dict[int, int]:
    """Return the labeled face IDs of a file, by index in `version.templates`.

    A face has the labels of a region at its position in the same content. Failing that, it has
    those of a very similar face in an earlier version at the same path, of a near-identical face
    in a missing file, or of a face with the same pixels in any file. The tombstone of an erased
    label passes to the face at its position in the next version.
    """
    regions = labels.find_regions([version.digest])
    links = _assign_by_score(
        (score_position(thresholds, template, region), index, region.labeled_face_id)
        for index, template in enumerate(version.templates)
        for region in regions
    )
    earlier, candidates = list_earlier_regions(labels, version), []
    for index, template in enumerate(version.templates):
        if index in links:
            continue
        edit_threshold = _get_edit_threshold(thresholds, template)
        pairs = [(*pair, edit_threshold) for pair in _compare_regions(template, earlier)]
        if missing:
            threshold = max(thresholds.duplicate, edit_threshold)
            pairs += [(*pair, threshold) for pair in missing.find_nearest(template)]
        for similarity, key, threshold in pairs:
            if (score := similarity - threshold) <= 0:
                score = _confirm_by_pixels(labels, thresholds, template, similarity, key)
            candidates.append((score, index, key))
        copies = labels.find_regions_with_box(template.observations[0].box)
        candidates += [
            (similarity - thresholds.identical, index, key)
            for similarity, key in _compare_regions(template, copies)
        ]
    candidates += _compare_tombstones(labels, version.templates, earlier, links)
    located_ids = {region.labeled_face_id for region in regions}
    return links | _assign_by_score(row for row in candidates if row[2] not in located_ids)


def list_earlier_regions(labels: LabelStore, version: FileVersion) -> list[LabelRegion]:
    """Return the regions of the contents that the path of `version` has had."""
    regions = labels.find_regions_at_path(version.path) if version.path else []
    return regions + labels.find_regions([*filter(None, [version.previous_digest])])


def has_same_pixels(first: FaceCrop, second: FaceCrop) -> bool:
    """Return whether two crops are of one image."""
    return _correlate_crops(first, second) > _MIN_PIXEL_CORRELATION


def pair_edited_faces(
    thresholds: IdentityThresholds, new: Sequence[FaceTemplate], old: Sequence[FaceTemplate]
) -> dict[int, int]:
    """Return the index in `old` of each template of `new` that matches by `thresholds`."""
    if not old:
        return {}
    old_embeddings = np.stack([template.observations[0].embedding for template in old])
    candidates = []
    for index, template in enumerate(new):
        similarities = (template.embeddings @ old_embeddings.T).max(axis=0)
        margins = similarities - _get_edit_threshold(thresholds, template)
        candidates += [(margins[key], index, int(key)) for key in np.flatnonzero(margins > 0)]
    return _assign_by_score(candidates)


def compute_similarity(template: FaceTemplate, embedding: FloatArray) -> float:
    """Return the highest cosine between `embedding` and an observation of `template`."""
    return max(float(each.embedding @ embedding) for each in template.observations)


def _compare_regions(
    template: FaceTemplate, regions: Iterable[LabelRegion]
) -> set[tuple[float, int]]:
    return {
        (compute_similarity(template, region.embedding), region.labeled_face_id)
        for region in regions
        if region.embedding is not None
    }


def _compare_tombstones(
    labels: LabelStore,
    templates: Sequence[FaceTemplate],
    regions: Sequence[LabelRegion],
    links: Container[int],
) -> list[tuple[float, int, int]]:
    """Score the unlinked faces by position against erased labels, which have no embedding."""
    states = labels.load_states(
        {each.labeled_face_id for each in regions if each.embedding is None}
    )
    return [
        (np.finfo(float).tiny, index, region.labeled_face_id)  # any match by appearance outranks it
        for region in regions
        if (state := states.get(region.labeled_face_id)) and state.origin == "erasure"
        for index, template in enumerate(templates)
        if index not in links and template.observations[0].box.overlap(region.box) > _MIN_RETAG_IOU
    ]


def _confirm_by_pixels(
    labels: LabelStore,
    thresholds: IdentityThresholds,
    template: FaceTemplate,
    similarity: float,
    labeled_face_id: int,
) -> float:
    """Return a positive score if a merely similar labeled face has the pixels of `template`.

    After a change of the engine, a label has the embedding of its crop, which can be as far from
    the original as another image of the person is.
    """
    crop = template.observations[0].crop
    if not crop or similarity < thresholds.verification:
        return 0
    stored = labels.find_crop(labeled_face_id)
    return _correlate_crops(stored[0], crop) - _MIN_PIXEL_CORRELATION if stored else 0


def _correlate_crops(first: FaceCrop, second: FaceCrop) -> float:
    """Return the highest normalized cross-correlation of the face in `first` within `second`."""
    first_image, second_image = (
        cv2.cvtColor(read_image(crop.jpeg), cv2.COLOR_RGB2GRAY) for crop in (first, second)
    )
    x, y, width, height = first.box
    face = first_image[max(y, 0) : y + height, max(x, 0) : x + width]
    patch_size = _PATCH_PIXELS, _PATCH_PIXELS
    if not face.size:
        return 0
    patch, best = cv2.resize(face, patch_size, interpolation=cv2.INTER_AREA), 0.0
    factors = np.divide(patch_size, face.shape[::-1]) * max(first.box[2:]) / max(second.box[2:])
    for scale in _PATCH_SCALES:
        size = np.maximum(second_image.shape[::-1] * factors * scale, _PATCH_PIXELS).round()
        image = cv2.resize(second_image, size.astype(int).tolist(), interpolation=cv2.INTER_AREA)
        best = max(best, float(cv2.matchTemplate(image, patch, cv2.TM_CCOEFF_NORMED).max()))
    return best


def _get_edit_threshold(thresholds: IdentityThresholds, template: FaceTemplate) -> float:
    return thresholds.allow_for_quality(thresholds.edited_copy, template.quality, template.quality)


def score_position(
    thresholds: IdentityThresholds, template: FaceTemplate, region: LabelRegion
) -> float:
    """Return a positive score if `template` can be the face of `region` in the same content."""
    box_overlap = template.observations[0].box.overlap(region.box)
    if region.start is None or region.end is None:
        box = template.observations[0].box
        is_concentric = _contains_center(box, region.box) and _contains_center(region.box, box)
        min_iou = _MIN_CONCENTRIC_IOU if is_concentric else _MIN_BOX_IOU
        return box_overlap - min_iou if template.page == region.page else 0
    # Another engine can select another best frame, so a track is found by time and appearance.
    if template.start is None or template.end is None:
        return 0
    if template.start > region.end or template.end < region.start:
        return 0
    if region.embedding is None:
        return box_overlap - _MIN_BOX_IOU
    margin = compute_similarity(template, region.embedding) - thresholds.verification
    return margin + box_overlap if margin > 0 else 0


def _contains_center(box: Box, other: Box) -> bool:
    x, y = other.x + other.width / 2 - box.x, other.y + other.height / 2 - box.y
    return 0 <= x <= box.width and 0 <= y <= box.height


def _assign_by_score(candidates: Iterable[tuple[float, int, int]]) -> dict[int, int]:
    """Pair keys with values one to one, by descending score, from positive (score, key, value)."""
    ranked = sorted((row for row in candidates if row[0] > 0), reverse=True)
    return assign_greedily(row[1:] for row in ranked)
