"""Composed group photos and the XMP that other programs would write for them."""

from pathlib import Path
from xml.etree import ElementTree

from PIL import ExifTags, Image

TILE_PIXELS = 220
NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "acdsee-rs": "http://ns.acdsee.com/regions/",
    "acdsee-stArea": "http://ns.acdsee.com/sType/Area#",
    "acdsee-stDim": "http://ns.acdsee.com/sType/Dimensions#",
    "MP": "http://ns.microsoft.com/photo/1.2/",
    "MPRI": "http://ns.microsoft.com/photo/1.2/t/RegionInfo#",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
}
# The transposition that stores an upright image under each EXIF orientation.
STORING_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def compose_photo(portraits: list[Path], top_step: int = 0) -> Image.Image:
    """Center each portrait in a square tile, each `top_step` pixels lower than the previous."""
    canvas = Image.new("RGB", (len(portraits) * TILE_PIXELS, TILE_PIXELS), "gray")
    for index, path in enumerate(portraits):
        (image := Image.open(path)).thumbnail((170, 170))
        left, top = ((TILE_PIXELS - side) // 2 for side in image.size)
        canvas.paste(image, (index * TILE_PIXELS + left, top + index * top_step))
    return canvas


def save_photo(image: Image.Image, path: Path, orientation: int = 1, xmp: bytes = b"") -> Path:
    """Store the upright `image` under an EXIF `orientation`, with the embedded packet `xmp`."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = image.transpose(STORING_TRANSPOSITIONS[orientation]) if orientation > 1 else image
    stored.save(path, quality=95, exif=exif, xmp=xmp)
    return path


def compute_area(box, size: tuple[int, int], orientation: int = 1) -> tuple[float, ...]:
    """Return the normalized center and size of an upright box in the stored pixels."""
    x, y, width, height = box
    mask = Image.new("1", size)
    mask.paste(1, (x, y, x + width, y + height))
    mask = mask.transpose(STORING_TRANSPOSITIONS[orientation]) if orientation > 1 else mask
    left, top, right, bottom = (v / mask.size[i % 2] for i, v in enumerate(mask.getbbox()))
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def create_packet(*regions, extra: str = "", size=None, schema: str = "mwg") -> bytes:
    """Return a packet in Lightroom's attribute form, from (name, area) pairs."""
    if schema == "microsoft":
        items = "".join(
            f'<rdf:li MPReg:PersonDisplayName="{name}"'
            f' MPReg:Rectangle="{x - w / 2}, {y - h / 2}, {w}, {h}"/>'
            for name, (x, y, w, h) in regions
        )
        body = (
            f'<MP:RegionInfo rdf:parseType="Resource"><MPRI:Regions><rdf:Bag>{items}</rdf:Bag>'
            "</MPRI:Regions></MP:RegionInfo>"
        )
    else:
        rs, st, area = (
            ("mwg-rs", "st", "Area") if schema == "mwg" else ("acdsee-rs", "acdsee-st", "DLYArea")
        )
        items = "".join(
            f'<rdf:li><rdf:Description {rs}:Name="{name}" {rs}:Type="Face"><{rs}:{area}'
            f' {st}Area:x="{x}" {st}Area:y="{y}" {st}Area:w="{w}" {st}Area:h="{h}"/>'
            "</rdf:Description></rdf:li>"
            for name, (x, y, w, h) in regions
        )
        dimensions = size and (
            f'<{rs}:AppliedToDimensions {st}Dim:w="{size[0]}" {st}Dim:h="{size[1]}"/>'
        )
        body = (
            f'<{rs}:Regions rdf:parseType="Resource">{dimensions or ""}<{rs}:RegionList>'
            f"<rdf:Bag>{items}</rdf:Bag></{rs}:RegionList></{rs}:Regions>"
        )
    prefixes = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {prefixes}><rdf:Description>{extra}{body}'
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def format_keywords(*keywords: str) -> str:
    """Return the `extra` of `create_packet` for `keywords`."""
    items = "".join(f"<rdf:li>{keyword}</rdf:li>" for keyword in keywords)
    return f"<dc:subject><rdf:Bag>{items}</rdf:Bag></dc:subject>"


def read_visible_tags(path: Path) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the MWG names with their x, and the keywords, of the one packet that digiKam reads."""
    sidecars = [each for each in (Path(f"{path}.xmp"), path.with_suffix(".xmp")) if each.exists()]
    packet = sidecars[0].read_bytes() if sidecars else Image.open(path).info.get("xmp")
    root = ElementTree.fromstring(packet or "<empty/>")

    def find_value(item, prefix, name):
        key = f"{{{NAMESPACES[prefix]}}}{name}"
        values = (node.text if node.tag == key else node.get(key) for node in item.iter())
        return next(filter(None, values))

    regions = [
        (find_value(item, "mwg-rs", "Name"), find_value(item, "stArea", "x"))
        for item in root.iterfind(".//mwg-rs:RegionList/*/rdf:li", NAMESPACES)
    ]
    return regions, [item.text for item in root.iterfind(".//dc:subject/*/rdf:li", NAMESPACES)]
