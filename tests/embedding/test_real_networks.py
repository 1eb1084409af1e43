"""The optimized graphs of the real networks, against the unmodified model and OpenCV."""

from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

from benchmarks import datasets
from facespan import Gallery, GalleryError
from facespan.engines import load_engine
from facespan.inference.optimization.calibration_faces import render_calibration_face
from facespan.inference.optimization.embedder_graph import optimize_embedder_graph
from facespan.inference.preprocessing import Preprocessing
from facespan.inference.session import open_session
from facespan.media.image.decoding import read_image
from facespan.methods.linalg import normalize_rows

pytestmark = pytest.mark.real_data("SFace")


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


def test_int8_has_similar_embeddings_and_needs_its_own_gallery(sface_engine, crops, tmp_path):
    quantized = load_engine("sface+int8")
    assert quantized.name == quantized.reference == "sface+int8"
    embeddings = quantized.compute_embeddings(crops), sface_engine.compute_embeddings(crops)
    assert 0.95 < np.vecdot(*embeddings).min() < 0.9999
    with Gallery(tmp_path / "faces.db", "sface") as gallery:
        gallery.enroll("Ada", crops[0], cropped=True)
    with pytest.raises(GalleryError, match="reindex"):
        Gallery(tmp_path / "faces.db", "sface+int8")


@pytest.mark.parametrize(
    ("name", "suffix", "expected"),
    [
        ("sface", "", [-0.05207, -0.02030, -0.07743, 0.04866]),
        ("sface", "+int8", [-0.04182, -0.00318, -0.08084, 0.04522]),
        ("mobilefacenet", "+int8", [0.11978, -0.07577, 0.14334, 0.01383]),
    ],
)
def test_embedding_matches_released_values(name, suffix, expected):
    engine = load_engine(datasets.get_engine_reference(name) + suffix)
    [embedding] = engine.compute_embeddings([render_calibration_face(0, 112, 112)])
    assert embedding[:4] == pytest.approx(expected, abs=1e-4)
