import csv
import json
import os
import random
import shutil
from pathlib import Path

import pytest

from facespan import Gallery
from facespan.storage.path_store import FileStatus


@pytest.fixture
def image_directory(enrolled_gallery_path, input_cases_directory, tmp_path):
    (directory := tmp_path / "photos").mkdir()
    names = {"=a.jpg": "clean.jpg", 'b "\n.jpg': "group.jpg", "c.jpg": "blank.jpg"}
    for name, case in (names | {"\udcff.jpg": "stranger.jpg"}).items():
        shutil.copyfile(input_cases_directory / case, directory / name)
    return directory


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_resume_after_truncation_reproduces_the_output(
    run_cli, image_directory, known_people_directory, output
):
    # A stranger who is in two files would get a second number after the interruption.
    shutil.copyfile(min((known_people_directory / "person07").iterdir()), "photos/\udcff.jpg")
    assert run_cli("identify", "photos", "--output", output).code == 0
    expected_bytes = Path(output).read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(expected_bytes) if byte == 10]
    for length in [0, 5, *line_ends, *random.Random(0).sample(range(len(expected_bytes)), 4)]:
        Path(output).write_bytes(expected_bytes[:length])
        assert run_cli("identify", "photos", "--output", output, "--resume").code == 0
        assert Path(output).read_bytes() == expected_bytes, length


def test_resume_adds_new_and_repaired_files_once(run_cli, image_directory, input_cases_directory):
    (image_directory / "0.jpg").write_bytes(b"")
    assert run_cli("identify", "photos", "--output", "out.jsonl", "--resume").code == 1
    shutil.copyfile(input_cases_directory / "photo.bmp", image_directory / "0.jpg")
    shutil.copyfile(input_cases_directory / "photo.webp", image_directory / "1.jpg")
    result = run_cli("identify", image_directory, "--output", "out.jsonl", "--resume")
    assert (result.code, "3 files already" in result.err) == (0, True)
    lines = Path("out.jsonl").read_text().splitlines()
    assert len(lines) == len(run_cli("identify", "photos", "--format", "jsonl").rows) == 9
    assert not any('"status": "error"' in line for line in lines)


@pytest.mark.parametrize("extra_arguments", [[], ["--resume"], ["--resume", "--format", "csv"]])
@pytest.mark.parametrize("content", [b"my notes", b"my\nnotes\n", b"{}\n", b"\xff\xfe\n"])
def test_identify_does_not_modify_unrelated_output_file(
    run_cli, image_directory, content, extra_arguments
):
    Path("out").write_bytes(content)
    assert run_cli("identify", "photos", "--output", "out", *extra_arguments).code == 2
    assert Path("out").read_bytes() == content


@pytest.fixture(params=["out.jsonl", "out.csv"])
def resume_identify(request, run_cli, enrolled_gallery_path, input_cases_directory, tmp_path):
    """Return a function that resumes one output, and returns its sorted (file, name) pairs."""
    for year, case in ("2023", "clean.jpg"), ("2024", "stranger.jpg"):
        (tmp_path / year).mkdir()
        shutil.copyfile(input_cases_directory / case, tmp_path / year / "a,1.jpg")
        shutil.copyfile(input_cases_directory / "blank.jpg", tmp_path / year / "z.jpg")
    output = tmp_path / request.param

    def run_identify(*arguments):
        options = "--output", output, "--resume", "--gallery", enrolled_gallery_path
        result = run_cli("identify", *arguments, *options)
        assert result.code == 0, result.err
        lines = output.read_text().splitlines()
        rows = csv.DictReader(lines) if output.suffix == ".csv" else map(json.loads, lines)
        return sorted(
            (os.path.relpath(row["file"], tmp_path), row["name"] or None)
            for row in rows
            if row["status"] != "no-face"
        )

    return run_identify


