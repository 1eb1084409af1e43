import shutil
from pathlib import Path

import pytest

from facespan import ConflictError, Gallery
from tests.storage.contents import add_scoring_model, generate_embeddings


@pytest.mark.parametrize("sample_count", [0, 2, 9])
def test_export_does_not_replace_backup_of_another_gallery(
    run_cli, enrolled_gallery_path, engine_file, sample_count
):
    run_cli("export", "backup.zip")
    expected_bytes = Path("backup.zip").read_bytes()
    with Gallery("other.db", engine_file) as other:
        if sample_count:
            other.enroll_descriptors(["a"] * sample_count, generate_embeddings(sample_count))
    result = run_cli("export", "backup.zip", "--gallery", "other.db")
    assert (result.code, "--force" in result.err) == (2, True)
    assert Path("backup.zip").read_bytes() == expected_bytes
    assert run_cli("export", "backup.zip", "--gallery", "other.db", "--force").code == 0
    assert Path("backup.zip").read_bytes() != expected_bytes


def test_export_replaces_only_an_earlier_state(
    enrolled_gallery_path, input_cases_directory, tmp_path
):
    backup, older_path = tmp_path / "backup.zip", tmp_path / "older.db"
    shutil.copy(enrolled_gallery_path, older_path)
    with Gallery(enrolled_gallery_path) as gallery:
        gallery.export(backup)
        gallery.remove("person03")
        gallery.rename("person07", "Ada")
        gallery.reindex("classic")
        gallery.enroll("new", input_cases_directory / "stranger.jpg", force=True)
        assert gallery.export(backup) == 5
    with Gallery(older_path) as older, pytest.raises(ConflictError, match="newer"):
        older.export(backup)


@pytest.mark.parametrize("contents", ["labels", "metadata", "scoring model"])
def test_export_does_not_replace_sampleless_backup_of_another_gallery(
    location, engine_file, input_cases_directory, tmp_path, contents
):
    def fill_gallery(gallery, photo_name, number):
        if contents == "scoring model":
            add_scoring_model(gallery, output_dimensions=90 + number)
            return
        [row] = gallery.identify(input_cases_directory / photo_name, keep=True)
        if contents == "metadata":
            gallery.label_face(row.face_id, "Ada")
            gallery.set_metadata("Ada", {"badge": number})
            gallery.clear_labels(row.face_id)
        else:
            gallery.ignore_face(row.face_id)

    backup = tmp_path / "backup.zip"
    with Gallery(location, engine_file) as gallery, Gallery(":memory:", engine_file) as other:
        fill_gallery(gallery, "clean.jpg", 1)
        gallery.export(backup)
        gallery.export(backup)
        expected_bytes = backup.read_bytes()
        with pytest.raises(ConflictError, match="none of its data"):
            other.export(backup)
        fill_gallery(other, "stranger.jpg", 2)
        with pytest.raises(ConflictError, match="another gallery"):
            other.export(backup)
    assert backup.read_bytes() == expected_bytes


@pytest.mark.parametrize("version", [1, 2])
def test_export_does_not_replace_a_backup_in_an_older_format(tmp_path, version):
    released_path = Path(__file__).with_name("released") / f"format-{version}.zip"
    backup = shutil.copy(released_path, tmp_path)
    with Gallery(shutil.copy(released_path.with_suffix(".sqlite"), tmp_path)) as gallery:
        with pytest.raises(ConflictError, match=f"has format {version}"):
            gallery.export(backup)
        assert gallery.export(backup, force=True) == gallery.export(backup) == 3
