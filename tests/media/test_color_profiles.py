import io
import struct

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from facespan import redact_files
from facespan.media.image.color import read_srgb_image, read_srgb_thumbnail
from facespan.media.image.decoding import read_image

COLORS = np.array([(200, 40, 40), (40, 170, 60), (40, 70, 200), (230, 180, 40)])
# The columns are the primaries in XYZ, adapted to D50.
SRGB = [[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]]
DISPLAY_P3 = [[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]]
ADOBE_RGB = [[0.6097, 0.2053, 0.1492], [0.3111, 0.6257, 0.0632], [0.0195, 0.0609, 0.7446]]
PROPHOTO = [[0.7977, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0, 0, 0.8249]]
BT2020 = [[0.6735, 0.1657, 0.1250], [0.2790, 0.6753, 0.0456], [-0.0019, 0.0300, 0.7969]]


def create_patches(primaries, gamma=None):
    """Return `COLORS` in a color space. Without `gamma`, it has the sRGB transfer function."""
    light = ((COLORS / 255 + 0.055) / 1.055) ** 2.4 @ np.linalg.solve(primaries, SRGB).T
    signal = light ** (1 / gamma) if gamma else 1.055 * light ** (1 / 2.4) - 0.055
    pixels = np.round(255 * signal).astype(np.uint8)[None]
    return Image.fromarray(pixels.repeat(32, 0).repeat(32, 1))


def create_profile(color_space, tags, connection_space=b"XYZ "):
    table, data = struct.pack(">I", len(tags)), b""
    for signature, value in tags.items():
        table += struct.pack(">4sII", signature, 132 + 12 * len(tags) + len(data), len(value))
        data += value + b"\0" * (-len(value) % 4)
    header = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()[:128])
    header[:4] = (128 + len(table + data)).to_bytes(4)
    header[8:24] = b"\2\0\0\0mntr" + color_space + connection_space
    return bytes(header) + table + data


def create_curve(gamma):
    return struct.pack(">4s4xIH", b"curv", 1, round(256 * gamma))


def create_rgb_profile(primaries, gamma):
    tags = {}
    for channel, column in zip((b"r", b"g", b"b"), np.transpose(primaries), strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + (column * 65536).astype(">i4").tobytes()
        tags[channel + b"TRC"] = create_curve(gamma)
    return create_profile(b"RGB ", tags)


def encode_image(image, image_format, **options):
    if image_format == "HEIF":
        pillow_heif.from_pillow(image).save(file := io.BytesIO(), quality=95, **options)
    else:
        quality = {} if image_format == "TIFF" else {"quality": 100}
        image.save(file := io.BytesIO(), image_format, **quality, **options)
    return file.getvalue()


def check_patches(content):
    # The conversion from ProPhoto multiplies a codec's error of 1 level by 12 in a dark channel.
    expected = pytest.approx(COLORS.astype(float), abs=13 if b"avif" in content[:16] else 7)
    assert read_srgb_image(content)[16, 16::32] == expected
    pixels, size = read_srgb_thumbnail(content, 64)
    assert size == (128, 32)
    assert pixels[8, 8::16] == expected
    assert read_image(content)[16, 16::32] != expected


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_icc_profiles_are_converted(image_format):
    for primaries, gamma in (DISPLAY_P3, 2.2), (ADOBE_RGB, 2.2), (PROPHOTO, 1.8):
        profile = create_rgb_profile(primaries, gamma)
        profile += bytes(70_000)  # JPEG splits it into several segments
        check_patches(
            encode_image(create_patches(primaries, gamma), image_format, icc_profile=profile)
        )


def test_code_points_are_converted():
    for primaries, code in (DISPLAY_P3, 12), (BT2020, 9):
        image = create_patches(primaries)
        check_patches(
            encode_image(image, "HEIF", color_primaries=code, transfer_characteristics=13)
        )
        (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([code, 13, 0, 1]))
        check_patches(encode_image(image, "PNG", pnginfo=chunks))
        check_patches(encode_image(image, "AVIF").replace(b"nclx\0\1", b"nclx\0%c" % code))
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    check_patches(encode_image(create_patches(ADOBE_RGB, 2.2), "JPEG", exif=exif))


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_gray_and_cmyk_profiles_are_converted(image_format):
    linear_profile = create_profile(b"GRAY", {b"kTRC": create_curve(1)})
    content = encode_image(Image.new("L", (8, 8), 55), image_format, icc_profile=linear_profile)
    assert read_srgb_image(content) == pytest.approx(128, abs=2)

    # A table in which black ink lowers L* from 100 to 0, and the other inks have no effect.
    identity, grid = bytes(range(256)), bytes([255, 128, 128, 0, 128, 128] * 8)
    table = b"mft1\0\0\0\0\4\3\2\0" + (np.eye(3) * 65536).astype(">i4").tobytes()
    profile = create_profile(
        b"CMYK", {b"A2B0": table + identity * 4 + grid + identity * 3}, b"Lab "
    )
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    image = Image.new("CMYK", (16, 8), (200, 0, 0, 128))
    pixels = read_srgb_image(encode_image(image, image_format, icc_profile=profile, exif=exif))
    assert pixels == pytest.approx(np.full((16, 8, 3), 118), abs=4)


def test_unusable_profiles_are_ignored():
    gray_profile = create_profile(b"GRAY", {b"kTRC": create_curve(1)})
    for profile in b"text", gray_profile, create_profile(b"CMYK", {}), create_profile(b"RGB ", {}):
        content = encode_image(create_patches(SRGB), "JPEG", icc_profile=profile)
        assert np.array_equal(read_srgb_image(content), read_image(content))


def test_redacted_and_annotated_copies_are_srgb(sface_gallery, tmp_path):
    path, profile = tmp_path / "photo.png", create_rgb_profile(PROPHOTO, 1.8)
    create_patches(PROPHOTO, 1.8).save(path, icc_profile=profile)
    redact_files(path, tmp_path / "copies", sface_gallery.engine)
    sface_gallery.identify(path, annotate=tmp_path / "copies")
    for name in "photo.png", "photo-annotated.jpg":
        assert read_image(tmp_path / "copies" / name)[16, 16::32] == pytest.approx(COLORS, abs=6)
