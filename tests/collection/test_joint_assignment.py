"""Names that `find` gives and withholds by the context of the collection."""

import shutil
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from PIL import Image

from benchmarks import datasets
from facespan import FaceAnalyzer, Gallery

pytestmark = pytest.mark.real_data("CFP's profiles")
ENROLLED_NAMES = "001", "002", "003", "004"


@pytest.fixture(scope="module")
def people(data_directory):
    """The frontal and profile photos of six people: more files than a search reads unscreened."""
    return dict(list(datasets.list_dataset("cfp").items())[:6])


@pytest.fixture(scope="module")
def unlabeled_path(people, sface_reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("context") / "faces.db"
    with Gallery(path, engine=sface_reference) as gallery:
        gallery.index_files(files[0].parent for files in people.values())
    return path


@pytest.fixture
def unlabeled(unlabeled_path, sface_reference, tmp_path):
    with Gallery(shutil.copy(unlabeled_path, tmp_path), sface_reference) as gallery:
        yield gallery


@pytest.fixture
def gallery(unlabeled, people):
    for name in ENROLLED_NAMES:
        unlabeled.enroll(name, people[name][0], force=True)
    return unlabeled


def list_context_matches(gallery):
    return [face for face in gallery.find_faces() if face.source == "context"]


def get_names(gallery):
    return {face.face_id: face.name for face in gallery.find_faces()}


def label_photo(gallery, path, name):
    gallery.label_face(gallery.find_faces(path)[0].face_id, name)


def count_photos_by_person(rows):
    people = [Path(row.file).parent.name for row in rows]
    return {person: people.count(person) for person in people}


def assert_filters_agree_with_full_listing(gallery):
    names = get_names(gallery)
    for name in {*names.values()}:
        found = gallery.find_faces(people=name or (), unknown=name is None)
        assert [face.face_id for face in found] == [key for key in names if names[key] == name]


def test_context_names_faces_that_identify_leaves_unknown(gallery, people):
    matches = list_context_matches(gallery)
    assert len(matches) >= 2
    for face in matches:
        assert face.file in map(str, people[face.name])
        assert (face.status, face.nearest) == ("match", face.name)
        assert face.score >= face.threshold
        assert [result.name for result in gallery.identify(face.file)] == [None]
    assert not any(face.name for face in gallery.find_faces(people["005"] + people["006"]))


def test_filters_agree_with_the_full_listing(gallery, people):
    label_photo(gallery, people["005"][0], "Ada")
    assert_filters_agree_with_full_listing(gallery)
    face = list_context_matches(gallery)[0]
    assert [each.source for each in gallery.find_faces(face.file, people=face.name)] == ["context"]


def test_repeated_search_reflects_edited_new_and_deleted_files(gallery, people, tmp_path):
    (directory := tmp_path / "photos").mkdir()
    before = len(gallery.find_faces(people="001"))
    for index, path in enumerate(people["001"][1:3], 1):
        Image.open(path).save(directory / f"{index}.png")
        gallery.index_files(directory)
        assert len(gallery.find_faces(people="001")) == before + index
    Image.open(people["006"][0]).save(directory / "1.png")
    (directory / "2.png").unlink()
    gallery.index_files(directory)
    assert len(gallery.find_faces(people="001")) == before
    assert_filters_agree_with_full_listing(gallery)


def test_labels_outrank_context(gallery):
    face = list_context_matches(gallery)[0]
    gallery.reject_face(face.face_id, face.name)
    assert get_names(gallery)[face.face_id] is None
    gallery.label_face(face.face_id, "Ada")
    assert get_names(gallery)[face.face_id] == "Ada"
    gallery.ignore_face(face.face_id)
    assert face.face_id not in get_names(gallery)
    gallery.clear_labels(face.face_id)
    gallery.clear_labels(face.face_id)
    assert face in list_context_matches(gallery)


def test_rejection_keeps_the_matches_of_the_other_faces_of_its_cluster(gallery):
    rows = [row for row in gallery.find_faces(people="002") if row.source == "match"]
    gallery.reject_face(rows[-1].face_id, "002")
    names = get_names(gallery)
    assert [names[row.face_id] for row in rows] == ["002"] * (len(rows) - 1) + [None]


def test_each_appearance_of_a_person_finds_its_own_faces(unlabeled, people):
    """Two unrelated people stand for a childhood and an adulthood that share nothing."""
    for path in *people["002"][:6], people["005"][0]:
        label_photo(unlabeled, path, "Ada")
    label_photo(unlabeled, people["003"][0], "Bo")
    counts = count_photos_by_person(unlabeled.find_faces(people="Ada"))
    assert counts.keys() == {"002", "005"}
    assert min(counts.values()) >= 10
    assert_filters_agree_with_full_listing(unlabeled)


def test_two_enrolled_people_in_one_cluster_keep_their_own_matches(unlabeled, people):
    """Two photos of one person under two names stand for twins."""
    first, second = people["002"][:2]
    unlabeled.enroll("Ada", np.asarray(Image.open(first)))
    unlabeled.enroll("Eve", np.asarray(Image.open(second)), force=True)
    assert [unlabeled.find_faces(path)[0].name for path in (first, second)] == ["Ada", "Eve"]
    alone = {row.file: row.name for row in unlabeled.identify(people["002"]) if row.name}
    for row in unlabeled.find_faces(people["002"]):
        assert row.name in (None, alone.get(row.file, row.name))


def test_close_call_stays_unknown_and_lists_both_people(unlabeled, people):
    label_photo(unlabeled, people["002"][0], "Ada")
    label_photo(unlabeled, people["002"][1], "Eve")
    rows = unlabeled.find_uncertain_faces(people["002"], top_k=2)
    close_calls = [row for row in rows if row.status == "unknown" and row.score >= row.threshold]
    assert close_calls
    for row in close_calls:
        assert {each.name for each in row.candidates} == {"Ada", "Eve"}
        assert (row.nearest, row.score) == (row.candidates[0].name, row.candidates[0].score)


def test_queue_asks_once_about_a_large_cluster_and_first(unlabeled, people):
    """The sample is a noisy embedding that resembles its person too little to match."""
    analyzer = FaceAnalyzer(unlabeled.engine)
    [face] = analyzer.analyze_image(people["002"][0])
    noise = np.random.default_rng(0).normal(size=len(face.embedding))
    unlabeled.enroll_descriptors(
        ["Ada"], 0.4 * face.embedding + 0.9 * noise / np.linalg.norm(noise)
    )
    first, *others = unlabeled.find_uncertain_faces()
    assert Path(first.file).parent.name == "002"
    assert not [row for row in others if "002/frontal" in row.file]
    before = len(unlabeled.find_faces(people="Ada"))
    unlabeled.label_face(first.face_id, "Ada")
    assert len(unlabeled.find_faces(people="Ada")) >= before + 9


def test_cluster_gets_no_suggestion_of_a_relative_in_the_same_photos(
    sface_reference, datasets_directory, tmp_path
):
    with Gallery(tmp_path / "family.db", sface_reference) as gallery:
        largest, *_ = gallery.cluster(
            sorted((datasets_directory / "families/F0009").iterdir())[:25]
        )
        gallery.label_cluster(largest.id, "Ada")
        files = {row.file for row in gallery.find_faces(people="Ada")}
        suggestions = [
            cluster.suggestion
            for cluster in gallery.clusters()
            if sum(face.file in files for face in cluster.faces) > len(cluster.faces) / 2
        ]
    assert len(suggestions) >= 3
    assert not any(suggestions)


def test_remove_erases_the_faces_that_find_names_except_uncertain_matches(gallery):
    name, before = list_context_matches(gallery)[0].name, get_names(gallery)
    queued_ids = {row.face_id for row in gallery.find_uncertain_faces() if row.name == name}
    uncertain_ids = {row.face_id for row in gallery.remove(name).uncertain}
    after = get_names(gallery)
    assert queued_ids and queued_ids <= uncertain_ids
    assert after.keys() == {key for key in before if before[key] != name} | uncertain_ids
    assert name not in after.values()


def test_names_do_not_depend_on_the_order_of_indexing(gallery, people):
    expected = {row.file: row.name for row in gallery.find_faces(people["001"] + people["005"])}
    gallery.kept.clear()
    for start in range(3):
        gallery.index_files(people["001"][start::3] + people["005"][start::3])
    assert {row.file: row.name for row in gallery.find_faces()} == expected


def test_first_search_clusters_the_faces_of_a_stopped_run(gallery, people):
    expected = [row.file for row in list_context_matches(gallery) if row.name == "001"]
    gallery.kept.clear()
    gallery.identify(people["001"], keep=True)
    (stop := Event()).set()
    gallery.index_files(people["001"], stop=stop)
    assert [row.file for row in list_context_matches(gallery)] == expected


def test_postgresql_gives_the_same_names(gallery, postgres, people, sface_reference):
    files = people["001"] + people["002"] + people["005"]
    gallery.kept.clear()
    results = []
    with Gallery(postgres.new_schema(), engine=sface_reference) as shared:
        for name in ENROLLED_NAMES:
            shared.enroll(name, people[name][0], force=True)
        for each in shared, gallery:
            each.index_files(files)
            label_photo(each, people["005"][0], "Ada")
            rows = each.find_faces() + each.find_uncertain_faces()
            results.append([(row.file, row.name, row.source) for row in rows])
    assert results[0] == results[1]
    assert "context" in {source for _, _, source in results[0]}
