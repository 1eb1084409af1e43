"""A small run of the provider comparison."""

from benchmarks.speed import providers


def test_provider_comparison_finds_equal_scores_on_the_cpu(data_directory, engine_file):
    directory = data_directory / "inputs/known"
    first, second = providers.compare_providers("cpu", engine_file, [directory], rounds=1)
    assert first[4] == second[4] == len(list(directory.glob("*/*")))
    assert second[5] == "0.0000"
