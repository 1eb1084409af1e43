from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest

from benchmarks import datasets
from benchmarks.accuracy import classic
from facespan import Gallery
from facespan.detection.haar_cascade import HaarCascadeDetector
from facespan.embedding.classic_embedder import AST_SIDE
from facespan.engines import load_engine
from facespan.errors import EngineError
from facespan.matching import Matcher
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.image.decoding import read_image
from facespan.records import Box


@pytest.fixture(scope="module")
def engine():
    return load_engine("classic")


@pytest.fixture(scope="module")
def image(input_cases_directory):
    return read_image(input_cases_directory / "clean.jpg")


@pytest.fixture(scope="module")
def crop(datasets_directory):
    return read_image(datasets_directory / "orl" / "s1" / "1.pgm")


def take_people(people, count):
    return dict(islice(people.items(), count))


def embed_crops(engine, *images):
    return engine.compute_embeddings(
        [engine.embedder.align_face(i, engine.detector.estimate_landmarks(i)) for i in images]
    )


@pytest.mark.real_data("YuNet")
def test_eye_landmarks_agree_with_yunet(engine, engine_file):
    yunet, errors = load_engine(engine_file), []
    for paths in datasets.list_pointing(2).values():
        image = read_image(paths[0])
        [face], [reference] = engine.detect_faces(image), yunet.detect_faces(image)
        assert 0 < face.confidence < 1
        errors.append(np.abs(face.landmarks[:2] - reference.landmarks[:2]).max() / face.box.width)
    assert np.median(errors) < 0.04


def test_eye_landmarks_follow_head_roll(engine, image):
    def measure_eye_angle(degrees):
        height, width = image.shape[:2]
        rotation = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
        [face] = engine.detect_faces(cv2.warpAffine(image, rotation, (width, height)))
        dx, dy = face.landmarks[1] - face.landmarks[0]
        return np.degrees(np.arctan2(dy, dx))

    assert measure_eye_angle(-8) - measure_eye_angle(8) == pytest.approx(16, abs=5)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("group.jpg", 4),
        ("no_margin.jpg", 1),
        ("edge.jpg", 1),
        ("large_far.jpg", 1),
        ("blank.jpg", 0),
        ("one_pixel.png", 0),
    ],
)
def test_detect_faces_returns_each_face_once_within_bounds(
    engine, input_cases_directory, name, count
):
    image = read_image(input_cases_directory / name)
    faces = engine.detect_faces(image)
    assert len(faces) == count
    for x, y, width, height in (face.box for face in faces):
        assert 0 <= x < x + width <= image.shape[1]
        assert 0 <= y < y + height <= image.shape[0]


