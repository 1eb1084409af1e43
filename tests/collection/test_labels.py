import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageFilter

from facespan import Gallery, NotFoundError, UsageError
from facespan.collection.records import FaceLabels, RemovalCounts
from facespan.gallery import import_backup
from tests.collection.faces import (
    add_jpeg_comment,
    crop_photo,
    find_by_stem,
    get_face_id,
    get_names,
    write_group_photo,
)


@pytest.fixture
def gallery(empty_gallery, photos):
    empty_gallery.index_files(photos)
    return empty_gallery


def count_labels(gallery):
    """Empty the collection, and count the labels that outlive it."""
    gallery.kept.clear()
    return gallery.kept.count_unindexed_labels()


def get_sample_counts(gallery):
    return {person.name: person.samples for person in gallery.people()}


def test_renaming_a_face_moves_its_sample_and_each_change_can_be_undone(gallery):
    face_id = get_face_id(gallery, "a0")
    actions = [
        (lambda: gallery.label_face(face_id, "Ada"), {"Ada": 1}),
        (lambda: gallery.label_face(face_id, "Eve"), {"Eve": 1}),
        (lambda: gallery.reject_face(face_id, "eve"), {"Eve": 0}),
        (lambda: gallery.ignore_face(face_id), {"Eve": 0}),
        (lambda: gallery.clear_labels(face_id), {"Eve": 0}),  # restored, and still not Eve
        (lambda: gallery.clear_labels(face_id), {}),
    ]
    history = []
    for apply_action, expected_counts in actions:
        before = get_names(gallery), get_sample_counts(gallery)
        history.append((apply_action().previous, before))
        assert get_sample_counts(gallery) == expected_counts
    for previous, before in reversed(history):
        gallery.set_labels(previous)
        assert (get_names(gallery), get_sample_counts(gallery)) == before
    assert count_labels(gallery) == 0


def test_low_quality_face_is_labeled_and_never_becomes_a_sample(
    location, engine_file, photos, tmp_path
):
    path = photos / "a0.jpg"
    Image.open(path).filter(ImageFilter.GaussianBlur(6)).save(path)
    with Gallery(tmp_path / "source.db", engine_file) as gallery:
        gallery.index_files(path)
        [enrollment] = gallery.label_face(get_face_id(gallery, "a0"), "Ada").enrollments
        assert [each.reason_code for each in enrollment.refused] == ["face_blurred"]
        gallery.export(tmp_path / "backup.zip")
    import_backup(tmp_path / "backup.zip", location)
    with Gallery(location) as gallery:
        assert get_sample_counts(gallery) == {"Ada": 0}
        [row] = gallery.identify(path.read_bytes())
        assert (row.name, row.source) == ("Ada", "label")
        assert gallery.remove("Ada") == RemovalCounts(0, 1, 0, 0)
        assert not gallery.people() and count_labels(gallery) == 0


def test_person_with_only_metadata_is_retained_and_restored(gallery, tmp_path):
    gallery.label_face(face_id := get_face_id(gallery, "a0"), "Ada")
    gallery.set_metadata("Ada", {"badge": 17})
    gallery.ignore_face(face_id)
    gallery.export(tmp_path / "backup.zip")
    import_backup(tmp_path / "backup.zip", tmp_path / "restored.db")
    with Gallery(tmp_path / "restored.db") as restored:
        assert get_sample_counts(restored) == {"Ada": 0}


@pytest.mark.real_data("the scores of a trained network")
def test_rejection_covers_near_identical_faces_only(gallery, photos, get_photos):
    gallery.enroll("Ada", get_photos(2)[4:])
    gallery.reject_face(get_face_id(gallery, "a0"), "Ada")
    crop_photo(copy := Path(shutil.copy(photos / "a0.jpg", photos / "copy.jpg")))
    rows = gallery.identify([photos / "a0.jpg", copy, photos / "a1.jpg"])
    assert [(row.name, row.source) for row in rows] == [(None, "label")] * 2 + [("Ada", "match")]


def test_enrolled_face_is_its_person_and_the_later_decision_wins(gallery, photos, get_photos):
    gallery.enroll("Ada", get_photos(2)[4:])
    gallery.enroll("Bob", get_photos(3)[4:])
    face_id = get_face_id(gallery, "a0")
    gallery.reject_face(face_id, "Bob")
    [sample] = gallery.enroll("Bob", photos / "a0.jpg", force=True).taken
    assert gallery.identify(photos / "a0.jpg")[0].name == get_names(gallery)["a0"] == "Bob"
    gallery.move("Bob", sample.id, "Ada")
    add_jpeg_comment(photos / "a0.jpg")
    gallery.index_files(photos)
    assert gallery.get_labels(face_id) == [FaceLabels(face_id, "Ada", ("Bob",))]
    gallery.remove("Ada", sample=sample.id)
    assert gallery.get_labels(face_id) == [FaceLabels(face_id, None, ("Bob",))]


