import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from threading import Event, Timer

import pytest

from facespan import Gallery, IndexResult
from facespan.collection import watching
from tests.collection.faces import find_by_stem, get_face_id


@pytest.fixture
def gallery(photos, sface_reference):
    """A gallery whose own file lies among the watched ones."""
    for path in photos.iterdir():
        os.utime(path, (0, 0))
    with Gallery(photos / "faces.db", sface_reference) as gallery:
        gallery.index_files(photos, exclude="private")
        yield gallery


@pytest.fixture
def get_changes(gallery, monkeypatch):
    """A function that runs a watcher up to its next result. Only notifications reach it."""
    for name, value in ("QUIET", 0.1), ("STALL", 1e4), ("MIN_SCAN_INTERVAL", 1e4):
        monkeypatch.setattr(watching, f"{name}_SECONDS", value)
    (timer := Timer(120, (stop := Event()).set)).start()
    with closing(gallery.watch_files(stop=stop)) as results:
        try:
            assert next(results) == IndexResult(unchanged=5)
            yield lambda: replace(next(results), unchanged=0)
        finally:
            timer.cancel()


def test_stalled_copies_are_indexed_once_and_a_bad_file_is_reported_once(
    get_changes, photos, get_photos
):
    contents = [path.read_bytes() for path in get_photos(4)[:3]]
    ends = {photos / "half.jpg": len(contents[0]) // 2, photos / "decodable.jpg": -2}
    for content, (path, end) in zip(contents, ends.items(), strict=False):
        path.write_bytes(content[:end])
    for name in "private", "@eaDir", "new":
        (photos / name).mkdir()
        (photos / name / "c.jpg").write_bytes(contents[2])
    assert get_changes() == IndexResult(added=1)
    for content, (path, end) in zip(contents, ends.items(), strict=False):
        with path.open("ab") as file:
            file.write(content[end:])
        assert get_changes() == IndexResult(added=1)

    (photos / "bad.png").write_text("text")
    os.utime(photos / "bad.png", (0, 0))
    assert [each.file for each in get_changes().failures] == [str(photos / "bad.png")]
    (photos / "bad.jpg").write_bytes(contents[0])  # has the stem of the bad file
    assert get_changes() == IndexResult(added=1)


def test_moves_deletions_sidecars_and_a_returning_directory_are_noticed(
    get_changes, gallery, photos, tmp_path, sface_reference
):
    face_id = get_face_id(gallery, "a0")
    (photos / "album").mkdir()
    (photos / "a0.jpg").rename(photos / "album/moved.jpg")
    assert get_changes() == IndexResult(moved=1)
    (photos / "album").rename(photos / "renamed")
    assert get_changes() == IndexResult(moved=1)
    assert get_face_id(gallery, "moved") == face_id
    shutil.rmtree(photos / "renamed")
    assert get_changes() == IndexResult(removed=1)

    with Gallery(tmp_path / "other.db", sface_reference) as other:
        other.index_files(photos / "b0.jpg")
        other.label_face(get_face_id(other, "b0"), "Bob")
        other.export_xmp()
    assert get_changes() == IndexResult(xmp_labels=1)
    assert find_by_stem(gallery)["b0"].name == "Bob"

    drive = photos.rename(tmp_path / "drive")
    assert get_changes() == IndexResult(unavailable=4)
    drive.rename(photos)
    assert get_changes() == IndexResult()
    shutil.copy(photos / "a1.jpg", photos / "\udce9.jpg")  # watchfiles cannot report this name
    assert get_changes() == IndexResult(added=1)


def test_periodic_scan_finds_a_file_without_a_notification(gallery, photos, monkeypatch):
    monkeypatch.setattr(watching, "MIN_SCAN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(watching, "_SCAN_TIME_FRACTION", 1)
    monkeypatch.setattr("watchfiles.watch", lambda *_, **__: (set() for _ in range(10**7)))
    next(results := gallery.watch_files())
    shutil.copy2(photos / "a0.jpg", photos / "remote.jpg")
    assert next(results) == IndexResult(added=1, unchanged=5)


def test_command_exits_with_zero_on_sigterm(gallery, photos):
    command = [sys.executable, "-m", "facespan", "index", "--watch"]
    with subprocess.Popen(command, cwd=photos, stderr=subprocess.PIPE, text=True) as process:
        lines = [process.stderr.readline() for _ in range(2)]
        process.send_signal(signal.SIGTERM)
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert "5 unchanged" in lines[0] and lines[1].startswith("Watching")
