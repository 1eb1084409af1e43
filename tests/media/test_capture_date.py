"""Capture dates of every format, written and read back by ExifTool and FFmpeg."""

import json
import subprocess

import pillow_heif
import pytest
from PIL import ExifTags, Image

from facespan.media.capture_date import read_capture_date

DATE, EXIF_DATE = "1987-06-05T14:03:00", "1987:06:05 14:03:00"
IMAGE = Image.new("RGB", (64, 64), "gray")


def build_exif(original=None, digitized=None):
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = "2020:01:02 03:04:05"  # the time of the last edit
    tags = {ExifTags.Base.DateTimeOriginal: original, ExifTags.Base.DateTimeDigitized: digitized}
    exif[ExifTags.IFD.Exif] = {tag: value for tag, value in tags.items() if value}
    return exif


def build_xmp(name, value):
    return f'<rdf:Description {name}="{value}"/>'.encode()


def test_each_image_format_has_the_date_that_exiftool_wrote(tmp_path, find_program):
    expected = {}
    for tag in "EXIF", "XMP-exif":
        suffixes = "jpg", "png", "webp", "tif", "avif", "jp2", *["gif"] * (tag != "EXIF")
        paths = [tmp_path / f"{tag}.{suffix}" for suffix in suffixes]
        for path in paths:
            IMAGE.save(path)
        pillow_heif.from_pillow(IMAGE).save(heic := tmp_path / f"{tag}.heic")
        paths.append(heic)
        assert not any(map(read_capture_date, paths))
        command = find_program("exiftool"), f"-{tag}:DateTimeOriginal={EXIF_DATE}", *paths
        subprocess.run(command, check=True, capture_output=True)
        expected |= dict.fromkeys(paths, DATE)
    assert {path: read_capture_date(path) for path in expected} == expected


def test_big_tiff_and_compressed_jpeg_xl_boxes(tmp_path):
    IMAGE.save(tmp_path / "big.tif", big_tiff=True, tiffinfo={0x9003: EXIF_DATE})
    assert read_capture_date(tmp_path / "big.tif") == DATE
    imagecodecs = pytest.importorskip("imagecodecs")
    payload = b"brobExif" + imagecodecs.brotli_encode(
        bytes(4) + build_exif(EXIF_DATE).tobytes()[6:]
    )
    content = b"\0\0\0\x0cJXL \r\n\x87\n" + (len(payload) + 4).to_bytes(4) + payload
    assert read_capture_date(content) == DATE


@pytest.mark.real_data("files of real cameras")
def test_real_files_agree_with_exiftool(datasets_directory, find_program):
    directories = [datasets_directory / name for name in ("formats", "camera-raw", "xmp-regions")]
    tags = "EXIF:DateTimeOriginal", "XMP:DateTimeOriginal", "XMP:DateCreated", "CreateDate"
    command = find_program("exiftool"), "-j", "-r", "-d", "%Y-%m-%dT%H:%M:%S", "--ext", "xmp"
    output = subprocess.run([*command, *(f"-{t}" for t in tags), *directories], capture_output=True)
    expected = {
        path: next(iter(dates), None)
        for path, *dates in map(dict.values, json.loads(output.stdout))
    }
    assert sum(map(bool, expected.values())) > 10
    assert {path: read_capture_date(datasets_directory / path) for path in expected} == expected


@pytest.mark.parametrize(
    ("original", "digitized", "xmp", "sidecar", "expected"),
    [
        (None, None, b"", b"", None),
        ("0000:00:00 00:00:00", "    :  :     :  :  ", b"", b"", None),
        ("1970:01:01 00:00:00", EXIF_DATE, b"", b"", DATE),
        ("1987:00:00 00:00:00", None, b"", b"", "1987"),
        ("1987:02:30 10:00:00", None, b"", b"", "1987-02"),
        (EXIF_DATE, None, build_xmp("photoshop:DateCreated", "1962"), b"", DATE),
        (None, EXIF_DATE, build_xmp("photoshop:DateCreated", "1962"), b"", "1962"),  # a scan
        (
            EXIF_DATE,
            None,
            b"",
            b"<exif:DateTimeOriginal>1962-07</exif:DateTimeOriginal>",
            "1962-07",
        ),
        (EXIF_DATE, None, b"", build_xmp("xmp:CreateDate", "2020"), DATE),
        (None, None, build_xmp("xmp:CreateDate", "1987-06-05T14:03-08:00"), b"", DATE),
        (None, None, b"", build_xmp("photoshop:DateCreated", DATE).decode().encode("utf-16"), DATE),
        (None, None, build_xmp("xmp:ModifyDate", DATE), b"", None),
    ],
)
def test_precedence_and_precision(tmp_path, original, digitized, xmp, sidecar, expected):
    IMAGE.save(path := tmp_path / "photo.jpg", exif=build_exif(original, digitized), xmp=xmp)
    assert read_capture_date(path, [sidecar]) == expected


def test_metadata_after_large_segments_and_in_truncated_files(tmp_path):
    IMAGE.save(path := tmp_path / "photo.jpg", exif=build_exif(EXIF_DATE))
    content = path.read_bytes()
    path.write_bytes(content[:2] + (b"\xff\xfe\xff\xff" + bytes(0xFFFD)) * 3 + content[2:])
    assert read_capture_date(path) == DATE
    IMAGE.save(path := tmp_path / "photo.webp", exif=build_exif(EXIF_DATE))
    content = path.read_bytes()
    dates = {read_capture_date(content[:length]) for length in range(16, len(content) + 1)}
    assert {None, DATE} <= dates and all(DATE.startswith(date[:10]) for date in dates - {None})
    assert read_capture_date(tmp_path / "missing.jpg") is None


@pytest.mark.parametrize(
    ("name", "tags", "expected"),
    [
        ("none.mp4", [], None),
        ("epoch.mp4", ["creation_time=1970-01-01T00:00:07Z"], None),
        ("utc.mkv", [f"creation_time={DATE}Z"], DATE),
        ("year.mp4", [f"creation_time={DATE}Z", "date=1950"], DATE),
        (
            "apple.mov",
            ["creation_time=1987-06-06T00:03:00Z", f"com.apple.quicktime.creationdate={DATE}-1000"],
            DATE,
        ),
        (
            "samsung.mp4",
            ["creation_time=1987-06-05T05:03:00Z", "com.samsung.android.utc_offset=+0900"],
            DATE,
        ),
    ],
)
def test_video_containers(ffmpeg, name, tags, expected):
    metadata = [argument for tag in tags for argument in ("-metadata", tag)]
    flags = ["-movflags", "use_metadata_tags"] * any("com." in tag for tag in tags)
    path = ffmpeg(name, "-f", "lavfi", "-i", "color=s=16x16:d=0.2", *metadata, *flags)
    assert read_capture_date(path) == expected
