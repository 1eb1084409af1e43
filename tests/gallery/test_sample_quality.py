"""The stored quality of samples, and its effect on matching."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image, ImageFilter

from facespan import Gallery
from facespan.storage import ann_index_store
from tests.storage.contents import generate_embeddings, generate_names
from tests.storage.test_migration import open_read_only


@pytest.fixture
def blur_photo(input_cases_directory):
    photo = Image.open(input_cases_directory / "stranger.jpg")
    return lambda radius: photo.filter(ImageFilter.GaussianBlur(radius))


@pytest.fixture
def gallery(tmp_path, sface_reference, input_cases_directory, blur_photo):
    with Gallery(tmp_path / "faces.db", sface_reference) as gallery:
        gallery.enroll("blurred", blur_photo(7), force=True)
        gallery.enroll("clean", input_cases_directory / "clean.jpg")
        yield gallery


@pytest.fixture
def get_threshold(blur_photo):
    """Return a function that gives a gallery's threshold between two blurred faces."""
    return lambda gallery: gallery.identify(blur_photo(7.5))[0].threshold


def count_rows(path, table_and_condition):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table_and_condition}").fetchone()[0]


def list_qualities(gallery):
    return [sample.quality for name in ("blurred", "clean") for sample in gallery.samples(name)]


def set_qualities(path, value):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE samples SET quality = ?", [value])


@pytest.mark.parametrize("min_indexed_people", [100, 10**6])
def test_low_quality_reference_raises_exact_and_ann_thresholds(
    gallery, get_threshold, tmp_path, monkeypatch, min_indexed_people
):
    monkeypatch.setattr(ann_index_store, "MIN_INDEXED_PEOPLE", min_indexed_people)
    gallery.enroll_descriptors(
        generate_names(300), generate_embeddings(300, dimensions=gallery.engine.dimensions)
    )
    assert bool(count_rows(tmp_path / "faces.db", "index_blocks")) == (min_indexed_people == 100)
    threshold = get_threshold(gallery)
    set_qualities(tmp_path / "faces.db", 1.0)
    with Gallery(tmp_path / "faces.db") as reopened:
        assert threshold > get_threshold(reopened) + 0.05


def test_backup_preserves_quality_and_reindex_recomputes_it(gallery, tmp_path, engine_file):
    qualities = list_qualities(gallery)
    assert qualities[0] < 0.5 < qualities[1]
    gallery.export(tmp_path / "backup.zip")
    with Gallery(tmp_path / "restored.db", "classic") as restored:
        restored.import_(tmp_path / "backup.zip")
        assert list_qualities(restored) == qualities
    set_qualities(tmp_path / "faces.db", 0.5)
    gallery.reindex(engine_file)
    assert list_qualities(gallery)[0] < 0.5 < list_qualities(gallery)[1]


@pytest.mark.parametrize("is_read_only", [False, True])
def test_missing_quality_is_measured_from_crops(
    gallery, get_threshold, tmp_path, monkeypatch, is_read_only
):
    path, qualities, threshold = (
        tmp_path / "faces.db",
        list_qualities(gallery),
        get_threshold(gallery),
    )
    set_qualities(path, None)
    with open_read_only(path, monkeypatch) if is_read_only else Gallery(path) as reopened:
        assert get_threshold(reopened) == pytest.approx(threshold, abs=0.02)
        np.testing.assert_allclose(list_qualities(reopened), qualities, atol=0.1)
    assert (list_qualities(gallery) == [None, None]) == is_read_only


@pytest.fixture
def unmeasured_path(tmp_path, engine_file, datasets_directory):
    """A gallery as format 1 left it: 12 blurred strangers in one cluster, and a 13th enrolled.

    It uses MobileFaceNet, which gives blurred strangers high scores.
    """
    directories = sorted((datasets_directory / "lfw").iterdir())[:13]
    images = [Image.open(min(directory.iterdir())) for directory in directories]
    blurred = [image.filter(ImageFilter.GaussianBlur(5)) for image in images]
    with Gallery(path := tmp_path / "unmeasured.db", engine_file) as gallery:
        gallery.cluster(blurred[1:])
        gallery.enroll("blurred", blurred[0], force=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE kept_faces SET qualities = NULL, cluster = 1")
    return path


@pytest.mark.parametrize("is_read_only", [False, True])
def test_unmeasured_blurred_faces_get_no_name(unmeasured_path, monkeypatch, is_read_only):
    path = unmeasured_path
    with open_read_only(path, monkeypatch) if is_read_only else Gallery(path) as gallery:
        faces = gallery.find_faces()
        assert len(faces) >= 12
        assert not any(face.name for face in faces)
        assert bool(count_rows(path, "kept_faces WHERE qualities IS NULL")) == is_read_only
        if not is_read_only:
            assert max(len(cluster.faces) for cluster in gallery.cluster()) == 1


def test_embedding_that_its_crop_does_not_reproduce_has_quality_zero(gallery, tmp_path):
    with closing(sqlite3.connect(tmp_path / "faces.db")) as connection, connection:
        connection.execute(
            "UPDATE samples SET quality = NULL, descriptor = ? WHERE id = 2",
            [generate_embeddings(1, dimensions=gallery.engine.dimensions).astype("<f4").tobytes()],
        )
    with Gallery(tmp_path / "faces.db") as reopened:
        reopened.find_faces()
        assert reopened.samples("clean")[0].quality == 0
