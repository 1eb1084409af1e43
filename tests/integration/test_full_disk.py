"""Writers under a file size limit, which fails a write as a full disk does."""

import resource
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def limit_file_size(max_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


@pytest.mark.parametrize("missing_bytes", [1, 100, 3000])
@pytest.mark.parametrize("name", ["clean.jpg", "plain.mp4"])
def test_annotated_copy_is_preserved_when_disk_is_full(
    run_cli, enrolled_gallery_path, input_cases_directory, name, missing_bytes
):
    arguments = "identify", input_cases_directory / name, "--annotate", "out"
    assert run_cli(*arguments).code == 0
    [copy] = Path("out").iterdir()
    expected_bytes = copy.read_bytes()
    with limit_file_size(len(expected_bytes) - missing_bytes):
        result = run_cli(*arguments)
    assert (result.code, "File too large" in result.err) == (2, True)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == {copy: expected_bytes}


@pytest.mark.parametrize("output", ["out.vtt", "out.jsonl"])
def test_results_file_is_not_left_truncated_when_disk_is_full(
    run_cli, enrolled_gallery_path, input_cases_directory, output
):
    with limit_file_size(20):
        result = run_cli("identify", input_cases_directory / "plain.mp4", "--output", output)
    assert (result.code, f"{output}" in result.err, Path(output).exists()) == (2, True, False)
