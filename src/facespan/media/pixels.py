"""Conversion of decoded samples of any depth and channel count to 8-bit RGB."""

from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facespan.array_types import RGBImage
from facespan.errors import LimitError, MediaError, UsageError
from facespan.media.limits import MAX_PIXELS

Samples = NDArray[Any]
"""Gray or RGB values of any depth, with optional alpha, of shape (height, width[, channels])."""
ChannelOrder = Literal["rgb", "bgr"]
"""The order of the color channels of an array. OpenCV uses "bgr"."""

# Cameras and scanners store 10, 12 or 14 bits in 16-bit samples without declaring it.
_WHITE_LEVELS = tuple(2**bit_count - 1 for bit_count in (8, 10, 12, 14, 16))


def check_image_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise LimitError(
            f"image size {width}x{height} exceeds the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def load_samples(image: Image.Image) -> Samples:
    """Check the size of `image`, decode it and return its samples, ignoring its orientation."""
    check_image_size(*image.size)
    if not image.mode.startswith(("I", "F")):  # converting those would clip them to 255
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    return np.asarray(image)


def validate_channel_order(channel_order: str) -> None:
    if channel_order not in ("rgb", "bgr"):
        raise UsageError(f"channel_order must be 'rgb' or 'bgr', got {channel_order!r}")


def reorder_channels(samples: Samples, channel_order: ChannelOrder) -> Samples:
    """Return `samples`, whose channels are in `channel_order`, as RGB (a view) or RGBA."""
    validate_channel_order(channel_order)
    if channel_order == "rgb" or samples.shape[2:] not in ((3,), (4,)):
        return samples
    return samples[..., ::-1] if samples.shape[2] == 3 else samples[..., [2, 1, 0, 3]]


def convert_to_rgb(samples: Samples, channel_order: ChannelOrder = "rgb") -> RGBImage:
    """Scale samples to contiguous 8-bit RGB over white; raise `MediaError` for an invalid array."""
    samples = reorder_channels(samples, channel_order)
    planes = samples[..., None] if samples.ndim == 2 else samples
    if planes.ndim != 3 or not planes.size or planes.shape[2] > 4 or planes.dtype.kind not in "uif":
        raise MediaError(
            f"an image array must be numeric with shape (height, width, 3), got {samples.dtype}"
            f" with shape {samples.shape}"
        )
    check_image_size(planes.shape[1], planes.shape[0])
    color_count = 3 if planes.shape[2] >= 3 else 1
    pixels = _scale_to_uint8(planes[..., :color_count])
    if planes.shape[2] > color_count:
        alpha = _scale_to_uint8(planes[..., color_count:]).astype(np.uint16)
        pixels = (255 - ((255 - pixels) * alpha + 127) // 255).astype(np.uint8)  # over white
    if pixels.shape[2] == 3 and pixels.strides[2] < 0:  # OpenCV reverses much faster than NumPy
        return np.asarray(cv2.cvtColor(pixels[..., ::-1], cv2.COLOR_BGR2RGB), np.uint8)
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def _scale_to_uint8(values: Samples) -> RGBImage:
    if values.dtype == np.uint8:
        return values
    scaled = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    peak = float(scaled.max())
    if values.dtype.kind == "f" and peak < 2:
        white_level = 1.0
    else:
        white_level = next((level for level in _WHITE_LEVELS if peak <= level), peak)
    scaled *= 255 / white_level
    return np.asarray(scaled.round().clip(0, 255), np.uint8)
