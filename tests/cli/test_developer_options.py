import csv
import json
from pathlib import Path


def test_top_k_and_face_numbers_in_each_format(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    command = "identify", input_cases_directory / "group.jpg", "--top-k", 2
    rows = run_cli(*command, "--format", "jsonl").rows
    assert [(row["face_number"], len(row["candidates"])) for row in rows] == [
        (number, 2) for number in (1, 2, 3, 4)
    ]
    records = csv.DictReader(run_cli(*command, "--format", "csv").out.splitlines())
    assert [json.loads(each["candidates"]) for each in records] == [
        row["candidates"] for row in rows
    ]
    assert "{name} {score:.3f}".format(**rows[0]["candidates"][1]) in run_cli(*command).out
    assert run_cli(*command, "--summary").code == 2


def test_identify_needs_no_default_gallery(run_cli, engine_file, input_cases_directory):
    command = "identify", input_cases_directory / "clean.jpg", "--engine", engine_file
    result = run_cli(*command, "--format", "jsonl")
    assert (result.code, result.rows[0]["status"]) == (0, "unknown")
    assert "no faces.db" in result.err
    for options in (["--gallery", "faces.db"], ["--resume", "--output", "rows.csv"]):
        assert "no gallery" in run_cli(*command, *options).err
    assert not [*Path().iterdir()]


def test_adapt_creates_a_named_gallery_only_on_request(run_cli, known_people_directory):
    command = "adapt", known_people_directory, "--engine", "classic", "--cropped"
    assert "no gallery" in run_cli(*command, "--gallery", "typo.db").err
    run_cli(*command, "--gallery", "new.db", "--create")
    run_cli(*command)
    assert sorted(path.name for path in Path().iterdir()) == ["faces.db", "new.db"]


def test_known_directory_needs_and_creates_no_gallery(
    run_cli, engine_file, known_people_directory, input_cases_directory
):
    command = "identify", input_cases_directory / "clean.jpg", "--engine", engine_file, "--known"
    assert "person03" in run_cli(*command, known_people_directory).out
    assert run_cli(*command, "missing").code == 2
    assert run_cli(*command, known_people_directory, "--keep").code == 2
    assert not [*Path().iterdir()]
