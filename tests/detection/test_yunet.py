from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from benchmarks.accuracy import neural as benchmark
from facespan import Box, EngineError
from facespan.engines import load_engine
from facespan.inference.optimization.yunet_graph import optimize_yunet_graph
from facespan.inference.session import INPUT_NAME, OUTPUT_NAME, open_session
from facespan.media.image.decoding import read_image

pytestmark = pytest.mark.real_data("YuNet")


@pytest.fixture(scope="module")
def image(input_cases_directory):
    return read_image(input_cases_directory / "clean.jpg")


@pytest.fixture(scope="module")
def face(engine, image):
    [face] = engine.detect_faces(image)
    return face


def embed_first_face(engine, image):
    """Return the embedding of the first face, or zeros if there is none."""
    faces = engine.detect_faces(image)[:1]
    return engine.compute_embeddings(
        [engine.embedder.align_face(image, face) for face in faces]
    ).sum(axis=0)


def test_optimized_graph_matches_original_model(data_directory, image):
    image = cv2.resize(image, (640, 640))
    path = data_directory / "models" / "face_detection_yunet_2023mar.onnx"
    session = open_session(path)
    names = [f"{head}_{s}" for head in ("cls", "obj", "bbox", "kps") for s in (8, 16, 32)]
    planes = np.float32(image[None, ..., ::-1].transpose(0, 3, 1, 2))
    outputs = session.run(names, {session.get_inputs()[0].name: planes})
    expected = np.hstack([np.hstack(outputs[start : start + 3])[0] for start in range(0, 12, 3)])
    optimized_session = open_session(optimize_yunet_graph(path))
    [actual] = optimized_session.run([OUTPUT_NAME], {INPUT_NAME: image[None]})
    expected[:, :2] = np.sqrt(expected[:, :1] * expected[:, 1:2])
    actual[:, 4:6] = np.log(actual[:, 4:6])
    assert abs(actual - expected).max() < 1e-3


def test_load_engine_rejects_non_yunet_detector(engine_file, tmp_path):
    path = tmp_path / "engine.toml"
    path.write_text(
        "detector = {kind = 'yunet', file = 'MobileFaceNet.onnx'}\n"
        "descriptor = {kind = 'pixels', threshold = 0.5}"
    )
    with pytest.raises(EngineError, match=r"detector\.file.*lacks the outputs of YuNet"):
        load_engine(path, models=engine_file.parent)


@pytest.mark.parametrize("height", [55, 150, 500, 1000])
def test_detect_faces_localizes_faces_of_any_size(engine, image, face, height):
    scale = height / face.box.height
    shift = np.array([1100, 560]) - scale * face.landmarks.mean(axis=0)
    test_image = cv2.warpAffine(image, np.c_[scale * np.eye(2), shift], (1920, 1080))
    [detection] = engine.detect_faces(test_image)
    assert abs(detection.landmarks - (scale * face.landmarks + shift)).max() < 0.12 * height
    assert detection.box.height == pytest.approx(height, rel=0.2)


@pytest.mark.parametrize("side", [30, 200, 1500])
def test_detect_faces_finds_face_filling_image(engine, image, face, side):
    x, y, width, height = face.box
    [detection] = engine.detect_faces(
        cv2.resize(image[y : y + height, x : x + width], (side, side))
    )
    assert min(detection.box) >= 0
    assert 0.8 * side < detection.box.y + detection.box.height <= side


@pytest.mark.parametrize("degrees", [-30, 30])
def test_embedding_is_robust_to_head_roll(sface_engine, datasets_directory, degrees):
    cosines = []
    for directory in sorted((datasets_directory / "cfp").iterdir())[:8]:
        test_image = cv2.resize(read_image(min(directory.iterdir())), (100, 130))
        test_image = cv2.copyMakeBorder(test_image, 60, 60, 75, 75, cv2.BORDER_REPLICATE)
        rotated = cv2.warpAffine(
            test_image, cv2.getRotationMatrix2D((125, 125), degrees, 1), (250, 250)
        )
        first, second = (embed_first_face(sface_engine, each) for each in (test_image, rotated))
        cosines.append(first @ second)
    assert np.median(cosines) > 0.8


def test_detect_faces_finds_tightly_cropped_profiles(engine, datasets_directory):
    paths = sorted((datasets_directory / "cfp").glob("*/profile-*"))[-60:]
    assert sum(len(engine.detect_faces(read_image(path))) == 1 for path in paths) >= 58


@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (3000, 2), (300, 400)])
def test_detect_faces_returns_nothing_for_noise(engine, shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert engine.detect_faces(noise) == []
    default_detection = engine.detector.estimate_landmarks(noise)
    assert (default_detection.confidence, default_detection.box) == (0, Box(0, 0, *shape[::-1]))


def test_region_search_returns_only_nearby_face(engine, input_cases_directory):
    group = read_image(input_cases_directory / "group.jpg")
    for face in engine.detect_faces(group):
        [detection] = engine.detect_faces(
            group, face.box._replace(x=face.box.x + face.box.width // 3)
        )
        assert abs(detection.landmarks - face.landmarks).max() < 0.1 * face.box.height
    assert engine.detect_faces(group, Box(-500, -500, 50, 50)) == []


def test_embeddings_are_identical_across_threads_and_strided_views(engine, image):
    view = np.repeat(image, 2, axis=1)[:, ::2]
    with ThreadPoolExecutor(4) as pool:
        embeddings = list(
            pool.map(lambda image: embed_first_face(engine, image), [image, view] * 4)
        )
    assert (np.array(embeddings) == embed_first_face(engine, image)).all()


def test_benchmark_identifies_edge_cases_and_group_image(data_directory, monkeypatch):
    monkeypatch.setattr(benchmark, "PRECISIONS", {"float32": ""})
    assert benchmark.benchmark_images()[1] == [["float32", "41 of 41", 29]]


def test_embeddings_match_opencv(data_directory):
    [row] = benchmark.benchmark_opencv(small_count=10, large_count=0)[1]
    assert float(row[-1]) >= 0.999


def test_peak_memory_is_bounded_for_large_image(data_directory):
    for _, _, faces, peak in benchmark.benchmark_process(["float32"])[1]:
        assert faces == 1
        assert peak < 400


def test_enrollment_failure_rate_is_low_on_lfw(data_directory):
    assert float(benchmark.benchmark_enrollment_failures(60)[1][-1][-1]) < 5