def test_removing_last_sample_keeps_the_other_labels(gallery):
    first_id, second_id = get_face_id(gallery, "a0"), get_face_id(gallery, "b0")
    gallery.label_face(first_id, "Ada")
    gallery.label_face(second_id, "Ada")  # refused as a sample, because it shows another person
    [sample] = gallery.samples("Ada")
    counts = gallery.count_removal("Ada", sample=sample.id)
    assert gallery.remove("Ada", sample=sample.id) == counts
    assert counts.faces == 0
    assert gallery.get_labels([first_id, second_id]) == [
        FaceLabels(first_id),
        FaceLabels(second_id, "Ada"),
    ]


@pytest.mark.real_data("a trained network")
def test_labeled_face_wins_the_competition_for_its_name(empty_gallery, tmp_path, get_photos):
    empty_gallery.enroll("Ada", get_photos(2)[5])
    path = write_group_photo(tmp_path / "pair.jpg", [get_photos(2)[0], get_photos(3)[0]])
    empty_gallery.index_files(path)
    options = {"stranger_rate": 1e-7}  # no match then has the margin of a mirror image
    first, second = empty_gallery.find_faces(**options)
    assert (first.name, second.name) == ("Ada", None)
    empty_gallery.label_face(second.face_id, "Ada")
    assert [row.name for row in empty_gallery.find_faces(**options)] == [None, "Ada"]
    assert [row.name for row in empty_gallery.identify(path, **options)] == [None, "Ada"]


def test_track_label_survives_another_engine(empty_gallery, input_cases_directory, engine_file):
    path = input_cases_directory / "hard_cut.mp4"
    empty_gallery.index_files(path)
    first, second = empty_gallery.find_faces()
    empty_gallery.label_face(first.face_id, "Ada")
    empty_gallery.label_face(second.face_id, "Bob")
    assert empty_gallery.find_faces(people=["Ada", "Bob"]) == []  # never at the same time
    empty_gallery.ignore_face(second.face_id)
    empty_gallery.reindex(engine_file)
    rows = empty_gallery.identify(path)
    assert [(row.name, row.source) for row in rows] == [("Ada", "label"), (None, "label")]


def test_find_selects_people_together_and_paginates(gallery, photos, get_photos):
    write_group_photo(photos / "ab.jpg", [get_photos(2)[3], get_photos(3)[3]])
    write_group_photo(photos / "ac.jpg", [get_photos(2)[4], get_photos(4)[0]])
    gallery.index_files(photos)
    gallery.enroll("Ada", get_photos(2)[5:])
    gallery.enroll("Bob", get_photos(3)[5:])

    def list_results(**filters):
        return [(Path(row.file).stem, row.name) for row in gallery.find_faces(**filters)]

    assert list_results(people=["Ada", "Bob"]) == [("ab", "Ada"), ("ab", "Bob")]
    assert list_results(people="Ada", unknown=True) == [("ac", "Ada"), ("ac", None)]
    assert list_results(unknown=True) == [("ac", None)]
    assert list_results(people="bob") == [row for row in list_results() if row[1] == "Bob"]
    pages = [gallery.find_face_page(limit=2)]
    while cursor := pages[-1].next_cursor:
        pages.append(gallery.find_face_page(limit=2, cursor=cursor))
    assert [row for page in pages for row in page.sightings] == gallery.find_faces()


@pytest.mark.real_data("the scores of a trained network")
def test_uncertain_faces_are_those_near_their_threshold(empty_gallery, get_photos):
    empty_gallery.enroll("Ada", get_photos(2)[0])
    empty_gallery.index_files([get_photos(2)[0].parent, *get_photos(3)[:4]])
    rows = [row for row in empty_gallery.find_faces() if row.source != "label"]
    mean = empty_gallery.engine.impostor_mean
    ratios = {row.face_id: (row.score - mean) / (row.threshold - mean) for row in rows}
    uncertain = empty_gallery.find_uncertain_faces()
    assert min(ratios.values()) < 0.7
    assert max(ratios.values()) > 1.5
    assert {row.face_id for row in uncertain} == {
        face_id for face_id, ratio in ratios.items() if 0.75 < ratio < 1.5
    }
    priorities = [(row.name is not None, abs(row.score - row.threshold)) for row in uncertain]
    assert len(priorities) > 1
    assert priorities == sorted(priorities)


