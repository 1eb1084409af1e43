"""Decoding with Pillow's plugins, and with OpenCV for the samples that Pillow cannot hold."""

import io
from importlib import import_module

import cv2
import numpy as np
from PIL import Image

from facespan.media.image.formats.orientation import apply_orientation, read_orientation
from facespan.media.pixels import Samples, load_samples

_MAX_14_BIT_HIGH_BYTE = 64
_FORMATS_WITH_16_BIT_COLOR = {"PNG", "TIFF", "PPM", "JPEG2000"}


def open_with_plugin(plugin_name: str, content: bytes) -> Image.Image:
    """Return `content` opened by `plugin_name`, without the pixel limit of `Image.open`."""
    plugin = import_module(f"PIL.{plugin_name}ImagePlugin")
    image: Image.Image = getattr(plugin, f"{plugin_name}ImageFile")(io.BytesIO(content))
    return image


def decode_with_plugin(plugin_name: str, content: bytes) -> Samples:
    """Return the upright first frame of `content`, from the Pillow plugin `plugin_name`."""
    image = open_with_plugin(plugin_name, content)
    samples = load_full_depth(image, content)
    return apply_orientation(samples, read_orientation(image.info))


def load_full_depth(image: Image.Image, content: bytes) -> Samples:
    """Decode an image without losing 10, 12 or 14 bits of color that are stored in 16.

    Pillow keeps only the high byte of a color sample, so such an image comes out nearly black.
    For JPEG 2000 it rounds instead, and the brightest samples overflow to 0.

    Parameters
    ----------
    image : Image.Image
        The opened file.
    content : bytes
        The same file, which OpenCV decodes again if Pillow's result may have either fault.

    Returns
    -------
    Samples
        The samples. Only the orientation of a TIFF file is applied.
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
