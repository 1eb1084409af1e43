from benchmarks.accuracy import frame_tracker


def test_pushed_clips_give_same_names_as_files(engine_file):
    (_, same_names), (_, delay) = frame_tracker.compare_clips(engine_file, stride=6)
    assert same_names == "1 of 1"
    assert float(delay.split()[0]) <= 0.5
