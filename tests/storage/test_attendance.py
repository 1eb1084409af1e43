import time
from dataclasses import astuple
from datetime import date

import pytest

from facespan import Gallery, UsageError
from facespan.storage.backup import import_backup
from tests.cameras.rows import create_row
from tests.storage.contents import generate_embeddings, read_tables


@pytest.fixture
def use_berlin_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_remove_reports_the_erased_attendance(run_cli, engine_file, tmp_path):
    with Gallery(path := tmp_path / "door.db", engine_file) as gallery:
        gallery.enroll_descriptors(["Ada", "Bob"], generate_embeddings(2))
        gallery._store.attendance.add_sighting(create_row("2025-03-29T08:00:05+01:00", 5, 1))
    assert "and 1 day of attendance" in run_cli("remove", "Ada", "--gallery", path).err
    assert "attendance" not in run_cli("remove", "Bob", "--gallery", path).err


def test_attendance_is_by_local_day_and_follows_people(
    gallery, location, create_location, use_berlin_time, tmp_path
):
    def list_days(**query):
        rows = gallery.find_attendance(**query)
        return [(each.day, each.name, each.first[11:19], each.last[11:19]) for each in rows]

    gallery.enroll_descriptors(["Ada", "Bob"], generate_embeddings(2))
    for timestamp, seconds, person_id in [
        ("2025-03-29T08:00:00+01:00", 5, 1),
        ("2025-03-29T23:59:50+01:00", 30, 1),
        ("2025-03-30T21:59:59+00:00", 0.5, 2),  # the end of a day with 23 hours
        ("2025-03-30T22:00:00+00:00", 1, 2),
        ("2025-04-01T12:00:00+02:00", 1, None),
    ]:
        row = create_row(timestamp, seconds, person_id)
        gallery._store.attendance.add_sighting(row)
        gallery._store.events.add_sighting("door", row, None)
    expected = [
        ("2025-03-29", "Ada", "08:00:00", "23:59:59"),
        ("2025-03-30", "Ada", "00:00:00", "00:00:20"),
        ("2025-03-30", "Bob", "23:59:59", "23:59:59"),
        ("2025-03-31", "Bob", "00:00:00", "00:00:01"),
    ]
    assert list_days() == list_days(since="0001", until="9999") == expected
    assert list_days(since="2025-03", until="2025-03") == expected
    assert list_days(since=date(2025, 3, 30), until="2025-03-30") == expected[1:3]
    assert list_days(people="bob") == expected[2:]
    assert list_days(until="2025-02") == []
    with pytest.raises(UsageError, match="since must be"):
        list_days(since="30.3.2025")

    gallery.export(tmp_path / "backup.zip")
    import_backup(tmp_path / "backup.zip", copy_location := create_location())
    with Gallery(copy_location) as copy:
        assert copy.find_attendance() == gallery.find_attendance()
        assert copy._store.events.get_last_id() == 5  # a receiver would drop a reused ID

    gallery.rename("Bob", "Ada", merge=True)
    assert astuple(gallery.find_attendance()[1]) == (
        *("2025-03-30", "Ada", 1),
        *("2025-03-30T00:00:00.000+01:00", "2025-03-30T23:59:59.500+02:00", 2),
    )
    gallery.undo_merge("Bob", "Ada")
    assert list_days() == expected
    gallery.rename("Ada", "Cy")
    gallery.remove("Bob")
    assert list_days() == [(day, "Cy", *times) for day, _, *times in expected[:2]]
    tables = read_tables(location)
    assert (len(tables["attendance"]), len(tables["camera_events"])) == (2, 3)


def test_kept_visitor_counts_once_named_and_after_the_face_is_gone(
    sface_gallery_path, input_cases_directory, video_server
):
    with Gallery(sface_gallery_path) as gallery:
        gallery.remove("person03")
        url = f"{video_server}/plain.mp4"
        first, second = (
            next(row for row in gallery.stream(url, keep=True) if row.final) for _ in range(2)
        )
        assert gallery.find_attendance() == []
        gallery.label_face(first.face_id, "Wrong")
        assert {row.name for row in gallery.find_attendance()} == {"Wrong"}
        gallery.label_face(first.face_id, "Visitor")
        rows = gallery.find_attendance()
        assert {row.name for row in rows} == {"Visitor"}
        assert rows[0].first == first.timestamp and sum(row.sightings for row in rows) >= 2
        gallery.reject_face(second.face_id, "Visitor")
        gallery.kept.clear()
        [row, *_] = gallery.find_attendance()
        assert (row.name, row.first, row.sightings) == ("Visitor", first.timestamp, 1)
