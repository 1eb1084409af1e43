"""Writing of names to XMP sidecars, as MWG face regions and person keywords."""

import math
import os
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol
from xml.dom.minidom import Element

from facespan.atomic_write import atomic_write
from facespan.errors import MediaError
from facespan.media.image.header import ImageHeader, read_image_header
from facespan.person_names import compute_name_key
from facespan.records import Box
from facespan.xmp.area import Area
from facespan.xmp.editing import (
    Value,
    append_property,
    ensure_array,
    remove_element,
    replace_array,
    replace_non_xml_characters,
    replace_value,
    serialize_packet,
)
from facespan.xmp.packet import find_property, get_text, list_items, parse_packet, read_sidecar
from facespan.xmp.regions import (
    RegionRecord,
    find_records,
    format_region_record,
    list_orphaned_records,
    list_renamed_records,
    parse_applied_size,
    parse_face_regions,
    parse_pixel_areas,
    parse_region_records,
)
from facespan.xmp.sidecar_files import SidecarFinder, find_sidecar
from facespan.xmp.sidecar_initialization import EMPTY_PACKET, create_seeded_packet
from facespan.xmp.stale_regions import find_face_index, fits_image, get_person_name, place_regions

_REGIONS = "mwg-rs:Regions"
# Each keyword property, and the property that records which of its items facespan added.
_KEYWORD_PROPERTIES = {
    "dc:subject": "facespan:AddedSubjects",
    "Iptc4xmpExt:PersonInImage": "facespan:AddedPersons",
}


class ExportedFace(NamedTuple):
    """A face in the upright image, with its `name` if it is to be exported.

    Only a name with `is_label` can be imported again.
    """

    box: Box
    name: str | None = None
    is_label: bool = False
    fingerprint: str = ""


class Exporter(Protocol):
    """The gallery on whose behalf a sidecar is written."""

    def get_export_id(self) -> int:
        """Return the ID by which the gallery will recognize the records of this export."""

    def may_remove(self, record: RegionRecord, face_index: int | None) -> bool:
        """Return whether the gallery wrote `record`, or was told that its name must go."""

    def may_overrule(self, name: str, face_index: int, is_correction: bool) -> bool:
        """Return whether the label of a face takes precedence over another writer's tag `name`.

        `is_correction` means that the tag has replaced the export of that label.
        """

    def is_erased(self, name: str) -> bool:
        """Return whether the person `name` was removed from the gallery."""


def write_sidecar(
    image_path: Path, faces: Sequence[ExportedFace], exporter: Exporter, finder: SidecarFinder
) -> bool | None:
    """Update the regions and keywords in the sidecar of an image, and preserve everything else.

    Return whether the sidecar was written, or None if the image needs none. If a `FacespanError`
    is raised, the sidecar is unchanged.
    """
    path, existing, hidden_sidecars = _select_sidecar(image_path, finder)
    if existing is None and not any(face.name for face in faces):
        return None
    header = read_image_header(image_path)
    root = existing or create_seeded_packet(image_path, header, hidden_sidecars)
    previous_content = serialize_packet(root)
    names = _update_regions(root, header, faces, exporter)
    _update_keywords(root, names, exporter.is_erased)
    if (content := serialize_packet(root)) == previous_content:
        return False if existing else None
    if existing and not os.access(path, os.W_OK):
        raise MediaError("the sidecar is read-only")
    with atomic_write(path.resolve()) as temporary_path:
        temporary_path.write_bytes(content)
        if existing:
            shutil.copymode(path, temporary_path)
    return True


def _select_sidecar(
    image_path: Path, finder: SidecarFinder
) -> tuple[Path, Element | None, list[Element]]:
    """Return the path to write, its packet if it exists, and the packets that it would hide."""
    long_path = Path(find_sidecar(str(image_path)) or f"{image_path}.xmp")
    if os.path.lexists(long_path):
        if not long_path.is_file():
            raise MediaError("the sidecar is not a regular file")
        return long_path, _parse_sidecar(long_path), []
    if not (short_path := find_sidecar(str(image_path.with_suffix("")))):
        return long_path, None, []
    root = _parse_sidecar(Path(short_path))
    relation = finder.find_relation(str(image_path), short_path, root)
    if relation == "own":
        return Path(short_path), root, []
    return long_path, None, [] if relation == "unrelated" else [root]


def _parse_sidecar(path: Path) -> Element:
    return parse_packet(read_sidecar(path) or EMPTY_PACKET)


