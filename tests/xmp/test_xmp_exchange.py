import shutil
import sqlite3
from contextlib import closing
from unittest import mock

import pytest
from PIL import Image

from benchmarks.datasets import list_dataset
from benchmarks.tagged_photos import create_packet
from facespan import DataError, Gallery
from facespan.xmp.reader import read_image_regions
from tests.storage.contents import read_tables

LEFT_AREA, RIGHT_AREA = (0.25, 0.5, 0.25, 0.6), (0.75, 0.5, 0.25, 0.6)


@pytest.fixture
def photo(tmp_path, datasets_directory):
    """A photo of two people, with both names embedded."""
    image = Image.new("RGB", (500, 250))
    for index, paths in enumerate(list(list_dataset("lfw").values())[:2]):
        image.paste(Image.open(paths[0]).resize((250, 250)), (250 * index, 0))
    (path := tmp_path / "photos/pair.jpg").parent.mkdir()
    image.save(path, xmp=create_packet(("Ada", LEFT_AREA), ("Bob", RIGHT_AREA)))
    return path


@pytest.fixture
def write_tags(photo):
    """Return a function that writes another program's sidecar with a name for the left face."""
    return lambda name: photo.with_suffix(".xmp").write_bytes(
        create_packet((name, LEFT_AREA), ("Bob", RIGHT_AREA))
    )


@pytest.fixture
def gallery(tmp_path, engine_file):
    with Gallery(tmp_path / "xmp.db", engine_file) as gallery:
        yield gallery


def list_labels(gallery):
    """Return the labeled names from left to right."""
    faces = sorted(gallery.find_faces(), key=lambda face: face.box.x)
    return [face.name for face in faces if face.source == "label" and face.name]


def test_index_imports_regions_unless_declined(gallery, photo):
    assert gallery.index_files(photo.parent, xmp=False).xmp_labels == 0
    assert not gallery.people()
    assert gallery.index_files(photo.parent).xmp_labels == 2
    assert list_labels(gallery) == ["Ada", "Bob"]
    with mock.patch(
        "facespan.collection.xmp_import.read_image_regions", side_effect=AssertionError
    ):
        assert gallery.index_files(photo.parent).xmp_labels == 0


def test_a_real_rotated_photo_is_labeled(gallery, datasets_directory):
    gallery.index_files(datasets_directory / "xmp-regions/immich/portrait-orientation-6.jpg")
    assert list_labels(gallery)[0] == "Marie Curie"


@pytest.mark.real_data("SFace and the photos of other programs")
def test_real_photos_give_every_right_label(datasets_directory, sface_engine, tmp_path):
    directory = datasets_directory / "xmp-regions"
    paths = [*directory.glob("immich/*"), *directory.glob("**/photo.*.jpg"), directory / "exiv2"]
    with Gallery(tmp_path / "real.db", sface_engine) as gallery:
        assert gallery.index_files(paths).xmp_doubtful == 0
        labels = list_labels(gallery)
    assert (labels.count("Marie Curie"), labels.count("America")) == (8, 1)
    assert labels.count("Pierre Curie") == 8  # a profile that the detector misses


def test_postgresql_imports_and_exports(postgres, engine_file, photo, write_tags):
    with Gallery(postgres.new_schema(), engine_file) as gallery:
        gallery.index_files(photo)
        assert gallery.export_xmp().written == 1
        write_tags("Ann")
        gallery.index_files(photo)
        assert list_labels(gallery) == ["Ann", "Bob"]


def test_sidecar_edits_apply_until_the_user_decides(gallery, photo, write_tags):
    gallery.index_files(photo)
    for name in ("Ann", "Ada", "Amy"):
        write_tags(name)
        assert gallery.index_files(photo).xmp_labels == 1
        assert list_labels(gallery) == [name, "Bob"]
    assert sorted(person.name for person in gallery.people()) == ["Amy", "Bob"]
    gallery.label_face(gallery.find_faces(people="Amy")[0].face_id, "Eve")
    write_tags("Somebody")
    gallery.index_files(photo)
    assert list_labels(gallery) == ["Eve", "Bob"]


def test_rename_clear_and_remove_survive_export_and_rewritten_sidecars(gallery, photo, write_tags):
    gallery.index_files(photo)
    gallery.rename("Ada", "Ann")
    gallery.export_xmp()
    gallery.rename("Ann", "Amy")
    gallery.remove("Bob")
    write_tags("Ada")
    gallery.index_files(photo)
    assert [person.name for person in gallery.people()] == ["Amy"]
    assert gallery.export_xmp().written == 1
    records = read_image_regions(photo).packets[0].records
    assert [record.name for record in records if record.source != "copy"] == ["Amy"]
    gallery.clear_labels(gallery.find_faces(people="Amy")[0].face_id)
    gallery.index_files(photo)
    assert not gallery.people()


