"""Parsing of XMP packets, and access to their properties in each RDF/XML form."""

from __future__ import annotations

import codecs
from pathlib import Path
from xml.dom.minidom import Document, Element, Text
from xml.parsers.expat import ExpatError

from defusedxml import DefusedXmlException
from defusedxml.minidom import parseString

from facespan.errors import LimitError, MediaError
from facespan.media.limits import MAX_XMP_BYTES

MAX_XMP_TAGS = 400_000  # bounds the memory of the parsed tree

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
    "acdsee-rs": "http://ns.acdsee.com/regions/",
    "acdsee-stArea": "http://ns.acdsee.com/sType/Area#",
    "acdsee-stDim": "http://ns.acdsee.com/sType/Dimensions#",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "facespan": "urn:facespan:xmp:1.0/",
}
"""The namespace of each prefix that this package uses. A packet may bind other prefixes."""

ARRAY_TYPES = "rdf:Bag", "rdf:Seq", "rdf:Alt"


def read_sidecar(path: Path) -> bytes:
    """Read a sidecar file, up to the size at which `parse_packet` rejects it."""
    try:
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size, MAX_XMP_BYTES) + 1)
    except OSError as error:
        raise MediaError(f"the sidecar cannot be read: {error.strerror}") from error


def parse_packet(packet: bytes) -> Element:
    """Parse an XMP packet, without expanding entities or opening other resources."""
    if len(packet) > MAX_XMP_BYTES or packet.count(b"<") > MAX_XMP_TAGS:
        raise LimitError(
            f"the XMP exceeds the limit of {MAX_XMP_BYTES >> 20} MiB or {MAX_XMP_TAGS:,} XML tags"
        )
    if not packet.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"<\0", b"\0<")):
        packet = packet.strip(b"\0 \t\r\n")
    try:
        document = parseString(packet, forbid_dtd=True)
    except DefusedXmlException:
        raise MediaError("malformed XMP: a document type declaration is not allowed") from None
    except (ExpatError, ValueError, LookupError) as error:  # the last two: unsupported encodings
        raise MediaError(f"malformed XMP: {error}") from None
    for parent in (document, *document.childNodes):
        if isinstance(parent, Document | Element) and (roots := find_children(parent, "rdf:RDF")):
            return roots[0]
    raise MediaError("malformed XMP: there is no rdf:RDF element")


def find_children(parent: Document | Element, *names: str) -> list[Element]:
    expanded_names = [expand_name(name) for name in names]
    return [
        child
        for child in parent.childNodes
        if isinstance(child, Element)
        # Microsoft's documentation spells its namespaces with https.
        and ((child.namespaceURI or "").replace("https:", "http:"), child.localName)
        in expanded_names
    ]


def find_property(structure: Element | None, name: str) -> Element | None:
    children = (child for node in list_nodes(structure) for child in find_children(node, name))
    return next(children, None)


def get_value(structure: Element | None, name: str) -> str:
    """Return the text of a simple property, which may be an attribute or an element."""
    for node in list_nodes(structure):
        if value := node.getAttributeNS(*expand_name(name)):
            return value.strip()
    element = find_property(structure, name)
    return "" if element is None else get_text(element)


def get_text(element: Element) -> str:
    return "".join(child.data for child in element.childNodes if isinstance(child, Text)).strip()


def list_items(structure: Element | None, name: str) -> list[Element]:
    element = find_property(structure, name)
    arrays = [] if element is None else find_children(element, *ARRAY_TYPES)
    return [item for array in arrays for item in find_children(array, "rdf:li")]


def list_nodes(structure: Element | None) -> list[Element]:
    """List the elements that can hold the fields of `structure`."""
    return [] if structure is None else [structure, *find_children(structure, "rdf:Description")]


def expand_name(name: str) -> tuple[str, str]:
    prefix, local_name = name.split(":")
    return NAMESPACES[prefix], local_name
