import math
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest

from benchmarks.accuracy import orientation as benchmark
from benchmarks.accuracy.orientation import rotate_pixels
from facespan import Box, FaceDetection, Gallery
from facespan.analysis.crops import crop_face
from facespan.analysis.quality import assess_quality
from facespan.detection.base import MAX_AMBIGUOUS_CONFIDENCE
from facespan.detection.rotation import compute_roll, rotate_box, rotate_image
from facespan.engines import load_engine
from facespan.inference.session import Network
from facespan.media.image.decoding import read_image


@pytest.fixture(scope="module")
def image(input_cases_directory):
    return read_image(input_cases_directory / "clean.jpg")


@pytest.fixture(scope="module")
def regression_cases_directory(data_directory):
    return data_directory / "inputs" / "regressions" / "cases"


def compute_roll_error(face, counterclockwise_degrees):
    degrees = math.degrees(compute_roll(face.landmarks)) + counterclockwise_degrees
    return abs(math.remainder(degrees, 360))


def embed_face(engine, image, face):
    return engine.compute_embeddings([engine.embedder.align_face(image, face)])[0]


def count_network_pixels(function, *arguments):
    with mock.patch.object(Network, "__call__", autospec=True, side_effect=Network.__call__) as spy:
        function(*arguments)
    return sum(call.args[1].size // 3 for call in spy.call_args_list)


@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotate_box_selects_the_rotated_pixels(quarter_turns):
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    x, y, width, height = rotate_box(Box(3, 5, 7, 11), image.shape, quarter_turns)
    actual = rotate_image(image, quarter_turns)[y : y + height, x : x + width]
    assert np.array_equal(actual, np.rot90(image[5:16, 3:10], quarter_turns))


@pytest.mark.parametrize("degrees", range(30, 360, 30))
@pytest.mark.real_data("YuNet")
def test_face_is_aligned_at_any_roll(sface_engine, image, degrees):
    rotated = rotate_pixels(image, degrees)
    [upright_face], [face] = sface_engine.detect_faces(image), sface_engine.detect_faces(rotated)
    assert compute_roll_error(face, degrees) < 15
    assert (
        embed_face(sface_engine, image, upright_face) @ embed_face(sface_engine, rotated, face)
        > 0.8
    )


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_group_scan_keeps_every_box(engine, datasets_directory, quarter_turns):
    scan = read_image(datasets_directory / "solvay-1927.jpg")
    faces = engine.detect_faces(rotate_image(scan, quarter_turns))
    assert len(faces) == 29
    assert max(compute_roll_error(face, 90 * quarter_turns) for face in faces) < 30
    for upright_face in engine.detect_faces(scan):
        expected = rotate_box(upright_face.box, scan.shape, quarter_turns)
        assert max(face.box.overlap(expected) for face in faces) > 0.7


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_one_rotated_face_is_found_among_upright_faces(engine, datasets_directory, degrees):
    tiles = [read_image(paths[0]) for paths in benchmark.list_lfw_pairs(4).values()]
    collage = np.hstack([*tiles[1:], rotate_pixels(tiles[0], degrees)])
    faces = engine.detect_faces(collage)
    for index, expected_degrees in enumerate([0, 0, 0, degrees]):
        [face] = [f for f in faces if f.box.overlap(Box(250 * index + 70, 70, 110, 110)) > 0.4]
        assert compute_roll_error(face, expected_degrees) < 25


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.real_data("YuNet")
def test_cropped_face_is_aligned(engine, datasets_directory, degrees):
    for path in sorted((datasets_directory / "orl").glob("*/1.pgm"))[:8]:
        face = engine.detector.estimate_landmarks(rotate_pixels(read_image(path), degrees))
        assert compute_roll_error(face, degrees) < 25


def test_blurred_upside_down_face_has_the_right_roll_or_low_confidence(engine, datasets_directory):
    faces = []
    for paths in benchmark.list_lfw_pairs(40).values():
        blurred = cv2.GaussianBlur(read_image(paths[0])[45:205, 55:195], (0, 0), 3)
        faces += engine.detect_faces(rotate_pixels(blurred, 180))
    confident = [face for face in faces if face.confidence > MAX_AMBIGUOUS_CONFIDENCE]
    assert len(confident) >= 36
    assert max(compute_roll_error(face, 180) for face in confident) < 45


def test_ambiguous_roll_lowers_the_quality(engine, image):
    [face] = engine.detect_faces(image)
    ambiguous = FaceDetection(face.box, face.landmarks, face.confidence * MAX_AMBIGUOUS_CONFIDENCE)
    assert assess_quality(image, ambiguous).overall < 0.2 < assess_quality(image, face).overall


@pytest.mark.parametrize("degrees", [90, 180])
@pytest.mark.real_data("YuNet")
def test_region_search_follows_a_rotated_face_at_the_upright_cost(engine, image, degrees):
    rotated = rotate_pixels(image, degrees)
    [upright_face], [face] = engine.detect_faces(image), engine.detect_faces(rotated)
    roll = compute_roll(face.landmarks)
    for known_roll in (roll, None):
        [detection] = engine.detect_faces(rotated, face.box, known_roll)
        assert compute_roll_error(detection, degrees) < 15
    upright_count = count_network_pixels(engine.detect_faces, image, upright_face.box, 0.0)
    assert count_network_pixels(engine.detect_faces, rotated, face.box, roll) <= upright_count


def test_image_without_faces_is_not_searched_four_times(engine):
    image = np.full((1500, 2000, 3), 128, np.uint8)
    assert count_network_pixels(engine.detect_faces, image) < 1.35 * 600 * 800


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.real_data("the boxes of a trained detector")
def test_crop_shows_the_face_upright(engine, image, degrees):
    rotated = rotate_pixels(image, degrees)
    crop = crop_face(rotated, engine.detect_faces(rotated)[0])
    [face] = engine.detect_faces(read_image(crop.jpeg))
    assert compute_roll_error(face, 0) < 15
    assert face.box.overlap(crop.box) > 0.7


def test_reindex_embeds_a_sample_that_was_enrolled_upside_down(
    image, engine_file, sface_reference, tmp_path
):
    with Gallery(tmp_path / "faces.db", engine_file) as gallery:
        gallery.enroll("member", [rotate_pixels(image, 180)])
        gallery.reindex(sface_reference)
        assert [sighting.name for sighting in gallery.identify([image])] == ["member"]


@pytest.mark.parametrize(
    ("file_name", "expected_name"),
    [
        ("rotated_45.jpg", "person15"),
        ("rotated_90.jpg", "person07"),
        ("rotated_180.jpg", "person11"),
        ("rotated_no_matrix.mp4", "person03"),
    ],
)
def test_untagged_rotation_is_identified(
    sface_gallery, regression_cases_directory, file_name, expected_name
):
    [sighting] = sface_gallery.identify(regression_cases_directory / file_name)
    assert sighting.name == expected_name
    if file_name.endswith(".mp4"):
        assert (sighting.start, sighting.end) == pytest.approx((0, 1.2), abs=0.15)


def test_upside_down_faces_are_clustered_by_person(
    each_engine_reference, regression_cases_directory, tmp_path
):
    with Gallery(tmp_path / "faces.db", each_engine_reference) as gallery:
        clusters = gallery.cluster(regression_cases_directory / "cluster_rotated_180")
    people = [{Path(face.file).name[:8] for face in cluster.faces} for cluster in clusters]
    assert {len(names) for names in people} == {1}
    assert [len(cluster.faces) for cluster in clusters] == [3] * 6


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_classic_engine_detects_and_follows_quarter_turns(image, quarter_turns):
    engine, rotated = load_engine("classic"), rotate_image(image, quarter_turns)
    [upright_face], [face] = engine.detect_faces(image), engine.detect_faces(rotated)
    [followed] = engine.detect_faces(rotated, face.box, compute_roll(face.landmarks))
    for detection in (face, followed):
        assert detection.box.overlap(rotate_box(upright_face.box, image.shape, quarter_turns)) > 0.7
        embedding = embed_face(engine, rotated, detection)
        assert embedding @ embed_face(engine, image, upright_face) > 0.8


def test_benchmark_identifies_rotated_probes(data_directory):
    upright, *rotated = benchmark.benchmark_identification(20, (0, 90, 180))[1]
    assert all(row[1] >= upright[1] - 10 > 60 for row in rotated)
    assert not any(row[2] for row in rotated)


@pytest.mark.real_data("YuNet")
def test_benchmark_measures_scenes(data_directory):
    upright, rotated = benchmark.benchmark_scenes(40, (0, 90))[1]
    assert upright[1] > 50
    assert rotated[1] > 0.7 * upright[1]
    assert upright[3] == 0
