"""A decision reaches the faces that were shown, and no later action silently replaces it."""

import shutil
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from facespan import ConflictError, FaceAnalyzer, Gallery
from facespan.collection.records import FaceLabels
from facespan.gallery import import_backup
from tests.collection.faces import crop_photo, get_face_id, get_names

needs_scores = pytest.mark.real_data("the scores of a trained network")


@pytest.fixture
def gallery(tmp_path, sface_reference):
    with Gallery(tmp_path / "faces.db", sface_reference) as gallery:
        yield gallery


@pytest.fixture
def cluster(gallery, photos):
    """The listed cluster of `a0` to `a2`."""
    return gallery.cluster(photos)[0]


def list_labels(gallery, cluster):
    return [(each.name, each.ignored) for each in gallery.get_labels(f.id for f in cluster.faces)]


def compute_embedding(gallery, image):
    return FaceAnalyzer(gallery.engine).analyze_images([image])[0][0].embedding


def match_one_face(gallery, path):
    """Enroll Bob so that only the face of `path` matches, without a label or a sample of it."""
    paths = path.with_stem("a1"), path.with_stem("a2"), path
    embeddings = np.stack([compute_embedding(gallery, each) for each in paths])
    residual = np.linalg.qr(embeddings.T).Q[:, -1]
    gallery.enroll_descriptors(["Bob"], [residual * np.sign(residual @ embeddings[-1])])
    # With a rejection in their cluster, the faces keep their own matches.
    gallery.reject_face(get_face_id(gallery, "a1"), "Bob")
    assert [stem for stem, name in get_names(gallery).items() if name] == [path.stem]


@needs_scores
@pytest.mark.parametrize("action", ["label", "enroll", "ignore", "revision"])
def test_cluster_labels_reach_faces_that_began_to_match(gallery, cluster, photos, run_cli, action):
    match_one_face(gallery, photos / "a0.jpg")
    if action == "revision":
        gallery.label_cluster(cluster.id, "Ada", revision=cluster.revision)
    else:
        command = {
            "label": "label --name Ada",
            "enroll": "enroll Ada",
            "ignore": "label --ignore",
        }[action]
        run_cli(*command.split(), "--cluster", cluster.id)
    expected = (None, True) if action == "ignore" else ("Ada", False)
    assert list_labels(gallery, cluster) == [expected] * 3


@needs_scores
@pytest.mark.parametrize("has_revision", [True, False])
def test_cluster_labels_skip_faces_that_the_listing_omitted(gallery, cluster, photos, has_revision):
    match_one_face(gallery, photos / "a0.jpg")
    listed = next(each for each in gallery.clusters() if each.id == cluster.id)
    revision = listed.revision if has_revision else None
    change = gallery.label_cluster(cluster.id, ignore=True, revision=revision)
    assert (len(change.previous), get_names(gallery)["a0"]) == (2, "Bob")


@needs_scores
def test_cluster_whose_listed_faces_are_ambiguous_is_refused(gallery, cluster, photos, get_photos):
    match_one_face(gallery, photos / "a0.jpg")
    listed = next(each for each in gallery.clusters() if each.id == cluster.id)
    gallery.enroll("Eve", get_photos(2)[5], force=True)
    with pytest.raises(ConflictError, match="have changed since it was listed"):
        gallery.label_cluster(cluster.id, ignore=True, revision=listed.revision)


def test_stale_revision_cannot_replace_the_labels_of_a_cluster(gallery, cluster):
    gallery.label_cluster(cluster.id, "Ada", revision=cluster.revision)
    for action in {"name": "Eve"}, {"ignore": True}, {"reject": "Ada"}:
        with pytest.raises(ConflictError, match=f"cluster {cluster.id} is now named Ada"):
            gallery.label_cluster(cluster.id, revision=cluster.revision, **action)
    without = [cluster.faces[0].id]
    gallery.label_cluster(cluster.id, "Ada", revision=cluster.revision, without=without)
    assert list_labels(gallery, cluster) == [("Ada", False)] * len(cluster.faces)


def test_cluster_is_corrected_without_a_revision(gallery, cluster):
    gallery.label_cluster(cluster.id, "Aad")
    gallery.label_cluster(cluster.id, "Ada")
    assert [person.name for person in gallery.people()] == ["Ada"]


