import os
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from threading import Event

import pytest

from facespan import Gallery, UsageError
from facespan.collection.records import IndexResult
from facespan.extraction.extractor import TemplateExtractor
from facespan.media.image.decoding import read_image
from facespan.media.sources.source import Source
from facespan.output.contact_sheet import Tile, write_contact_sheet
from facespan.storage.path_store import FileStatus
from tests.collection.faces import (
    add_jpeg_comment,
    crop_photo,
    find_by_stem,
    get_face_id,
    get_names,
)


def test_index_follows_moves_copies_edits_and_deletions(location, engine_file, photos, monkeypatch):
    with Gallery(location, engine_file) as gallery:
        assert gallery.index_files(photos) == IndexResult(added=5)
        face_ids = {stem: row.face_id for stem, row in find_by_stem(gallery).items()}
        gallery.label_face([face_ids["a0"], face_ids["a1"]], "Ada")
        gallery.reject_face(face_ids["a2"], "Ada")

        with monkeypatch.context() as patch:
            patch.delattr(TemplateExtractor, "extract_batch")
            with monkeypatch.context() as inner_patch:
                inner_patch.delattr(Source, "compute_digest")
                assert gallery.index_files(photos) == IndexResult(unchanged=5)
            (photos / "sub").mkdir()
            (photos / "a0.jpg").rename(photos / "sub" / "moved.jpg")
            shutil.copy(photos / "b0.jpg", photos / "copy.jpg")
            assert gallery.index_files(photos) == IndexResult(added=1, unchanged=4, moved=1)
        add_jpeg_comment(photos / "a1.jpg")
        crop_photo(photos / "a2.jpg")
        (photos / "b1.jpg").unlink()
        assert gallery.index_files(photos) == IndexResult(updated=2, unchanged=3, removed=1)

        assert {
            stem: (row.face_id, row.name, row.source) for stem, row in find_by_stem(gallery).items()
        } == {
            "moved": (face_ids["a0"], "Ada", "label"),
            "a1": (face_ids["a1"], "Ada", "label"),
            "a2": (face_ids["a2"], None, "label"),
            "b0": (face_ids["b0"], None, None),
            "copy": (face_ids["b0"], None, None),
        }
        assert [Path(row.file).name for row in gallery.find_faces(photos / "sub")] == ["moved.jpg"]
        assert len(gallery.kept.files()) == 4
        assert [len(cluster.faces) for cluster in gallery.cluster()] == [1, 1]


def test_label_stays_with_its_content_when_paths_rotate(empty_gallery, photos, get_photos):
    empty_gallery.index_files(photos)
    face_id = get_face_id(empty_gallery, "a0")
    empty_gallery.ignore_face(face_id)
    (photos / "a0.jpg").replace(photos / "b0.jpg")
    shutil.copyfile(get_photos(4)[0], photos / "a0.jpg")
    empty_gallery.index_files(photos)
    assert {
        stem: row.face_id for stem, row in find_by_stem(empty_gallery, ignored=True).items()
    } == {"b0": face_id}
    assert len(empty_gallery.kept.files()) == 5


def test_label_follows_a_photo_that_was_both_moved_and_edited(empty_gallery, photos):
    empty_gallery.index_files(photos)
    empty_gallery.ignore_face(get_face_id(empty_gallery, "a0"))
    crop_photo((photos / "a0.jpg").rename(photos / "new.jpg"))
    empty_gallery.index_files(photos)
    assert [*find_by_stem(empty_gallery, ignored=True)] == ["new"]


