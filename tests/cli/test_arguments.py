"""Repeated options, output suffixes, closed pipes and credentials in arguments."""

import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

from facespan import Gallery
from facespan.cli.app import _root_command


def test_every_single_valued_option_rejects_two_values(run_cli):
    context, option_count = click.Context(_root_command), 0
    for name in _root_command.list_commands(context):
        for option in _root_command.get_command(context, name).params:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                result = run_cli(name, option.opts[0], "x", f"{option.opts[0]}=y")
                assert (result.code, "takes one value" in result.err) == (2, True), option
                option_count += 1
    assert option_count > 50


def test_option_before_and_after_command_must_agree(run_cli, enrolled_gallery_path):
    assert run_cli("--gallery", "a.db", "people", "--gallery", "faces.db").code == 2
    assert run_cli("--gallery", "faces.db", "people", "--gallery", "faces.db").code == 0


def test_repeated_person_selects_any_of_them(run_cli, enrolled_gallery_path, input_cases_directory):
    image, names = input_cases_directory / "group.jpg", ["person03", "person13"]
    result = run_cli("identify", image, *(f"--person={name}" for name in names), "--format=jsonl")
    assert [row["name"] for row in result.rows] == names
    with Gallery(enrolled_gallery_path) as gallery:
        assert [row.name for row in gallery.identify(image, person=names)] == names


def test_annotate_with_person_copies_only_matching_files(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    images = (input_cases_directory / f"{name}.jpg" for name in ("clean", "group", "blank"))
    assert run_cli("identify", *images, "--person", "person07", "--annotate", "out").code == 0
    assert [path.name for path in Path("out").iterdir()] == ["group-annotated.jpg"]


def test_unsupported_output_suffix_requires_explicit_format(
    run_cli, enrolled_gallery_path, input_cases_directory
):
    arguments = "identify", input_cases_directory / "clean.jpg", "--output"
    for name in "out.xlsx", "out.json", "out.txt":
        result = run_cli(*arguments, name)
        assert (result.code, ".csv, .jsonl" in result.err) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["faces.db"]
    assert run_cli(*arguments, "out.txt", "--format", "table").code == 0
    assert run_cli(*arguments, "out.CSV").code == 0
    assert Path("out.CSV").read_text().startswith("file,status")


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        ("verify clean.jpg photo.avif", 0),
        ("verify clean.jpg stranger.jpg", 1),
        ("verify clean.jpg missing.jpg", 2),
        ("enroll new stranger.jpg", 0),
        ("identify clean.jpg", 141),
        ("verify --help", 141),
    ],
)
def test_exit_code_with_closed_pipe(
    enrolled_gallery_path, input_cases_directory, arguments, expected_code
):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [
        sys.executable,
        "-m",
        "facespan",
        "--gallery",
        enrolled_gallery_path,
        *arguments.split(),
    ]
    with os.fdopen(write_end) as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=pipe, cwd=input_cases_directory)
    assert result.returncode == expected_code


@pytest.mark.parametrize(
    "arguments",
    [
        "people {}",
        "people a {}",
        "adapt {}",
        "import {}",
        "export {}",
        "enroll --folder={}",
        "evaluate {}",
    ],
)
def test_message_masks_url_that_is_passed_as_another_argument(
    run_cli, enrolled_gallery_path, arguments
):
    result = run_cli(*arguments.format("rtmp://s3cret@127.0.0.1/live/s3cret").split())
    assert (result.code, "s3cret" in result.out + result.err) == (2, False)


def test_identify_prints_results_with_closed_stderr(enrolled_gallery_path, input_cases_directory):
    arguments = "identify", input_cases_directory / "clean.jpg", "--gallery", enrolled_gallery_path
    command = ["sh", "-c", '"$@" 2>&-', "sh", sys.executable, "-m", "facespan", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, "clean.jpg" in process.stdout) == (0, True)
