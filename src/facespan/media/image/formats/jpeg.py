"""JPEG files. Only the first image of a file is read: the others are previews or gain maps.

`Image.frombytes` runs Pillow's decoder without its JPEG plugin. The plugin refuses files for
malformed metadata, applies a process-wide pixel limit that is below the resolution of current phone
cameras, and imports modules that add 15 ms to the start of a command.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import cv2
import numpy as np
from PIL import Image

from facespan.array_types import RGBImage
from facespan.errors import MediaError
from facespan.media.image.formats.base import ColorProfile, ImageFile, StoredHeader
from facespan.media.image.formats.orientation import (
    apply_orientation,
    map_to_stored_box,
    orient_size,
    read_orientation,
)
from facespan.media.image.reduced_image import ReducedImage, ReductionSelector
from facespan.media.pixels import Samples, check_image_size, load_samples
from facespan.records import Box

FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
APP1_MARKER = 0xE1  # EXIF or XMP

_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_PROGRESSIVE_MARKERS = {0xC2, 0xCA}
_DCT_MARKERS = {0xC0, 0xC1, 0xC9, *_PROGRESSIVE_MARKERS}  # a lossless frame cannot be scaled
_START_OF_SCAN, _END_OF_IMAGE = 0xDA, b"\xff\xd9"
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_ICC_PREFIX = b"ICC_PROFILE\0"
_ADOBE_RGB_INDEX = b"\x04\0\0\0R03\0", b"\0\0\0\x04R03\0"  # EXIF's InteroperabilityIndex
_MAX_SEGMENT_COUNT = 100_000
_MODES_BY_COMPONENT_COUNT = {1: ("L", "L"), 3: ("RGBX", "RGB"), 4: ("CMYK", "CMYK;I")}
# The header of a progressive scan with the last bit of one component's last coefficient.
_FINAL_SCAN = re.compile(rb"\xff\xda\0\x08\x01(.)..\x3f[\0\x10]", re.DOTALL)
_SAMPLING_FACTORS_420 = b"\x22\x11\x11"
_MAX_MISSING_ROWS = 32  # two rows of 16-pixel coding units


def iterate_segments(content: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield the marker, payload offset and payload of each segment, through the first scan's."""
    position = 2
    for _ in range(_MAX_SEGMENT_COUNT):
        if not (match := _SEGMENT_MARKER.search(content, position)):
            break
        marker, start = match[0][1], match.end()
        position = start + int.from_bytes(content[start : start + 2])
        yield marker, start + 2, content[start + 2 : position]
        if marker == _START_OF_SCAN:
            break


