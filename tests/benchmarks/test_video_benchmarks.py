from benchmarks.accuracy import frame_tracker
from benchmarks.speed import edited_video


def test_pushed_clips_give_same_names_as_files(engine_file):
    (_, same_names), (_, delay) = frame_tracker.compare_clips(engine_file, stride=6)
    assert same_names == "1 of 1"
    assert float(delay.split()[0]) <= 0.5


def test_edited_video_has_one_named_track_per_face(tmp_path, engine_file):
    video = edited_video.EditedVideo({"b": "1400k", "g": "30", "bf": "2"}, (512, 288))
    *_, named_percent, wrong_seconds, track_count = edited_video.measure_edited_video(
        video, tmp_path / "edited.mp4", engine_file, repeat_count=1
    )
    assert (named_percent > 85, wrong_seconds, track_count) == (True, 0, "11 for 11")
