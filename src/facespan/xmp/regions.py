"""Face regions in XMP, in the Metadata Working Group (MWG) and Microsoft Photo schemas."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple
from xml.dom.minidom import Element

from facespan.errors import LimitError, MediaError
from facespan.media.image.formats.orientation import is_transposed
from facespan.media.image.header import ImageHeader, read_image_header
from facespan.media.limits import MAX_FACES
from facespan.records import Box
from facespan.xmp.packet import (
    find_property,
    get_value,
    list_items,
    parse_packet,
    read_sidecar,
)

MAX_REGIONS = 2 * MAX_FACES
_MIN_REWRITTEN_IOU = 0.8  # other programs round a region to pixels when they save it again
_GRID_SIZE = 10**6, 10**6


class Area(NamedTuple):
    """A rectangle as fractions of the image size.

    Attributes
    ----------
    x, y : float
        The center.
    width, height : float
        The size.
    """

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_box(cls, box: Box, size: tuple[int, int]) -> Area:
        """Normalize a box.

        Parameters
        ----------
        box : Box
            The rectangle in pixels.
        size : tuple of int
            The width and height of the image.

        Returns
        -------
        Area
        """
        x, y = box.x + box.width / 2, box.y + box.height / 2
        return cls(x / size[0], y / size[1], box.width / size[0], box.height / size[1])

    def to_box(self, size: tuple[int, int] = _GRID_SIZE) -> Box:
        """Convert to pixels.

        Parameters
        ----------
        size : tuple of int, optional
            The width and height of the image. The default is a fine grid, to compare areas on.

        Returns
        -------
        Box
        """
        left, top = (self.x - self.width / 2) * size[0], (self.y - self.height / 2) * size[1]
        return Box(*map(round, (left, top, self.width * size[0], self.height * size[1])))

    def apply_orientation(self, orientation: int, *, inverse: bool = False) -> Area:
        """Convert from the coordinates of the stored pixels to those of the upright image.

        Parameters
        ----------
        orientation : int
            The EXIF orientation, from 1 to 8.
        inverse : bool, default False
            Convert from upright to stored coordinates.

        Returns
        -------
        Area
        """
        if inverse:  # the other six are their own inverses
            orientation = {6: 8, 8: 6}.get(orientation, orientation)
        x, y, width, height = self
        if is_transposed(orientation):
            x, y, width, height = y, x, height, width
        x = 1 - x if orientation in (2, 3, 6, 7) else x
        y = 1 - y if orientation in (3, 4, 7, 8) else y
        return Area(x, y, width, height)


@dataclass(frozen=True)
class FaceRegion:
    """A face region as a packet states it.

    Attributes
    ----------
    name : str
        The person's name; empty for an unnamed face.
    area : Area
        The rectangle, before any orientation is applied.
    schema : {"mwg", "microsoft"}
        The schema that holds the region.
    source : str or None
        For a region that facespan wrote, the origin of the name: `label`, or `match` for an
        automatic decision. None for another program's region.
    """

    name: str
    area: Area
    schema: Literal["mwg", "microsoft"] = "mwg"
    source: str | None = None


@dataclass(frozen=True)
class ImageRegions:
    """The face regions of one image.

    Attributes
    ----------
    header : ImageHeader
        The size and orientation of the image.
    packets : tuple of tuple of FaceRegion
        The regions of each packet: the sidecars in order of precedence, then the embedded XMP.
    errors : tuple of str
        A message for each packet that could not be read.
    """

    header: ImageHeader
    packets: tuple[tuple[FaceRegion, ...], ...]
    errors: tuple[str, ...]


def list_sidecars(image_path: str | os.PathLike[str]) -> list[str]:
    """List the existing sidecars of an image.

    Parameters
    ----------
    image_path : str or path-like
        The image file.

    Returns
    -------
    list of str
        At most two paths, ``photo.jpg.xmp`` before ``photo.xmp``.
    """
    # Indexing calls this for each unchanged file, and pathlib would triple the cost.
    path = os.fspath(image_path)
    sidecars = []
    for base in dict.fromkeys((path, os.path.splitext(path)[0])):  # noqa: PTH122
        for suffix in (".xmp", ".XMP"):
            if os.path.isfile(base + suffix):  # noqa: PTH113
                sidecars.append(base + suffix)
                break
    return sidecars


def read_face_regions(image_path: Path) -> ImageRegions:
    """Read the face regions in an image and in its sidecars.

    Parameters
    ----------
    image_path : Path
        The image file.

    Returns
    -------
    ImageRegions
        The regions. A malformed packet adds an error message and does not affect the others.

    Raises
    ------
    MediaError
        If the image cannot be opened.
    """
    header = read_image_header(image_path)
    packets, errors = [], []
    export_records: list[FaceRegion] = []
    sources: list[Path | bytes] = [*map(Path, list_sidecars(image_path)), *header.xmp_packets]
    for source in sources:
        try:
            root = parse_packet(read_sidecar(source) if isinstance(source, Path) else source)
            if not _describes_other_file(root, source, image_path):
                export_records += parse_export_records(root)
                packets.append(parse_face_regions(root))
        except MediaError as error:
            errors.append(f"{source if isinstance(source, Path) else image_path}: {error}")
    # The records apply to every packet, because programs copy regions from a sidecar to the image.
    marked = (tuple(mark_exported_regions(regions, export_records)) for regions in packets)
    return ImageRegions(header, tuple(marked), tuple(errors))


def parse_face_regions(root: Element) -> list[FaceRegion]:
    """List the face regions of a packet that have a valid rectangle.

    Parameters
    ----------
    root : Element
        The result of `parse_packet`.

    Returns
    -------
    list of FaceRegion
        The MWG regions, then the Microsoft regions.

    Raises
    ------
    LimitError
        If one schema has more than `MAX_REGIONS` regions.
    """
    microsoft_items = _list_regions(find_property(root, "MP:RegionInfo"), "MPRI:Regions")
    microsoft_regions = filter(None, map(_parse_microsoft_region, microsoft_items))
    return [*parse_mwg_regions(root).values(), *microsoft_regions]


def parse_mwg_regions(root: Element) -> dict[Element, FaceRegion]:
    """Parse the MWG face regions of a packet.

    Parameters
    ----------
    root : Element
        The result of `parse_packet`.

    Returns
    -------
    dict
        The region of each `rdf:li` element that is a face with a valid rectangle.

    Raises
    ------
    LimitError
        If there are more than `MAX_REGIONS` regions.
    """
    region_info = find_property(root, "mwg-rs:Regions")
    dimensions = find_property(region_info, "mwg-rs:AppliedToDimensions")
    size = _parse_numbers(get_value(dimensions, f"stDim:{axis}") for axis in "wh")
    regions = {}
    for item in _list_regions(region_info, "mwg-rs:RegionList"):
        area = find_property(item, "mwg-rs:Area")
        numbers = _parse_numbers(get_value(area, f"stArea:{field}") for field in "xywh")
        if get_value(area, "stArea:unit").lower() == "pixel" and size and min(size) >= 1:
            numbers = [number / size[index % 2] for index, number in enumerate(numbers)]
        if get_value(item, "mwg-rs:Type").lower() in ("face", "") and _is_rectangle(numbers):
            regions[item] = FaceRegion(get_value(item, "mwg-rs:Name"), Area(*numbers))
    return regions


def parse_export_records(root: Element) -> list[FaceRegion]:
    """List the regions that facespan has written to a packet.

    The records are a top-level property, which survives when a program rebuilds the region list.

    Parameters
    ----------
    root : Element
        The result of `parse_packet`.

    Returns
    -------
    list of FaceRegion
        The regions as they were written, each with its `source`.

    Raises
    ------
    LimitError
        If there are more than `MAX_REGIONS` records.
    """
    return [
        FaceRegion(
            get_value(item, "facespan:Name"),
            Area(*numbers),
            source=get_value(item, "facespan:Source") or "match",
        )
        for item in _list_regions(root, "facespan:Exported")
        if _is_rectangle(numbers := _parse_numbers(get_value(item, "facespan:Area").split()))
    ]


def mark_exported_regions(
    regions: Iterable[FaceRegion], export_records: Iterable[FaceRegion]
) -> list[FaceRegion]:
    """Set the `source` of each region that still has the name and area that facespan wrote.

    Parameters
    ----------
    regions : iterable of FaceRegion
        Parsed regions.
    export_records : iterable of FaceRegion
        The result of `parse_export_records`.

    Returns
    -------
    list of FaceRegion
        `regions`, in the same order.
    """
    records_by_name: dict[str, list[tuple[Box, str | None]]] = {}
    for record in export_records:
        records_by_name.setdefault(record.name, []).append((record.area.to_box(), record.source))
    marked = []
    for region in regions:
        box = region.area.to_box()
        sources = (
            source
            for record_box, source in records_by_name.get(region.name, ())
            if box.overlap(record_box) >= _MIN_REWRITTEN_IOU
        )
        marked.append(replace(region, source=next(sources, None)))
    return marked


def _describes_other_file(root: Element, source: Path | bytes, image_path: Path) -> bool:
    """Return whether ``photo.xmp`` belongs to a file with the same stem and another suffix."""
    extension = get_value(root, "photoshop:SidecarForExtension").lower()
    is_shared = isinstance(source, Path) and source.stem != image_path.name
    return is_shared and extension not in ("", image_path.suffix[1:].lower())


def _list_regions(structure: Element | None, name: str) -> list[Element]:
    if len(items := list_items(structure, name)) > MAX_REGIONS:
        raise LimitError(f"{len(items):,} XMP regions exceed the limit of {MAX_REGIONS:,}")
    return items


def _parse_microsoft_region(item: Element) -> FaceRegion | None:
    rectangle = get_value(item, "MPReg:Rectangle")
    numbers = _parse_numbers(rectangle.split("," if rectangle.count(",") == 3 else ", "))
    if not _is_rectangle(numbers):
        return None
    left, top, width, height = numbers
    area = Area(left + width / 2, top + height / 2, width, height)
    return FaceRegion(get_value(item, "MPReg:PersonDisplayName"), area, "microsoft")


def _parse_numbers(values: Iterable[str]) -> list[float]:
    """Parse numbers with a decimal point or comma; return an empty list if one is invalid."""
    try:
        return [float(value.replace(",", ".")) for value in values]
    except ValueError:
        return []


def _is_rectangle(numbers: Sequence[float]) -> bool:
    is_bounded = all(math.fabs(number) < 1000 for number in numbers)  # false for NaN
    return len(numbers) == 4 and is_bounded and min(numbers[2:]) > 0
