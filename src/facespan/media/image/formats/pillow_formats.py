"""Decoding with Pillow's plugins, and with OpenCV for the samples that Pillow cannot hold."""

import io
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import cv2
import numpy as np
from PIL import Image

from facespan.media.image.formats.base import (
    ColorProfile,
    ImageFile,
    StoredHeader,
    list_xmp_packets,
)
from facespan.media.image.formats.orientation import apply_orientation, read_orientation
from facespan.media.pixels import Samples, load_samples

_EXIF_ITEM_TYPE = re.compile(rb"(?<=infe\x02.{7})Exif", re.DOTALL)
_MAX_14_BIT_HIGH_BYTE = 64
_FORMATS_WITH_16_BIT_COLOR = {"PNG", "TIFF", "PPM", "JPEG2000"}


class PillowFile(ImageFile):
    """A file whose first frame is read by the Pillow plugin `plugin_name`."""

    def __init__(self, content: bytes, plugin_name: str) -> None:
        super().__init__(content)
        self._plugin_name = plugin_name

    def open_image(self) -> Image.Image:
        """Open the file without the process-wide pixel limit of `Image.open`."""
        plugin = import_module(f"PIL.{self._plugin_name}ImagePlugin")
        file = io.BytesIO(self.content)
        image: Image.Image = getattr(plugin, f"{self._plugin_name}ImageFile")(file)
        return image

    def read_metadata(self, image: Image.Image) -> Mapping[Any, Any]:
        """Return the EXIF and XMP of the opened `image`, under the keys of `Image.info`."""
        return image.info

    def decode_samples(self) -> Samples:
        image = self.open_image()
        samples = load_full_depth(image, self.content)
        return apply_orientation(samples, read_orientation(self.read_metadata(image)))

    def read_color_profile(self) -> ColorProfile:
        return self.open_image().info.get("icc_profile")

    def read_header(self) -> StoredHeader:
        metadata = self.read_metadata(image := self.open_image())
        return StoredHeader(image.size, read_orientation(metadata), list_xmp_packets(metadata))


class AvifFile(PillowFile):
    """An AVIF file. Pillow reports the rotation of its container as an EXIF orientation."""

    def __init__(self, content: bytes) -> None:
        # libavif refuses a file with malformed EXIF, but ignores an item of unknown type.
        super().__init__(_EXIF_ITEM_TYPE.sub(b"skip", content, count=1), "Avif")

    def read_color_profile(self) -> ColorProfile:
        """Return the ICC profile, or else the code points, which Pillow does not expose."""
        nclx = self.content.partition(b"colrnclx")[2][:4]
        return super().read_color_profile() or (int.from_bytes(nclx[:2]), int.from_bytes(nclx[2:]))


def load_full_depth(image: Image.Image, content: bytes) -> Samples:
    """Decode `image`, and its `content` again if 10, 12 or 14 bits may be stored in 16.

    Pillow keeps only the high byte of a color sample, so such an image comes out nearly black.
    For JPEG 2000 it rounds instead, and the brightest samples overflow to 0. Only the orientation
    of a TIFF file is applied.
    """
    samples = load_samples(image)
    if (
        image.format in _FORMATS_WITH_16_BIT_COLOR
        and image.mode in ("RGB", "RGBA")
        and (
            samples[..., :3].max() <= _MAX_14_BIT_HIGH_BYTE
            or (image.format == "JPEG2000" and samples.min() == 0)
        )
    ):
        full_depth = decode_with_opencv(content)
        if full_depth is not None and full_depth.dtype == np.uint16:
            return full_depth
    return samples


def decode_with_opencv(content: bytes) -> Samples | None:
    """Decode `content` at its own bit depth, or return None if OpenCV cannot."""
    samples: Samples | None = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.ndim == 2 or samples.shape[2] < 3:
        return samples
    return samples[..., [2, 1, 0, 3][: samples.shape[2]]]
