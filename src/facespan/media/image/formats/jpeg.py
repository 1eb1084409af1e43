"""JPEG decoding. Only the first image of a file is read: the others are previews or gain maps.

Pillow's codec is called without its JPEG plugin, which refuses files for malformed metadata and
applies a process-wide pixel limit that is below the resolution of current phone cameras.
"""

import re
import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import cv2
import numpy as np
from PIL import Image, _imaging

from facespan.array_types import RGBImage
from facespan.errors import MediaError
from facespan.media.image.formats.orientation import (
    apply_orientation,
    is_transposed,
    map_to_stored_box,
    read_orientation,
)
from facespan.media.image.reduced_image import ReducedImage, ReductionSelector
from facespan.media.pixels import Samples, check_image_size, load_samples
from facespan.records import Box

_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_MARKERS = {0xC2, 0xCA}
_DCT_MARKERS = {0xC0, 0xC1, 0xC9, *_PROGRESSIVE_MARKERS}  # a lossless frame cannot be scaled
_REDUCTIONS = 8, 4, 2
_START_OF_SCAN, _APP1, _END_OF_IMAGE = 0xDA, 0xE1, b"\xff\xd9"
XMP_SEGMENT_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_METADATA_PREFIXES = {"exif": b"Exif\0", "xmp": XMP_SEGMENT_PREFIX}
_MAX_SEGMENT_COUNT = 100_000
_MODES_BY_COMPONENT_COUNT = {1: ("L", "L"), 3: ("RGBX", "RGB"), 4: ("CMYK", "CMYK;I")}
# The header of a progressive scan with the last bit of one component's last coefficient.
_FINAL_SCAN = re.compile(rb"\xff\xda\0\x08\x01(.)..\x3f[\0\x10]", re.DOTALL)
_MAX_MISSING_ROWS = 32  # two rows of 16-pixel coding units


class JpegHeader(NamedTuple):
    """The frame parameters, the orientation and the metadata segments before the first scan."""

    size: tuple[int, int]
    component_count: int
    frame_marker: int
    frame_offset: int
    orientation: int
    scan_offset: int
    app1_segments: list[bytes]


def decode_jpeg(content: bytes) -> Samples:
    """Decode a JPEG file, tolerating truncation that costs only its last few rows.

    Parameters
    ----------
    content : bytes
        The file content.

    Returns
    -------
    Samples
        The upright image.

    Raises
    ------
    MediaError
        If the file is truncated earlier, is not an 8-bit JPEG or exceeds `MAX_PIXELS`.
    """
    return decode_reduced_jpeg(content, lambda _: 1).pixels


def decode_reduced_jpeg(content: bytes, select_reduction: ReductionSelector) -> ReducedImage:
    """Decode like `decode_jpeg`, but with a smaller inverse DCT where that is acceptable.

    Parameters
    ----------
    content : bytes
        The file content.
    select_reduction : ReductionSelector
        Gives the upper bound of the reduction, which is 1, 2, 4 or 8.

    Returns
    -------
    ReducedImage
        The upright image.

    Raises
    ------
    MediaError
        If `decode_jpeg` would raise it.
    """
    header = read_jpeg_header(content)
    width, height = header.size
    check_image_size(width, height)
    max_reduction = select_reduction(width * height) if header.frame_marker in _DCT_MARKERS else 1
    reduction = next((factor for factor in _REDUCTIONS if factor <= max_reduction), 1)
    content = content.rstrip(b"\0")  # an interrupted copy can leave zeros in place of the rest
    samples, is_complete = _decode_scans(content, header, reduction)
    if not is_complete:
        partial_samples, _ = _decode_scans(content, header, reduction, np.zeros)
        content += _END_OF_IMAGE
        samples, is_complete = _decode_scans(content, header, reduction)
        missing_row_count = reduction * _count_different_rows(partial_samples, samples)
        if not is_complete or not _is_loss_negligible(content, header, missing_row_count):
            raise MediaError("the image is damaged or truncated: JPEG pixel data is missing")
    pixels = _convert_to_upright_rgb(samples, header)
    if reduction == 1:
        return ReducedImage.from_pixels(pixels)
    size = (height, width) if is_transposed(header.orientation) else (width, height)
    return ReducedImage(pixels, size, reduction, partial(_decode_region, content, header))


