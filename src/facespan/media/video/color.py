"""Conversion of decoded frames to 8-bit SDR RGB, including the cases that swscale rejects."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter
from numpy.typing import NDArray

from facespan.media import color_space
from facespan.media.color_space import ColorSpace

# Matrix coefficients, numbered as in ITU-T H.273.
_BT709, _BT601, _YCGCO, _BT2020 = 1, 5, 8, 9
_SWSCALE_MATRICES = _BT709, 4, _BT601, 6, 7, _BT2020
_YCGCO_TO_RGB = np.array([[1, -1, 1, 0], [1, 1, 0, -128], [1, -1, -1, 256]], np.float32)


class _ThreadReformatters(threading.local):
    """Per-thread reformatters, reused because creating one costs twenty conversions."""

    def __init__(self) -> None:
        self.reformat = VideoReformatter().reformat
        self.reformat_preview = VideoReformatter().reformat
        self.reformat_thumbnail = VideoReformatter().reformat


reformatters = _ThreadReformatters()


@dataclass(frozen=True)
class ColorConversion:
    """The steps that a frame needs in addition to the conversion by swscale.

    Recognition approximates the conversion from `space`. Copies set `is_exact`, which is slower.
    """

    is_ycgco: bool = False
    space: ColorSpace = field(default_factory=ColorSpace)
    is_exact: bool = False

    @classmethod
    def extract_from_frame(cls, frame: av.VideoFrame) -> ColorConversion:
        """Read the color tags of `frame`, and overwrite them with tags that swscale accepts."""
        is_yuv = not frame.format.is_rgb and len(frame.format.components) >= 3
        space = ColorSpace(frame.color_primaries, frame.color_trc)
        conversion = cls(is_yuv and frame.colorspace == _YCGCO, space)
        if not frame.format.is_rgb and frame.colorspace not in _SWSCALE_MATRICES:
            # Players assume BT.709 for high-definition frames with an unspecified matrix.
            default_matrix = _BT709 if frame.height >= 720 else _BT601
            frame.colorspace = _BT2020 if space.primaries == color_space.BT2020 else default_matrix
        frame.color_trc, frame.color_primaries = ColorTrc.UNSPECIFIED, ColorPrimaries.UNSPECIFIED
        return conversion

    def convert_to_rgb(self, frame: av.VideoFrame, size: tuple[int, int]) -> cv2.typing.MatLike:
        """Convert a frame from `extract_from_frame` to BT.709 RGB of `size` (width, height)."""
        pixels: cv2.typing.MatLike
        is_exact = self.is_exact and self.space.needs_conversion
        if self.is_ycgco:
            planes = reformatters.reformat(
                frame, *size, "yuv444p", dst_color_range=ColorRange.JPEG, threads=1
            )
            pixels = cv2.transform(cv2.merge(list(planes.to_ndarray())), _YCGCO_TO_RGB)
        else:
            pixel_format = "rgb48le" if is_exact else "rgb24"  # 8 bits of HDR show banding
            pixels = reformatters.reformat(frame, *size, pixel_format, threads=1).to_ndarray()
        if is_exact:
            return self.space.convert_samples(pixels, color_space.BT709)
        if self.space.transfer in color_space.HDR_TRANSFERS:
            pixels = cv2.LUT(pixels, _compute_tone_curve(self.space.transfer))
        if self.space.primaries == color_space.BT2020:
            # On gamma-encoded values, the matrix is exact to first order around gray.
            matrix = color_space.MATRICES_TO_BT709[color_space.BT2020]
            pixels = cv2.transform(pixels, np.array(matrix, np.float32))
        return pixels


@cache
def _compute_tone_curve(transfer: int) -> NDArray[np.uint8]:
    """Return the SDR code of each 8-bit HDR code."""
    light = color_space.compute_light(transfer, 256)
    return color_space.encode_light(light, color_space.BT709, is_hdr=True)
