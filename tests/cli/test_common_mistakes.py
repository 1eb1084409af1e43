"""Mistyped command lines get a message that names the remedy, and change nothing."""

import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

from facespan import Gallery
from facespan.cli import console


@pytest.fixture
def working_directory(tmp_path, enrolled_gallery_path, input_cases_directory):
    shutil.copy(input_cases_directory / "stranger.jpg", tmp_path / "photo.jpg")
    shutil.copy(input_cases_directory / "plain.mp4", tmp_path / "clip.mp4")
    for name in "old.srt", "old.csv":
        (tmp_path / name).write_text("content")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("redact photo.jpg --only person03 person07 --output-directory out", "repeat --only"),
        ("redact photo.jpg --except person03 person07 --output-directory out", "repeat --except"),
        ("redact clip.mp4 --output-directory out.mp4", "--output-directory takes a directory"),
        ("identify clip.mp4 --annotate out.mp4", "--annotate takes a directory"),
        ("identify clip.mp4 --output old.srt", "choose another --output"),
        ("identify clip.mp4 --output old.csv --summary", "choose another --output"),
        ("identify clip.mp4 --output old.csv", "pass --resume"),
        ("enroll Ada Lovelace photo.jpg", '"Ada Lovelace"'),
        ("enroll Ada L. photo.jpg", '"Ada L."'),
        ("find person03", "pass --person"),
        ("label --cluster 1 --name Ada", "run cluster"),
        ("find --gallery other.db", "enroll or index creates it"),
    ],
)
def test_mistake_is_refused_with_its_remedy(run_cli, working_directory, command, expected_message):
    def get_state():
        with Gallery(working_directory / "faces.db") as gallery:
            people = gallery.people()
        return people, sorted(working_directory.iterdir())

    initial_state = get_state()
    result = run_cli(*command.split())
    assert result.code == 2
    assert expected_message in result.err
    assert get_state() == initial_state


def test_index_of_a_missing_path_creates_no_gallery(run_cli, tmp_path, engine_file):
    assert run_cli("index", "Picturs", "--engine", engine_file).code == 2
    assert not (tmp_path / "faces.db").exists()


@pytest.mark.real_data("the scores of a trained network")
def test_naming_another_person_prints_the_undo_command(run_cli, working_directory):
    run_cli("cluster", "photo.jpg")
    message = run_cli("label", "--cluster", 1, "--name", "person03").err
    assert run_cli(*message.partition("labels: facespan ")[2].split()).code == 0
    assert len(run_cli("find", "--unknown", "--format", "jsonl").rows) == 1


def test_import_names_the_step_that_restores_the_collection(run_cli, working_directory):
    run_cli("export", "backup.zip")
    assert "facespan index" in run_cli("import", "backup.zip", "--gallery", "copy.db").err


def test_logged_progress_shows_the_fraction_of_one_file(capsys, monkeypatch):
    reporter = console.ProgressReporter("Redacting")
    monkeypatch.setattr(reporter, "_next_update_time", 0)
    reporter(0.25, 1)
    assert capsys.readouterr().err == "Redacting: 0 of 1 (25%)\n"


def test_opencv_logs_nothing_for_a_damaged_tiff_file(working_directory):
    pixels = np.random.default_rng(0).random((64, 64, 3), np.float32)
    options = [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_LZW]
    content = bytearray(cv2.imencode(".tif", pixels, options)[1])
    content[1000:1200] = b"\xff" * 200
    (working_directory / "damaged.tif").write_bytes(content)
    command = [sys.executable, "-m", "facespan", "identify", "damaged.tif"]
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    assert "damaged or unsupported" in process.stdout
    assert process.stderr == ""
