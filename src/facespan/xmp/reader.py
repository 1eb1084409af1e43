"""Reading of the face regions of an image from all of its packets."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.dom.minidom import Element

from facespan.errors import MediaError
from facespan.media.image.header import ImageHeader, read_image_header
from facespan.xmp.packet import get_value, parse_packet, read_sidecar
from facespan.xmp.regions import FaceRegion, RegionRecord, parse_face_regions, parse_region_records
from facespan.xmp.sidecar_files import Relation, SidecarFinder


class PacketRegions(NamedTuple):
    """The regions and records of one packet.

    `orientations` has the EXIF orientations that can make the regions upright, the likeliest
    first. `is_shared` means that the packet may describe another image with the same stem.
    """

    regions: list[FaceRegion]
    records: list[RegionRecord]
    orientations: tuple[int, ...]
    is_shared: bool = False


class ImageRegions(NamedTuple):
    """The upright size of an image, its packets by precedence, and the errors of the others."""

    size: tuple[int, int]
    packets: list[PacketRegions]
    errors: list[str]


def read_image_regions(image_path: Path, finder: SidecarFinder | None = None) -> ImageRegions:
    """Read the image's own sidecars, then its embedded XMP, then the XMP of its raw file.

    Raise `MediaError` if the image cannot be opened. A malformed packet only adds an error.
    """
    finder, header = finder or SidecarFinder(), read_image_header(image_path)
    image_regions = ImageRegions(header.size, [], [])
    raw_packets: list[PacketRegions] = []
    for path in finder.list_metadata_files(str(image_path)):
        try:
            for root, orientation in _read_packets(Path(path), header):
                relation = finder.find_relation(str(image_path), path, root)
                if relation != "unrelated":
                    packets = raw_packets if relation == "raw" else image_regions.packets
                    packets.append(_parse_regions(root, header, orientation, relation))
        except MediaError as error:
            image_regions.errors.append(f"{path}: {error}")
    for packet in header.xmp_packets:
        try:
            regions = _parse_regions(parse_packet(packet), header, header.orientation, "own")
        except MediaError as error:
            image_regions.errors.append(f"{image_path}: {error}")
        else:  # a copy that a program has embedded replaces its original
            records = [record for record in regions.records if record.source != "copy"]
            image_regions.packets.append(regions._replace(records=records))
    image_regions.packets.extend(raw_packets)
    return image_regions


def _read_packets(path: Path, header: ImageHeader) -> Iterator[tuple[Element, int]]:
    """Yield the packets of a sidecar or a DNG file, with the orientation of what they describe."""
    if path.suffix.lower() == ".xmp":
        root = parse_packet(read_sidecar(path))
        value = get_value(root, "tiff:Orientation")
        yield root, int(value) if value in set("12345678") else header.orientation
        return
    try:
        raw_header = read_image_header(path)
    except MediaError:  # the file is not indexed, and may need a decoder that is not installed
        return
    for packet in raw_header.xmp_packets:
        yield parse_packet(packet), raw_header.orientation


def _parse_regions(
    root: Element, header: ImageHeader, stated_orientation: int, relation: Relation
) -> PacketRegions:
    # MWG specifies stored coordinates, but some programs write upright ones. A camera can store
    # the JPEG of a pair upright, and the raw file with an orientation.
    orientation = stated_orientation if relation == "raw" else header.orientation
    return PacketRegions(
        [*parse_face_regions(root).values()],
        parse_region_records(root),
        tuple(dict.fromkeys((orientation, header.orientation, 1))),
        relation == "shared",
    )
