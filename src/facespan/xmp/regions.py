"""The face regions of a packet: MWG, ACDSee and Microsoft Photo, and facespan's records of them."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple
from xml.dom.minidom import Element

from facespan.batching import group_values
from facespan.errors import LimitError
from facespan.media.limits import MAX_FACES
from facespan.xmp.area import Area
from facespan.xmp.packet import find_property, get_value, list_items

Schema = Literal["mwg", "acdsee", "microsoft"]

SCHEMAS: tuple[Schema, ...] = "mwg", "acdsee", "microsoft"
"""In order of precedence."""
MAX_REGIONS = 2 * MAX_FACES
_MIN_REWRITTEN_IOU = 0.8  # other programs round a region to pixels when they save it again


class FaceRegion(NamedTuple):
    """A face region before any orientation is applied. An unnamed face has an empty `name`.

    `applied_size` is the image size for which the packet says that the region was drawn.
    """

    name: str
    area: Area
    schema: Schema = "mwg"
    applied_size: tuple[float, float] | None = None


class RegionRecord(NamedTuple):
    """facespan's note on a region that it wrote. It survives a rebuild of the region list.

    `source` is `label`, `match` for an automatic decision, `copy` for another program's region in a
    seeded sidecar, or `outdated` for one that was drawn for an image of another aspect ratio. A
    `renamed` record has no name, and keeps the fingerprint of a region that another program took.
    Version 0.2.0 wrote neither `export_id` nor `fingerprint`.
    """

    name: str
    area: Area
    source: str
    export_id: int | None = None
    fingerprint: str = ""

    def describes_region(self, region: FaceRegion) -> bool:
        """Return whether `region` still has the name and the area that were written."""
        return region.name == self.name and self.has_area_of(region)

    def has_area_of(self, region: FaceRegion) -> bool:
        """Return whether `region` is where the record's region was written."""
        return region.area.to_box().overlap(self.area.to_box()) >= _MIN_REWRITTEN_IOU


def parse_face_regions(root: Element) -> dict[Element, FaceRegion]:
    """Return the region of each `rdf:li` element that is a face with a valid rectangle."""
    regions = _parse_region_list(root, "mwg") | _parse_region_list(root, "acdsee")
    # The Microsoft schema has no size, and programs write it together with the others.
    applied_size = next((region.applied_size for region in regions.values()), None)
    for item in _list_regions(find_property(root, "MP:RegionInfo"), "MPRI:Regions"):
        rectangle = get_value(item, "MPReg:Rectangle")
        numbers = _parse_numbers(rectangle.split("," if rectangle.count(",") == 3 else ", "))
        if _is_rectangle(numbers):
            left, top, width, height = numbers
            area = Area(left + width / 2, top + height / 2, width, height)
            name = get_value(item, "MPReg:PersonDisplayName")
            regions[item] = FaceRegion(name, area, "microsoft", applied_size)
    return regions


def parse_applied_size(root: Element, schema: Schema = "mwg") -> tuple[float, float] | None:
    """Return the width and height in `AppliedToDimensions`, or None unless they are valid."""
    region_info = find_property(root, f"{schema}-rs:Regions")
    dimensions = find_property(region_info, f"{schema}-rs:AppliedToDimensions")
    prefix = "acdsee-stDim" if schema == "acdsee" else "stDim"
    size = _parse_numbers(get_value(dimensions, f"{prefix}:{axis}") for axis in "wh")
    return (size[0], size[1]) if size and all(1 < value < math.inf for value in size) else None


def parse_pixel_areas(root: Element) -> dict[Element, list[float]]:
    """Return the center and size of each MWG area in pixels, with NaN for a missing field."""
    items = _list_regions(find_property(root, "mwg-rs:Regions"), "mwg-rs:RegionList")
    return {
        area: _parse_numbers(get_value(area, f"stArea:{field}") or "nan" for field in "xywh")
        for item in items
        if (area := find_property(item, "mwg-rs:Area"))
        and get_value(area, "stArea:unit").lower() == "pixel"
    }


