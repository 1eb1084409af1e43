"""Placement of tags on detected faces, and the signs that the image changed after tagging."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np

from facespan.assignment import assign_greedily
from facespan.errors import UsageError
from facespan.media.image.formats.orientation import is_transposed
from facespan.person_names import compute_name_key, normalize_name
from facespan.records import Box
from facespan.xmp.area import Area
from facespan.xmp.fingerprint import is_same_image
from facespan.xmp.reader import ImageRegions, PacketRegions
from facespan.xmp.regions import (
    SCHEMAS,
    FaceRegion,
    RegionRecord,
    find_records,
    list_orphaned_records,
    list_renamed_records,
)

_PLACEHOLDER_NAMES = frozenset({"", "unknown", "unconfirmed", "unnamed", "ignored", "f" * 16})
_MIN_IOU = 0.2  # photo managers draw around the whole head, up to twice as wide as a detection
_MAX_ASPECT_ERROR = 0.02  # a raw file and its JPEG differ by a few rows
# A region fits closely if its center is this near, in box sizes, and it is not much smaller.
_MAX_CLOSE_OFFSET, _MIN_CLOSE_SCALE = 0.25, 0.75
_MIN_CLOSE_FRACTION = 0.7  # after a crop of a row of people, two in three can fit by chance
_DECISIVE_ERROR_RATIO = 0.6

Locations = Mapping[str, Collection[int]]
"""Face indices by name."""
_RegionGroup = tuple[str | None, list[FaceRegion], list[str]]
"""The source, regions and fingerprints of a set that has common coordinates."""


class Tag(NamedTuple):
    """A person's name on a face. A suspect tag may have been made for other pixels."""

    face_index: int
    name: str
    is_suspect: bool


class UndetectedTag(NamedTuple):
    """A name on no face. With a `fingerprint`, it is valid only for the same pixels."""

    name: str
    box: Box
    fingerprint: str


class FaceEvidence(NamedTuple):
    """What is known about the faces of an image without its tags.

    `locations` has the indices of the faces that show each name for certain. They are empty for a
    person who was in an earlier version of the image. `labels` has those that were given each name,
    which an edit of the tags may correct. `get_fingerprint` takes a face index.
    """

    boxes: Sequence[Box]
    locations: Locations
    labels: Locations
    get_fingerprint: Callable[[int], str]


@dataclass(frozen=True)
class Placement:
    """Regions on faces in one orientation. Each mapping is keyed by the index of a placed region.

    An error is the offset of the centers in box sizes, plus the deviation from the median scale.
    """

    regions: Sequence[Box]
    faces: dict[int, int]
    errors: dict[int, float]
    close_indices: set[int]

    def is_close(self, expected_count: int) -> bool:
        """Return whether most of `expected_count` regions fit a face closely."""
        return len(self.close_indices) >= _MIN_CLOSE_FRACTION * expected_count

    def sum_errors(self, indices: Collection[int]) -> float:
        """Return the total error of the regions `indices`. One without a face counts 1."""
        return sum(self.errors.get(key, 1) for key in indices)

    def fits_better(self, other: "Placement") -> bool:
        """Return whether the error is lower than that of `other` by more than chance."""
        indices = self.faces.keys() | other.faces.keys()
        return self.sum_errors(indices) < _DECISIVE_ERROR_RATIO * other.sum_errors(indices)


def place_tags(image_regions: ImageRegions, evidence: FaceEvidence) -> list[Tag]:
    """Find the face under each region that a person named, in order of precedence.

    facespan's automatic matches are excluded.
    """
    tags, copied_tags = list[Tag](), list[Tag]()
    groups = _place_groups(image_regions, evidence)
    for (source, regions, fingerprints), placement, is_suspect in groups:
        is_suspect = is_suspect or not placement.is_close(min(len(regions), len(evidence.boxes)))
        for index, face_index in placement.faces.items():
            if fingerprint := fingerprints[index]:
                is_valid = is_same_image(fingerprint, evidence.get_fingerprint(face_index))
            else:
                is_valid = not is_suspect and index in placement.close_indices
            if name := get_person_name(regions[index]):
                # A copy is outdated unless its original, which is read too, still exists.
                if source == "copy":
                    copied_tags.append(Tag(face_index, name, True))
                else:
                    tags.append(Tag(face_index, name, not is_valid))
    return tags + copied_tags


