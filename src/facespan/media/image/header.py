"""The size, orientation and embedded XMP packets of an image file."""

from dataclasses import dataclass
from pathlib import Path

from facespan.errors import MediaError
from facespan.media.image.decoding import open_image, translate_decoder_errors
from facespan.media.image.formats.orientation import orient_size


@dataclass(frozen=True)
class ImageHeader:
    """The upright width and height, the EXIF orientation from 1 to 8, and the unparsed XMP."""

    size: tuple[int, int]
    orientation: int = 1
    xmp_packets: tuple[bytes, ...] = ()

    @property
    def stored_size(self) -> tuple[int, int]:
        """The width and height before `orientation` is applied."""
        return orient_size(self.size, self.orientation)


def read_image_header(path: Path) -> ImageHeader:
    """Read the header of the first page; raise `MediaError` if `read_image` cannot open it."""
    with translate_decoder_errors():
        stored_size, tag, packets = open_image(path).read_header()
    orientation = tag if 1 <= tag <= 8 else 1
    size = orient_size(stored_size, orientation)
    if min(size) < 1:
        raise MediaError(f"the image is damaged: its size is {size[0]}x{size[1]}")
    return ImageHeader(size, orientation, tuple(p for p in packets if p.strip(b"\0 \t\r\n")))
