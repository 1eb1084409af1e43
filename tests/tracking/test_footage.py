from dataclasses import replace
from itertools import takewhile

import pytest

from benchmarks.accuracy import footage
from facespan import Box, FaceAnalyzer
from facespan.media.video.reader import read_video
from facespan.templates import FaceTemplate
from facespan.tracking import TrackerConfig, track_faces


@pytest.mark.real_data("real footage")
def test_people_who_approach_camera_keep_their_tracks(sface_engine):
    frames = takewhile(lambda f: f.time < 24.8, read_video(footage.get_video_path("corridor")))
    tracks = track_faces(
        FaceAnalyzer(sface_engine),
        (frame for frame in frames if frame.time >= 21),
        TrackerConfig(record_trajectories=True),
    )
    counts = footage.score_tracks("corridor", tracks)
    assert counts == {"tracks": 2, "swaps": 0, "seconds": pytest.approx(7.6, abs=0.3)}


@pytest.mark.real_data("real footage")
@pytest.mark.parametrize(
    ("name", "expected_count"), [("classroom", 4), ("corridor", 7), ("two-people", 2)]
)
def test_identify_reports_one_track_for_each_person(sface_gallery, name, expected_count):
    rows = sface_gallery.identify(footage.get_video_path(name))
    assert len(rows) == len({row.cluster for row in rows}) == expected_count


def test_score_counts_track_that_changes_person():
    left, right = Box(140, 100, 100, 130), Box(520, 100, 100, 130)
    track = FaceTemplate((), 0, 0, 2, trajectory=((0, left), (2, left)))
    swapped = replace(track, trajectory=((0, left), (2, right)))
    counts = footage.score_tracks("two-people", [track, swapped])
    assert counts == {"tracks": 2, "swaps": 1, "seconds": pytest.approx(4)}


@pytest.mark.real_data("real footage")
def test_blurred_exit_starts_no_live_track(sface_engine):
    frames = takewhile(lambda f: f.time < 11.5, read_video(footage.get_video_path("corridor")))
    frames = (frame for frame in frames if frame.time > 6.1)
    tracks = track_faces(FaceAnalyzer(sface_engine), frames, live=True)
    assert [(track.track, track.final) for track in tracks] == [(1, False), (1, True)]
