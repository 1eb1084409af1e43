"""Capture dates from EXIF, XMP and video containers, as ISO 8601 text in the camera's local time.

EXIF and XMP are found by their signatures, which serves every container and needs no XML parser.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

from facespan.errors import MediaError
from facespan.media.image.decoding import open_image, translate_decoder_errors
from facespan.media.image.formats import IMAGE_SIGNATURE

_HEAD_BYTES = 1 << 17
_MAX_TIFF_HEADER_COUNT, _MAX_TIFF_ENTRY_COUNT = 16, 1000
_TIFF_HEADER = re.compile(rb"II[*+U]\0|MM\0[*+]|IIR[OS]|MMOR")
_EXIF_DIRECTORY_TAG, _ORIGINAL_TAG, _DIGITIZED_TAG = 0x8769, 0x9003, 0x9004
_XMP_VALUE = rb"""(?:\s*=\s*["']|(?:\s[^<>]{0,200})?>)\s*(\d[^<"']{3,40})"""
_DATE_PATTERN = re.compile(
    r"\s*((?:1[89]|2[01])\d\d)(?:[-:/.]?(\d\d)(?:[-:/.]?(\d\d)(?:[T ](\d\d):(\d\d):?(\d\d)?)?)?)?",
    re.ASCII,
)
_EPOCHS = "1904-01-01T00:00:00", "1970-01-01T00:00:00"
_LOCAL_DATE_KEYS = "com.apple.quicktime.creationdate", "date_recorded"
# A clock that was never set starts at an epoch, and FFmpeg can shift QuickTime's to 2036.
_EPOCH_PREFIXES = "1904-01-01", "1969-12-31", "1970-01-01", "2001-01-01T00:00:00", "2036-01-01"


def read_capture_date(content: Path | bytes, sidecars: Sequence[bytes] = ()) -> str | None:
    """Return the date of a file, with the precision of its metadata; None if it has none.

    The time of the scene outranks that of its digitization, and then a sidecar outranks the file.
    """
    blocks, container_dates = _read_metadata(content)
    sidecars = [packet.replace(b"\0", b"") for packet in sidecars]  # UTF-16 becomes ASCII

    def iterate_values() -> Iterator[str]:
        for tag, names in (
            (_ORIGINAL_TAG, (b"DateTimeOriginal", b"DateCreated")),
            (_DIGITIZED_TAG, (b"CreateDate", b"DateTimeDigitized")),
        ):
            yield from _iterate_xmp_values(sidecars, names)
            yield from (value for block in blocks for value in _iterate_exif_values(block, tag))
            if tag == _DIGITIZED_TAG:
                yield from container_dates
            yield from _iterate_xmp_values(blocks, names)

    return next(filter(None, map(_normalize_date, iterate_values())), None)


def _read_metadata(content: Path | bytes) -> tuple[Sequence[bytes], Sequence[str]]:
    """Return the bytes that can contain EXIF or XMP, and the dates of a video's container."""
    with suppress(MediaError), translate_decoder_errors():
        head = content
        if isinstance(content, Path):
            with content.open("rb") as file:
                head = file.read(_HEAD_BYTES)
        assert isinstance(head, bytes)
        if not IMAGE_SIGNATURE.match(head):
            return _read_video_metadata(content)
        if head.startswith(b"\xff\xd8"):
            with suppress(MediaError):  # the metadata of most JPEG files ends within `head`
                return open_image(head).list_metadata_blocks(), ()
        return open_image(content).list_metadata_blocks(), ()
    return (), ()


def _iterate_xmp_values(blocks: Sequence[bytes], names: Sequence[bytes]) -> Iterator[str]:
    for block in blocks:
        for name in names:
            for match in re.finditer(b":" + name + _XMP_VALUE, block):
                yield match[1].decode("latin-1")


def _iterate_exif_values(block: bytes, tag: int) -> Iterator[str]:
    for header in islice(_TIFF_HEADER.finditer(block), _MAX_TIFF_HEADER_COUNT):
        tiff = memoryview(block)[header.start() :]
        order, is_big = "<" if header[0].startswith(b"II") else ">", b"+" in header[0]
        offset_code, count_code = ("Q", "Q") if is_big else ("I", "H")
        codes = order + count_code, f"{order}HH2{offset_code}"
        with suppress(struct.error, OverflowError):
            [offset] = struct.unpack_from(order + offset_code, tiff, 8 if is_big else 4)
            entries = _read_entries(tiff, offset, *codes)
            if tag not in entries and (offset := entries.get(_EXIF_DIRECTORY_TAG)):
                entries = _read_entries(tiff, offset, *codes)
            if offset := entries.get(tag):
                yield bytes(tiff[offset : offset + 19]).decode("latin-1")


def _read_entries(
    tiff: memoryview, offset: int, count_code: str, entry_code: str
) -> dict[int, int]:
    """Return the value or offset field of each tag of the directory at `offset`."""
    count = min(struct.unpack_from(count_code, tiff, offset)[0], _MAX_TIFF_ENTRY_COUNT)
    start, size = offset + struct.calcsize(count_code), struct.calcsize(entry_code)
    entries = (struct.unpack_from(entry_code, tiff, start + size * row) for row in range(count))
    return {tag: value for tag, _, _, value in entries}


def _normalize_date(text: str) -> str | None:
    """Return the longest valid prefix of a date. Programs write zeros for its unknown parts."""
    if not (match := _DATE_PATTERN.match(text)):
        return None
    year, month, day, hour, minute, second = match.groups()
    full = f"{year}-{month}-{day}T{hour}:{minute}:{second or '00'}"
    if full in _EPOCHS:
        return None
    for candidate in full, f"{year}-{month}-{day}", f"{year}-{month}":
        with suppress(ValueError):
            datetime.fromisoformat(candidate if len(candidate) > 7 else f"{candidate}-01")
            return candidate
    return year


def _read_video_metadata(content: Path | bytes) -> tuple[list[bytes], list[str]]:
    """Return the XMP packets and the unparsed dates, those in local time first."""
    from facespan.media.video.container import open_video

    with open_video(content, header_only=True) as container:
        sources = *(stream.metadata for stream in container.streams.video), container.metadata
        tags = {key.lower(): value for source in sources for key, value in source.items()}
    created = tags.get("creation_time", "").partition(";")[0]  # FFmpeg joins repeated tags
    with suppress(KeyError, ValueError, OverflowError):  # without an offset, it is left as written
        zone = datetime.strptime(tags["com.samsung.android.utc_offset"], "%z").tzinfo
        created = datetime.fromisoformat(created).astimezone(zone).isoformat()
    # `date` has the local time of a camera, but only the year of a published work.
    dates = sorted([tags.get("date", ""), created], key=lambda date: "T" not in date)
    dates = [*(tags.get(key, "") for key in _LOCAL_DATE_KEYS), *dates]
    return [tags.get("xmp", "").encode()], [x for x in dates if not x.startswith(_EPOCH_PREFIXES)]
