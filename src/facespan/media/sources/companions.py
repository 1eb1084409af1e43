"""Files that duplicate an adjacent still image: raw files and the clips of motion photos.

A name only makes a file a candidate, because cameras reuse names such as `IMG_0001`. Metadata is
compared first, since every scan of a directory repeats the test, and then the pictures.
"""

import os
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from facespan.array_types import FloatArray, RGBImage
from facespan.batching import group_values
from facespan.errors import MediaError
from facespan.media.image.decoding import list_reduced_pages
from facespan.media.iso_boxes import read_box

RAW_SUFFIXES = frozenset(
    f".{suffix}"
    for suffixes in (
        "dng cr2 cr3 crw nef nrw arw sr2 srf orf raf rw2 rwl pef srw",
        "3fr fff iiq erf kdc dcr mef mos mrw x3f",
    )
    for suffix in suffixes.split()
)
_STILL_SUFFIXES = {".jpg", ".jpeg", ".heic", ".heif", ".hif"}
# Google Takeout names the clip of PXL_1.MP.jpg PXL_1.MP, and that of MVIMG_1.jpg MVIMG_1.
_CLIP_SUFFIX = re.compile(r"(\.mov|\.mp4|\.m[pv](~\d+)?)?")
# The parts of a name that can differ within a pair, as in PXL_1.RAW-01.COVER.jpg.
_NAME_VARIANT = re.compile(r"\.raw-\d+\..*|\.m[pv](~\d+)?\b")
_DUPLICATE_COUNTER = re.compile(r"\(\d+\)$")  # the clip of IMG_1.HEIC can be IMG_1(1).MP4
_CAMERA_NUMBER = re.compile(r"\d{4}")
_LIVE_PHOTO_KEY = b"com.apple.quicktime.content.identifier"
_UUID = re.compile(rb"-[\dA-F]{4}-[\dA-F]{4}-[\dA-F]{4}-[\dA-F]{12}")  # without its first group
_EXIF_TIME = re.compile(rb":(?<=([12]\d{3}):)(\d\d):(\d\d) (\d\d):(\d\d):(\d\d)")
_QUICKTIME_EPOCH = datetime(1904, 1, 1)
_MAX_CLIP_SECONDS = 4
_TIME_ZONE_STEP_SECONDS, _MAX_TIME_ZONE_SECONDS = 15 * 60, 14 * 3600
_METADATA_BYTES, _MAX_MOVIE_HEADER_BYTES = 64 << 10, 256 << 10
_MAX_FRAME_COUNT = 240
_MIN_CORRELATION = 0.95  # portraits of different people before one wall reach 0.93


def find_companions(files: Sequence[os.DirEntry[str]]) -> set[str]:
    """Return the paths of those `files`, of one directory, that duplicate a still among them."""
    names = {file: split_companion_name(file.name) for file in files}
    stills_by_stem = group_values(
        (stem, file) for file, (stem, suffix) in names.items() if suffix in _STILL_SUFFIXES
    )
    return {
        file.path
        for file, (stem, suffix) in names.items()
        for still_stem in {stem, _DUPLICATE_COUNTER.sub("", stem)}
        for still in stills_by_stem.get(still_stem, ())
        if (suffix in RAW_SUFFIXES and is_raw_of_still(Path(file), Path(still)))
        or (_CLIP_SUFFIX.fullmatch(suffix) and _is_clip_of_still(Path(file), Path(still)))
    }


def is_raw_of_still(raw_path: Path, still_path: Path) -> bool:
    """Return whether a raw file has the capture time or the picture of a JPEG or HEIC file."""
    raw_time = still_time = None
    try:
        raw_time = _find_capture_time(_read_metadata_bytes(raw_path))
        still_time = _find_capture_time(_read_metadata_bytes(still_path))
        if raw_time and raw_time == still_time:
            return True
        return _shows_still([_decode_reduced(raw_path)], still_path)
    except (OSError, MediaError) as error:
        # Without a decoder, only different capture times contradict the name.
        is_unsupported = getattr(error, "reason_code", None) == "missing_extra"
        return is_unsupported and not (raw_time and still_time)