def read_jpeg_header(content: bytes) -> JpegHeader:
    """Return the header of `content`; raise `MediaError` if it has no supported scan."""
    app1_segments = []
    metadata: dict[str, bytes] = {}
    position, frame, frame_marker, frame_offset = 2, b"", 0, 0
    for _ in range(_MAX_SEGMENT_COUNT):
        if not (match := _SEGMENT_MARKER.search(content, position)):
            break
        marker, start = match[0][1], match.end()
        position = start + int.from_bytes(content[start : start + 2])
        if marker in _FRAME_MARKERS:
            frame, frame_marker, frame_offset = content[start + 2 : position], marker, start + 2
        elif marker == _APP1:
            app1_segments.append(content[start + 2 : position])
            for key, prefix in _METADATA_PREFIXES.items():
                if content.startswith(prefix, start + 2):
                    metadata.setdefault(key, app1_segments[-1])
        elif marker == _START_OF_SCAN and len(frame) >= 6:
            bit_count, height, width, component_count = struct.unpack_from(">BHHB", frame)
            if bit_count != 8 or component_count not in _MODES_BY_COMPONENT_COUNT:
                raise MediaError(
                    f"JPEG with {component_count} components of {bit_count} bits is not supported"
                )
            orientation = read_orientation(metadata)
            return JpegHeader(
                (width, height),
                component_count,
                frame_marker,
                frame_offset,
                orientation,
                match.start(),
                app1_segments,
            )
    raise MediaError("the image is damaged or truncated: the JPEG header is incomplete")


def _decode_region(content: bytes, header: JpegHeader, box: Box) -> RGBImage:
    """Decode an upright `box` of a validated file at full resolution, and no rows below it."""
    x, y, width, height = map_to_stored_box(box, header.size, header.orientation)
    # The codec stops at the height in the frame header. Chroma upsampling reads one more row.
    row_count, offset = min(y + height + 4, header.size[1]), header.frame_offset + 1
    content = b"".join([content[:offset], row_count.to_bytes(2), memoryview(content)[offset + 2 :]])
    samples, _ = _decode_scans(content, header._replace(size=(header.size[0], row_count)), 1)
    return _convert_to_upright_rgb(samples[y : y + height, x : x + width], header)


def _decode_scans(
    content: bytes, header: JpegHeader, reduction: int, allocate: Callable[..., Samples] = np.empty
) -> tuple[Samples, bool]:
    """Return the samples, and whether the codec reached the end. Undecoded rows are not written."""
    mode, raw_mode = _MODES_BY_COMPONENT_COUNT[header.component_count]
    width, height = (-(-side // reduction) for side in header.size)
    # Decoding into an array avoids two copies, which Pillow makes while it holds the GIL.
    samples = allocate((height, width, len(mode)), np.uint8)
    image = Image.frombuffer(mode, (width, height), samples, "raw", mode, 0, 1)
    decoder = _imaging.jpeg_decoder(mode, raw_mode, "", reduction)
    decoder.setimage(image.im, (0, 0, width, height))
    consumed_count, error_code = decoder.decode(content)
    return samples, consumed_count < 0 and not error_code


def _convert_to_upright_rgb(samples: Samples, header: JpegHeader) -> RGBImage:
    samples = apply_orientation(samples, header.orientation)  # fastest with 4 channels
    if header.component_count == 4:
        return load_samples(Image.frombytes("CMYK", samples.shape[1::-1], samples.tobytes()))
    code = cv2.COLOR_RGBA2RGB if header.component_count == 3 else cv2.COLOR_GRAY2RGB
    return cast(RGBImage, cv2.cvtColor(samples, code))


def _count_different_rows(a: Samples, b: Samples) -> int:
    return int((a != b).any(axis=(1, 2)).sum())


def _is_loss_negligible(content: bytes, header: JpegHeader, missing_row_count: int) -> bool:
    if header.frame_marker in _PROGRESSIVE_MARKERS:  # a truncated final scan loses only one bit
        refined_components = set(_FINAL_SCAN.findall(content, header.scan_offset))
        return len(refined_components) >= header.component_count
    height = header.size[1]
    return missing_row_count <= min(max(_MAX_MISSING_ROWS, height // 50), height // 4)
