import csv
import io
import json
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

import facespan

FIELDS = [
    *("file", "status", "name", "nearest", "score", "threshold", "box", "start", "end", "time"),
    *("track", "final", "error", "person_id", "face_id", "source", "quality", "cluster", "page"),
    "timestamp",
    "face_number",
    "candidates",
    "captured_at",
]


def test_enroll_directory_then_identify_returns_expected_names(
    run_cli, known_people_directory, input_cases_directory, sface_reference
):
    assert (
        run_cli("enroll", "--folder", known_people_directory, "--engine", sface_reference).code == 0
    )
    assert run_cli("enroll", "--folder", known_people_directory).code == 0
    result = run_cli(
        "identify",
        input_cases_directory / "group.jpg",
        input_cases_directory / "blank.jpg",
        "--format",
        "jsonl",
    )
    assert result.code == 0
    assert all(list(row) == FIELDS for row in result.rows)
    assert [row["name"] for row in result.rows] == ["person03", None, "person07", "person13", None]
    assert run_cli("people", "--format", "jsonl").rows[0] == {
        "id": 1,
        "name": "person03",
        "samples": 1,
    }


def test_identify_csv_matches_jsonl(run_cli, enrolled_gallery_path, input_cases_directory):
    inputs = (
        "identify",
        input_cases_directory / "clean.jpg",
        input_cases_directory / "text.jpg",
        input_cases_directory / "plain.mp4",
        "--format",
    )
    cells = list(csv.DictReader(io.StringIO(run_cli(*inputs, "csv").out)))
    for row, texts in zip(run_cli(*inputs, "jsonl").rows, cells, strict=True):
        words = {k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()}
        assert texts == {key: "" if word == "null" else word for key, word in words.items()}


def test_csv_has_a_header_after_earlier_standard_output(run_cli, enrolled_gallery_path):
    Path("empty.jpg").touch()
    print("an earlier line of a script's log", flush=True)
    lines = run_cli("identify", "empty.jpg", "empty.jpg", "--format", "csv").out.splitlines()
    assert lines[1].split(",") == FIELDS


@pytest.mark.parametrize(
    ("arguments", "code", "expected_text"),
    [
        ("identify clean.jpg text.jpg", 1, "known format"),
        ("identify text.jpg missing.jpg", 2, "No such file"),
        ("identify clean.jpg --gallery typo.db", 2, "no gallery"),
        ("--gallery typo.db people", 2, "no gallery"),
        ("identify clean.jpg --engine classic", 2, "reindex"),
        ("identify clean.jpg --stranger-rate 5", 2, "between 0 and 1"),
        ("identify clean.jpg --format vtt", 2, "one video"),
        ("identify clean.jpg --resume", 2, "--output"),
        ("identify clean.jpg --as-set --keep", 2, "--as-set"),
        ("identify --as-set clean.jpg photo.avif blank.jpg", 0, "person03"),
        ("identify --as-set clean.jpg text.jpg", 1, "person03"),
        ("identify empty", 2, "no images or videos"),
        ("enroll new empty", 2, "no images or videos"),
        ("enroll new stranger.jpg blank.jpg", 1, "no face"),
        ("enroll new group.jpg", 2, "--face"),
        ("enroll person03 stranger.jpg", 2, "--force"),
        ("enroll new", 2, "NAME PATH"),
        ("enroll new --cluster 7", 2, "no cluster 7"),
        ("people nobody", 2, "no person named"),
        ("rename person03 person07", 2, "merge"),
        ("rename person03 person07 --merge", 0, "Renamed"),
        ("remove person03", 0, "Erased"),
        ("remove person03 --sample 99999999999999999999", 2, "no sample"),
        ("reindex --engine classic", 0, "5 samples"),
        ("adapt", 0, "Nothing was changed"),
        ("adapt --undo", 2, "nothing to undo"),
        ("adapt --method magic", 2, "whitening"),
        ("verify clean.jpg photo.avif --gallery faces.db", 0, "same"),
        ("verify clean.jpg photo.bmp --gallery faces.db", 1, "different"),
        ("verify clean.jpg blank.jpg --gallery faces.db", 2, "cannot tell"),
        ("verify clean.jpg text.jpg --gallery faces.db", 2, "text.jpg"),
        ("--version", 0, facespan.__version__),
    ],
)
def test_command_returns_expected_exit_code_and_message(
    run_cli, enrolled_gallery_path, input_cases_directory, arguments, code, expected_text
):
    Path("empty").mkdir()
    result = run_cli(
        *(
            input_cases_directory / word if (input_cases_directory / word).exists() else word
            for word in arguments.split()
        )
    )
    assert result.code == code
    assert expected_text in result.out + result.err
    assert "Traceback" not in result.err
    assert not Path("typo.db").exists()


def test_identify_video_reports_screen_time_and_webvtt(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    run_cli("rename", "person07", "<b>A --> B & C")
    assert (
        "person13        1.6 s" in run_cli("identify", input_cases_directory / "hard_cut.mp4").out
    )
    assert run_cli("identify", input_cases_directory / "hard_cut.mp4", "--format", "vtt").out == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.600\n&lt;b&gt;A --&gt; B &amp; C\n"
        "\n00:00:01.600 --> 00:00:03.200\nperson13\n"
    )