def list_undetected_tags(
    image_regions: ImageRegions, evidence: FaceEvidence
) -> list[UndetectedTag]:
    """List the named regions on no face, unless they are stale, in order of precedence."""
    size, tags = image_regions.size, []
    used_names = {tag.name for tag in place_tags(image_regions, evidence)}
    groups = _place_groups(image_regions, evidence)
    for (source, regions, fingerprints), placement, is_suspect in groups:
        # An untagged face may be where a crop has moved the person, unless the size is unchanged.
        is_same_size = regions[0].applied_size in (size, size[::-1])
        face_count = len(placement.faces if is_same_size else evidence.boxes)
        is_valid = not is_suspect and placement.is_close(min(len(regions), face_count))
        for region, box, fingerprint in zip(regions, placement.regions, fingerprints, strict=True):
            name = get_person_name(region)
            if name and name not in used_names and source != "copy" and (is_valid or fingerprint):
                tags.append(UndetectedTag(name, box, fingerprint))
        used_names |= {*filter(None, map(get_person_name, regions))}
    return tags


def iterate_possible_tags(
    image_regions: ImageRegions, boxes: Sequence[Box]
) -> Iterator[tuple[int, str]]:
    """Yield each face index and name that `place_tags` could pair, whatever the evidence."""
    size = image_regions.size
    for packet in image_regions.packets:
        placements = {
            key: place_regions(packet.regions, key, size, boxes) for key in packet.orientations
        }
        for key, placement in placements.items():
            if not any(other.fits_better(placement) for other in placements.values()):
                for region in packet.regions:
                    index = find_face_index(region.area, key, size, boxes)
                    if index is not None and (name := get_person_name(region)):
                        yield index, name


def iterate_replaced_tags(
    image_regions: ImageRegions, boxes: Sequence[Box]
) -> Iterator[tuple[int, RegionRecord]]:
    """Yield the face index and the record of each exported region that was renamed or deleted."""
    for packet in image_regions.packets:
        for record in list_orphaned_records(packet.regions, packet.records):
            index = find_face_index(record.area, packet.orientations[0], image_regions.size, boxes)
            if index is not None:
                yield index, record


def count_tag_names(image_regions: ImageRegions) -> Counter[str]:
    """Count by name the regions that `place_tags` considers, without their copies."""
    counts = Counter[str]()
    for _, groups in _group_packets(image_regions):
        for _, regions, _ in groups:
            counts |= Counter(filter(None, map(get_person_name, regions)))
    return counts


def list_person_names(image_regions: ImageRegions) -> set[str]:
    """Return the normalized names in all regions of an image."""
    regions = (region for packet in image_regions.packets for region in packet.regions)
    return {*filter(None, map(get_person_name, regions))}


def place_regions(
    regions: Sequence[FaceRegion], orientation: int, size: tuple[int, int], boxes: Sequence[Box]
) -> Placement:
    """Make `regions` upright by `orientation`, and pair them with the faces `boxes`."""
    upright = [region.area.apply_orientation(orientation).to_box(size) for region in regions]
    faces = match_boxes(upright, boxes)
    pairs = {key: (upright[key], boxes[face_index]) for key, face_index in faces.items()}
    offsets = {key: _compute_offset(*pair) for key, pair in pairs.items()}
    scales = {key: _compute_scale(*pair) for key, pair in pairs.items()}
    usual_scale = median(scales.values()) if scales else 1
    errors = {key: offsets[key] + abs(math.log(scales[key] / usual_scale)) for key in faces}
    close = {k for k in faces if offsets[k] <= _MAX_CLOSE_OFFSET and scales[k] >= _MIN_CLOSE_SCALE}
    return Placement(upright, faces, errors, close)


def find_face_index(
    area: Area, orientation: int, size: tuple[int, int], boxes: Sequence[Box]
) -> int | None:
    """Return the face that `place_regions` gives a region of `area` that has no competitor."""
    return match_boxes([area.apply_orientation(orientation).to_box(size)], boxes).get(0)


def match_boxes(regions: Sequence[Box], faces: Sequence[Box]) -> dict[int, int]:
    """Return the face index of each region that contains a face's center, by descending overlap."""
    face_array = np.array(faces, float).reshape(-1, 4)
    centers = face_array[:, :2] + face_array[:, 2:] / 2
    candidates = [
        (-iou, region_index, face_index)
        for region_index, region in enumerate(regions)
        for face_index in np.flatnonzero(
            ((centers >= region[:2]) & (centers - region[:2] <= region[2:])).all(axis=1)
        ).tolist()
        if (iou := region.overlap(faces[face_index])) >= _MIN_IOU
    ]
    return assign_greedily(candidate[1:] for candidate in sorted(candidates))


def get_person_name(region: FaceRegion) -> str | None:
    """Return the normalized name of `region`; None if it is invalid or a placeholder."""
    try:
        name = normalize_name(region.name)
    except UsageError:
        return None
    return None if compute_name_key(name) in _PLACEHOLDER_NAMES else name


