"""Drawn faces: the templates that stand for named labels at which no face is detected.

A drawn face is rebuilt from the crop of its label. It has quality 0, because the crop may show
anything, and it is never evidence about another face.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.analysis.box_landmarks import locate_faces
from facespan.analysis.crops import crop_face
from facespan.array_types import RGBImage
from facespan.engines import Engine
from facespan.errors import MediaError
from facespan.identification.correspondence import (
    FileVersion,
    find_labeled_faces,
    has_same_pixels,
    list_earlier_regions,
    score_position,
)
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.image.decoding import read_image
from facespan.records import Box, FaceDetection
from facespan.storage.label_store import LabelRegion, LabelStore
from facespan.templates import FaceCrop, FaceObservation, FaceQuality, FaceTemplate

_MAX_REGION_SECONDS = 1.0  # the region of a longer track does not say when its box applies
_UPRIGHT_LANDMARKS = np.array([[0, 0], [2, 0], [1, 1], [0, 2], [2, 2]], np.float32)


def crop_box(image: RGBImage, box: Box) -> FaceCrop:
    """Return the crop of `box`, as for an upright face."""
    return crop_face(image, FaceDetection(box, _UPRIGHT_LANDMARKS, 0))


def resolve_region(
    engine: Engine, region: LabelRegion, crop: FaceCrop, templates: Sequence[FaceTemplate]
) -> FaceTemplate:
    """Return the face among the `templates` of a file that is at `region`, or a new drawn one."""
    image, box = read_image(crop.jpeg), region.box
    [(_, face)] = locate_faces(engine.detector, image, [crop.box])
    embedding = FaceAnalyzer(engine).embed_faces([(image, face)])[0].embedding
    thresholds = IdentityThresholds.from_engine(engine)
    region = region._replace(embedding=embedding)
    scores = [score_position(thresholds, template, region) for template in templates]
    if max(scores, default=0) > 0:
        return templates[int(np.argmax(scores))]
    quality = FaceQuality(min(box.width, box.height), 0, 0, 0, overall=0)
    observation = FaceObservation(box, embedding, quality, region.start, crop)
    template = FaceTemplate((observation,), 0, page=region.page, is_drawn=True)
    if region.start is None or region.end is None:
        return template
    return replace(
        template,
        start=region.start,
        end=region.end,
        track=max((each.track or 0 for each in templates), default=0) + 1,
        trajectory=((region.start, box), (region.end, Box(0, 0, 0, 0))),
    )


def restore_drawn_faces(
    labels: LabelStore, engine: Engine, version: FileVersion
) -> tuple[list[FaceTemplate], dict[int, int]]:
    """Return the templates of `version` followed by its drawn faces, and their labels by index.

    The label of an earlier version at the same path applies where the pixels are unchanged.
    """
    templates, links = [*version.templates], dict[int, int]()
    candidates = *list_earlier_regions(labels, version), *labels.find_regions([version.digest])
    if not (regions := {region.labeled_face_id: region for region in candidates}):
        return templates, links
    linked = find_labeled_faces(labels, IdentityThresholds.from_engine(engine), version)
    for key, state in sorted(labels.load_states(regions.keys() - linked.values()).items()):
        region = regions[key]
        if not state.person_id or (region.end or 0) - (region.start or 0) > _MAX_REGION_SECONDS:
            continue
        crop, is_whole_image = labels.find_crop(key) or (None, False)
        if not crop or is_whole_image:
            continue
        if region.digest == version.digest or _is_unchanged(version.path, region, crop):
            if (template := resolve_region(engine, region, crop, templates)) not in templates:
                templates.append(template)
            if (index := templates.index(template)) not in linked:
                links.setdefault(index, key)
    return templates, links


def _is_unchanged(path: str | None, region: LabelRegion, crop: FaceCrop) -> bool:
    """Return whether the file at `path` has the pixels of `crop` at `region`."""
    if path is None:
        return False
    with suppress(MediaError):
        if region.start is None:
            image = read_image(Path(path), region.page)
        else:
            from facespan.media.video.reader import read_frame_at

            image = read_frame_at(Path(path), region.start).pixels
        is_inside = region.box.overlap(Box(0, 0, *image.shape[1::-1])) > 0
        return is_inside and has_same_pixels(crop, crop_box(image, region.box))
    return False
