"""The choice of SFace's precision, and galleries that are used in both."""

import pickle
import shutil

import cv2
import onnxruntime
import pytest
from PIL import Image

from facespan import EngineError, Gallery
from facespan.engines import load_engine
from facespan.media.image.decoding import read_image

requires_sface = pytest.mark.real_data("SFace")


@requires_sface
@pytest.mark.parametrize(
    ("setting", "has_cpu_feature", "expected"),
    [
        ("", True, "int8"),
        ("auto", False, "float32"),
        ("FLOAT32", True, "float32"),
        ("int8", False, "int8"),
    ],
)
def test_precision_follows_setting_and_cpu_without_changing_identity(
    sface_engine, monkeypatch, setting, has_cpu_feature, expected
):
    monkeypatch.setenv("FACESPAN_PRECISION", setting)
    monkeypatch.setattr(cv2, "checkHardwareSupport", lambda feature: has_cpu_feature)
    engine = load_engine("sface")
    assert (engine.precision, engine.name) == (expected, "sface")
    assert engine.identity == sface_engine.identity


@requires_sface
def test_other_providers_use_float32(monkeypatch):
    class StubSession(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers, **keywords):
            super().__init__(graph, options, ["CPUExecutionProvider"], **keywords)

        def get_providers(self):
            return available

    available = ["CPUExecutionProvider", "CoreMLExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "InferenceSession", StubSession)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
    assert load_engine("sface", provider="coreml", precision="int8").precision == "float32"


def test_network_without_packaged_ranges_uses_float32(engine_file):
    assert load_engine(engine_file, precision="int8").precision == "float32"


def test_unknown_precision_is_rejected(monkeypatch):
    monkeypatch.setenv("FACESPAN_PRECISION", "fp16")
    with pytest.raises(EngineError, match="FACESPAN_PRECISION must be auto, float32 or int8"):
        load_engine("classic")


@requires_sface
@pytest.mark.parametrize(("precision", "other"), [("float32", "int8"), ("int8", "float32")])
class TestBothPrecisions:
    @pytest.fixture
    def paths(self, known_people_directory, tmp_path):
        """A JPEG file, and a PNG file with the same pixels."""
        original = shutil.copy(min(known_people_directory.rglob("*.jpg")), tmp_path / "a.jpg")
        Image.fromarray(read_image(original)).save(tmp_path / "b.png")
        return original, tmp_path / "b.png"

    def test_worker_uses_the_precision_of_its_caller(self, precision, other, monkeypatch):
        engine = load_engine("sface", precision=precision)
        monkeypatch.setenv("FACESPAN_PRECISION", other)
        assert pickle.loads(pickle.dumps(engine)).embedder is engine.embedder

    def test_copy_is_already_enrolled(self, precision, other, paths, tmp_path):
        with Gallery(tmp_path / "faces.db", load_engine("sface", precision=precision)) as gallery:
            gallery.enroll("Ada", paths[0])
        with Gallery(tmp_path / "faces.db", load_engine("sface", precision=other)) as gallery:
            result = gallery.enroll("Ada", paths[1])
        assert (len(result.taken), len(result.repeated)) == (0, 1)

    def test_label_follows_a_copy(self, precision, other, paths, tmp_path):
        with Gallery(tmp_path / "faces.db", load_engine("sface", precision=precision)) as gallery:
            gallery.index_files(paths[0])
            [face] = gallery.find_faces()
            gallery.ignore_face(face.face_id)
        with Gallery(tmp_path / "faces.db", load_engine("sface", precision=other)) as gallery:
            gallery.index_files(paths)
            assert [face.file for face in gallery.find_faces(ignored=True)] == [*map(str, paths)]
