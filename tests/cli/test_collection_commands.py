import shutil

import pytest


@pytest.mark.real_data("the scores of a trained network")
def test_index_find_label_and_remove(run_cli, tmp_path, engine_file, datasets_directory):
    (tmp_path / "photos").mkdir()
    for path in sorted((datasets_directory / "cfp" / "002").glob("frontal-*"))[:3]:
        shutil.copy(path, tmp_path / "photos")
    assert "3 added" in run_cli("index", "photos", "--engine", engine_file).err
    first, second, third = (row["face_id"] for row in run_cli("find", "--format", "jsonl").rows)
    assert "enrolled 1 sample" in run_cli("label", first, "--name", "Ada").err
    assert run_cli("label", second, "--not", "Ada").code == 0
    rows = run_cli("find", "photos", "--person", "Ada", "--format", "jsonl").rows
    assert [(row["face_id"], row["source"]) for row in rows] == [(first, "label"), (third, "match")]
    assert run_cli("label", second, "--ignore").code == 0
    assert run_cli("find", "--unknown").out == ""
    assert len(run_cli("find", "--ignored", "--format", "csv").out.splitlines()) == 2
    for arguments in ["label", first], ["label", "--clear"], ["label", 99, "--clear"]:
        assert run_cli(*arguments).code == 2
    assert "1 sample, 2 labels, 2 indexed faces in 2 files" in run_cli("remove", "Ada").err
    assert run_cli("index", "photos", "absent").code == 1
    next((tmp_path / "photos").iterdir()).rename(tmp_path / "photos" / "moved.jpg")
    assert "0 added, 0 updated, 2 unchanged, 0 removed, 1 moved" in run_cli("index").err
    (tmp_path / "photos").rename(tmp_path / "renamed")
    assert "If they have moved, run: facespan index NEW_PATH" in run_cli("index").err
    (tmp_path / "renamed").rename(tmp_path / "photos")
    assert str(tmp_path / "photos") in run_cli("index", "--list").out
    for arguments in ["--remove"], ["--list", "photos"], ["--list", "--watch"], ["--cropped"]:
        assert run_cli("index", *arguments).code == 2
    assert "Dropped 3 files" in run_cli("index", "--remove", "photos").err
    assert "no stored paths" in run_cli("index").err