def fits_image(
    applied_size: tuple[float, float] | None, size: tuple[int, int], orientations: Collection[int]
) -> bool:
    """Return whether an image of `applied_size` becomes one of the upright `size` by resizing.

    Either order of the sides is valid for a transposed image: Lightroom states the upright size
    with stored coordinates.
    """
    if applied_size is None:
        return True
    sizes = {size[::-1] if is_transposed(value) else size for value in (1, *orientations)}
    ratio = applied_size[0] / applied_size[1]
    return any(abs(ratio * height / width - 1) <= _MAX_ASPECT_ERROR for width, height in sizes)


def _group_packets(
    image_regions: ImageRegions,
) -> Iterator[tuple[PacketRegions, Iterator[_RegionGroup]]]:
    # The records apply to every packet, because programs copy regions from a sidecar to the image.
    records = [r for packet in image_regions.packets for r in packet.records if r.source != "copy"]
    for packet in image_regions.packets:
        copies = [record for record in packet.records if record.source == "copy"]
        yield packet, _group_regions(packet, records + copies)


def _group_regions(
    packet: PacketRegions, records: Sequence[RegionRecord]
) -> Iterator[_RegionGroup]:
    pairs = [*zip(packet.regions, find_records(packet.regions, records), strict=True)]
    earlier_names: set[str] = set()
    for schema in SCHEMAS:
        # A name that two schemas have is one tag, and the later schema is the less reliable.
        own = [p for p in pairs if p[0].schema == schema and p[0].name not in earlier_names]
        earlier_names |= {region.name for region, _ in own if region.name}
        # An export adds a label beside another program's region only to correct it.
        for source in ("label", None, "outdated", "copy"):
            if group := [pair for pair in own if (pair[1] and pair[1].source) == source]:
                fingerprints = [record.fingerprint if record else "" for _, record in group]
                yield source, [region for region, _ in group], fingerprints


def _place_groups(
    image_regions: ImageRegions, evidence: FaceEvidence
) -> Iterator[tuple[_RegionGroup, Placement, bool]]:
    """Yield each group, its placement, and whether anything but a loose fit makes it suspect."""
    size = image_regions.size
    for packet, groups in _group_packets(image_regions):
        for group in groups:
            placement, is_suspect = _place_group(group[1], packet.orientations, size, evidence)
            is_suspect = is_suspect or group[0] == "outdated" or packet.is_shared
            yield group, placement, is_suspect or _has_other_pixels(packet, size, evidence)


def _place_group(
    regions: Sequence[FaceRegion],
    orientations: Sequence[int],
    size: tuple[int, int],
    evidence: FaceEvidence,
) -> tuple[Placement, bool]:
    """Select one of `orientations`, and return its placement and whether that is suspect."""
    placements = {key: place_regions(regions, key, size, evidence.boxes) for key in range(1, 9)}
    names = [*map(get_person_name, regions)]
    known = {**evidence.labels, **evidence.locations}

    def count_displaced(placement: Placement, locations: Locations = known) -> int:
        return sum(
            placement.faces.get(index) not in locations[name]
            for index, name in enumerate(names)
            if name and name in locations
        )

    best = min(
        (placements[key] for key in orientations),
        key=lambda each: (count_displaced(each), each.sum_errors(range(len(regions)))),
    )
    # Another valid orientation must be ruled out. The others show a later mirroring or rotation.
    is_ambiguous = any(
        not best.fits_better(other) if key in orientations else other.fits_better(best)
        for key, other in placements.items()
        if other.faces.items() - best.faces.items() and not count_displaced(other)
    )
    return best, (
        is_ambiguous
        or count_displaced(best, evidence.locations) > 0
        or not fits_image(regions[0].applied_size, size, orientations)
    )


def _has_other_pixels(packet: PacketRegions, size: tuple[int, int], evidence: FaceEvidence) -> bool:
    """Return whether all faces that an export described, or a renamed one, were replaced."""
    is_replaced = {}
    for record in (record for record in packet.records if record.fingerprint):
        index = find_face_index(record.area, packet.orientations[0], size, evidence.boxes)
        if index is not None:
            fingerprint = evidence.get_fingerprint(index)
            is_replaced[record] = not is_same_image(record.fingerprint, fingerprint)
    return any(is_replaced.values()) and (
        all(is_replaced.values())
        or any(map(is_replaced.get, list_renamed_records(packet.regions, packet.records)))
    )


def _compute_offset(region: Box, face: Box) -> float:
    """Return the distance between the centers, in units of the larger box."""
    return math.hypot(
        (region.x - face.x + (region.width - face.width) / 2) / max(region.width, face.width),
        (region.y - face.y + (region.height - face.height) / 2) / max(region.height, face.height),
    )


def _compute_scale(region: Box, face: Box) -> float:
    return math.sqrt(region.width * region.height / (face.width * face.height))