def _update_regions(
    root: Element, header: ImageHeader, faces: Sequence[ExportedFace], exporter: Exporter
) -> list[str]:
    """Replace the exporter's regions, and return the names of `faces` that the packet now has."""
    boxes, records = [face.box for face in faces], parse_region_records(root)
    items = parse_face_regions(root)
    requested = {
        index: _create_record(face, face.name, header)
        for index, face in enumerate(faces)
        if face.name
    }
    # A record stays if it is up to date, or if it is not the exporter's to remove.
    retained, tags = [], list[tuple[int, str, str | None]]()
    orphans, replaced = list_orphaned_records(items.values(), records), {}
    for record in (record for record in records if record.source != "renamed"):
        index = find_face_index(record.area, header.orientation, header.size, boxes)
        is_current = index is not None and requested.get(index) == record._replace(export_id=None)
        has_region = any(map(record.describes_region, items.values()))
        if index is not None and faces[index].name == record.name and record in orphans:
            replaced[index] = record
        if record.source in ("copy", "outdated"):
            retained += [record] if has_region or record.source == "copy" else []
        elif (is_current and has_region) or not exporter.may_remove(record, index):
            retained.append(record)
            if has_region and index is not None:
                tags.append((index, record.name, record.source))
    foreign = []
    old_records, new_records = (find_records(items.values(), each) for each in (records, retained))
    for (item, region), old, new in zip(items.items(), old_records, new_records, strict=True):
        if old and not new:
            remove_element(item)
        elif region.schema == "mwg" and (not new or new.source in ("copy", "outdated")):
            foreign.append(region)
    placement = min(
        (place_regions(foreign, key, header.size, boxes) for key in (header.orientation, 1)),
        key=lambda each: each.sum_errors(range(len(foreign))),
    )
    for key, index in placement.faces.items():
        if name := get_person_name(foreign[key]):
            tags.append((index, name, None))

    names = []
    for index, record in requested.items():
        others = [(name, source) for face_index, name, source in tags if face_index == index]
        same = {source: name for name, source in others if _get_key(name) == _get_key(record.name)}
        # A face that someone else named gets a second region only from a label that disagrees.
        is_correction = index in replaced and replaced[index].source == "label"
        rivals = (name for name, source in others if source != "match")
        is_disputed = record.source == "label" and not same
        if not others or (
            is_disputed and all(exporter.may_overrule(x, index, is_correction) for x in rivals)
        ):
            retained += _update_applied_size(root, header, retained)
            _append_region(root, record)
            retained.append(record._replace(export_id=exporter.get_export_id()))
        elif record.source == "label" and same.keys() == {"match"}:  # confirms another gallery
            retained.append(record._replace(name=same["match"], export_id=exporter.get_export_id()))
        elif not same:
            if index in replaced and replaced[index] not in retained:
                retained.append(replaced[index])  # an import recognizes the correction by it
            continue
        names.append(record.name)
    retained += [
        record._replace(name="", source="renamed", export_id=None)
        for record in list_renamed_records(items.values(), records)
        if record not in retained
    ]
    if retained != records:
        replace_array(root, "facespan:Exported", [*map(format_region_record, retained)])
    return names


def _create_record(face: ExportedFace, name: str, header: ImageHeader) -> RegionRecord:
    area = Area.from_box(face.box, header.size).apply_orientation(header.orientation, inverse=True)
    return RegionRecord(
        replace_non_xml_characters(name),
        Area(*(round(value, 6) for value in area)),
        "label" if face.is_label else "match",
        fingerprint=face.fingerprint,
    )


def _update_applied_size(
    root: Element, header: ImageHeader, records: Sequence[RegionRecord]
) -> list[RegionRecord]:
    """State the image's size, and keep each region at the same fractions of it.

    Return records for the regions of other programs that only the old size showed to be outdated.
    """
    old_size, size = parse_applied_size(root), header.stored_size
    if old_size in (size, header.size):
        return []
    regions = parse_face_regions(root).values()
    outdated = [
        RegionRecord(region.name, region.area, "outdated")
        for region, record in zip(regions, find_records(regions, records), strict=True)
        if region.name
        and not record
        and not fits_image(region.applied_size, header.size, [header.orientation])
    ]
    if old_size:
        for area, numbers in parse_pixel_areas(root).items():
            for axis, (field, number) in enumerate(zip("xywh", numbers, strict=False)):
                if math.isfinite(scaled := number * size[axis % 2] / old_size[axis % 2]):
                    replace_value(area, f"stArea:{field}", f"{scaled:.2f}")
    region_info = find_property(root, _REGIONS) or append_property(root, _REGIONS, {})
    if dimensions := find_property(region_info, "mwg-rs:AppliedToDimensions"):
        remove_element(dimensions)
    fields = {"stDim:w": str(size[0]), "stDim:h": str(size[1]), "stDim:unit": "pixel"}
    append_property(region_info, "mwg-rs:AppliedToDimensions", fields)
    return outdated


def _append_region(root: Element, record: RegionRecord) -> None:
    region_info = find_property(root, _REGIONS)
    assert region_info is not None
    area = {f"stArea:{key}": f"{value:.6f}" for key, value in zip("xywh", record.area, strict=True)}
    fields: Value = {
        "mwg-rs:Name": record.name,
        "mwg-rs:Type": "Face",
        "mwg-rs:Area": area | {"stArea:unit": "normalized"},
    }
    append_property(ensure_array(region_info, "mwg-rs:RegionList"), "rdf:li", fields)


def _update_keywords(
    root: Element, names: Collection[str], is_erased: Callable[[str], bool]
) -> None:
    """Add `names`, and remove the keywords of earlier exports whose region or person is gone."""
    region_keys = {_get_key(region.name) for region in parse_face_regions(root).values()}
    for name, record_name in _KEYWORD_PROPERTIES.items():
        recorded = [*map(get_text, list_items(root, record_name))]
        outdated = {k for k in recorded if _get_key(k) not in region_keys or is_erased(k)}
        present_keys = set()
        for item in list_items(root, name):
            if (keyword := get_text(item)) in outdated:
                remove_element(item)
            else:
                present_keys.add(_get_key(keyword))
        if missing := [each for each in dict.fromkeys(names) if _get_key(each) not in present_keys]:
            array = ensure_array(root, name)
            for keyword in missing:
                append_property(array, "rdf:li", keyword)
        elif outdated and not list_items(root, name):
            replace_array(root, name, [])
        if (added := sorted({*recorded} - outdated | {*missing})) != recorded:
            replace_array(root, record_name, added)


def _get_key(name: str) -> str:
    """Return a key that is equal for the spellings of a name, which may be any text."""
    return compute_name_key(" ".join(name.split()))
