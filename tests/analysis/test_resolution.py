import io
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image

from facespan import Box, FaceAnalyzer, Gallery, UsageError
from facespan.inference.session import Network
from facespan.media.image.decoding import read_image

PHOTO_SIZE = 3001, 2251  # odd, so that the reduced size is rounded


@pytest.fixture(scope="module")
def portrait(input_cases_directory):
    return Image.open(input_cases_directory / "clean.jpg")


def build_photo(portrait, scales, orientation=1):
    """Return a JPEG file with one copy of `portrait` for each scale, from left to right."""
    photo = Image.new("RGB", PHOTO_SIZE, (90, 110, 130))
    for index, scale in enumerate(scales):
        size = round(portrait.width * scale), round(portrait.height * scale)
        photo.paste(portrait.resize(size), (201 + 1300 * index, 803))
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    stored = photo.transpose(Image.Transpose.ROTATE_90) if orientation == 6 else photo
    stored.save(file, "JPEG", quality=92, exif=exif)
    return file.getvalue()


def list_reductions(function, *arguments):
    with mock.patch.object(Image, "frombuffer", side_effect=Image.frombuffer) as spy:
        function(*arguments)
    widths = [call.args[1][0] for call in spy.call_args_list]
    return [round(PHOTO_SIZE[0] / width) for width in widths if width > 300]  # not the crops


@pytest.mark.parametrize("orientation", [1, 6])
def test_reduced_decoding_matches_full_decoding(engine, portrait, orientation):
    content, analyzer = build_photo(portrait, [3, 0.4], orientation), FaceAnalyzer(engine)
    faces, expected_faces = map(analyzer.analyze_image, (content, read_image(content)))
    assert len(faces) == 2
    for face, expected in zip(faces, expected_faces, strict=True):
        assert face.box.overlap(expected.box) > 0.85
        assert np.abs(face.landmarks - expected.landmarks).max() < 0.08 * face.box.width
        assert face.embedding @ expected.embedding > 0.93


@pytest.mark.parametrize(
    ("scales", "min_face_size", "expected"),
    [([], 0, [2]), ([3], 0, [2]), ([0.4, 0.4], 0, [2, 1]), ([3, 0.4], 200, [4])],
)
def test_only_small_faces_are_decoded_at_full_resolution(
    engine, portrait, scales, min_face_size, expected
):
    analyzer = FaceAnalyzer(engine, min_face_size=min_face_size)
    assert list_reductions(analyzer.analyze_image, build_photo(portrait, scales)) == expected


def test_enrollment_uses_all_pixels_that_a_crop_holds(engine_file, portrait):
    content = build_photo(portrait, [1])
    with Gallery(":memory:", engine_file) as gallery:
        assert list_reductions(gallery.enroll, "Ada", [content]) == [2, 1]
        [sighting] = gallery.identify([content])
    assert sighting.name == "Ada"
    assert sighting.box.overlap(Box(201, 803, *portrait.size)) > 0.1


def test_small_min_face_size_finds_an_isolated_tiny_face(engine, portrait):
    [face] = FaceAnalyzer(engine, min_face_size=20).detect_faces(build_photo(portrait, [0.25]))
    assert face.box.width < 40


def test_search_cost_does_not_grow_with_the_pixel_count(engine):
    with mock.patch.object(Network, "__call__", autospec=True, side_effect=Network.__call__) as spy:
        engine.detect_faces(np.full((3024, 4032, 3), 128, np.uint8))
    assert sum(call.args[1].size // 3 for call in spy.call_args_list) < 700_000


def test_identify_omits_small_faces_of_new_and_indexed_files(engine_file, portrait, tmp_path):
    (path := tmp_path / "photo.jpg").write_bytes(build_photo(portrait, [0.6, 3]))
    with Gallery(tmp_path / "faces.db", engine_file) as gallery:
        for _ in ("new", "indexed"):
            [sighting] = gallery.identify(path, min_face_size=200)
            assert (sighting.box.width >= 200, sighting.face_number) == (True, None)
            assert len(gallery.identify(path, keep=True)) == 2
        with pytest.raises(UsageError, match="cannot be combined with keep"):
            gallery.identify(path, min_face_size=200, keep=True)