def test_output_formats_escape_control_characters_and_formulas(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    name, file = "=HYPERLINK(1)[red]", "@\x1b[31m\x9b\r\udcff.jpg"
    shutil.copy(input_cases_directory / "clean.jpg", file)
    run_cli("rename", "person03", name)
    table = run_cli("identify", file).out
    assert name in table
    assert table.replace("\n", "").isprintable()
    [row] = run_cli("identify", file, "--format", "jsonl").rows
    assert (row["file"], row["name"]) == (file, name)
    run_cli("identify", file, "--output", "out.csv")
    with Path("out.csv").open(newline="", encoding="utf-8") as written:
        [cells] = csv.DictReader(written)
    assert (cells["name"], cells["file"][:2]) == (f"'{name}", "'@")


def test_remove_prompts_on_a_terminal_unless_yes_is_given(
    run_cli, enrolled_gallery_path, monkeypatch
):
    monkeypatch.setattr(sys, "stdin", stdin := io.StringIO("n\n"))
    stdin.isatty = lambda: True
    assert run_cli("remove", "person03").code == 2
    assert run_cli("remove", "person07", "--yes").code == 0
    assert [row["id"] for row in run_cli("people", "--format", "jsonl").rows] == [1, 3, 4, 5]


def test_adapt_changes_scores_and_undo_restores_them(run_cli, datasets_directory, tmp_path):
    for number in range(1, 13):
        shutil.copytree(datasets_directory / f"orl/s{number}", tmp_path / f"people/s{number}")
    run_cli(
        "enroll", "s40", datasets_directory / "orl/s40/1.pgm", "--cropped", "--engine", "classic"
    )

    def identify_probe():
        return run_cli(
            "identify", datasets_directory / "orl/s40/2.pgm", "--cropped", "--format", "jsonl"
        ).rows[0]

    before = identify_probe()
    adapt = "adapt", "people", "--cropped", "--method", "whitening", "--reference"
    assert "no file with a face matches" in run_cli(*adapt, "none.pgm").err
    assert "method: whitening" in run_cli(*adapt, "1.pgm").out
    assert identify_probe()["score"] != before["score"]
    assert run_cli("adapt", "--undo").code == 0
    assert identify_probe() == before


def test_cluster_then_enroll_names_an_unlabeled_directory(
    run_cli, datasets_directory, sface_reference
):
    for path in sorted((datasets_directory / "cfp").glob("*/frontal-*"))[7:12]:
        shutil.copy(path, f"{path.parent.name}-{path.name}")
    rows = run_cli("cluster", ".", "--engine", sface_reference, "--format", "jsonl").rows
    assert [row["cluster"] for row in rows] == [1, 1, 1, 2, 2]
    assert Image.open("facespan-clusters.png").height == 156  # the clusters share a line
    assert run_cli("cluster", ".", "--format", "jsonl").rows == rows  # its own sheet is no input
    assert run_cli("cluster", ".", "--sheet", rows[0]["file"]).code == 2
    assert run_cli("enroll", "first", "--cluster", 1).code == 0
    assert "2 " in run_cli("cluster").out.splitlines()[1]
    assert len(run_cli("kept", "--format", "jsonl").rows) == 5
    assert run_cli("kept", "--clear").code == 0
    assert run_cli("kept").out == ""


@pytest.mark.real_data("CFP")
def test_tables_hide_single_faces_and_list_candidates(run_cli, datasets_directory, sface_reference):
    def count_table_rows(*arguments):
        return len(run_cli("cluster", *arguments).out.splitlines()) - 1

    for path in sorted((datasets_directory / "cfp").glob("*/frontal-*"))[8:11]:
        shutil.copy(path, f"{path.parent.name}-{path.name}")
    result = run_cli("cluster", ".", "--engine", sface_reference)
    assert len(result.out.splitlines()) == 2
    assert "1 more cluster of one face" in result.err
    sheet = Image.open("facespan-clusters.png").tobytes()
    assert count_table_rows("--singles") == 2
    assert Image.open("facespan-clusters.png").tobytes() != sheet
    rows = run_cli("cluster", "--format", "jsonl").rows
    assert [row["cluster"] for row in rows] == [1, 1, 2]
    run_cli("label", "--cluster", 1, "--name", "Ada")
    assert count_table_rows() == 1  # a single face, because there is no other cluster

    [row] = run_cli("find", "--unknown", "--top-k", 2, "--format", "jsonl").rows
    assert [each["name"] for each in row["candidates"]] == ["Ada"]
    run_cli("label", 2, "--name", "Eve")
    shutil.copy(datasets_directory / "cfp/001/frontal-01.jpg", "new.jpg")
    run_cli("index", "new.jpg")
    table = run_cli("find", "--uncertain").out
    assert "Ada 0." in table and "Eve 0." in table


def test_demo_reports_methods_and_searches_and_writes_only_the_sheet(run_cli):
    result = run_cli("demo")
    assert result.code == 0
    rows = [line.split() for line in result.out.splitlines()]
    method_rows, search_rows = rows[1:4], rows[5:]
    assert [row[0] for row in method_rows] == ["none", "complementary", "feature-chain"]
    assert all(int(row[1]) >= 35 for row in method_rows)
    assert [row.count("--person") for row in search_rows] == [1, 1, 2]
    assert all(int(row[-4]) >= 3 and row[-1] == "0" for row in search_rows)
    assert "Olivetti" in result.err
    assert [path.name for path in Path().iterdir()] == ["facespan-demo.png"]


def test_enroll_rejects_media_file_as_name(run_cli, enrolled_gallery_path, input_cases_directory):
    result = run_cli(
        "enrol", input_cases_directory / "clean.jpg", input_cases_directory / "stranger.jpg"
    )
    assert (result.code, "NAME must precede" in result.err) == (2, True)
