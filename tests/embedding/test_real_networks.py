"""The optimized graphs of the real networks, against the unmodified model and OpenCV."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

from benchmarks import datasets
from benchmarks.speed.int8 import align_largest_faces
from facespan import Gallery, GalleryError
from facespan.engines import load_engine
from facespan.inference.optimization.calibration_faces import render_calibration_face
from facespan.inference.optimization.embedder_graph import optimize_embedder_graph
from facespan.inference.preprocessing import Preprocessing
from facespan.inference.session import open_session
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.image.decoding import read_image
from facespan.methods.linalg import normalize_rows

pytestmark = pytest.mark.real_data("SFace")


@pytest.fixture(scope="module")
def sface_engine():
    return load_engine("sface", precision="float32")


@pytest.fixture(scope="module")
def int8_engine():
    return load_engine("sface", precision="int8")


@pytest.fixture(scope="module")
def model_path(data_directory):
    return Path(data_directory, "models", datasets.SFACE_FILE)


@pytest.fixture(scope="module")
def faces(sface_engine):
    """Six (image, detection) pairs of LFW."""
    people = sorted((datasets.get_data_directory() / "data" / "lfw").iterdir())[:6]
    images = [read_image(min(person.iterdir())) for person in people]
    return [(image, sface_engine.detect_faces(image)[0]) for image in images]


@pytest.fixture(scope="module")
def crops(sface_engine, faces):
    return [sface_engine.embedder.align_face(image, face) for image, face in faces]


def test_sface_matches_the_unmodified_model(sface_engine, model_path, crops):
    inputs = [*crops, crops[0] // 8, 255 - crops[0], np.zeros_like(crops[0])]
    session = open_session(model_path)
    expected = [session.run(None, {"data": np.float32([x.transpose(2, 0, 1)])})[0] for x in inputs]
    actual = sface_engine.compute_embeddings(inputs)
    assert actual == pytest.approx(normalize_rows(np.vstack(expected)), abs=1e-5)


def test_sface_matches_opencv_from_the_same_landmarks(sface_engine, model_path, faces, crops):
    recognizer = cv2.FaceRecognizerSF.create(str(model_path), "")
    for (image, face), actual in zip(faces, sface_engine.compute_embeddings(crops), strict=True):
        row = np.float32([*face.box, *face.landmarks.ravel(), 1])
        expected = recognizer.feature(recognizer.alignCrop(image[..., ::-1].copy(), row))
        assert normalize_rows(expected)[0] @ actual > 0.9999


def test_sface_is_optimized_and_batched_without_a_change(sface_engine, model_path, crops):
    """A failed optimization falls back to the original graph, which is twice as slow."""
    content = optimize_embedder_graph(model_path, Preprocessing("rgb", (0,) * 3, (1,) * 3), False)
    graph = onnx.load_from_string(content).graph
    assert "PRelu" not in {node.op_type for node in graph.node}
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    expected = np.vstack([sface_engine.compute_embeddings([crop]) for crop in crops])
    assert np.array_equal(sface_engine.compute_embeddings(crops), expected)


def test_int8_is_close_to_float32_on_faces_outside_the_calibration(sface_engine, int8_engine):
    people = list(datasets.list_dataset("lfw").values())[-8:]
    profiles = [paths[-1] for paths in datasets.list_dataset("cfp").values()][:8]
    for paths in [paths[0] for paths in people], profiles:
        crops = list(align_largest_faces(sface_engine, paths).values())
        embeddings = int8_engine.compute_embeddings(crops)
        assert 0.995 < np.vecdot(embeddings, sface_engine.compute_embeddings(crops)).mean() < 0.9999
        assert np.array_equal(embeddings[1:2], int8_engine.compute_embeddings(crops[1:2]))


def test_int8_keeps_degraded_faces_identical_to_float32(sface_engine, int8_engine, crops):
    crop = crops[0]
    inputs = [
        crop // 8,
        255 - crop,
        cv2.blur(crop, (13, 13)),
        np.pad(crop[40:], ((40, 0), (0, 0), (0, 0))),
    ]
    cosines = np.vecdot(*(each.compute_embeddings(inputs) for each in (sface_engine, int8_engine)))
    assert cosines.min() > IdentityThresholds.from_engine(sface_engine).identical


def test_int8_suffix_needs_its_own_gallery(crops, tmp_path):
    with Gallery(tmp_path / "faces.db", "sface") as gallery:
        gallery.enroll("Ada", crops[0], cropped=True)
    with pytest.raises(GalleryError, match="reindex"):
        Gallery(tmp_path / "faces.db", "sface+int8")


def test_float32_embedding_matches_released_values(sface_engine):
    [embedding] = sface_engine.compute_embeddings([render_calibration_face(0, 112, 112)])
    assert embedding[:4] == pytest.approx([-0.05207, -0.02030, -0.07743, 0.04866], abs=1e-4)


@pytest.mark.parametrize("name", datasets.ENGINE_NAMES)
def test_int8_suffix_embedding_is_close_to_released_embedding(name):
    """The galleries of `+int8` engines are compared with new probes without reindexing."""
    engine = load_engine(datasets.get_engine_reference(name) + "+int8")
    [embedding] = engine.compute_embeddings([render_calibration_face(0, 112, 112)])
    released = json.loads(Path(__file__).with_name("released_int8_embeddings.json").read_text())
    assert embedding @ released[name] > 0.98
