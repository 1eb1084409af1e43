import shutil
from pathlib import Path

import numpy as np
import pytest

from facespan import ConflictError, Gallery


@pytest.mark.parametrize("sample_count", [0, 2, 9])
def test_export_does_not_replace_backup_of_another_gallery(
    run_cli, enrolled_gallery_path, engine_file, sample_count
):
    run_cli("export", "backup.zip")
    expected_bytes = Path("backup.zip").read_bytes()
    with Gallery(enrolled_gallery_path) as source, Gallery("other.db", engine_file) as other:
        for _ in range(sample_count):
            other.enroll_descriptors(
                ["a"],
                np.random.default_rng(_).normal(size=(1, source._store.samples.get_dimensions())),
            )
    result = run_cli("export", "backup.zip", "--gallery", "other.db")
    assert (result.code, "--force" in result.err) == (2, True)
    assert Path("backup.zip").read_bytes() == expected_bytes
    assert run_cli("export", "backup.zip", "--gallery", "other.db", "--force").code == 0
    assert Path("backup.zip").read_bytes() != expected_bytes


def test_export_replaces_only_an_earlier_snapshot(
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