class JpegFile(ImageFile):
    """An 8-bit JPEG file. Truncation is tolerated if it costs only the last few rows."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content.rstrip(b"\0"))  # an interrupted copy can end with zeros
        self._app1_segments, frame, marker = [], b"", 0
        for marker, offset, payload in iterate_segments(content):
            if marker in FRAME_MARKERS:
                frame, self._frame_marker, self._frame_offset = payload, marker, offset
            elif marker == APP1_MARKER:
                self._app1_segments.append(payload)
        if marker != _START_OF_SCAN or len(frame) < 6:
            raise MediaError("the image is damaged or truncated: the JPEG header is incomplete")
        bit_count, height, width = struct.unpack_from(">BHH", frame)
        self._component_count = count = frame[5]
        if bit_count != 8 or count not in _MODES_BY_COMPONENT_COUNT:
            raise MediaError(f"JPEG with {count} components of {bit_count} bits is not supported")
        self._size = width, height
        self._has_half_size_chroma = frame[7::3] == _SAMPLING_FACTORS_420
        exif, xmp = (b"".join(self._find_segments(key)[:1]) for key in (b"Exif\0", _XMP_PREFIX))
        self._orientation = read_orientation({"exif": exif, "xmp": xmp})

    def decode_samples(self) -> RGBImage:
        return self.decode_reduced(lambda _: 1).pixels

    def decode_reduced(self, select_reduction: ReductionSelector) -> ReducedImage:
        """Decode with a smaller inverse DCT, for a reduction of 1, 2, 4 or 8."""
        width, height = self._size
        limit = select_reduction(width * height) if self._frame_marker in _DCT_MARKERS else 1
        reduction = next((factor for factor in (8, 4, 2) if factor <= limit), 1)
        samples = self._decode_stored_samples(reduction)
        pixels = self._convert_to_upright_rgb(samples)
        if reduction == 1:
            return ReducedImage.from_pixels(pixels)
        size = orient_size(self._size, self._orientation)
        half = samples if reduction == 2 and self._has_half_size_chroma else None
        return ReducedImage(pixels, size, reduction, partial(self._decode_regions, half=half))

    def read_header(self) -> StoredHeader:
        """Return the header, with the extended XMP packets after those that refer to them."""
        packets, chunks_by_guid = self._find_segments(_XMP_PREFIX), defaultdict(list)
        for body in self._find_segments(_EXTENDED_XMP_PREFIX):
            # A 32-byte GUID, the total length, then the big-endian offset, which sorts the chunks.
            chunks_by_guid[body[:32]].append((body[36:40], body[40:]))
        extended_packets = [
            b"".join(data for _, data in sorted(chunks))
            for guid, chunks in chunks_by_guid.items()
            if any(guid in packet for packet in packets)
        ]
        return StoredHeader(self._size, self._orientation, packets + extended_packets)

    def decode_cmyk(self) -> Image.Image | None:
        if self._component_count != 4:
            return None
        samples = apply_orientation(self._decode_stored_samples(1), self._orientation)
        return Image.frombytes("CMYK", samples.shape[1::-1], samples.tobytes())

    def read_color_profile(self) -> ColorProfile:
        """Return the ICC profile, or Adobe RGB if EXIF declares it, as cameras do."""
        from facespan.media.color_space import ADOBE_RGB, GAMMA_22

        payloads = (payload for *_, payload in iterate_segments(self.content))
        # The prefix is followed by a sequence number and the chunk count.
        if chunks := sorted(each for each in payloads if each.startswith(_ICC_PREFIX)):
            return b"".join(chunk[len(_ICC_PREFIX) + 2 :] for chunk in chunks)
        exif = b"".join(self._find_segments(b"Exif\0"))
        return (ADOBE_RGB, GAMMA_22) if any(each in exif for each in _ADOBE_RGB_INDEX) else None

    def _decode_stored_samples(self, reduction: int) -> Samples:
        check_image_size(*self._size)
        samples = self._decode_rows(self._size[1], reduction)
        if samples is None and self._is_nearly_complete():
            self.content += _END_OF_IMAGE
            samples = self._decode_rows(self._size[1], reduction)
        if samples is None:
            raise MediaError("the image is damaged or truncated: JPEG pixel data is missing")
        return samples

    def list_metadata_blocks(self) -> list[bytes]:
        return self._app1_segments

    def _find_segments(self, prefix: bytes) -> list[bytes]:
        return [each[len(prefix) :] for each in self._app1_segments if each.startswith(prefix)]

    def _is_nearly_complete(self) -> bool:
        if self._frame_marker in _PROGRESSIVE_MARKERS:  # a truncated final scan loses only one bit
            refined_components = set(_FINAL_SCAN.findall(self.content, self._frame_offset))
            return len(refined_components) >= self._component_count
        height = self._size[1]
        row_count = height - min(max(_MAX_MISSING_ROWS, height // 50), height // 4)
        return self._decode_rows(row_count, 1) is not None

    def _decode_regions(self, boxes: Sequence[Box], half: Samples | None) -> list[RGBImage]:
        """Decode upright `boxes` at full resolution, and no rows below them.

        `half` holds the stored samples at half size, if they have all of the file's chroma. Only
        the luma is then decoded, which takes half the time.
        """
        stored = [map_to_stored_box(box, self._size, self._orientation) for box in boxes]
        # Chroma upsampling reads one more row.
        row_count = min(max(box.y + box.height for box in stored) + 4, self._size[1])
        samples = self._decode_rows(row_count, 1, is_luma=half is not None)
        if samples is None:  # the same data was decoded before
            raise MemoryError
        regions = []
        for box in stored:
            region = samples[box.y : box.y + box.height, box.x : box.x + box.width]
            region = region if half is None else _add_chroma(region, box, half)
            regions.append(self._convert_to_upright_rgb(region))
        return regions

    def _decode_rows(self, row_count: int, reduction: int, is_luma: bool = False) -> Samples | None:
        """Decode the first stored rows, or return None if their data is missing or invalid."""
        content = self.content
        if row_count < self._size[1]:  # the decoder stops at the height in the frame header
            view, offset = memoryview(content), self._frame_offset + 1
            content = b"".join([view[:offset], row_count.to_bytes(2), view[offset + 2 :]])
        mode, raw_mode = _MODES_BY_COMPONENT_COUNT[1 if is_luma else self._component_count]
        width, height = -(-self._size[0] // reduction), -(-row_count // reduction)
        # Decoding into an array avoids two copies, which Pillow makes while it holds the GIL.
        samples = np.empty((height, width, len(mode)), np.uint8)
        image = Image.frombuffer(mode, (width, height), samples, "raw", mode, 0, 1)
        storage = image.im
        try:
            image.frombytes(content, "jpeg", raw_mode, "", reduction)
        except ValueError:
            return None
        # A version of Pillow that maps the array read-only may copy it before the write.
        return samples if image.im is storage else np.asarray(image).reshape(samples.shape)

    def _convert_to_upright_rgb(self, samples: Samples) -> RGBImage:
        samples = apply_orientation(samples, self._orientation)  # fastest with 4 channels
        if self._component_count == 4:
            return load_samples(Image.frombytes("CMYK", samples.shape[1::-1], samples.tobytes()))
        code = cv2.COLOR_RGBA2RGB if self._component_count == 3 else cv2.COLOR_GRAY2RGB
        return cast(RGBImage, cv2.cvtColor(samples, code))


def _add_chroma(luma: Samples, box: Box, half: Samples) -> Samples:
    """Return RGBX samples from the `luma` of `box`, and the chroma of the image at half size."""
    left, top = max(box.x // 2 - 1, 0), max(box.y // 2 - 1, 0)
    source = half[top : (box.y + box.height) // 2 + 2, left : (box.x + box.width) // 2 + 2]
    enlarged = cv2.resize(cv2.cvtColor(source, cv2.COLOR_RGB2YCrCb), None, fx=2, fy=2)
    region = enlarged[box.y - 2 * top :, box.x - 2 * left :][: box.height, : box.width]
    region[..., :1] = luma
    return cv2.cvtColor(cv2.cvtColor(region, cv2.COLOR_YCrCb2RGB), cv2.COLOR_RGB2RGBA)