def _is_clip_of_still(clip_path: Path, still_path: Path) -> bool:
    with suppress(OSError, MediaError, struct.error, IndexError, OverflowError):
        if not clip_path.is_file():  # opening a FIFO would block indefinitely
            return False
        with clip_path.open("rb") as file:
            movie_header = read_box(file, {b"moov"}, _MAX_MOVIE_HEADER_BYTES)
        fields = movie_header.partition(b"mvhd")[2]
        seconds, timescale, duration = struct.unpack_from(
            ">4xQ8xIQ" if fields[0] else ">4xI4xII", fields
        )
        is_live_photo = _LIVE_PHOTO_KEY in movie_header
        if not is_live_photo and not 0 < duration <= _MAX_CLIP_SECONDS * timescale:
            return False
        metadata = _read_metadata_bytes(still_path)
        if is_live_photo and any(uuid in metadata for uuid in _UUID.findall(movie_header)):
            return True
        if _is_same_moment(_QUICKTIME_EPOCH + timedelta(seconds=seconds), metadata):
            return True
        # Under another name than a camera's, the still may be the poster of a short video.
        is_from_camera = clip_path.suffix.lower() == ".mov" or _CAMERA_NUMBER.search(clip_path.name)
        if is_live_photo or is_from_camera:
            return _shows_still(_iterate_frames(clip_path), still_path)
    return False


def split_companion_name(name: str) -> tuple[str, str]:
    """Return the lowercase stem that companions share, and the lowercase suffix."""
    stem, suffix = os.path.splitext(name.lower())  # noqa: PTH122 - faster than pathlib
    return _NAME_VARIANT.sub("", stem), suffix


def _read_metadata_bytes(path: Path) -> bytes:
    """Read the start of a file, and its end if the start has no EXIF, as in some HEIC files."""
    if not path.is_file():
        raise OSError("not a regular file")
    with path.open("rb") as file:
        content = file.read(_METADATA_BYTES)
        if not _EXIF_TIME.search(content):
            file.seek(max(file.seek(0, os.SEEK_END) - _METADATA_BYTES, len(content)))
            content += file.read()
    return content


def _find_capture_time(metadata: bytes) -> datetime | None:
    """Return the earliest EXIF time, which is the same text in every image and raw format."""
    with suppress(ValueError):  # there is none, or it is invalid
        year, month, day, hour, minute, second = map(int, min(_EXIF_TIME.findall(metadata)))
        return datetime(year, month, day, hour, minute, second)
    return None


def _is_same_moment(clip_time: datetime, still_metadata: bytes) -> bool:
    """Compare the UTC time of a clip with the local time of a still, in any time zone."""
    if (still_time := _find_capture_time(still_metadata)) is None:
        return False
    offset = abs((still_time - clip_time).total_seconds()) + _MAX_CLIP_SECONDS
    error = offset % _TIME_ZONE_STEP_SECONDS - _MAX_CLIP_SECONDS
    return error <= _MAX_CLIP_SECONDS and offset < _MAX_TIME_ZONE_SECONDS + _TIME_ZONE_STEP_SECONDS


def _shows_still(pictures: Iterable[RGBImage], still_path: Path) -> bool:
    still = _create_thumbnail(_decode_reduced(still_path))
    return any(np.vdot(_create_thumbnail(each), still) >= _MIN_CORRELATION for each in pictures)


def _decode_reduced(path: Path) -> RGBImage:
    return list_reduced_pages(path, lambda _: 8)[0]().pixels


def _iterate_frames(path: Path) -> Iterator[RGBImage]:
    from facespan.media.video.reader import read_video

    return (frame.pixels for frame in islice(read_video(path), _MAX_FRAME_COUNT))


def _create_thumbnail(pixels: RGBImage) -> FloatArray:
    """Return 32x32 gray levels with zero mean and unit norm, whose dot product is a correlation."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    gray = cv2.resize(gray, (32, 32), interpolation=cv2.INTER_AREA)
    centered: FloatArray = np.asarray(gray, np.float64) - gray.mean()
    return centered / max(float(np.linalg.norm(centered)), 1)
