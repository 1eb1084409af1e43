"""The initial content of a new sidecar: everything that its existence would hide.

Immich reads only the first sidecar, whose properties replace the embedded ones. digiKam ignores the
embedded XMP of a file with a sidecar, and drops the captions and credits that the sidecar lacks.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from xml.dom.minidom import Element

from PIL import ExifTags, Image, IptcImagePlugin

from facespan.errors import MediaError
from facespan.media.image.header import ImageHeader
from facespan.xmp.editing import append_property, copy_properties, replace_array
from facespan.xmp.packet import NAMESPACES, find_property, get_value, parse_packet
from facespan.xmp.regions import (
    RegionRecord,
    find_records,
    format_region_record,
    parse_face_regions,
    parse_region_records,
)

EMPTY_PACKET = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/>
</x:xmpmeta>
<?xpacket end="w"?>""".encode()
# Properties that tie a packet to one file, or hold megabytes of depth, image or audio data.
_OMITTED_PREFIXES = (
    NAMESPACES["photoshop"] + "SidecarForExtension",
    "http://ns.adobe.com/xmp/note/",
    *(f"http://ns.google.com/photos/1.0/{name}/" for name in ("image", "depthmap", "audio")),
)
# The array type of each property, and the EXIF tag and IPTC dataset that it supersedes.
_LEGACY_FIELDS = {
    "dc:description": ("rdf:Alt", ExifTags.Base.ImageDescription, (2, 120)),
    "dc:rights": ("rdf:Alt", ExifTags.Base.Copyright, (2, 116)),
    "dc:creator": ("rdf:Seq", ExifTags.Base.Artist, (2, 80)),
    "dc:title": ("rdf:Alt", None, (2, 5)),
    "dc:subject": ("rdf:Bag", None, (2, 25)),
}


def create_seeded_packet(
    image_path: Path, header: ImageHeader, hidden_sidecars: Iterable[Element]
) -> Element:
    """Merge `hidden_sidecars`, the embedded XMP, IPTC and EXIF, in that order of precedence."""
    root, sources = parse_packet(EMPTY_PACKET), [*hidden_sidecars]
    for packet in header.xmp_packets:
        with suppress(MediaError):  # indexing reports a malformed packet
            sources.append(parse_packet(packet))
    for source in sources:
        copy_properties(source, root, _OMITTED_PREFIXES)
    for name, values in _read_legacy_fields(image_path):
        if values and find_property(root, name) is None and not get_value(root, name):
            array_type = _LEGACY_FIELDS[name][0]
            array = append_property(append_property(root, name, ""), array_type, "")
            for value in values[:1] if array_type == "rdf:Alt" else values:
                item = append_property(array, "rdf:li", value)
                if array_type == "rdf:Alt":
                    item.setAttribute("xml:lang", "x-default")
    # The records let an import tell a copy from a tag that someone made in this sidecar.
    regions, records = parse_face_regions(root).values(), parse_region_records(root)
    records += [
        RegionRecord(region.name, region.area, "copy")
        for region, record in zip(regions, find_records(regions, records), strict=True)
        if region.name and not record
    ]
    replace_array(root, "facespan:Exported", [*map(format_region_record, records)])
    return root


def _read_legacy_fields(image_path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the values that IPTC, and then EXIF, has for the properties in `_LEGACY_FIELDS`."""
    exif, iptc = Image.Exif(), None
    with suppress(Exception):  # malformed metadata raises arbitrary exception types
        if image_path.suffix.lower() in (".heic", ".heif", ".hif"):
            import pillow_heif

            exif.load(pillow_heif.open_heif(image_path).info["exif"])
        else:
            with Image.open(image_path) as image:
                exif.update(image.getexif())
                iptc = IptcImagePlugin.getiptcinfo(image)
    for name, (_, tag, dataset) in _LEGACY_FIELDS.items():
        for value in ((iptc or {}).get(dataset), tag and exif.get(tag)):
            texts = map(_decode_text, value if isinstance(value, list) else [value])
            yield name, [*filter(None, texts)]


def _decode_text(value: object) -> str:
    """Decode a field as the MWG guidelines do: as UTF-8 if it is valid, or else as Latin-1."""
    data = value.encode("latin-1", "replace") if isinstance(value, str) else value  # Pillow's codec
    if not isinstance(data, bytes):
        return ""
    try:
        return data.decode().strip("\0 ")
    except UnicodeDecodeError:
        return data.decode("latin-1").strip("\0 ")
