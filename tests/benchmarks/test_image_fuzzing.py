import pytest

from benchmarks.robustness.image_fuzzing import run_fuzz
from facespan import Gallery


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_every_mutated_image_gets_a_row_and_intact_files_are_named(enrolled_gallery_path, tmp_path):
    with Gallery(enrolled_gallery_path) as gallery:
        counts = run_fuzz(gallery, tmp_path, 120)
    assert counts["good files named correctly"] == counts["good files"] == 2
    assert counts["read"] + counts["error row"] == 120
    assert min(counts["read"], counts["error row"]) > 10
