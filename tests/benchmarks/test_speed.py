"""Small runs of the speed benchmarks. They check results, not timings."""

import re
import shutil
from pathlib import Path

import pytest

import facespan
from benchmarks.speed import cores, release
from benchmarks.speed import peers as speed


@pytest.fixture(autouse=True)
def _share_generated_photos(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FACESPAN_BENCHMARK_CACHE", str(tmp_path_factory.getbasetemp() / "camera"))


@pytest.mark.parametrize(
    ("benchmark", "size", "accuracy_pattern"),
    [
        (speed.benchmark_camera_photos, (100, False), r"[1-9]\d* of \d+ faces, \d false"),
        (speed.benchmark_small_photos, (4, 4, (speed.FACESPAN, speed.OPENCV)), r"100.0% rank 1"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_speed_benchmark_reports_expected_accuracy(
    data_directory, tmp_path, benchmark, size, accuracy_pattern
):
    rows = benchmark(speed.SpeedComparison(tmp_path), *size)
    accuracies = {row[1]: row[-1] for row in rows}
    assert re.match(accuracy_pattern, accuracies[speed.FACESPAN.name])
    assert any(name.startswith("OpenCV") for name in accuracies)


def test_scaling_benchmark_restricts_each_program_to_the_core_count(data_directory, tmp_path):
    rows = list(cores.measure_scaling(speed.SpeedComparison(tmp_path), [1], 1000, 2))
    assert len(rows) == 6
    assert all(0 < busy_core_count < 1.05 for *_, busy_core_count, _ in rows)


def test_release_benchmark_reports_a_slower_workload(data_directory, tmp_path):
    # The other release prints no results and exits at once, so this one is slower.
    shutil.copytree(Path(facespan.__file__).parent, package := tmp_path / "other/src/facespan")
    (package / "cli/__init__.py").write_text("def main(): pass")
    video = min((data_directory / "data/clips").rglob("*.*"))
    workloads = release.Workloads(2, 200, 10, str(video))
    comparison = speed.SpeedComparison(tmp_path)
    row_pairs = list(release.compare_releases(comparison, tmp_path / "other", workloads))
    assert [other[1] for _, other in row_pairs] == ["facespan other"] * 5
    assert all(re.match(r"[1-9]\d* faces", current[-1]) for current, _ in row_pairs[:4])
    assert release.find_slower_workloads(row_pairs[:4]) == [row[0] for row, _ in row_pairs[:4]]
    assert float(row_pairs[4][1][2]) > 0
