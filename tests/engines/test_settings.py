"""The `engine` argument of every public function."""

import pytest

import facespan
from facespan import ConflictError, FaceAnalyzer, Gallery, UsageError


def call_reindex(engine, *_):
    with Gallery(":memory:", "classic") as gallery:
        gallery.reindex(engine)
        return gallery.engine.name


def call_gallery(engine, *_):
    with Gallery("new.db", engine) as gallery:
        return gallery.engine.name


CALLS = {
    "Gallery": call_gallery,
    "reindex": call_reindex,
    "FaceAnalyzer": lambda engine, *_: FaceAnalyzer(engine).engine.name,
    "verify": lambda engine, photo, _: facespan.verify(photo, photo, engine).result,
    "redact_files": lambda engine, photo, _: len(facespan.redact_files(photo, "copies", engine)),
    "evaluate": lambda engine, _, people: facespan.evaluate(people, engine, draws=0).engine,
}
EXPECTED_RESULTS = {"verify": "same", "redact_files": 1}


@pytest.fixture
def inputs(datasets_directory, tmp_path, monkeypatch):
    """A photo, and a dataset of two people."""
    monkeypatch.chdir(tmp_path)
    for person in ("001", "002"):
        (tmp_path / "people" / person).mkdir(parents=True)
        for name in ("frontal-01.jpg", "frontal-02.jpg"):
            source = datasets_directory / "cfp" / person / name
            (tmp_path / "people" / person / name).symlink_to(source)
    return "people/001/frontal-01.jpg", "people"


@pytest.mark.parametrize("name", CALLS)
def test_engine_of_a_gallery_is_accepted(name, known_gallery, inputs):
    assert CALLS[name](known_gallery.engine, *inputs) == EXPECTED_RESULTS.get(name, "mobilefacenet")


@pytest.mark.parametrize("name", CALLS)
def test_engine_of_another_type_is_refused(name, known_gallery, inputs, tmp_path):
    for engine in (0, 3, b"sface", ["sface"], known_gallery):
        with pytest.raises(UsageError, match=f"engine must be .*, not {type(engine).__name__}"):
            CALLS[name](engine, *inputs)
    assert [path.name for path in tmp_path.iterdir()] == ["people"]


def test_reindex_requires_an_engine():
    with pytest.raises(UsageError, match="not NoneType"):
        call_reindex(None)


@pytest.mark.parametrize("name", ["models", "provider"])
def test_option_of_another_type_is_refused(name):
    with pytest.raises(UsageError, match=f"{name} must be .*, not list"):
        Gallery(":memory:", "classic", **{name: ["cpu"]})


def test_gallery_records_and_checks_a_loaded_engine(engine, inputs):
    with Gallery("faces.db", engine) as gallery:
        assert gallery.engine is engine
        gallery.enroll("Ada", inputs[0])
    with Gallery("faces.db") as gallery:
        assert gallery.engine.identity == engine.identity
    with pytest.raises(ConflictError, match="reindex"):
        Gallery("faces.db", FaceAnalyzer("classic").engine)