def test_invalid_requests_change_nothing(gallery):
    face_id = get_face_id(gallery, "a0")
    for error_type, send_request in [
        (NotFoundError, lambda: gallery.label_face([face_id, 2**70], "Ada")),
        (NotFoundError, lambda: gallery.reject_face(face_id, "Ada")),
        (NotFoundError, lambda: gallery.find_faces(people="Ada")),
        (NotFoundError, lambda: gallery.label_cluster(9, "Ada")),
        (UsageError, lambda: gallery.label_face(face_id, "unknown")),
        (UsageError, lambda: gallery.label_face(None, "Ada")),
        (UsageError, lambda: gallery.set_labels([FaceLabels(face_id, "Ada", ignored=True)])),
        (UsageError, lambda: gallery.find_face_page(cursor="x")),
    ]:
        with pytest.raises(error_type):
            send_request()
    assert not gallery.people() and count_labels(gallery) == 0


def test_naming_a_cluster_labels_only_the_faces_that_were_shown(gallery, photos, get_photos):
    shown, other = gallery.cluster()
    shutil.copy(get_photos(2)[3], photos / "a3.jpg")
    add_jpeg_comment(Path(shutil.copy(photos / "a0.jpg", photos / "retagged.jpg")))
    grown, unchanged = gallery.cluster(photos)
    assert (grown.id, len(grown.faces), unchanged) == (shown.id, 4, other)
    change = gallery.label_cluster(shown.id, "Ada", revision=shown.revision)
    assert {each.face_id for each in change.previous} == {face.id for face in shown.faces}
    assert find_by_stem(gallery)["a3"].source != "label"
    gallery.label_cluster(shown.id, clear=True)
    assert gallery.clusters() == [grown, other]
    assert gallery.clusters(limit=1, offset=1) == [other]
    assert find_by_stem(gallery)["b0"].cluster == other.id


def test_cluster_suggests_a_person_until_it_is_rejected(gallery, get_photos):
    gallery.enroll("Ada", get_photos(2)[5])
    gallery.enroll("Eve", get_photos(4)[5])
    clusters = gallery.cluster(stranger_rate=1e-200)
    assert [cluster.suggestion for cluster in clusters] == ["Ada", None]
    gallery.reject_face(clusters[0].faces[0].id, "Ada")
    assert {cluster.suggestion for cluster in gallery.clusters()} == {None}


def test_sequence_rejected_face(empty_gallery, data_directory):
    case = data_directory / "inputs/regressions/cases/sequence_rejected_face"
    [cluster] = empty_gallery.cluster(case)
    [face_id] = [face.id for face in cluster.faces if face.file.endswith("rejected.jpg")]
    empty_gallery.enroll_cluster("Sam", cluster.id, without=[face_id])
    assert [row.name for row in empty_gallery.identify(case)] == ["Sam", None, "Sam"]
    [remainder] = empty_gallery.clusters()
    assert remainder.id != cluster.id and [face.id for face in remainder.faces] == [face_id]


def test_without_covers_copies_and_refuses_a_face_outside_the_cluster(gallery, photos):
    add_jpeg_comment(Path(shutil.copyfile(photos / "a0.jpg", photos / "copy.jpg")))
    gallery.index_files(photos)
    cluster = gallery.cluster()[0]
    assert len(cluster.faces) == 3
    with pytest.raises(NotFoundError, match=f"is not in cluster {cluster.id}"):
        gallery.label_cluster(cluster.id, "Ada", without=[get_face_id(gallery, "b0")])
    assert not gallery.people()
    gallery.label_cluster(cluster.id, "Ada", without=[get_face_id(gallery, "a0")])
    assert {stem for stem, name in get_names(gallery).items() if name} == {"a1", "a2"}


def test_remove_erases_only_assigned_faces_and_index_does_not_restore_them(
    gallery, photos, get_photos
):
    pair = write_group_photo(photos / "May 2019.jpg", [get_photos(2)[3], get_photos(3)[3]])
    gallery.index_files(photos)
    first, second = gallery.cluster()
    gallery.label_cluster(first.id, "May")
    assert gallery.count_removal("May") == RemovalCounts(samples=4, labels=4, faces=4, files=4)
    assert gallery.remove("May").faces == 4
    pair = pair.rename(photos / "moved.jpg")
    gallery.index_files(photos)
    assert [len(each.faces) for each in gallery.cluster()] == [3]
    assert [each.id for each in gallery.clusters()] == [second.id]
    assert len(gallery.find_faces()) == 3
    assert [row.face_id is None for row in gallery.identify(pair)] == [True, False]
    gallery.index_files(photos, rescan=True)
    assert len(gallery.find_faces(unknown=True)) == 7
