"""The interface of an image format."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from PIL import Image

from facespan.media.image.reduced_image import ReducedImage, ReductionSelector
from facespan.media.pixels import Samples, convert_to_rgb

ColorProfile = bytes | tuple[int, int] | None
"""An ICC profile, or the primaries and transfer characteristics as numbered in ITU-T H.273."""


class StoredHeader(NamedTuple):
    """The width and height before `orientation`, an unvalidated EXIF value, is applied."""

    size: tuple[int, int]
    orientation: int = 1
    xmp_packets: Sequence[bytes] = ()


class ImageFile(ABC):
    """The content of a file in one format. Corrupt content can raise any exception type."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    @abstractmethod
    def decode_samples(self) -> Samples:
        """Return the upright samples of the first page or frame."""

    def decode_reduced(self, select_reduction: ReductionSelector) -> ReducedImage:
        """Decode to RGB, at a lower resolution if the format makes that faster."""
        return ReducedImage.from_pixels(convert_to_rgb(self.decode_samples()))

    def decode_cmyk(self) -> Image.Image | None:
        """Return the upright image if it is stored as CMYK."""
        return None

    def read_color_profile(self) -> ColorProfile:
        """Return the color profile, which `decode_samples` does not apply."""
        return None

    def list_pages(self) -> Sequence["ImageFile"]:
        """Return at least one page. The pages must not be decoded concurrently."""
        return [self]

    def list_metadata_blocks(self) -> Sequence[bytes]:
        """Return bytes in which all EXIF and XMP of the file occur uncompressed."""
        return [self.content]

    @abstractmethod
    def read_header(self) -> StoredHeader:
        """Return the header of the first page."""


def list_xmp_packets(metadata: Mapping[Any, Any]) -> list[bytes]:
    """Return the XMP of `metadata`, which has the keys of Pillow's `Image.info`."""
    if profile := metadata.get("Raw profile type xmp"):  # ImageMagick's hexadecimal PNG text
        with suppress(ValueError):
            return [bytes.fromhex(profile.split("\n", 3)[-1])]
    packet = metadata.get("xmp") or b""
    return [packet.encode("latin-1") if isinstance(packet, str) else bytes(packet)]