def test_undo_does_not_replace_a_newer_decision(gallery, cluster):
    face_id = cluster.faces[0].id
    change = gallery.ignore_face(face_id)
    gallery.label_face(face_id, "Ada")
    with pytest.raises(ConflictError, match=f"face {face_id} is now named Ada"):
        gallery.set_labels(change.previous, expected=change.current)
    assert len(gallery.samples("Ada")) == 1


def test_restoring_an_ignored_face_keeps_its_rejection(gallery, cluster, get_photos, run_cli):
    gallery.enroll("Ada", get_photos(2)[5])
    face_id = get_face_id(gallery, "a0")
    gallery.reject_face(face_id, "Ada")
    gallery.ignore_face(face_id)
    assert "stay labeled as not Ada" in run_cli("label", face_id, "--clear").err
    assert gallery.get_labels(face_id) == [FaceLabels(face_id, rejected=("Ada",))]
    assert get_names(gallery)["a0"] is None
    assert gallery.clear_labels(face_id).current == (FaceLabels(face_id),)


@needs_scores
def test_clearing_frees_a_face_from_the_rejection_of_its_copy(
    gallery, photos, get_photos, tmp_path
):
    crop_photo(copy := Path(shutil.copy(photos / "a0.jpg", photos / "copy.jpg")))
    gallery.enroll("Ada", get_photos(2)[5])
    gallery.index_files(paths := [photos / "a0.jpg", copy])
    gallery.reject_face(get_face_id(gallery, "a0"), "Ada")
    copy_id, withheld = get_face_id(gallery, "copy"), {"a0": None, "copy": None}
    assert get_names(gallery) == withheld
    gallery.ignore_face(copy_id)
    gallery.clear_labels(copy_id)  # only restores it
    assert get_names(gallery) == withheld

    change = gallery.clear_labels(copy_id)
    assert get_names(gallery) == {"a0": None, "copy": "Ada"}
    gallery.export(tmp_path / "backup.zip")
    import_backup(tmp_path / "backup.zip", tmp_path / "restored.db")
    with Gallery(tmp_path / "restored.db") as restored:
        assert [row.name for row in restored.identify(paths)] == [None, "Ada"]
    gallery.set_labels(change.previous)
    assert get_names(gallery) == withheld

    gallery.reject_face(copy_id, "Ada")
    gallery.clear_labels(get_face_id(gallery, "a0"))
    assert get_names(gallery) == {"a0": "Ada", "copy": None}


@pytest.mark.parametrize("erasure", ["clear uploads", "expiry", "clear"])
def test_erased_upload_leaves_no_crop_or_embedding_of_a_labeled_face(
    gallery, photos, tmp_path, run_cli, monkeypatch, erasure
):
    def read_gallery_bytes():
        return b"".join(path.read_bytes() for path in tmp_path.glob("faces.db*"))

    upload = (photos / "a0.jpg").read_bytes()
    gallery.index_files(photos / "b0.jpg")
    gallery.ignore_face(indexed_id := get_face_id(gallery, "b0"))
    [row] = gallery.identify(upload, keep=timedelta(hours=1))
    gallery.ignore_face(row.face_id)
    crop, indexed_crop = (gallery.kept.crop(key)[700:764] for key in (row.face_id, indexed_id))
    embedding = compute_embedding(gallery, upload).astype("<f4").tobytes()[:64]
    assert crop in read_gallery_bytes() and embedding in read_gallery_bytes()
    if erasure == "expiry":
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 7200)
        gallery.kept.delete_expired()
    else:
        gallery.kept.clear() if erasure == "clear" else gallery.kept.clear_temporary_files()
    assert gallery.identify(upload)[0].source == "label"
    gallery.close()
    assert crop not in read_gallery_bytes() and embedding not in read_gallery_bytes()
    assert indexed_crop in read_gallery_bytes()
    assert f"keeps {'2 labels' if erasure == 'clear' else '1 label'} of" in run_cli("kept").err
    assert "keeps" not in run_cli("kept", "--clear", "--labels", "--yes").err


def test_label_of_an_erased_upload_follows_its_sample(gallery, photos):
    upload = (photos / "a0.jpg").read_bytes()
    gallery.enroll("Ada", photos / "a1.jpg")
    [row] = gallery.identify(upload, keep=timedelta(hours=1))
    [sample] = gallery.label_face(row.face_id, "Ada", force=True).enrollments[0].taken
    gallery.kept.clear_temporary_files()
    gallery.remove("Ada", sample=sample.id)
    assert gallery.kept.count_unindexed_labels() == 0