def test_resume_distinguishes_equal_relative_paths(resume_identify, tmp_path):
    expected = [("2023/a,1.jpg", "person03"), ("2024/a,1.jpg", None)]
    os.chdir(tmp_path / "2023")
    resume_identify(".")
    os.chdir(tmp_path / "2024")
    assert resume_identify(".") == expected
    os.chdir(tmp_path)
    (tmp_path / "link").symlink_to("2023")
    assert resume_identify("link", "2024") == expected


def test_resume_updates_rows_of_replaced_and_deleted_files(resume_identify):
    resume_identify("2023", "2024")
    status = Path("2023/a,1.jpg").stat()
    Path("2024/a,1.jpg").replace("2023/a,1.jpg")
    os.utime("2023/a,1.jpg", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert resume_identify("2023", "2024") == [("2023/a,1.jpg", None)]


def test_resume_updates_all_rows_after_gallery_or_option_change(resume_identify, run_cli):
    resume_identify("2023")
    run_cli("rename", "person03", "Ada")
    assert resume_identify("2024") == [("2023/a,1.jpg", "Ada"), ("2024/a,1.jpg", None)]
    assert resume_identify("2024", "--person", "person07") == []


def test_resume_preserves_rows_of_unavailable_directory(resume_identify):
    resume_identify("2023")
    shutil.rmtree("2023")
    assert resume_identify("2024")[0] == ("2023/a,1.jpg", "person03")


@pytest.mark.parametrize("has_mount_point", [True, False])
@pytest.mark.parametrize("argument", ["2023", "2023/a,1.jpg"])
def test_resume_preserves_rows_of_unmounted_input(resume_identify, argument, has_mount_point):
    expected = resume_identify("2023", "2024")
    Path("2023").rename("drive")
    if has_mount_point:
        Path("2023").mkdir()
    assert resume_identify(argument) == expected
    assert resume_identify(argument, "2024") == expected
    Path("drive").replace("2023")
    assert resume_identify(argument, "2024") == expected


def test_resume_preserves_rows_below_a_mount_point_of_an_input(resume_identify, tmp_path):
    Path("2023").rename("2024/usb")
    expected = resume_identify("2024")
    Path("2024/usb").rename("drive")
    Path("2024/usb").mkdir()
    assert resume_identify("2024") == expected
    Path("2024/usb").rmdir()
    assert resume_identify("2024") == [("2024/a,1.jpg", None)]


def test_resume_preserves_rows_of_another_file_system(resume_identify, monkeypatch):
    Path("2023").rename("2024/usb")
    read_status = FileStatus.from_path
    with monkeypatch.context() as patch:
        patch.setattr(
            FileStatus,
            "from_path",
            lambda path: (
                read_status(path)._replace(device=1) if "usb" in str(path) else read_status(path)
            ),
        )
        expected = resume_identify("2024")
    shutil.rmtree("2024/usb")  # an automatic mount point disappears with its drive
    assert resume_identify("2024") == expected


def test_second_run_on_the_same_output_is_refused(run_cli, image_directory, monkeypatch):
    arguments = "identify", "photos", "--output", "out.jsonl", "--resume"
    stream, concurrent_results = Gallery.stream, []

    def stream_with_concurrent_run(*positional, **options):
        monkeypatch.setattr(Gallery, "stream", stream)
        yield from stream(*positional, **options)
        concurrent_results.append(run_cli(*arguments))

    monkeypatch.setattr(Gallery, "stream", stream_with_concurrent_run)
    assert run_cli(*arguments).code == 0
    assert [(result.code, "another process" in result.err) for result in concurrent_results] == [
        (2, True)
    ]
    assert len(Path("out.jsonl").read_text().splitlines()) == 7


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
def test_resumed_run_does_not_reuse_cluster_numbers(
    run_cli, enrolled_gallery_path, datasets_directory, output
):
    from facespan.cli.resume import find_max_cluster

    paths = [datasets_directory / "orl" / name / "1.pgm" for name in ("s1", "s2", "s3")]
    run_cli("identify", *paths[:2], "--output", output)
    run_cli("identify", *paths, "--output", output, "--resume")
    assert find_max_cluster(Path(output), output[4:]) == 3
