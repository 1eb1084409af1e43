import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

import facespan
from facespan import Gallery, MediaError, NotFoundError, UsageError


@pytest.fixture
def gallery(sface_gallery_path):
    with Gallery(sface_gallery_path) as gallery:
        yield gallery


def test_identify_returns_expected_result_for_each_input_case(
    each_engine_reference, copy_enrolled_gallery, data_directory, input_cases_directory, tmp_path
):
    with (data_directory / "inputs/expected.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t")
        expected = {row["file"]: sorted(row["expected"].split("+")) for row in rows}
    actual = {}
    with Gallery(copy_enrolled_gallery(each_engine_reference, tmp_path)) as gallery:
        for row in gallery.identify(input_cases_directory):
            actual.setdefault(Path(row.file).name, []).append(row.name or row.status)
            assert bool(row.error) == (row.status == "error")
    assert {file: sorted(results) for file, results in actual.items()} == expected


def test_identify_returns_same_result_for_every_input_type(gallery, input_cases_directory):
    path = input_cases_directory / "exif6.jpg"
    upright = np.rot90(np.asarray(Image.open(path)), -1)
    assert not upright.flags.contiguous
    rows = gallery.identify([path, str(path), path.read_bytes(), Image.open(path), upright])
    assert [row.index for row in rows] == [0, 1, 2, 3, 4]
    assert len({(row.name, row.score, row.box) for row in rows}) == 1
    assert rows[0].name == "person07"


def test_unreadable_input_raises_alone_and_is_an_error_row_in_a_list(
    gallery, input_cases_directory
):
    with pytest.raises(MediaError, match="truncated"):
        gallery.identify(input_cases_directory / "truncated.jpg")
    rows = gallery.identify(
        [input_cases_directory / "missing.jpg", input_cases_directory / "clean.jpg"]
    )
    assert [row.status for row in rows] == ["error", "match"]
    assert "No such file" in rows[0].error


def test_identify_set_returns_one_result_and_reports_skipped_inputs(gallery, input_cases_directory):
    skipped = []
    files = [
        input_cases_directory / name
        for name in ("blank.jpg", "clean.jpg", "photo.avif", "text.jpg")
    ]
    assert gallery.identify_set(files, left_out=skipped.append).name == "person03"
    assert [row.status for row in skipped] == ["no-face", "error"]
    assert gallery.identify_set([files[3], files[0]]).status == "no-face"


def test_identify_filters_results_by_person(gallery, input_cases_directory):
    rows = gallery.identify(
        [input_cases_directory / "group.jpg", input_cases_directory / "clean.jpg"],
        person="person07",
    )
    assert [(Path(row.file).name, row.name) for row in rows] == [("group.jpg", "person07")]
    with pytest.raises(NotFoundError):
        gallery.identify(input_cases_directory / "clean.jpg", person="nobody")


def test_identify_returns_unknown_for_empty_gallery(tmp_path, engine_file, input_cases_directory):
    with Gallery(tmp_path / "new.db", engine_file) as gallery:
        [row] = gallery.identify(input_cases_directory / "clean.jpg")
    assert (row.status, row.nearest, row.score) == ("unknown", None, None)


@pytest.mark.parametrize("rate", [0, 1, -0.1, float("nan")])
def test_identify_raises_usage_error_for_stranger_rate_out_of_range(
    gallery, input_cases_directory, rate
):
    with pytest.raises(UsageError, match="between 0 and 1"):
        gallery.identify(input_cases_directory / "clean.jpg", stranger_rate=rate)


def test_identify_raises_usage_error_for_live_source(gallery):
    with pytest.raises(UsageError, match="stream"):
        gallery.identify("camera:0")


def test_identify_returns_identical_results_across_threads(gallery, input_cases_directory):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(gallery.identify, [input_cases_directory / "clean.jpg"] * 8))
    assert all(rows == results[0] for rows in results)


def test_identify_reflects_changes_from_another_connection(
    gallery, sface_gallery_path, input_cases_directory
):
    assert gallery.identify(input_cases_directory / "stranger.jpg")[0].status == "unknown"
    with Gallery(sface_gallery_path) as other:
        other.enroll("new", input_cases_directory / "stranger.jpg")
        other.rename("person03", "renamed")
        other.remove("person07")
    rows = gallery.identify(
        [input_cases_directory / name for name in ("stranger.jpg", "clean.jpg", "photo.bmp")]
    )
    assert [row.name for row in rows] == ["new", "renamed", None]


@pytest.mark.parametrize(
    ("other", "result"),
    [
        ("photo.avif", "same"),
        ("plain.mp4", "same"),
        ("photo.bmp", "different"),
        ("blank.jpg", "undecided"),
        ("group.jpg", "undecided"),
    ],
)
def test_verify_returns_expected_decision(input_cases_directory, sface_reference, other, result):
    verification = facespan.verify(
        input_cases_directory / "clean.jpg", input_cases_directory / other, sface_reference
    )
    assert (verification.result, bool(verification)) == (result, result == "same")
    assert bool(verification.reason) == (result == "undecided")


def test_identify_does_not_import_unneeded_dependencies(
    enrolled_gallery_path, input_cases_directory
):
    script = """
import sys, facespan
assert "numpy" not in sys.modules
facespan.Gallery(sys.argv[1]).identify(sys.argv[2])
print(sorted({"sklearn", "scipy", "onnx", "av", "huggingface_hub", "faiss"} & set(sys.modules)))
"""
    command = [
        sys.executable,
        "-c",
        script,
        enrolled_gallery_path,
        input_cases_directory / "clean.jpg",
    ]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_overlapping_streams_restore_blas_thread_count(
    enrolled_gallery_path, known_people_directory
):
    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with Gallery(enrolled_gallery_path) as gallery, threadpool_limits(2, "blas"):
        before = get_blas_thread_counts()
        first, second = (
            gallery.stream(known_people_directory),
            gallery.stream(known_people_directory),
        )
        next(first), next(second), list(first)
        assert get_blas_thread_counts() == {1}
        second.close()
        assert get_blas_thread_counts() == before


def test_verify_is_undecided_when_one_side_has_several_people(
    input_cases_directory, known_people_directory, sface_reference
):
    verification = facespan.verify(
        input_cases_directory / "clean.jpg", known_people_directory, sface_reference
    )
    assert (verification.result, "several people" in verification.reason) == ("undecided", True)


def test_identify_accepts_a_binary_file_object(enrolled_gallery_path, input_cases_directory):
    with (
        Gallery(enrolled_gallery_path) as gallery,
        (input_cases_directory / "clean.jpg").open("rb") as file,
    ):
        assert [row.name for row in gallery.identify(file)] == ["person03"]