@pytest.mark.real_data("a trained network")
def test_empty_or_missing_root_deletes_nothing_until_pruned(empty_gallery, photos, tmp_path):
    empty_gallery.index_files(photos)
    empty_gallery.label_face(get_face_id(empty_gallery, "b0"), "Bob")
    empty_gallery.ignore_face(get_face_id(empty_gallery, "a0"))
    expected = get_names(empty_gallery)
    drive = photos.rename(tmp_path / "drive")
    assert empty_gallery.index_files(photos) == IndexResult(unavailable=5)
    photos.mkdir()
    assert empty_gallery.index_files(photos) == IndexResult(unavailable=5)
    assert get_names(empty_gallery) == expected
    assert empty_gallery.index_files(photos, prune=True) == IndexResult(removed=5)
    assert empty_gallery.kept.files() == []
    empty_gallery.index_files(drive)
    assert get_names(empty_gallery) == expected


def test_missing_files_of_another_file_system_are_retained(empty_gallery, photos, monkeypatch):
    (mount_point := photos / "usb").mkdir()
    (photos / "b0.jpg").rename(mount_point / "b0.jpg")
    read_status = FileStatus.from_path

    def read_mounted_status(path):
        status = read_status(path)
        return status._replace(device=1) if Path(path).parent == mount_point else status

    with monkeypatch.context() as patch:
        patch.setattr(FileStatus, "from_path", read_mounted_status)
        empty_gallery.index_files(photos)
    (mount_point / "b0.jpg").unlink()
    (photos / "b1.jpg").unlink()
    assert empty_gallery.index_files(photos) == IndexResult(unchanged=3, removed=1, unavailable=1)


