import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from facespan import LimitError, MediaError
from facespan.media.image.decoding import read_image


def compute_mean_absolute_error(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).mean()


def test_read_image_returns_uint8_rgb_for_all_valid_files(datasets_directory):
    files = [
        p for p in (datasets_directory / "formats").glob("*/*") if not p.name.startswith("LICENSE")
    ]
    assert len(files) > 200
    for path in files:
        pixels = read_image(path)
        assert (pixels.dtype, pixels.shape[2:]) == (np.uint8, (3,)), path


def test_read_image_matches_libpng_for_opaque_png(datasets_directory):
    compared_count = 0
    for path in (datasets_directory / "formats/pngsuite").glob("*.png"):
        if not Image.open(path).has_transparency_data:
            expected = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
            assert compute_mean_absolute_error(read_image(path), expected) < 1.5, path
            compared_count += 1
    assert compared_count > 100


@pytest.mark.parametrize(
    ("upright_file", "rotated_pattern"),
    [
        ("exif-orientation/Landscape_1.jpg", "exif-orientation/Landscape_?.jpg"),
        ("pillow/hopper.png", "pillow/hopper_orientation_?.webp"),
        ("pillow/rot0mir0.avif", "pillow/rot?mir?.avif"),
    ],
)
def test_read_image_applies_every_orientation(datasets_directory, upright_file, rotated_pattern):
    expected = read_image(datasets_directory / "formats" / upright_file)
    files = list((datasets_directory / "formats").glob(rotated_pattern))
    assert len(files) >= 7
    for path in files:
        assert compute_mean_absolute_error(read_image(path), expected) < 10, path


@pytest.mark.parametrize(
    ("high_depth", "eight_bit"),
    [
        ("pillow/hopper_16bit.pgm", "pillow/hopper_gray.jpg"),
        ("pillow-heif/RGB_10__128x128.heif", "pillow-heif/RGB_8__128x128.heif"),
        ("pillow-heif/RGB_12__128x128.heif", "pillow-heif/RGB_8__128x128.heif"),
        ("pillow-heif/L_10__128x128.heif", "pillow-heif/L_8__128x128.heif"),
    ],
)
def test_high_bit_depth_file_matches_8_bit_brightness(datasets_directory, high_depth, eight_bit):
    sorted_values = [
        np.sort(read_image(datasets_directory / "formats" / name), axis=None)
        for name in (high_depth, eight_bit)
    ]
    assert compute_mean_absolute_error(*sorted_values) < 6


@pytest.mark.parametrize("scale", [1 / 255, 4.0, 16.0, 257.0])
def test_read_image_scales_array_of_any_bit_depth(input_cases_directory, scale):
    pixels = read_image(input_cases_directory / "clean.jpg")
    high_depth = (pixels * scale).astype(np.uint16 if scale > 1 else np.float32)
    assert compute_mean_absolute_error(read_image(high_depth), pixels) < 1


def test_read_image_composites_alpha_over_white():
    pixels = np.zeros((1, 3, 4), np.uint8)
    pixels[0, :, 3] = 0, 128, 255
    assert read_image(pixels)[0, :, 0].tolist() == [255, 127, 0]


@pytest.mark.parametrize("shape", [(5,), (3, 8, 8), (0, 8, 3), (2, 8, 8, 3)])
def test_read_image_raises_media_error_for_invalid_array_shape(shape):
    with pytest.raises(MediaError, match="height, width, 3"):
        read_image(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_read_image_rejects_excess_pixel_count_from_header(side):
    Image.new("L", (1, 1)).save(file := io.BytesIO(), "PNG")
    png = bytearray(file.getvalue())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(LimitError, match="250 megapixels"):
        read_image(bytes(png))


def test_read_image_rejects_oversized_file(tmp_path):
    with (path := tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(LimitError, match="MiB"):
        read_image(path)