def parse_region_records(root: Element) -> list[RegionRecord]:
    records = []
    for item in _list_regions(root, "facespan:Exported"):
        if _is_rectangle(numbers := _parse_numbers(get_value(item, "facespan:Area").split())):
            export_id = get_value(item, "facespan:Export")[:20]
            records.append(
                RegionRecord(
                    get_value(item, "facespan:Name"),
                    Area(*numbers),
                    get_value(item, "facespan:Source") or "match",
                    int(export_id) if export_id.isdecimal() else None,
                    get_value(item, "facespan:Fingerprint"),
                )
            )
    return records


def format_region_record(record: RegionRecord) -> dict[str, str]:
    """Return the fields of an item of `facespan:Exported`."""
    fields = {
        "facespan:Name": record.name,
        "facespan:Area": " ".join(f"{value:.6f}" for value in record.area),
        "facespan:Source": record.source,
        "facespan:Export": "" if record.export_id is None else str(record.export_id),
        "facespan:Fingerprint": record.fingerprint,
    }
    return {name: value for name, value in fields.items() if value}


def find_records(
    regions: Iterable[FaceRegion], records: Iterable[RegionRecord]
) -> list[RegionRecord | None]:
    """Return the record of each region, a label's if it has several; None for a foreign region."""
    ranked = sorted(records, key=lambda record: record.source != "label")
    records_by_name = group_values((r.name, r) for r in ranked if r.source != "renamed")
    return [
        next((r for r in records_by_name.get(region.name, ()) if r.describes_region(region)), None)
        for region in regions
    ]


def list_orphaned_records(
    regions: Collection[FaceRegion], records: Iterable[RegionRecord]
) -> list[RegionRecord]:
    """List the records of exported names whose region another program has renamed or deleted."""
    return [
        record
        for record in records
        if record.source in ("label", "match") and not any(map(record.describes_region, regions))
    ]


def list_renamed_records(
    regions: Collection[FaceRegion], records: Sequence[RegionRecord]
) -> list[RegionRecord]:
    """List the records with a fingerprint whose region now has another program's name."""
    foreign = [x for x, own in zip(regions, find_records(regions, records), strict=True) if not own]
    renamed = [record for record in records if record.source == "renamed"]
    return [
        record
        for record in renamed + list_orphaned_records(regions, records)
        if record.fingerprint and any(map(record.has_area_of, foreign))
    ]


def _parse_region_list(root: Element, schema: Schema) -> dict[Element, FaceRegion]:
    """Parse MWG regions, or ACDSee's, which have the same structure under other names."""
    prefix, size = f"{schema}-rs", parse_applied_size(root, schema)
    area_name, area_prefix = (
        ("DLYArea", "acdsee-stArea") if schema == "acdsee" else ("Area", "stArea")
    )
    regions = {}
    for item in _list_regions(find_property(root, f"{prefix}:Regions"), f"{prefix}:RegionList"):
        area = find_property(item, f"{prefix}:{area_name}")
        numbers = _parse_numbers(get_value(area, f"{area_prefix}:{field}") for field in "xywh")
        if size and get_value(area, f"{area_prefix}:unit").lower() == "pixel":
            numbers = [number / size[index % 2] for index, number in enumerate(numbers)]
        if get_value(item, f"{prefix}:Type").lower() in ("face", "") and _is_rectangle(numbers):
            # ACDSee also stores the names that it guessed, and those that its user denied.
            is_manual = get_value(item, "acdsee-rs:NameAssignType").lower() in ("manual", "")
            name = get_value(item, f"{prefix}:Name") if is_manual else ""
            regions[item] = FaceRegion(name, Area(*numbers), schema, size)
    return regions


def _list_regions(structure: Element | None, name: str) -> list[Element]:
    if len(items := list_items(structure, name)) > MAX_REGIONS:
        raise LimitError(f"{len(items):,} XMP regions exceed the limit of {MAX_REGIONS:,}")
    return items


def _parse_numbers(values: Iterable[str]) -> list[float]:
    """Parse numbers with a decimal point or comma; return an empty list if one is invalid."""
    try:
        return [float(value.replace(",", ".")) for value in values]
    except ValueError:
        return []


def _is_rectangle(numbers: Sequence[float]) -> bool:
    is_bounded = all(math.fabs(number) < 1000 for number in numbers)  # false for NaN
    return len(numbers) == 4 and is_bounded and min(numbers[2:]) > 0
