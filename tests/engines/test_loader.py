import pytest

from facespan.detection.haar_cascade import HaarCascadeDetector
from facespan.embedding.classic_embedder import ClassicEmbedder
from facespan.engines import load_engine, loader
from facespan.engines.registry import DETECTOR_KINDS, ComponentKind

# Computed by release 0.1.0. Existing galleries store these values.
RELEASED_IDENTITIES = {
    "classic": "f373f3527d3f2a180096aa3080667b632559177d774b976d3f4ef8cc4170134f",
    "mobilefacenet": "23ee0f218b0a621d4a09cf0c6bfd31502be310349b278367bad273411a90fdf5",
    "mobileface": "b89a5f5958318027cfd8aa360f06c05013f4d810e05aea75bfc41a1561d5d064",
    "mobilefacenet+int8": "831e13b85d34a17bcbbff617654671d670e47e3960d7cb20feb50c0f0e9c9c72",
    "mobileface+int8": "3fc144774a5f629e0fdca20c76dbce6f9932bf719052fe4db2d4c4292a037321",
}


@pytest.mark.parametrize("name", RELEASED_IDENTITIES)
@pytest.mark.real_data("the released model files")
def test_identity_matches_released_value(data_directory, monkeypatch, name):
    # The identity does not depend on the loaded network, so graph optimization is skipped.
    monkeypatch.setattr(loader, "_load_embedder", lambda spec: ClassicEmbedder())
    stem, plus, suffix = name.partition("+")
    path = data_directory / "models" / f"{stem}.toml"
    reference = name if stem == "classic" else f"{path}{plus}{suffix}"
    assert load_engine(reference).identity == RELEASED_IDENTITIES[name]


def test_load_engine_uses_factory_of_registered_kind(tmp_path, monkeypatch):
    detector = HaarCascadeDetector()
    monkeypatch.setitem(DETECTOR_KINDS, "custom", ComponentKind({}, lambda spec: detector))
    path = tmp_path / "engine.toml"
    path.write_text("detector.kind = 'Custom'\ndescriptor = {kind = 'pixels', threshold = 0.5}")
    engine = load_engine(path)
    assert engine.detector is detector
    assert engine.identity != RELEASED_IDENTITIES["classic"]
