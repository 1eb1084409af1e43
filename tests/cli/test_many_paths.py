"""The cost of a command grows linearly with the number of its arguments."""

import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from facespan import Gallery
from facespan.redaction.output_paths import plan_targets

COMMANDS = [
    ["find"],
    ["index"],
    ["export-xmp"],
    ["cluster"],
    ["identify", "--output", "out.csv", "--resume"],
]


def count_calls(function):
    """Return the number of Python and C calls on this thread, which no other load changes."""
    call_count = 0

    def record_call(*_):
        nonlocal call_count
        call_count += 1

    sys.setprofile(record_call)
    try:
        function()
    finally:
        sys.setprofile(None)
    return call_count


def assert_linear_cost(function):
    def measure_second_difference():
        first, second, third = (count_calls(partial(function, count)) for count in (40, 80, 120))
        return abs((third - second) - (second - first))

    # Comparing pairs of paths adds a multiple of 40**2 to each attempt, unlike a one-time cost.
    assert any(measure_second_difference() < 40**2 for _ in range(3))


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_calls_are_linear_in_the_paths(
    run_cli, enrolled_gallery_path, input_cases_directory, command
):
    paths = [f"{number}/photo.jpg" for number in range(120)]
    for path in paths:
        Path(path).parent.mkdir()
        shutil.copyfile(input_cases_directory / "clean.jpg", path)
    with Gallery(enrolled_gallery_path) as gallery:
        gallery.index_files(paths[0])  # the copies are then recognized by their digest
        gallery.index_files(paths)
    assert run_cli(*command, *paths).code == 0
    assert_linear_cost(lambda count: run_cli(*command, *paths[:count]))


def test_naming_the_outputs_of_redact_is_linear_in_equal_names(tmp_path):
    paths = [tmp_path / str(number) / "photo.jpg" for number in range(120)]
    assert len({*plan_targets(paths, tmp_path / "out", ())[1].values()}) == 120
    assert_linear_cost(lambda count: plan_targets(paths[:count], tmp_path / "out", ()))
