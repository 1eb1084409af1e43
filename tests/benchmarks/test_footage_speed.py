import pytest

from benchmarks.speed import footage_speed


@pytest.mark.real_data("the networks that OpenCV loads")
def test_comparison_runs_all_three_commands(sface_gallery_path, data_directory):
    video_path = data_directory / "data" / "clips" / "signer-b" / "milk.mkv"
    result = footage_speed.compare_commands(
        video_path, sface_gallery_path, data_directory / "models"
    )
    assert result.person_count == 1
    assert 0 < result.decoding_seconds < min(result.facespan_seconds, result.opencv_seconds)
