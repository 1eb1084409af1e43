import shutil

import pytest

from facespan import Gallery, IndexedPath, IndexResult, NotFoundError, UsageError
from facespan.gallery import import_backup
from tests.collection.faces import find_by_stem, get_face_id


def test_update_repeats_paths_with_their_options(
    location, engine_file, photos, tmp_path, monkeypatch
):
    (crops := tmp_path / "crops").mkdir()
    (photos / "b1.jpg").rename(crops / "b1.jpg")
    (tmp_path / "link").symlink_to(photos)
    monkeypatch.chdir(crops)
    with Gallery(location, engine_file) as gallery:
        gallery.index_files(photos / "absent")
        gallery.index_files(photos, exclude="*")
        gallery.index_files("../link", exclude=["link/a1.*", "../link/a2.jpg"])
        gallery.index_files(".", cropped=True, xmp=False)
        expected = [
            IndexedPath(str(crops), (), True, False),
            IndexedPath(str(tmp_path / "link"), ("link/a1.*", str(tmp_path / "link/a2.jpg"))),
        ]
        assert gallery.kept.list_indexed_paths() == expected
        monkeypatch.chdir("/")
        assert gallery.index_files([]) == IndexResult()
        assert gallery.index_files() == IndexResult(unchanged=3)
        (photos / "b0.jpg").rename(crops / "b0.jpg")
        assert gallery.index_files() == IndexResult(unchanged=2, moved=1)

        crops.rename(tmp_path / "unmounted")
        assert gallery.index_files() == IndexResult(unchanged=1, unavailable=2)
        gallery.export(tmp_path / "backup.zip")
        gallery.kept.clear()
        assert gallery.kept.list_indexed_paths() == []
    import_backup(tmp_path / "backup.zip", tmp_path / "restored.db")
    with Gallery(tmp_path / "restored.db") as gallery:
        assert gallery.kept.list_indexed_paths() == expected
        assert gallery.index_files().added == 1


def test_deleted_file_argument_is_forgotten(empty_gallery, photos):
    empty_gallery.index_files([photos / "a0.jpg", photos / "b0.jpg"])
    (photos / "a0.jpg").unlink()
    assert empty_gallery.index_files() == IndexResult(unchanged=1, removed=1)
    assert empty_gallery.index_files() == IndexResult(unchanged=1)


def test_removing_a_path_keeps_labels_and_the_files_of_other_paths(empty_gallery, photos, tmp_path):
    for directory, name in (photos / "album", "b0.jpg"), (tmp_path / "linked", "b1.jpg"):
        directory.mkdir()
        shutil.move(photos / name, directory)
    (photos / "link").symlink_to(tmp_path / "linked")
    empty_gallery.index_files([photos, photos / "album"])
    empty_gallery.ignore_face(get_face_id(empty_gallery, "a0"))
    with pytest.raises(UsageError, match="stored path above"):
        empty_gallery.kept.remove_paths(photos / "a1.jpg")
    with pytest.raises(NotFoundError):
        empty_gallery.kept.remove_paths([photos, tmp_path / "other"])
    assert empty_gallery.kept.remove_paths(photos) == 4
    assert empty_gallery.index_files() == IndexResult(unchanged=1)
    assert [*find_by_stem(empty_gallery)] == ["b0"]
    assert empty_gallery.index_files(photos) == IndexResult(added=4, unchanged=1)
    assert [*find_by_stem(empty_gallery, ignored=True)] == ["a0"]
    assert empty_gallery.kept.remove_paths(photos / "album") == 0
