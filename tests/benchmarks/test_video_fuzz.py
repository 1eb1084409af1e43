import pytest

from benchmarks.robustness.video_fuzz import fuzz_videos

pytestmark = pytest.mark.usefixtures("use_mobilefacenet")


def test_mutated_videos_get_a_row_and_do_not_affect_intact_files(data_directory):
    counts = fuzz_videos(mutants_per_file=1)
    assert counts["Answered"] == counts["Mutants"] == 12
    assert counts["With an error row"] > 0
    assert counts["Intact and right"] == counts["Intact files"] == 2
