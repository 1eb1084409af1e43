"""The score values of an engine file: their effects, and galleries made with other values."""

import re
from importlib.resources import files

import pytest

from facespan import Gallery, verify
from facespan.engines import load_engine
from facespan.gallery import import_backup
from facespan.storage import ann_index_store
from tests.storage.contents import generate_embeddings, generate_names

pytestmark = pytest.mark.real_data("the weights of SFace")


@pytest.fixture
def write_sface_file(tmp_path):
    """Return a function that writes SFace's engine file with other score values."""

    def write_file(**values):
        text = (files("facespan.engines") / "builtin/sface.toml").read_text("utf-8")
        text = re.sub(r"(?m)^(\w*threshold|impostor_mean|condition_weight) = .*", "", text)
        path = tmp_path / "sface.toml"
        path.write_text(text + "".join(f"{k} = {v}\n" for k, v in values.items()), "utf-8")
        return path

    return write_file


def test_verify_and_identify_start_from_their_own_thresholds(tmp_path, datasets_directory):
    first, second = sorted((datasets_directory / "lfw/Abdullah_Gul").iterdir())[:2]
    assert verify(first, second).threshold == pytest.approx(0.364, abs=0.005)
    with Gallery(tmp_path / "faces.db") as gallery:
        gallery.enroll("a", first)
        assert gallery.search(generate_embeddings(1)[0])[0].threshold >= 0.404


def test_adapting_with_method_none_keeps_the_thresholds_of_the_engine(tmp_path):
    with Gallery(tmp_path / "faces.db", "sface") as gallery:
        gallery.enroll_descriptors(generate_names(2), generate_embeddings(2))
        probe = generate_embeddings(1, seed=5)[0]
        expected_threshold = gallery.search(probe)[0].threshold
        gallery.adapt(method="none")
        assert gallery.search(probe)[0].threshold == expected_threshold


def test_omitted_non_mated_mean_is_estimated(write_sface_file, engine):
    estimated = load_engine(write_sface_file(threshold=0.33))
    assert estimated.impostor_mean == pytest.approx(0.093, abs=0.03)
    assert estimated.threshold == pytest.approx(0.364, abs=0.02)
    assert (engine.impostor_mean, engine.threshold) == (0, 0.334)


@pytest.mark.parametrize("method", ["none", "whitening"])
def test_gallery_and_backup_of_another_threshold_open_without_reindexing(
    write_sface_file, known_people_directory, datasets_directory, tmp_path, monkeypatch, method
):
    monkeypatch.setattr(ann_index_store, "MIN_INDEXED_PEOPLE", 300)
    photos = sorted((known_people_directory / "person03").iterdir())
    embeddings = generate_embeddings(400)
    old_engine_file = write_sface_file(threshold=0.407, impostor_mean=0.1)
    with Gallery(tmp_path / "old.db", old_engine_file) as gallery:
        gallery.enroll_folder(known_people_directory)
        gallery.enroll("s1", sorted((datasets_directory / "orl/s1").iterdir())[:3])
        gallery.adapt(method=method)
        gallery.enroll_descriptors(generate_names(400), embeddings)
        gallery.index_files(photos[0])
        gallery.export(tmp_path / "old.zip")
    import_backup(tmp_path / "old.zip", tmp_path / "restored.db")
    for name in ("old.db", "restored.db"):
        with Gallery(tmp_path / name, "sface") as gallery:
            assert (gallery.engine.threshold, gallery.method) == (0.364, method)
            assert gallery.search(embeddings[7])[0].name == "p7"
            assert gallery.identify(photos[0])[0].name == "person03"
            assert gallery.enroll_descriptors(["new"], generate_embeddings(1, seed=5)) == 1


def test_black_crops_of_different_people_do_not_match(datasets_directory):
    first, *others = (
        datasets_directory / f"yaleb/yaleB{number}/yaleB{number}_P00A+095E+00.png"
        for number in (34, 36, 38, 39)
    )
    with Gallery(":memory:") as gallery:
        gallery.enroll("black", first, cropped=True, force=True)
        rows = gallery.identify(others, cropped=True)
    assert min(row.score for row in rows) > 0.7
    assert [row.name for row in rows] == [None] * 3
