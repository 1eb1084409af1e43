import shutil
import time
from datetime import timedelta
from pathlib import Path
from threading import Event

import pytest
from PIL import Image, ImageFilter

from benchmarks import datasets
from facespan import Gallery, NotFoundError, UsageError
from facespan.extraction.extractor import TemplateExtractor


@pytest.fixture
def gallery(sface_gallery_path):
    with Gallery(sface_gallery_path) as gallery:
        yield gallery


@pytest.fixture
def image_directory(tmp_path, datasets_directory, input_cases_directory):
    """Five images of one non-enrolled person, three of another, and one of an enrolled person."""
    (directory := tmp_path / "image_directory").mkdir()
    people = datasets.list_pointing(1)
    for path in [
        *people["Person01"][:5],
        *people["Person05"][:3],
        input_cases_directory / "clean.jpg",
    ]:
        shutil.copy(path, directory)
    return directory


def get_identity_labels(cluster):
    return {Path(face.file).name[:8] for face in cluster.faces}


def test_cluster_groups_unknown_faces_and_enroll_cluster_enrolls_them(gallery, image_directory):
    first, second = gallery.cluster(image_directory)
    assert [(get_identity_labels(c), len(c.faces)) for c in (first, second)] == [
        ({"person01"}, 5),
        ({"person05"}, 3),
    ]
    assert (
        gallery.cluster(image_directory)
        == gallery.cluster()
        == gallery.clusters()
        == [first, second]
    )

    assert len(gallery.enroll_cluster("one", first.id).taken) == 5
    assert len(gallery.enroll_cluster("one", first.id).repeated) == 5
    assert gallery.clusters() == [second]
    assert len(gallery.identify(image_directory, person="one")) == 5
    assert gallery.reindex("classic") == 10  # requires a crop for every sample


def test_cluster_keeps_its_id_while_it_grows_and_ids_are_not_reused(gallery, image_directory):
    old = gallery.cluster(image_directory)[0].id
    shutil.copy(datasets.list_pointing(1)["Person01"][5], image_directory)
    grown = gallery.cluster(image_directory)[0]
    assert (grown.id, len(grown.faces)) == (old, 6)
    gallery.kept.clear()
    assert (gallery.kept.files(), gallery.clusters()) == ([], [])
    assert old < min(cluster.id for cluster in gallery.cluster(image_directory))
    with pytest.raises(NotFoundError, match="no cluster"):
        gallery.enroll_cluster("one", old)


def test_identify_reuses_indexed_templates_by_content_digest(
    gallery, image_directory, input_cases_directory, monkeypatch
):
    for name in ("hard_cut.mp4", "blank.jpg", "group.jpg"):
        shutil.copy(input_cases_directory / name, image_directory)
    expected = gallery.identify(image_directory)
    assert gallery.identify(image_directory, keep=True) == expected

    monkeypatch.delattr(TemplateExtractor, "extract_batch")
    assert gallery.identify(image_directory) == expected
    moved = (image_directory / "group.jpg").rename(image_directory / "moved.jpg")
    assert len(gallery.identify(moved, keep=True)) == 4
    assert (str(moved), 4) in [(indexed.file, indexed.faces) for indexed in gallery.kept.files()]


def test_identify_extracts_modified_or_unreadable_file_again(
    gallery, input_cases_directory, tmp_path
):
    for name, expected_name in [
        ("text.jpg", None),
        ("clean.jpg", "person03"),
        ("photo.bmp", "person07"),
    ]:
        shutil.copyfile(input_cases_directory / name, tmp_path / "photo.jpg")
        assert gallery.identify([tmp_path / "photo.jpg"], keep=True)[0].name == expected_name
    assert len(gallery.kept.files()) == 1


def test_faces_are_stored_only_on_request_and_purged_after_expiry(
    gallery, sface_gallery_path, input_cases_directory, monkeypatch
):
    gallery.identify(input_cases_directory / "stranger.jpg")
    assert gallery.kept.files() == []
    gallery.identify(
        [input_cases_directory / "stranger.jpg", input_cases_directory / "clean.jpg"],
        keep=timedelta(hours=1),
    )
    gallery.identify(input_cases_directory / "clean.jpg", keep=True)
    [cluster] = gallery.cluster()
    crop = gallery.kept.crop(cluster.faces[0].id)

    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert [Path(indexed.file).name for indexed in gallery.kept.files()] == ["clean.jpg"]
    assert gallery.clusters() == []
    gallery.kept.delete_expired()
    assert crop[1000:1064] not in sface_gallery_path.read_bytes()


def test_identify_processes_all_lookup_batches(sface_gallery_path, datasets_directory, monkeypatch):
    monkeypatch.setattr("facespan.collection.template_cache._LOOKUP_BATCH_SIZE", 5)
    images, stop = sorted(map(str, (datasets_directory / "cfp" / "001").iterdir())), Event()
    with Gallery(sface_gallery_path) as gallery:
        expected = gallery.identify(images)
        gallery.identify(images[::3], keep=True)
        for keep in (False, True, True):
            assert gallery.identify(images, keep=keep, stop=stop) == expected
        next(gallery.stream(images, stop=stop))
    assert not stop.is_set()


def test_cluster_does_not_merge_blurred_faces_of_different_people(gallery, datasets_directory):
    images = sorted((datasets_directory / "lfw").glob("B*/*_0001.jpg"))[:60]
    clusters = gallery.cluster([Image.open(p).filter(ImageFilter.GaussianBlur(5)) for p in images])
    assert len(clusters) > 40
    assert len(clusters[0].faces) <= 6


@pytest.mark.parametrize("path", ["person03", "mistyped_directory"])
def test_find_faces_rejects_a_path_that_neither_exists_nor_is_indexed(gallery, path):
    with pytest.raises(UsageError, match=f"'{path}' does not exist .* pass --person"):
        gallery.find_faces(path)


def test_find_faces_accepts_an_indexed_path_that_is_missing(gallery, tmp_path):
    directory = tmp_path / "drive"
    directory.mkdir()
    Image.new("RGB", (64, 64)).save(directory / "blank.png")
    gallery.index_files(directory)
    directory.rename(tmp_path / "unmounted")
    assert gallery.find_faces(directory) == []
