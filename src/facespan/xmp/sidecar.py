"""Export of names to XMP sidecars, as MWG face regions and person keywords."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.dom.minidom import Element

from facespan.atomic_write import atomic_write
from facespan.errors import MediaError
from facespan.media.image.header import read_image_header
from facespan.records import Box
from facespan.xmp.editing import (
    Value,
    append_property,
    ensure_array,
    remove_element,
    serialize_packet,
)
from facespan.xmp.packet import (
    NAMESPACES,
    find_property,
    get_text,
    list_items,
    parse_packet,
    read_sidecar,
)
from facespan.xmp.region_assignment import match_boxes
from facespan.xmp.regions import (
    Area,
    FaceRegion,
    list_sidecars,
    mark_exported_regions,
    parse_export_records,
    parse_mwg_regions,
)

_EMPTY_PACKET = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/>
</x:xmpmeta>
<?xpacket end="w"?>""".encode()
# Each keyword property, and the property that records which of its items facespan added.
_KEYWORD_PROPERTIES = {
    "dc:subject": "facespan:AddedSubjects",
    "Iptc4xmpExt:PersonInImage": "facespan:AddedPersons",
}
_NON_XML_CHARACTERS = re.compile("[\ufffe\uffff]")  # valid in a name


class NamedFace(NamedTuple):
    """A face to export.

    Attributes
    ----------
    name : str
        The person's name.
    box : Box
        The face in the upright image.
    is_label : bool
        Whether a person gave the name. Other names are never imported as labels.
    """

    name: str
    box: Box
    is_label: bool = False


def get_sidecar_path(image_path: Path) -> Path:
    """Return the sidecar that `write_sidecar` writes.

    Parameters
    ----------
    image_path : Path
        The image file.

    Returns
    -------
    Path
        ``photo.jpg.xmp``, or an existing ``photo.jpg.XMP``.
    """
    existing = map(Path, list_sidecars(image_path))
    default = image_path.with_name(image_path.name + ".xmp")
    return next((path for path in existing if path.stem == image_path.name), default)


def write_sidecar(image_path: Path, faces: Iterable[NamedFace]) -> bool:
    """Replace the regions and keywords that facespan wrote in the sidecar of an image.

    Everything else in the sidecar is preserved, and the image is only read.

    Parameters
    ----------
    image_path : Path
        The image file.
    faces : iterable of NamedFace
        All its named faces. With none, no sidecar is created.

    Returns
    -------
    bool
        Whether the sidecar was written; False if it was up to date.

    Raises
    ------
    FacespanError
        If the image is unreadable, or the sidecar is malformed or cannot be written. The sidecar
        is then unchanged.
    """
    faces, path = sorted(faces), get_sidecar_path(image_path)
    exists = os.path.lexists(path)
    if not faces and not exists:
        return False
    if exists and not path.is_file():
        raise MediaError("the sidecar is not a regular file")
    header = read_image_header(image_path)
    root = parse_packet((read_sidecar(path) if exists else b"") or _EMPTY_PACKET)
    previous_content = serialize_packet(root)
    if not exists:
        _copy_keywords(header.xmp_packets, root)
    regions = [
        FaceRegion(
            _NON_XML_CHARACTERS.sub("\ufffd", face.name),
            _round_area(
                Area.from_box(face.box, header.size).apply_orientation(
                    header.orientation, inverse=True
                )
            ),
            source="label" if face.is_label else "match",
        )
        for face in faces
    ]
    names = _update_regions(root, regions, header.stored_size)
    for name, record_name in _KEYWORD_PROPERTIES.items():
        _update_keywords(root, name, record_name, names)
    if (content := serialize_packet(root)) == previous_content:
        return False
    if exists and not os.access(path, os.W_OK):
        raise MediaError("the sidecar is read-only")
    with atomic_write(path.resolve()) as temporary_path:
        temporary_path.write_bytes(content)
        if exists:
            shutil.copymode(path, temporary_path)
    return True


