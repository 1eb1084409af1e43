import struct
import sys
from datetime import datetime
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from benchmarks.robustness.image_fuzzing import encode_dng
from facespan.media.sources.discovery import SourceList

CAPTURE_TIME = "2024:01:01 13:00:00"
LIVE_PHOTO_ID = "0A1B2C3D-1111-2222-3333-444455556666"


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_picture(seed):
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 8, 1), np.uint8)
    return np.kron(blocks, np.ones((16, 16, 3), np.uint8))


def write_still(name, seed=0, time=None, maker_note=""):
    exif = Image.Exif()
    exif[ExifTags.Base.MakerNote] = maker_note.encode()
    if time:
        exif[ExifTags.Base.DateTime] = time
    Image.fromarray(create_picture(seed)).save(name, "JPEG", exif=exif)


def write_raw(name, seed=0, time=""):
    Path(name).write_bytes(encode_dng(create_picture(seed)) + time.encode())


def write_clip(name, seed=0, seconds=2, time=None, identifier=None):
    with av.open(name, "w", "mp4", {"movflags": "use_metadata_tags"}) as container:
        if identifier:
            container.metadata["com.apple.quicktime.content.identifier"] = identifier
        stream = container.add_stream("mpeg4", 2, width=128, height=96)
        for _ in range(2 * seconds):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(create_picture(seed))))
        container.mux(stream.encode())
    if time:
        content = bytearray(Path(name).read_bytes())
        elapsed = datetime.fromisoformat(time) - datetime(1904, 1, 1)
        struct.pack_into(">I", content, content.rindex(b"mvhd") + 8, int(elapsed.total_seconds()))
        Path(name).write_bytes(content)


def list_files(inputs=".", exclude=()):
    return {Path(source.file).name for source in SourceList.from_inputs(inputs, exclude).sources}


@pytest.mark.parametrize("is_same_picture", [False, True])
@pytest.mark.parametrize(
    ("still", "other"),
    [
        ("IMG_0001.jpg", "IMG_0001.mp4"),
        ("holiday.JPG", "holiday.MOV"),
        ("IMG_0001.jpg", "IMG_0001(1).MP4"),
        ("20240101_130000.jpg", "20240101_130000.MP4"),
        ("PXL_20240101_120000000.MP.jpg", "PXL_20240101_120000000.MP"),
        ("PXL_20240101_120000000.MP.jpg", "PXL_20240101_120000000.mp4"),
        ("PXL_20240101_120000000.MP~2.jpg", "PXL_20240101_120000000.MP~2"),
        ("MVIMG_20180722_120942.jpg", "MVIMG_20180722_120942"),
        ("IMG_0001.JPG", "IMG_0001.DNG"),
        ("PXL_1.RAW-01.COVER.jpg", "PXL_1.RAW-02.ORIGINAL.dng"),
    ],
)
def test_file_without_metadata_is_skipped_only_if_it_shows_the_still(still, other, is_same_picture):
    write_still(still)
    (write_raw if other.lower().endswith("dng") else write_clip)(other, int(not is_same_picture))
    assert list_files() == ({still} if is_same_picture else {still, other})


@pytest.mark.parametrize(
    ("options", "is_skipped"),
    [
        ({"time": "2024-01-01 12:59:58"}, True),
        ({"time": "2024-01-01 07:30:02"}, True),
        ({"time": "2024-01-01 13:01:00"}, False),
        ({"time": "2024-01-02 13:00:00"}, False),
        ({"time": "2024-01-01 13:00:00", "seconds": 10}, False),
        ({"identifier": LIVE_PHOTO_ID, "seconds": 5}, True),
        ({"identifier": LIVE_PHOTO_ID.replace("6", "7")}, False),
    ],
)
def test_metadata_pairs_a_clip_with_another_picture(options, is_skipped):
    write_still("IMG_0001.jpg", time=CAPTURE_TIME, maker_note=LIVE_PHOTO_ID)
    write_clip("IMG_0001.mov", seed=1, **options)
    assert ("IMG_0001.mov" not in list_files()) == is_skipped


def test_capture_time_pairs_a_raw_file_with_another_picture():
    for stem, raw_time in ("1", CAPTURE_TIME), ("2", "2019:05:05 10:00:00"):
        write_still(f"{stem}.jpg", time=CAPTURE_TIME)
        write_raw(f"{stem}.dng", seed=1, time=raw_time)
    assert list_files() == {"1.jpg", "2.jpg", "2.dng"}
    assert list_files(exclude="*.jpg") == {"1.dng", "2.dng"}
    assert list_files(["1.jpg", "1.dng"]) == {"1.jpg", "1.dng"}


def test_video_is_listed_beside_its_poster_or_a_damaged_still():
    write_still("intro.jpg")
    write_clip("intro.mp4")
    write_still("IMG_0001.jpg")
    write_clip("IMG_0001.mp4", seconds=10)
    Path("IMG_0002.jpg").write_bytes(b"\xff\xd8\xff")
    write_clip("IMG_0002.mp4")
    assert len(list_files()) == 6


def test_raw_file_without_a_decoder_is_skipped_unless_its_time_differs(monkeypatch):
    for stem, raw_time in ("1", ""), ("2", "2019:05:05 10:00:00"):
        write_still(f"{stem}.jpg", time=CAPTURE_TIME)
        write_raw(f"{stem}.dng", time=raw_time)
    monkeypatch.setitem(sys.modules, "rawpy", None)
    assert list_files() == {"1.jpg", "2.jpg", "2.dng"}


@pytest.mark.real_data("inputs/interchange")
def test_takeout_motion_clips_are_skipped(data_directory):
    directory = data_directory / "inputs/interchange/cases/takeout_motion"
    assert list_files(directory) == {"20240101_130000.jpg", "PXL_20240101_120000000.MP.jpg"}
