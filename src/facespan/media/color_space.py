"""Conversion of wide-gamut and HDR pixels to the BT.709 gamut, in linear light."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from facespan.array_types import FloatArray, RGBImage
from facespan.media.pixels import Samples

# Code points of ITU-T H.273, which has none for Adobe RGB.
BT709, BT2020, DISPLAY_P3, ADOBE_RGB = 1, 9, 12, -1
GAMMA_22, SRGB, PQ, HLG = 4, 13, 16, 18
HDR_TRANSFERS = PQ, HLG
MATRICES_TO_BT709 = {
    BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    DISPLAY_P3: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
    ADOBE_RGB: [[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]],
}
_SDR_WHITE_NITS = 160  # between SDR's nominal 100 and the HDR reference white of 203
_KNEE = 0.6  # the fraction of SDR white above which highlights are compressed
_MAX_LIGHT, _MAX_INDEX = 64, 2**16 - 1  # the range of the encoding table, with SDR white at 1
_STRIP_ROWS = 32  # keeps the floating-point arrays in the CPU cache


class ColorSpace(NamedTuple):
    """The color primaries and the transfer characteristics of RGB samples."""

    primaries: int = BT709
    transfer: int = BT709

    @property
    def needs_conversion(self) -> bool:
        return self.primaries in MATRICES_TO_BT709 or self.transfer in HDR_TRANSFERS

    def convert_samples(self, samples: Samples, output_transfer: int) -> RGBImage:
        """Convert uint8 or uint16 RGB to 8-bit SDR, with the transfer `SRGB` or `BT709`."""
        is_hdr = self.transfer in HDR_TRANSFERS
        # Viewers display the other SDR transfer functions as if they were the output's.
        transfer = self.transfer if is_hdr or self.transfer == GAMMA_22 else output_transfer
        decoding_table = compute_light(transfer, np.iinfo(samples.dtype).max + 1)
        encoding_table = _compute_encoding_table(output_transfer, is_hdr)
        matrix = np.array(MATRICES_TO_BT709.get(self.primaries, np.eye(3))) / _MAX_LIGHT
        pixels = np.empty(samples.shape, np.uint8)
        for top in range(0, len(samples), _STRIP_ROWS):
            light = cv2.transform(decoding_table.take(samples[top : top + _STRIP_ROWS]), matrix)
            indices = (np.sqrt(light.clip(0, 1)) * _MAX_INDEX).astype(np.uint16)
            pixels[top : top + _STRIP_ROWS] = encoding_table.take(indices)
        return pixels


@cache
def compute_light(transfer: int, level_count: int) -> FloatArray:
    """Return the displayed light of each code, with SDR white at 1. HDR follows ITU-R BT.2100."""
    signal = np.linspace(0, 1, level_count)
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        light = 10_000 / _SDR_WHITE_NITS * ratio ** (1 / 0.1593017578125)
    elif transfer == HLG:
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = 1_000 / _SDR_WHITE_NITS * np.where(signal <= 0.5, signal**2 / 3, highlights) ** 1.2
    elif transfer == SRGB:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    else:
        light = signal ** (2.2 if transfer == GAMMA_22 else 2.4)
    return np.asarray(light, np.float32)


def encode_light(light: FloatArray, transfer: int, is_hdr: bool) -> NDArray[np.uint8]:
    """Return the 8-bit code of each value of `light`. With `is_hdr`, highlights are compressed."""
    if is_hdr:
        excess = np.maximum(light - _KNEE, 0)
        light = light - excess + excess / (1 + excess / (1 - _KNEE))
    return np.interp(light, compute_light(transfer, 256), np.arange(256)).round().astype(np.uint8)


@cache
def _compute_encoding_table(transfer: int, is_hdr: bool) -> NDArray[np.uint8]:
    """Return the codes by the square root of the light, which resolves the shadows."""
    return encode_light(_MAX_LIGHT * np.linspace(0, 1, _MAX_INDEX + 1) ** 2, transfer, is_hdr)
