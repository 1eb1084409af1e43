"""Files that duplicate an adjacent still image: raw files and Live Photo videos."""

import os
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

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
_LIVE_PHOTO_SUFFIXES = {".mov", ".mp4"}
_PIXEL_RAW_INFIX = re.compile(r"\.raw-\d+\..*")  # PXL_1.RAW-01.COVER.jpg, PXL_1.RAW-02.ORIGINAL.dng
_CAMERA_STEM = re.compile(r"(mv)?img_e?\d")
_LIVE_PHOTO_KEY = b"com.apple.quicktime.content.identifier"
_MAX_LIVE_PHOTO_SECONDS = 4
_MAX_MOVIE_HEADER_BYTES = 256 << 10


def find_companions(files: Sequence[os.DirEntry[str]]) -> set[str]:
    """Find the raw files and Live Photo videos that have a still image of the same stem.

    Parameters
    ----------
    files : sequence of os.DirEntry
        The files of one directory.

    Returns
    -------
    set of str
        The paths of the companions.
    """
    names = [_split_name(file.name) for file in files]
    still_stems = {stem for stem, suffix in names if suffix in _STILL_SUFFIXES}
    return {
        file.path
        for file, (stem, suffix) in zip(files, names, strict=True)
        if stem in still_stems
        and (
            suffix in RAW_SUFFIXES
            or (suffix in _LIVE_PHOTO_SUFFIXES and _is_live_photo_video(file, stem, suffix))
        )
    }


def _split_name(name: str) -> tuple[str, str]:
    stem, dot, suffix = name.lower().rpartition(".")
    return _PIXEL_RAW_INFIX.sub("", stem), dot + suffix


def _is_live_photo_video(entry: os.DirEntry[str], stem: str, suffix: str) -> bool:
    """Test the content, since an ordinary video also shares its stem with a poster image."""
    with suppress(OSError, struct.error, IndexError):
        if entry.is_file():
            with Path(entry).open("rb") as file:
                movie_header = read_box(file, {b"moov"}, _MAX_MOVIE_HEADER_BYTES)
            if _LIVE_PHOTO_KEY in movie_header:
                return True
            # Exports drop the key, but keep the camera's container or file name.
            if suffix == ".mov" or _CAMERA_STEM.match(stem):
                fields = movie_header.partition(b"mvhd")[2]
                timescale, duration = struct.unpack_from(
                    ">20xIQ" if fields[0] else ">12xII", fields
                )
                return bool(0 < duration <= _MAX_LIVE_PHOTO_SECONDS * timescale)
    return False
