import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from facespan import Box, MediaError
from facespan.media.image.decoding import list_reduced_pages, read_image


@pytest.fixture(scope="module")
def photo(input_cases_directory):
    return Image.open(input_cases_directory / "clean.jpg").resize((403, 301))


def encode_image(image, image_format="JPEG", orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(file, image_format, exif=exif, **options)
    return file.getvalue()


def decode_reduced(content, max_reduction):
    [decode_page] = list_reduced_pages(content, lambda _: max_reduction)
    return decode_page()


def assert_same_pixels(actual, expected, has_reused_chroma):
    """The chroma of a half-size image was rounded and clipped once more."""
    errors = abs(actual.astype(int) - expected)
    assert actual.shape == expected.shape
    assert errors.mean() <= has_reused_chroma  # one level, since a region can be a few pixels
    assert np.percentile(errors, 99) <= 2


@pytest.mark.parametrize(("max_reduction", "expected"), [(0.5, 1), (3.9, 2), (4, 4), (100, 8)])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_reduced_pixels_are_block_means(photo, mode, max_reduction, expected):
    content = encode_image(photo.convert(mode))
    image = decode_reduced(content, max_reduction)
    assert (image.reduction, image.size) == (expected, photo.size)
    block_means = np.asarray(Image.fromarray(read_image(content)).reduce(expected), int)
    assert abs(image.pixels - block_means).mean() < 2.5


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("reduction", "subsampling"), [(2, "4:2:0"), (2, "4:2:2"), (4, "4:2:0")])
def test_regions_have_the_full_resolution_pixels(
    photo, orientation, progressive, reduction, subsampling
):
    content = encode_image(
        photo, "JPEG", orientation, progressive=progressive, subsampling=subsampling
    )
    image, expected = decode_reduced(content, reduction), read_image(content)
    assert image.size == expected.shape[1::-1]
    boxes = [Box(33, 17, 90, 47), Box(200, 250, 1, 6), Box(0, 0, *image.size)]
    for selected in (boxes[:1], boxes[:2], boxes):
        for (x, y, width, height), region in zip(
            selected, image.read_regions(selected), strict=True
        ):
            assert_same_pixels(
                region,
                expected[y : y + height, x : x + width],
                (reduction, subsampling) == (2, "4:2:0"),
            )


@pytest.mark.parametrize("max_reduction", [2, 8])
def test_truncation_tolerance_is_independent_of_the_reduction(photo, max_reduction):
    content = encode_image(photo)
    image = decode_reduced(content[:-20], max_reduction)
    [region] = image.read_regions([Box(0, 0, *photo.size)])
    assert_same_pixels(region, read_image(content[:-20]), max_reduction == 2)
    with pytest.raises(MediaError, match="truncated"):
        decode_reduced(content[: len(content) // 2], max_reduction)


def test_other_formats_keep_their_resolution(photo):
    image = decode_reduced(encode_image(photo, "PNG"), 4)
    assert image.reduction == 1
    assert np.array_equal(image.read_regions([Box(5, 7, 9, 11)])[0], np.asarray(photo)[7:18, 5:14])
