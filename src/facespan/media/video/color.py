"""Conversion of decoded frames to 8-bit SDR RGB, including the cases that swscale rejects."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter
from numpy.typing import NDArray

# Matrix coefficients, numbered as in ITU-T H.273.
_BT709, _BT601, _YCGCO, _BT2020 = 1, 5, 8, 9
_SWSCALE_MATRICES = _BT709, 4, _BT601, 6, 7, _BT2020
_YCGCO_TO_RGB = np.array([[1, -1, 1, 0], [1, 1, 0, -128], [1, -1, -1, 256]], np.float32)
_BT2020_TO_BT709 = np.array(  # ITU-R BT.2407
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_HDR_TRANSFERS = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
_SDR_WHITE_NITS = 160  # between SDR's nominal 100 and the HDR reference white of 203
_KNEE = 0.6  # the fraction of SDR white above which highlights are compressed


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

    `hdr_transfer` is the transfer function to tone-map from, PQ or HLG. A wide gamut is BT.2020.
    """

    is_ycgco: bool = False
    hdr_transfer: int | None = None
    is_wide_gamut: bool = False

    @classmethod
    def extract_from_frame(cls, frame: av.VideoFrame) -> ColorConversion:
        """Read the color tags of `frame`, and overwrite them with tags that swscale accepts."""
        is_yuv = not frame.format.is_rgb and len(frame.format.components) >= 3
        conversion = cls(
            is_yuv and frame.colorspace == _YCGCO,
            frame.color_trc if frame.color_trc in _HDR_TRANSFERS else None,
            frame.color_primaries == ColorPrimaries.BT2020,
        )
        if not frame.format.is_rgb and frame.colorspace not in _SWSCALE_MATRICES:
            # Players assume BT.709 for high-definition frames with an unspecified matrix.
            default_matrix = _BT709 if frame.height >= 720 else _BT601
            frame.colorspace = _BT2020 if conversion.is_wide_gamut else default_matrix
        frame.color_trc, frame.color_primaries = ColorTrc.UNSPECIFIED, ColorPrimaries.UNSPECIFIED
        return conversion

    def convert_to_rgb(self, frame: av.VideoFrame, size: tuple[int, int]) -> cv2.typing.MatLike:
        """Convert a frame from `extract_from_frame` to BT.709 RGB of `size` (width, height)."""
        pixels: cv2.typing.MatLike
        if self.is_ycgco:
            planes = reformatters.reformat(
                frame, *size, "yuv444p", dst_color_range=ColorRange.JPEG, threads=1
            )
            pixels = cv2.transform(cv2.merge(list(planes.to_ndarray())), _YCGCO_TO_RGB)
        else:
            pixels = reformatters.reformat(frame, *size, "rgb24", threads=1).to_ndarray()
        if self.hdr_transfer:
            pixels = cv2.LUT(pixels, _compute_tone_curve(self.hdr_transfer))
        if self.is_wide_gamut:
            # On gamma-encoded values, the matrix is exact to first order around gray.
            pixels = cv2.transform(pixels, _BT2020_TO_BT709)
        return pixels


@cache
def _compute_tone_curve(transfer: int) -> NDArray[np.uint8]:
    """Return the SDR code of each 8-bit HDR code, with the constants of ITU-R BT.2100."""
    signal = np.linspace(0, 1, 256)
    if transfer == ColorTrc.SMPTE2084:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1_000 * np.where(signal <= 0.5, signal**2 / 3, highlights) ** 1.2
    linear = nits / _SDR_WHITE_NITS
    excess = np.maximum(linear - _KNEE, 0)
    compressed = linear - excess + excess / (1 + excess / (1 - _KNEE))
    return np.asarray(np.round(255 * compressed ** (1 / 2.4)), np.uint8)
