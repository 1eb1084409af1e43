"""Assignment of the names in XMP face regions to detected faces."""

from collections.abc import Sequence

import numpy as np

from facespan.assignment import assign_greedily
from facespan.errors import UsageError
from facespan.media.image.header import ImageHeader
from facespan.person_names import normalize_name
from facespan.records import Box
from facespan.xmp.regions import FaceRegion, ImageRegions

_MIN_IOU = 0.2  # photo managers draw around the whole head, up to twice as wide as a detection
_PLACEHOLDER_NAMES = frozenset({"unknown", "unconfirmed", "unnamed", "ignored", "f" * 16})


def assign_region_names(image_regions: ImageRegions, boxes: Sequence[Box]) -> list[tuple[int, str]]:
    """Find the detected face under each region that a person named.

    Parameters
    ----------
    image_regions : ImageRegions
        The regions of an image. facespan's own automatic matches are excluded.
    boxes : sequence of Box
        The faces detected in the upright image.

    Returns
    -------
    list of (int, str)
        Distinct pairs of an index into `boxes` and a normalized name. Where packets disagree
        about a face, the name that takes precedence comes first.
    """
    pairs = []
    for packet in image_regions.packets:
        mwg_names = {region.name for region in packet if region.schema == "mwg"} - {""}
        groups = (
            # An export adds a label beside another program's region only to correct it.
            [r for r in packet if r.schema == "mwg" and r.source == "label"],
            [r for r in packet if r.schema == "mwg" and r.source is None],
            [r for r in packet if r.schema == "microsoft" and r.name not in mwg_names],
        )
        for group in groups:
            for index, region in _locate_regions(group, image_regions.header, boxes).items():
                if region.source in (None, "label") and (name := _get_person_name(region)):
                    pairs.append((index, name))
    return list(dict.fromkeys(pairs))


def match_boxes(regions: Sequence[Box], faces: Sequence[Box]) -> dict[int, int]:
    """Pair regions with faces one to one, in descending order of overlap.

    Parameters
    ----------
    regions, faces : sequence of Box
        Rectangles in the same coordinates. A region must contain the center of its face.

    Returns
    -------
    dict
        The index of the region for the index of each face that has one.
    """
    face_array = np.array(faces, float).reshape(-1, 4)
    centers = face_array[:, :2] + face_array[:, 2:] / 2
    candidates = [
        (-iou, face_index, region_index)
        for region_index, region in enumerate(regions)
        for face_index in np.flatnonzero(
            ((centers >= region[:2]) & (centers - region[:2] <= region[2:])).all(axis=1)
        ).tolist()
        if (iou := region.overlap(faces[face_index])) >= _MIN_IOU
    ]
    return assign_greedily(candidate[1:] for candidate in sorted(candidates))


def _locate_regions(
    regions: Sequence[FaceRegion], header: ImageHeader, boxes: Sequence[Box]
) -> dict[int, FaceRegion]:
    """Match `regions` in the coordinates, stored or upright, in which more lie on faces.

    MWG specifies stored coordinates, but some programs write upright ones, and
    `AppliedToDimensions` is no indication: Lightroom gives the upright size with stored ones.
    """
    if not regions:
        return {}
    orientations = [header.orientation, 1]  # the first wins a tie
    if regions[0].schema == "microsoft":
        orientations.reverse()
    candidates = (
        match_boxes([r.area.apply_orientation(value).to_box(header.size) for r in regions], boxes)
        for value in dict.fromkeys(orientations)
    )
    return {face: regions[index] for face, index in max(candidates, key=len).items()}


def _get_person_name(region: FaceRegion) -> str | None:
    try:
        name = normalize_name(region.name)
    except UsageError:
        return None
    return None if name.casefold() in _PLACEHOLDER_NAMES else name
