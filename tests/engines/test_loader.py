import pytest

from benchmarks import datasets
from facespan.detection.haar_cascade import HaarCascadeDetector
from facespan.engines import load_engine
from facespan.engines.registry import DETECTOR_KINDS, ComponentKind

# Existing galleries store these values.
RELEASED_IDENTITIES = {
    "classic": "f373f3527d3f2a180096aa3080667b632559177d774b976d3f4ef8cc4170134f",
    "mobilefacenet": "23ee0f218b0a621d4a09cf0c6bfd31502be310349b278367bad273411a90fdf5",
    "sface": "bf66385f2ef12d2b31acb8653dd9fb159b60e8ea4044881cf54e54fd3dd87119",
    "mobilefacenet+int8": "831e13b85d34a17bcbbff617654671d670e47e3960d7cb20feb50c0f0e9c9c72",
    "sface+int8": "af117db57becb06044a7bfff3ae080f18eeaf23e655082d182070f0268682275",
}


@pytest.mark.parametrize("name", RELEASED_IDENTITIES)
@pytest.mark.real_data("the released model files")
def test_identity_matches_released_value(name):
    stem, plus, suffix = name.partition("+")
    reference = datasets.get_engine_reference(stem) + plus + suffix
    assert load_engine(reference).identity == RELEASED_IDENTITIES[name]


def test_load_engine_uses_factory_of_registered_kind(tmp_path, monkeypatch):
    detector = HaarCascadeDetector()
    monkeypatch.setitem(DETECTOR_KINDS, "custom", ComponentKind({}, lambda spec: detector))
    path = tmp_path / "engine.toml"
    path.write_text("detector.kind = 'Custom'\ndescriptor = {kind = 'pixels', threshold = 0.5}")
    engine = load_engine(path)
    assert engine.detector is detector
    assert engine.identity != RELEASED_IDENTITIES["classic"]
