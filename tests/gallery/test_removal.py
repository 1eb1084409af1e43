"""What removing a person or a sample, or moving a sample, leaves of other data."""

import shutil
from pathlib import Path

import pytest

from facespan import FaceLabels, Gallery
from tests.collection.faces import find_by_stem, get_face_id, get_names
from tests.storage.contents import add_scoring_model

pytestmark = pytest.mark.real_data("the scores of a trained network")


@pytest.fixture(scope="module")
def gallery_template(tmp_path_factory, datasets_directory, sface_reference):
    """Ada and Bob with one sample each, and photos that are named after how they match Ada."""
    directory = tmp_path_factory.mktemp("removal")
    for stem, source in {
        "sample": "002/frontal-01",
        "confident": "002/frontal-05",
        "uncertain": "002/profile-03",
        "labeled": "002/profile-02",
        "bob": "003/frontal-01",
    }.items():
        shutil.copy(datasets_directory / "cfp" / f"{source}.jpg", directory / f"{stem}.jpg")
    with Gallery(directory / "faces.db", sface_reference) as gallery:
        gallery.enroll("Ada", directory / "sample.jpg")
        gallery.enroll("Bob", directory / "bob.jpg")
        gallery.index_files(directory)
    return directory / "faces.db"


@pytest.fixture
def gallery(gallery_template, tmp_path):
    with Gallery(shutil.copy(gallery_template, tmp_path)) as gallery:
        assert [*get_names(gallery).values()].count("Ada") == 4
        yield gallery


def list_stems(sightings):
    return sorted(Path(row.file).stem for row in sightings)


def test_remove_returns_the_uncertain_matches_to_unknown(gallery, gallery_template):
    assert list_stems(gallery.find_uncertain_faces()) == ["labeled", "uncertain"]
    gallery.reject_face(uncertain_id := get_face_id(gallery, "uncertain"), "Bob")
    expected = gallery.count_removal("Ada")
    assert gallery.remove("Ada") == expected
    gallery.index_files(gallery_template.parent)
    assert get_names(gallery) == {"bob": "Bob", "labeled": None, "uncertain": None}
    assert (expected.faces, list_stems(expected.uncertain)) == (2, ["labeled", "uncertain"])
    assert gallery.get_labels(uncertain_id) == [FaceLabels(uncertain_id, None, ("Bob",))]


def test_remove_erases_a_labeled_face_whatever_its_score(gallery):
    gallery.label_face(get_face_id(gallery, "labeled"), "Ada")
    gallery.remove("Ada")
    assert "labeled" not in get_names(gallery)


def test_command_lists_the_uncertain_matches(gallery, run_cli):
    face = find_by_stem(gallery)["uncertain"]
    message = run_cli("remove", "Ada").err
    assert f"face {face.face_id} in {face.file}" in message
    assert "Erased Ada (1 sample, 2 indexed faces in 2 files)" in message


def test_keep_faces_forgets_only_the_person(gallery, run_cli, tmp_path):
    gallery.reject_face(face_id := get_face_id(gallery, "confident"), "Bob")
    gallery.label_face(face_id, "Ada")
    assert run_cli("remove", "Ada", "--keep-faces").code == 0
    assert list_stems(gallery.find_faces(unknown=True)) == [
        *("confident", "labeled", "sample", "uncertain")
    ]
    assert gallery.get_labels(face_id) == [FaceLabels(face_id, None, ("Bob",))]
    assert [person.name for person in gallery.people()] == ["Bob"]


def test_removing_the_last_sample_erases_no_indexed_face(gallery, run_cli):
    [sample] = gallery.samples("Ada")
    assert "Erased Ada (1 sample)" in run_cli("remove", "Ada", "--sample", sample.id).err
    assert [person.name for person in gallery.people()] == ["Bob"]
    assert len(gallery.find_faces(unknown=True)) == 4


@pytest.mark.parametrize("target", ["Bob", "New"])
def test_moving_the_last_sample_moves_nothing_else_and_is_reversible(gallery, target):
    face_ids = [get_face_id(gallery, stem) for stem in ("sample", "uncertain")]
    gallery.reject_face(face_ids[0], "Bob")
    gallery.reject_face(face_ids[1], "Ada")
    gallery.set_metadata("Ada", {"badge": 17})
    expected = gallery.people(), gallery.get_labels(face_ids), get_names(gallery)
    [sample] = gallery.samples("Ada")

    gallery.move("Ada", sample.id, target)
    assert gallery.get_labels(face_ids[1])[0].rejected == ("Ada",)
    assert [gallery.get_metadata(name) for name in ("Ada", target)] == [{"badge": 17}, {}]
    gallery.move(target, sample.id, "Ada")
    assert (gallery.people(), gallery.get_labels(face_ids), get_names(gallery)) == expected


def test_scoring_model_follows_the_last_sample(gallery):
    add_scoring_model(gallery, ["Ada"])
    gallery.move("Ada", gallery.samples("Ada")[0].id, "Bob")
    assert ([person.name for person in gallery.people()], gallery.method) == (["Bob"], "lda")
    gallery.remove("Bob", keep_faces=True)
    assert gallery.method == "none"