def _copy_keywords(packets: Sequence[bytes], root: Element) -> None:
    """Copy embedded keywords to a new sidecar, whose properties override the image's."""
    for packet in packets:
        with suppress(MediaError):  # indexing reports a malformed packet
            embedded = parse_packet(packet)
            for name, record_name in _KEYWORD_PROPERTIES.items():
                # The record comes along, so that a name from an earlier export can be withdrawn.
                for key in name, record_name:
                    if keywords := [*map(get_text, list_items(embedded, key))]:
                        _replace_record(root, key, keywords)


def _update_regions(
    root: Element, regions: Sequence[FaceRegion], stored_size: tuple[int, int]
) -> list[str]:
    """Replace the exported regions, and return the names of `regions` that the packet now has."""
    records, parsed = parse_export_records(root), parse_mwg_regions(root)
    existing = dict(zip(parsed, mark_exported_regions(parsed.values(), records), strict=True))
    foreign = [region for region in existing.values() if region.name and not region.source]
    matches = match_boxes(*([r.area.to_box() for r in group] for group in (foreign, regions)))
    # A face that another program named gets a second region only from a label that disagrees.
    added = [
        region
        for index, region in enumerate(regions)
        if index not in matches
        or (region.source == "label" and region.name != foreign[matches[index]].name)
    ]
    exported = {item: region for item, region in existing.items() if region.source}
    if not added == records == list(exported.values()):
        for item in exported:
            remove_element(item)
        _append_regions(root, added, stored_size)
        _replace_record(root, "facespan:Exported", [_format_record(region) for region in added])
    present_names = {region.name for region in (*added, *foreign)}
    return list(dict.fromkeys(r.name for r in regions if r.name in present_names))


def _append_regions(root: Element, regions: Sequence[FaceRegion], size: tuple[int, int]) -> None:
    if not regions:
        return
    dimensions = {"stDim:w": str(size[0]), "stDim:h": str(size[1]), "stDim:unit": "pixel"}
    region_info = find_property(root, "mwg-rs:Regions")
    if region_info is None:
        region_info = append_property(
            root, "mwg-rs:Regions", {"mwg-rs:AppliedToDimensions": dimensions}
        )
    array = ensure_array(region_info, "mwg-rs:RegionList")
    for region in regions:
        area = {f"stArea:{key}": f"{v:.6f}" for key, v in zip("xywh", region.area, strict=True)}
        fields: Value = {
            "mwg-rs:Name": region.name,
            "mwg-rs:Type": "Face",
            "mwg-rs:Area": area | {"stArea:unit": "normalized"},
        }
        append_property(array, "rdf:li", fields)


def _update_keywords(root: Element, name: str, record_name: str, keywords: Sequence[str]) -> None:
    """Add `keywords` to the array `name`, and remove the others that an earlier export added."""
    recorded = [get_text(item) for item in list_items(root, record_name)]
    outdated = set(recorded).difference(keywords)
    present = set()
    for item in list_items(root, name):
        present.add(keyword := get_text(item))
        if keyword in outdated:
            remove_element(item)
    if missing := [keyword for keyword in keywords if keyword not in present]:
        array = ensure_array(root, name)
        for keyword in missing:
            append_property(array, "rdf:li", keyword)
    elif outdated and not list_items(root, name):
        _replace_record(root, name, [])
    if (added := sorted({*recorded, *missing} - outdated)) != recorded:
        _replace_record(root, record_name, added)


def _replace_record(root: Element, name: str, values: Sequence[Value]) -> None:
    """Replace the array property `name`, or remove it if `values` is empty."""
    if (element := find_property(root, name)) is not None:
        remove_element(element)
    if values:
        array = ensure_array(root, name)
        for value in values:
            append_property(array, "rdf:li", value)


def _format_record(region: FaceRegion) -> Value:
    return {
        "facespan:Name": region.name,
        "facespan:Area": " ".join(f"{value:.6f}" for value in region.area),
        "facespan:Source": region.source or "match",
    }


def _round_area(area: Area) -> Area:
    return Area(*(round(value, 6) for value in area))
