import io
import struct
import subprocess
import sys
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from benchmarks.robustness.image_fuzzing import encode_dng, encode_image
from facespan import LimitError, MediaError, verify
from facespan.media.image.decoding import list_pages, read_image
from facespan.media.image.header import read_image_header

pytestmark = pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")


@pytest.fixture(scope="module")
def image(input_cases_directory):
    return Image.fromarray(read_image(input_cases_directory / "clean.jpg"))


def assert_similar(content, expected, tolerance=4, page=None):
    actual, expected = read_image(content, page), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() < tolerance


def create_exif(orientation):
    exif = Image.Exif()
    exif[274], exif[305] = orientation, "an editor with a long name"
    return exif.tobytes()


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {}),
        ("RGB", {"progressive": True}),
        ("RGB", {"restart_marker_rows": 1}),
        ("L", {"progressive": True}),
        ("CMYK", {}),
    ],
)
def test_jpeg_is_read_only_if_its_pixels_are_nearly_whole(image, mode, options):
    content = encode_image(image.convert(mode), "JPEG", quality=90, **options)
    expected = read_image(content)
    assert_similar(content[:-2], expected, 0.1)
    assert_similar(content[:-100], expected)
    assert_similar(content + b"trailer", expected, 0.1)
    for padding in (b"", bytes(len(content))):
        with pytest.raises(MediaError, match="truncated"):
            read_image(content[: len(content) // 3] + padding)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize("header", [b"junk\0\0\0\x08", b"MM\0*\xff\xff\xff\xf0"])
def test_malformed_exif_is_ignored(image, image_format, header):
    content = encode_image(image, image_format, exif=create_exif(1), speed=10)
    assert b"MM\0*\0\0\0\x08" in content
    assert_similar(content.replace(b"MM\0*\0\0\0\x08", header), image)


def test_orientation_survives_damage_to_other_tags(image):
    content = encode_image(image, "JPEG", exif=create_exif(6)[:30])
    assert_similar(content, np.rot90(image, -1))


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP"])
def test_xmp_orientation_applies_without_exif(image, image_format):
    content = encode_image(image, image_format, xmp=b'<x tiff:Orientation="3"/>')
    assert_similar(content, np.rot90(image, 2))


@pytest.mark.parametrize("is_compressed", [False, True])
def test_png_with_large_xmp_and_no_end_chunk_is_read(image, is_compressed):
    chunks = PngImagePlugin.PngInfo()
    packet = '<x tiff:Orientation="3"/>' + " " * (3 << 20)
    chunks.add_itxt("XML:com.adobe.xmp", packet, zip=is_compressed)
    chunks.add(b"iCCP", b"profile\0\0" + zlib.compress(bytes(3 << 20)))
    assert_similar(encode_image(image, "PNG", pnginfo=chunks)[:-12], np.rot90(image, 2), 0.1)


@pytest.mark.parametrize("bit_count", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm", ".jp2"])
def test_color_samples_in_16_bits_are_scaled(image, suffix, bit_count):
    pixels = np.asarray(ImageOps.autocontrast(image.resize((96, 72))))
    samples = (pixels[..., ::-1] * ((2**bit_count - 1) / 255)).astype(np.uint16)
    content = cv2.imencode(
        suffix, samples, [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] * (suffix == ".jp2")
    )[1]
    assert_similar(content.tobytes(), pixels, 2)
    assert read_image(content.tobytes())[pixels == 255].min() >= 254


def test_dark_8_bit_image_is_not_brightened(image):
    pixels = np.asarray(image) // 8
    assert_similar(encode_image(Image.fromarray(pixels), "PNG"), pixels, 0.1)


@pytest.mark.parametrize("options", [{}, {"big_tiff": True}, {"compression": "tiff_lzw"}])
def test_tiff_pages_exclude_previews(image, options):
    preview, last = image.resize((48, 36)), image.convert("L").rotate(90, expand=True)
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    content = encode_image(image, "TIFF", save_all=True, append_images=[preview, last], **options)
    assert len(list_pages(content)) == 2
    assert_similar(content, image, 0.1)
    assert_similar(content, last.convert("RGB"), 0.1, page=2)
    with pytest.raises(MediaError, match="no page 3"):
        read_image(content, 3)


def test_tiff_with_xmp_of_text_type_is_read(image):
    content = encode_image(image, "TIFF", tiffinfo={65001: "<x:xmpmeta/>"})
    text_entry, xmp_entry = struct.pack("<HH", 65001, 2), struct.pack("<HH", 700, 2)
    assert text_entry in content
    assert_similar(content.replace(text_entry, xmp_entry, 1), image, 0.1)


def test_tiff_directory_cycle_ends(image):
    content = bytearray(encode_image(image, "TIFF"))
    struct.pack_into("<I", content, 10 + 12 * content[8], 8)
    assert len(list_pages(bytes(content))) == 1


def test_mpo_preview_is_not_a_page(datasets_directory):
    assert len(list_pages(datasets_directory / "formats/pillow/frozenpond.mpo")) == 1


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixel_limit_of_host_application_does_not_apply(
    image, monkeypatch, image_format, orientation
):
    content = encode_image(image.resize((64, 48)), image_format, exif=create_exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_similar(content, expected, 0.1)


def test_reading_leaves_pillow_settings_unchanged(input_cases_directory):
    program = """
import pathlib, sys
from PIL import Image, ImageFile
def get_settings():
    return Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, "HEIF" in Image.OPEN
expected = get_settings()
from facespan.media.image.decoding import read_image
read_image(pathlib.Path(sys.argv[1]))
assert get_settings() == expected
"""
    subprocess.run(
        [sys.executable, "-c", program, input_cases_directory / "photo.heic"], check=True
    )


@pytest.mark.parametrize("use_container", [False, True])
@pytest.mark.parametrize("size", [(64, 48), (101, 67), (600, 20)])
def test_jpeg_xl_is_read_and_its_size_is_checked(image, monkeypatch, size, use_container):
    pixels = np.asarray(image.resize(size))
    content = bytes(imagecodecs.jpegxl_encode(pixels, effort=1, usecontainer=use_container))
    assert_similar(content, pixels)
    monkeypatch.setattr("facespan.media.pixels.MAX_PIXELS", 1000)
    monkeypatch.setattr(imagecodecs, "jpegxl_decode", None)
    with pytest.raises(LimitError, match="{}x{}".format(*size)):
        read_image(content)


def test_jpeg_xl_orientation_is_applied(image):
    jpeg = encode_image(image, "JPEG", exif=create_exif(6))
    assert_similar(bytes(imagecodecs.jpegxl_encode_jpeg(jpeg)), np.rot90(image, -1))


def test_raw_file_is_developed_instead_of_its_preview(datasets_directory):
    pixels = read_image(datasets_directory / "camera-raw/canon_eos_6d.dng")
    assert pixels.shape == (816, 1224, 3)
    assert pixels.std() > 20


def test_missing_extra_is_named(image, monkeypatch):
    files = {
        "raw": encode_dng(np.asarray(image)),
        "jxl": bytes(imagecodecs.jpegxl_encode(np.asarray(image), effort=1)),
    }
    for module in ("rawpy", "imagecodecs"):
        monkeypatch.setitem(sys.modules, module, None)
    for extra, content in files.items():
        with pytest.raises(MediaError, match=rf"pip install .*\[{extra}\]"):
            read_image(content)
        with pytest.raises(MediaError) as raised:
            verify(content, content, "classic")
        assert raised.value.reason_code == "missing_extra"


@pytest.mark.parametrize("exif_orientation", [1, 3])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_header_follows_the_container_instead_of_exif(tmp_path, orientation, exif_orientation):
    stored = Image.fromarray(
        np.kron([[0, 50], [100, 150], [200, 250]], np.ones((32, 32), "u1")).astype("u1")
    )
    stored.info["exif"] = create_exif(orientation)
    pillow_heif.from_bytes("L", stored.size, stored.tobytes()).save(
        file := io.BytesIO(), exif=create_exif(orientation)
    )
    content = file.getvalue().replace(
        create_exif(orientation)[6:], create_exif(exif_orientation)[6:]
    )
    (path := tmp_path / "photo.heic").write_bytes(content)
    expected = ImageOps.exif_transpose(stored).convert("RGB")
    assert_similar(path, expected)
    header = read_image_header(path)
    assert (header.orientation, header.size) == (orientation, expected.size)
    assert header.stored_size == stored.size
