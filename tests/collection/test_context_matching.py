import shutil
from threading import Event

import pytest

from benchmarks import datasets
from facespan import Gallery
from facespan.collection import neighbors, search
from facespan.identification import context_matching

ENROLLED_NAMES = "001", "002", "003", "004"


@pytest.fixture(scope="module")
def people(data_directory):
    """The frontal and profile photos of six people."""
    return dict(list(datasets.list_dataset("cfp").items())[:6])


@pytest.fixture(scope="module")
def gallery_template(people, sface_reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("context") / "faces.db"
    with Gallery(path, engine=sface_reference) as gallery:
        gallery.index_files(files[0].parent for files in people.values())
        for name in ENROLLED_NAMES:
            gallery.enroll(name, people[name][0], force=True)
    return path


@pytest.fixture
def gallery(gallery_template, tmp_path):
    with Gallery(shutil.copy(gallery_template, tmp_path)) as gallery:
        yield gallery


def list_context_matches(gallery):
    return [face for face in gallery.find_faces() if face.source == "context"]


def get_names(gallery):
    return {face.face_id: face.name for face in gallery.find_faces()}


def load_neighbor_files(gallery):
    files = {face.face_id: (face.file, face.box) for face in gallery.find_faces()}
    lists = gallery._store.neighbors.load_lists(files)
    return {files[key]: {files[each] for each in ids} for key, ids in lists.items()}


def test_neighbor_search_reports_progress_stops_and_is_completed_by_cluster(
    gallery, people, monkeypatch
):
    expected = load_neighbor_files(gallery)
    gallery._store._database.execute("DELETE FROM face_neighbors")
    monkeypatch.setattr(neighbors, "_BATCH_FACES", 16)
    monkeypatch.setattr("facespan.matching.neighbor_graph._TILE_SIZE", 16)
    stop = Event()
    gallery.index_files(
        people["001"][0], stop=stop, progress=lambda _, total: total > 16 and stop.set()
    )
    assert stop.is_set()
    assert not load_neighbor_files(gallery)
    gallery.cluster()
    assert load_neighbor_files(gallery) == expected


@pytest.mark.real_data("CFP's profiles")
def test_context_names_faces_that_identify_leaves_unknown(gallery, people):
    matches = list_context_matches(gallery)
    assert len(matches) >= 2
    for face in matches:
        assert face.file in map(str, people[face.name])
        assert (face.status, face.nearest) == ("match", face.name)
        assert face.score >= face.threshold
        assert [result.name for result in gallery.identify(face.file)] == [None]
    assert not any(face.name for face in gallery.find_faces(people["005"] + people["006"]))


@pytest.mark.parametrize("max_verified_faces", [0, 4096])
@pytest.mark.real_data("CFP's profiles")
def test_filters_agree_with_the_full_listing(gallery, monkeypatch, max_verified_faces):
    monkeypatch.setattr(context_matching, "_MAX_VERIFIED_FACES", max_verified_faces)
    monkeypatch.setattr(search, "_MIN_BATCH_FILES", 1)
    names = get_names(gallery)
    for name in (*ENROLLED_NAMES, None):
        found = gallery.find_faces(people=name or (), unknown=name is None)
        assert [face.face_id for face in found] == [key for key in names if names[key] == name]
    face = list_context_matches(gallery)[0]
    assert [each.source for each in gallery.find_faces(face.file, people=face.name)] == ["context"]


def test_repeated_search_reflects_new_faces_samples_and_deletions(gallery, people, monkeypatch):
    def assert_agrees_with_full_listing():
        expected = [key for key, name in get_names(gallery).items() if name == "001"]
        assert [face.face_id for face in gallery.find_faces(people="001")] == expected
        return expected

    monkeypatch.setattr(search, "_MIN_BATCH_FILES", 1)
    initial_ids = assert_agrees_with_full_listing()
    gallery.kept.clear()
    gallery.index_files(people["001"][1:4])
    assert min(assert_agrees_with_full_listing()) > max(initial_ids)
    gallery.index_files(people["001"][4:7] + people["005"][:3])
    assert len(later_ids := assert_agrees_with_full_listing()) > 3
    gallery.enroll("001", people["005"][3:6], force=True)
    assert set(assert_agrees_with_full_listing()) - set(later_ids)


def test_repeated_search_reflects_replaced_face_that_keeps_its_id(gallery, monkeypatch):
    monkeypatch.setattr(search, "_MIN_BATCH_FILES", 1)
    store, matches = gallery._store, gallery.find_faces(people="001")
    best_id = max(matches, key=lambda face: face.score).face_id
    [match] = store.collection.get_faces([best_id])
    [other] = store.collection.get_faces([gallery.find_faces(unknown=True)[-1].face_id])
    with store.write_transaction():  # as `FileWriter` stores an edited file
        store.collection.reset_file(other.file_id, b"edited", other.cropped)
        store.collection.insert_faces(other.file_id, [match.template], {0: other.id})
    assert other.id in [face.face_id for face in gallery.find_faces(people="001")]


@pytest.mark.real_data("CFP's profiles")
def test_labels_outrank_context(gallery):
    face = list_context_matches(gallery)[0]
    gallery.reject_face(face.face_id, face.name)
    assert get_names(gallery)[face.face_id] is None
    gallery.label_face(face.face_id, "Ada")
    assert get_names(gallery)[face.face_id] == "Ada"
    gallery.ignore_face(face.face_id)
    assert face.face_id not in get_names(gallery)
    gallery.clear_labels(face.face_id)  # only restores the face, which keeps its rejection
    assert get_names(gallery)[face.face_id] is None
    gallery.clear_labels(face.face_id)
    assert face in list_context_matches(gallery)


def test_label_without_a_sample_names_similar_faces(gallery, people, monkeypatch):
    monkeypatch.setattr(search, "_MIN_BATCH_FILES", 1)
    [face] = gallery.find_faces(people["005"][0])
    gallery.label_face(face.face_id, "Ada")
    gallery._store.reassign_samples({sample.id: None for sample in gallery.samples("Ada")})
    found = gallery.find_faces(people="Ada")
    assert {each.source for each in found} == {"label", "context"}
    assert {each.file for each in found} <= {*map(str, people["005"])}


@pytest.mark.real_data("CFP's profiles")
def test_remove_erases_the_faces_that_find_names_except_context_matches(gallery):
    match, before = list_context_matches(gallery)[0], get_names(gallery)
    name = match.name
    uncertain_ids = {row.face_id for row in gallery.remove(name).uncertain}
    after = get_names(gallery)
    assert match.face_id in uncertain_ids
    assert after.keys() == {key for key in before if before[key] != name} | uncertain_ids
    assert name not in after.values()


def test_neighbors_do_not_depend_on_the_history_of_indexing(people, sface_reference, tmp_path):
    directory = tmp_path / "photos"
    directory.mkdir()
    with Gallery(tmp_path / "incremental.db", engine=sface_reference) as gallery:
        for files in (people["001"][::2], people["001"][1::2]):
            copies = [shutil.copy(file, directory) for file in files]
            gallery.index_files(directory)
        (directory / copies[0]).unlink()
        shutil.copyfile(people["002"][0], copies[1])
        gallery.index_files(directory)
        incremental = load_neighbor_files(gallery)
        gallery.kept.clear()
        gallery.index_files(directory)
        assert load_neighbor_files(gallery) == incremental
        assert max(map(len, incremental.values())) >= 5


def test_postgresql_gives_the_same_names(gallery, postgres, people, sface_reference, monkeypatch):
    monkeypatch.setattr(search, "_MIN_BATCH_FILES", 1)
    name = list_context_matches(gallery)[0].name
    with Gallery(postgres.new_schema(), engine=sface_reference) as shared:
        shared.index_files(files[0].parent for files in people.values())
        for each in ENROLLED_NAMES:
            shared.enroll(each, people[each][0], force=True)
        actual, expected = (
            [(face.file, face.source) for face in each.find_faces(people=name)]
            for each in (shared, gallery)
        )
    assert actual == expected