def test_index_notices_an_edit_that_restores_size_and_modification_time(empty_gallery, photos):
    first, second = ((photos / name).read_bytes() for name in ("a0.jpg", "b0.jpg"))
    size, path = max(len(first), len(second)), photos / "a0.jpg"
    path.write_bytes(first.ljust(size, b"\0"))
    empty_gallery.index_files(path)
    status = path.stat()
    path.write_bytes(second.ljust(size, b"\0"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert empty_gallery.index_files(path) == IndexResult(updated=1)


def test_file_replaced_after_hashing_is_stored_under_its_own_digest(
    empty_gallery, photos, get_photos, monkeypatch
):
    empty_gallery.enroll("Ada", get_photos(2)[4:8])
    empty_gallery.enroll("Bob", get_photos(3)[4:8])
    path, original = photos / "a0.jpg", (photos / "a0.jpg").read_bytes()
    extract_all = TemplateExtractor.extract_all

    def replace_then_extract(*arguments):
        shutil.copyfile(photos / "b0.jpg", path)
        return extract_all(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(TemplateExtractor, "extract_all", replace_then_extract)
        assert empty_gallery.identify(path, keep=True)[0].name == "Bob"
    assert [(row.name, row.face_id) for row in empty_gallery.identify(original)] == [("Ada", None)]


def test_index_reports_failures_and_omits_uploads(empty_gallery, photos, get_photos):
    empty_gallery.identify(get_photos(4)[0], keep=timedelta(hours=1))
    empty_gallery.index_files(photos)
    (photos / "a0.jpg").write_text("text")
    result = empty_gallery.index_files([photos, photos / "absent.jpg"])
    assert sorted(Path(each.file).name for each in result.failures) == ["a0.jpg", "absent.jpg"]
    assert [*get_names(empty_gallery)] == ["a1", "a2", "b0", "b1"]
    assert len(empty_gallery.find_face_page(uploads=True).sightings) == 5
    for invalid in b"bytes", "", "camera:0":
        with pytest.raises(UsageError):
            empty_gallery.index_files(invalid)


def test_stopped_index_removes_nothing_and_resumes(empty_gallery, photos):
    empty_gallery.index_files(photos / "a0.jpg")
    face_id, stop = get_face_id(empty_gallery, "a0"), Event()
    (photos / "a0.jpg").rename(photos / "moved.jpg")
    stop.set()
    assert empty_gallery.index_files(photos, stop=stop) == IndexResult()
    assert empty_gallery.index_files(photos) == IndexResult(added=4, moved=1)
    assert get_face_id(empty_gallery, "moved") == face_id


def test_migration_keeps_absolute_paths_and_hides_named_clusters(tmp_path):
    released_path = Path(__file__).parents[1] / "storage" / "released" / "format-1.sqlite"
    (root := tmp_path / "photos").mkdir()
    (root / "notes.txt").touch()
    with closing(sqlite3.connect(path := shutil.copy(released_path, tmp_path))) as connection:
        connection.execute("UPDATE clusters SET named = TRUE")
        connection.execute("UPDATE kept_files SET file = ? WHERE id = 1", [bytes(root / "a.jpg")])
        connection.commit()
    with Gallery(path, "classic") as gallery:
        assert (gallery.clusters(), len(gallery.find_faces())) == ([], 2)
        assert [row.file for row in gallery.find_faces(root)] == [str(root / "a.jpg")]
        with pytest.raises(UsageError, match="no stored paths"):
            gallery.index_files()
        assert gallery.index_files(root) == IndexResult(removed=1)


def test_sequence_edited_file(empty_gallery, data_directory, tmp_path):
    case = data_directory / "inputs/regressions/cases/sequence_edited_file"
    for name in "original.jpg", "cropped.jpg":
        empty_gallery.cluster(shutil.copyfile(case / name, tmp_path / "photo.jpg"))
    assert [len(cluster.faces) for cluster in empty_gallery.cluster()] == [1]


def test_renamed_directory_leaves_no_old_paths(empty_gallery, photos):
    empty_gallery.index_files(photos)
    empty_gallery.label_face(get_face_id(empty_gallery, "a0"), "Ada")
    face_ids = [row.face_id for row in empty_gallery.find_faces()]
    renamed = photos.rename(photos.with_name("renamed"))
    assert empty_gallery.index_files(renamed) == IndexResult(moved=5)
    assert [each.path for each in empty_gallery.kept.list_indexed_paths()] == [str(renamed)]
    rows = empty_gallery.find_faces()
    assert [(row.face_id, Path(row.file).parent.name) for row in rows] == [
        (face_id, "renamed") for face_id in face_ids
    ]
    assert find_by_stem(empty_gallery)["a0"].source == "label"
    assert empty_gallery.index_files(shutil.copytree(renamed, photos)) == IndexResult(added=5)


def test_copy_on_an_unmounted_drive_keeps_its_paths(empty_gallery, photos, monkeypatch):
    empty_gallery.index_files(photos)
    monkeypatch.setattr("facespan.collection.indexing.find_device", lambda _: -1)
    renamed = photos.rename(photos.with_name("renamed"))
    assert empty_gallery.index_files(renamed) == IndexResult(added=5)


def test_generated_files_are_indexed_only_if_named(empty_gallery, photos):
    write_contact_sheet(photos / "sheet.png", [("Ada", [Tile(read_image(photos / "a0.jpg"))])])
    empty_gallery.identify(photos / "a0.jpg", annotate=photos / "marked")
    assert empty_gallery.index_files(photos) == IndexResult(added=5)
    assert empty_gallery.index_files(photos / "sheet.png") == IndexResult(added=1)


def test_files_below_an_empty_mount_point_are_retained(empty_gallery, photos, tmp_path):
    (album := photos / "mount" / "album").mkdir(parents=True)
    (photos / "b0.jpg").rename(album / "b0.jpg")
    (photos / "b1.jpg").rename(album.parent / "b1.jpg")
    empty_gallery.index_files(photos)
    album.parent.rename(tmp_path / "drive")  # a bind mount has the device of its parent
    album.parent.mkdir()
    (photos / "a0.jpg").unlink()
    assert empty_gallery.index_files(photos) == IndexResult(unchanged=2, removed=1, unavailable=2)
    (tmp_path / "drive" / "b1.jpg").rename(photos / "moved.jpg")
    assert empty_gallery.index_files(photos) == IndexResult(unchanged=2, moved=1, unavailable=1)
    assert empty_gallery.index_files(photos, prune=True) == IndexResult(unchanged=3, removed=1)