def test_region_search_returns_only_nearby_face(engine, input_cases_directory):
    image = read_image(input_cases_directory / "group.jpg")
    for face in engine.detect_faces(image):
        x, y, width, height = face.box
        [nearby] = engine.detect_faces(image, Box(x + width // 5, y - height // 8, width, height))
        assert nearby.box.overlap(face.box) > 0.7
        embeddings = engine.compute_embeddings(
            [engine.embedder.align_face(image, f) for f in (face, nearby)]
        )
        assert embeddings[0] @ embeddings[1] > 0.85


@pytest.mark.parametrize("region", [Box(0, 0, 40, 40), Box(9000, 9000, 80, 80), Box(5, 5, 0, 0)])
def test_region_search_returns_nothing_without_face(engine, image, region):
    assert engine.detect_faces(image, region) == []


def test_detector_is_thread_safe(engine, image):
    images = [np.roll(image, 10 * shift, axis=1) for shift in range(4)]

    def detect_boxes(image):
        return [face.box for face in engine.detect_faces(image)]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(detect_boxes, images)) == [detect_boxes(image) for image in images]


def test_missing_cascade_error_names_package(image, monkeypatch, tmp_path):
    monkeypatch.setattr(cv2, "__file__", str(tmp_path / "__init__.py"))
    with pytest.raises(EngineError, match="opencv-contrib-python-headless"):
        HaarCascadeDetector().detect_faces(image)


def test_align_face_preserves_aligned_crop(engine, data_directory):
    darkest = read_image(datasets.list_yale_b()["yaleB01"][-1])
    face = engine.detector.estimate_landmarks(darkest)
    assert face.box == (0, 0, 84, 96)
    assert np.array_equal(engine.embedder.align_face(darkest, face), darkest)


@pytest.mark.parametrize("size", [(64, 64), (300, 200), (920, 1120)])
def test_embedding_is_robust_to_crop_size_and_aspect_ratio(engine, crop, size):
    a, b = embed_crops(engine, crop, cv2.resize(crop, size, interpolation=cv2.INTER_AREA))
    assert a @ b > 0.9


def test_embeddings_are_normalized_and_independent_of_batch(engine, crop):
    embeddings = embed_crops(engine, crop, crop // 3, crop[::-1].copy())
    assert embeddings.dtype == np.float32
    assert np.linalg.norm(embeddings, axis=1) == pytest.approx(1, abs=1e-5)
    assert embed_crops(engine, crop)[0] == pytest.approx(embeddings[0], abs=1e-5)
    assert engine.compute_embeddings([]).shape == (0, embeddings.shape[1])
    assert embeddings[0] @ embeddings[1] > 0.9
    assert embeddings[0] @ embeddings[2] < engine.threshold


@pytest.mark.parametrize("intensity", [0, 128, 255])
@pytest.mark.parametrize("side", [1, 90])
def test_uniform_image_has_low_similarity_to_face(engine, crop, intensity, side):
    face, flat = embed_crops(engine, crop, np.full((side, side, 3), intensity, np.uint8))
    assert abs(face @ flat) < 0.2


def test_uneven_illumination_increases_ast_weight(engine, data_directory):
    paths = datasets.list_yale_b()["yaleB01"]
    embeddings = embed_crops(engine, read_image(paths[0]), read_image(paths[45]))
    even, uneven = np.square(embeddings[:, : AST_SIDE**2]).sum(axis=1)
    assert even < 0.25
    assert uneven > 0.75


def test_closed_set_rank1_on_uncropped_images(data_directory):
    known, probes = (
        classic.slice_images(take_people(datasets.list_pointing(s), 6), 0, 4) for s in (1, 2)
    )
    one, several, sets = classic.evaluate_closed_set(known, probes)
    assert one >= 80
    assert several >= 90
    assert sets == 6


def test_open_set_identification_accepts_mated_and_rejects_non_mated(data_directory):
    early, late = (
        classic.slice_images(datasets.list_orl(), 0, 5),
        classic.slice_images(datasets.list_orl(), 5),
    )
    named, misidentified, non_mated = classic.evaluate_open_set(
        early, late, cropped=True, folds=[0]
    )
    assert named >= 55
    assert misidentified <= 1
    assert non_mated <= 2


def test_single_image_enrollment_is_robust_to_illumination(data_directory):
    people = classic.slice_images(take_people(datasets.list_yale_b(), 15), None, None, 6)
    before, after, _ = classic.evaluate_adaptation(people, 0)
    assert min(before, after) >= 92


@pytest.mark.parametrize(("shift_pixels", "scale"), [(4, 0), (0, 0.1)])
def test_search_corrects_misalignment_under_harsh_light(data_directory, shift_pixels, scale):
    people = take_people(datasets.list_yale_b(), 15)
    searched, unsearched = classic.evaluate_misalignment(
        people, classic.slice_images(people, 40, 56, 4), shift_pixels, scale
    )
    assert searched > unsearched + 15


def test_warps_preserve_norms_and_agree_with_their_search_scores(engine, crop):
    embeddings = embed_crops(engine, crop, crop[4:, 2:])
    warper = engine.variants
    scores = warper.score_warps(embeddings[0], embeddings)
    warped = np.stack([warper.apply_warp(embeddings, index) for index in range(len(scores))])
    assert warped[0] == pytest.approx(embeddings, abs=1e-5)
    assert np.linalg.norm(warped, axis=2) == pytest.approx(1, abs=1e-4)
    assert warped[:, 0] @ embeddings.T == pytest.approx(scores, abs=1e-4)
    assert warper.penalties[0] == 0 < warper.penalties[1:].min()


def test_thresholds_have_no_density_offsets(engine, data_directory):
    people = classic.read_images(classic.slice_images(datasets.list_orl(), 0, 2))
    gallery, probes = np.stack([embed_crops(engine, *images) for images in people.values()], 1)
    model = create_default_scoring_model(engine)
    default, without_offsets, with_offsets = (
        Matcher(each, dict(enumerate(gallery[:, None]))).match_probes(probes[:, None])
        for each in (model, *(replace(model, uses_density_offsets=x) for x in (False, True)))
    )
    assert default == without_offsets != with_offsets


@pytest.mark.parametrize("clip", ["signer-a/again.mkv", "signer-b/bird.mkv", "signer-c/learn.mkv"])
def test_turned_or_partly_covered_head_is_one_track(datasets_directory, tmp_path, clip):
    with Gallery(tmp_path / "faces.db", "classic") as gallery:
        assert len(gallery.identify(datasets_directory / "clips" / clip)) == 1


@pytest.mark.real_data("CFP")
def test_score_parameters_generalize_to_held_out_identities(engine, data_directory):
    people = classic.slice_images(take_people(datasets.list_dataset("cfp"), 100), 0, 2)
    mean, threshold = classic.compute_impostor_statistics(people, cropped=True)
    assert mean < engine.impostor_mean
    assert threshold == pytest.approx(engine.threshold, abs=0.04)


def test_enroll_accepts_mated_photos_and_refuses_non_mated_photos(data_directory, tmp_path):
    people = list(datasets.list_orl().values())
    with Gallery(tmp_path / "faces.db", "classic") as gallery:
        results = [
            gallery.enroll(str(i), photos, cropped=True) for i, photos in enumerate(people[:10])
        ]
        assert sum(len(result.taken) for result in results) >= 80
        non_mated = [path for photos in people[10:] for path in photos[:2]]
        assert len(gallery.enroll("1", non_mated, cropped=True).taken) <= 1
        [failure] = gallery.enroll("other", datasets.list_orl()["s1"][:1], cropped=True).refused
        assert "near-duplicate" in failure.reason


def test_enrollment_benchmark_refuses_other_people_more_than_own_photos(data_directory):
    own_refused, others_accepted = classic.evaluate_enrollment(
        take_people(datasets.list_orl(), 4), cropped=True
    )
    assert max(own_refused, others_accepted) < 35


def test_person_enrolled_from_video_is_identified_in_another_video(data_directory, tmp_path):
    enrollment_video, probe = datasets.list_dataset("clips")["signer-d"]
    with Gallery(tmp_path / "faces.db", "classic") as gallery:
        assert gallery.enroll("d", enrollment_video).taken
        assert {result.name for result in gallery.identify(probe)} == {"d"}


def test_speed_benchmark_returns_positive_timings(data_directory):
    seconds = classic.measure_cpu_times(5, 5)
    assert len(seconds) == 4
    assert min(seconds) > 0