@pytest.mark.parametrize("change", ["rescan", "clear", "retag", "reindex", "restore"])
def test_removed_person_does_not_return_from_xmp(
    gallery, photo, engine_file, sface_reference, tmp_path, change
):
    gallery.index_files(photo)
    gallery.export_xmp()
    gallery.remove("Bob")
    if change == "clear":
        gallery.kept.clear()
    elif change == "retag":
        photo.write_bytes(photo.read_bytes() + b"\0")
    elif change == "reindex":
        gallery.reindex(sface_reference)
    elif change == "restore":
        gallery.export(tmp_path / "backup.zip")
        gallery.kept.clear(labels=True)
        gallery.remove("Ada")
        gallery.import_(tmp_path / "backup.zip")
    gallery.index_files(photo, rescan=change == "rescan")
    assert [person.name for person in gallery.people()] == ["Ada"]
    tables = read_tables(tmp_path / "xmp.db")
    (tombstone,) = (row for row in tables["labeled_faces"] if "erasure" in row)
    assert not any(
        isinstance(value, bytes) and value for value in tombstone
    )  # no embedding or name
    assert {path for key, _, path, *_ in tables["label_regions"] if key == tombstone[0]} == {None}
    assert len(tables["label_crops"]) == 1
    (face,) = gallery.find_faces(unknown=True)
    gallery.label_face(face.face_id, "Cy")
    assert list_labels(gallery) == ["Ada", "Cy"]
    assert len(read_tables(tmp_path / "xmp.db")["label_crops"]) == 2


def test_a_cleared_label_does_not_return_from_its_export(gallery, tmp_path, input_cases_directory):
    path = shutil.copyfile(input_cases_directory / "clean.jpg", tmp_path / "a.jpg")
    gallery.index_files(path)
    (face,) = gallery.find_faces()
    gallery.label_face(face.face_id, "Ada")
    assert gallery.export_xmp(path).written == 1
    gallery.clear_labels(face.face_id)
    gallery.index_files(path)
    assert not gallery.people()
    gallery.export_xmp()
    assert b"Ada" not in (tmp_path / "a.jpg.xmp").read_bytes()


def test_export_refuses_outdated_and_unindexed_files(gallery, photo, tmp_path):
    gallery.index_files(photo)
    photo.write_bytes(photo.read_bytes() + b"\0")
    assert [failure.reason_code for failure in gallery.export_xmp().failures] == ["outdated_index"]
    with pytest.raises(DataError, match="run index first"):
        gallery.export_xmp(tmp_path / "other")


def test_commands_exchange_labels_but_not_matches(
    run_cli, enrolled_gallery_path, photo, input_cases_directory, engine_file
):
    for name in ("group.jpg", "clean.jpg", "plain.mp4"):
        shutil.copyfile(input_cases_directory / name, photo.with_name(name))
    (malformed := photo.with_name("clean.jpg.xmp")).write_text("<x:xmpmeta")
    result = run_cli("index", "photos")
    assert result.code == 0 and "clean.jpg.xmp: malformed XMP" in result.err
    assert run_cli("find", "photos/clean.jpg", "--format", "jsonl").rows

    result = run_cli("export-xmp")
    assert (result.code, result.out) == (1, "Wrote 2 sidecars; 0 unchanged.\n")
    assert malformed.read_text() == "<x:xmpmeta"
    assert b"person" in photo.with_name("group.jpg.xmp").read_bytes()
    malformed.unlink()
    assert run_cli("export-xmp", "photos").out == "Wrote 1 sidecar; 2 unchanged.\n"

    new_gallery = "--gallery", "new.db", "--engine", engine_file
    for option, expected in [(["--no-xmp"], []), ([], ["Ada", "Bob"])]:
        assert run_cli("index", "photos", "--exclude", "*.mp4", *option, *new_gallery).code == 0
        rows = run_cli("people", "--format", "jsonl", *new_gallery).rows
        assert sorted(row["name"] for row in rows) == expected

    assert run_cli("export-xmp", "--labels-only").code == 0
    assert b"person" not in photo.with_name("group.jpg.xmp").read_bytes()


def test_export_reports_a_named_file_without_an_absolute_path(gallery, photo, tmp_path):
    gallery.index_files(photo)
    with closing(sqlite3.connect(tmp_path / "xmp.db")) as database, database:
        database.execute("DELETE FROM kept_paths")  # as for a relative name in format 1
    assert [each.reason_code for each in gallery.export_xmp().failures] == ["outdated_index"]
    gallery.index_files(photo)
    result = gallery.export_xmp()
    assert (result.written, result.failures) == (1, ())
