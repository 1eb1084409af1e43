"""Live tracks that `keep` stores: search, naming, expiry and removal, on both databases."""

import io
import sys
import time
from threading import Event, Thread

import numpy as np
import pytest
from PIL import Image

from benchmarks.loopback_servers import find_free_port, wait_until
from facespan import Gallery
from tests.storage.contents import read_stored_bytes, read_tables

DAY_SECONDS = 86400


@pytest.fixture
def watch_file(gallery, monkeypatch):
    """Return a function that stores the faces of a file as those of a live source."""

    def watch_standard_input(path, **options):
        with path.open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            return [row for row in gallery.stream("-", keep=True, **options) if row.final]

    return watch_standard_input


@pytest.fixture
def advance_clock(monkeypatch):
    def advance_by_days(days, read_time=time.time):
        monkeypatch.setattr(time, "time", lambda: read_time() + days * DAY_SECONDS)

    return advance_by_days


def list_traces(gallery, row):
    [face] = gallery._store.collection.get_faces([row.face_id])
    images = gallery.kept.crop(row.face_id), gallery.kept.get_frame(row.file_id)
    return [face.template.embeddings[0].tobytes(), *(jpeg[-200:-100] for jpeg in images)]


def test_visitor_is_found_named_and_erased(
    gallery, location, watch_file, input_cases_directory, advance_clock
):
    named, ignored = watch_file(input_cases_directory / "hard_cut.mp4")
    assert named.captured_at == named.timestamp[:19]
    assert [row.captured_at for row in gallery.find_faces()] == [
        named.captured_at,
        ignored.captured_at,
    ]
    clusters = {cluster.faces[0].id: cluster.id for cluster in gallery.cluster()}
    with Gallery(location) as other:
        other.label_cluster(clusters[named.face_id], "Ada")
        other.ignore_face(ignored.face_id)
    [matched] = watch_file(input_cases_directory / "exif6.jpg")
    assert matched.name == "Ada"
    assert [file.expires is None for file in gallery.kept.files()] == [True, False, False]
    gallery.kept.clear_temporary_files()
    named_traces = list_traces(gallery, named)
    expiring_traces = list_traces(gallery, ignored) + list_traces(gallery, matched)

    advance_clock(6.9)
    assert len(gallery.find_faces(people="Ada")) == 2
    advance_clock(7.1)
    assert [row.face_id for row in gallery.find_faces()] == [named.face_id]
    assert gallery.kept.get_frame(matched.file_id) is None
    Gallery(location).close()
    content = read_stored_bytes(location)
    assert all(trace in content for trace in named_traces)
    assert not any(trace in content for trace in expiring_traces)
    assert not gallery.kept.count_unindexed_labels()

    watch_file(input_cases_directory / "exif6.jpg")
    assert gallery.remove("Ada").faces == 2
    assert not any(trace in read_stored_bytes(location) for trace in named_traces)
    assert not read_tables(location)["kept_files"]


@pytest.mark.parametrize("create_location", ["sqlite"], indirect=True)
class TestOnSQLite:
    def test_track_expires_again_without_its_name(self, gallery, watch_file, input_cases_directory):
        [row] = watch_file(input_cases_directory / "clean.jpg", keep_days=2)
        [original] = gallery.kept.files()
        assert original.expires == pytest.approx(time.time() + 2 * DAY_SECONDS, abs=600)
        gallery.label_face(row.face_id, "Ada")
        gallery.clear_labels(row.face_id)
        assert gallery.kept.files() == [original]
        gallery.label_face(row.face_id, "Ada")
        gallery.remove("Ada", keep_faces=True)
        assert gallery.kept.files() == [original]

    def test_frame_shows_only_its_own_face(self, gallery, watch_file, input_cases_directory):
        rows = watch_file(input_cases_directory / "group.jpg")
        assert len(rows) == 4
        for row in rows:
            frame = np.asarray(Image.open(io.BytesIO(gallery.kept.get_frame(row.file_id))))
            contrasts = [frame[y : y + h, x : x + w].std() for x, y, w, h in (r.box for r in rows)]
            assert [contrast > 5 for contrast in contrasts] == [other is row for other in rows]

    def test_camera_without_visitors_erases_expired_tracks(
        self, gallery, location, watch_file, input_cases_directory, advance_clock, monkeypatch
    ):
        monkeypatch.setattr(
            "facespan.identification.stored_sightings.EXPIRY_INTERVAL_SECONDS", 0.05
        )
        traces = list_traces(gallery, *watch_file(input_cases_directory / "clean.jpg"))
        size, stop = location.stat().st_size, Event()
        rows = gallery.stream(f"rtsp://127.0.0.1:{find_free_port()}/door", wait=True, stop=stop)
        (thread := Thread(target=list, args=[rows])).start()
        advance_clock(8)
        try:
            wait_until(lambda: location.stat().st_size < size)  # only a rewrite shrinks the file
        finally:
            stop.set()
            thread.join()
        assert not any(trace in read_stored_bytes(location) for trace in traces)

    def test_large_gallery_is_rewritten_later(
        self, gallery, location, watch_file, input_cases_directory, advance_clock, monkeypatch
    ):
        monkeypatch.setattr("facespan.storage.sighting_store._MAX_IMMEDIATE_SCRUB_ROWS", 0)
        monkeypatch.setattr("facespan.storage.sighting_store._SCRUB_DELAY_SECONDS_PER_ROW", 3600)
        gallery.enroll("Ada", input_cases_directory / "exif6.jpg")
        watch_file(input_cases_directory / "clean.jpg")
        sizes = [location.stat().st_size]
        for days in 8, 8.1:
            advance_clock(days)
            gallery.kept.delete_expired()
            sizes.append(location.stat().st_size)
            assert not read_tables(location)["kept_frames"]
        assert sizes[0] == sizes[1] > sizes[2]

    def test_tracks_survive_index_export_and_reindex(
        self, gallery, watch_file, input_cases_directory, known_people_directory, tmp_path
    ):
        [row] = watch_file(input_cases_directory / "plain.mp4")
        gallery.enroll("Ada", known_people_directory / "person03")
        (photos := tmp_path / "photos").mkdir()
        (photos / "a.jpg").write_bytes((input_cases_directory / "blank.jpg").read_bytes())
        gallery.index_files(photos)
        gallery.export_xmp()
        assert [path.name for path in photos.iterdir()] == ["a.jpg"]
        gallery.reindex("classic")
        [found] = gallery.find_faces(people="Ada")
        assert (found.face_id, found.captured_at) == (row.face_id, row.captured_at)
        [copy] = gallery.copy_files([found], photos).copied
        assert copy.read_bytes() == gallery.kept.get_frame(row.file_id)
