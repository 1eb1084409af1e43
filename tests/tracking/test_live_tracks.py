from dataclasses import replace
from itertools import islice, pairwise

import pytest

from benchmarks.scenes import Scene, create_static_appearance
from facespan import FaceAnalyzer
from facespan.media.video.frames import Frame
from facespan.tracking import track_faces


def track_scene(engine, appearances):
    images = Scene(appearances, (256, 144), 8).render_frames()
    frames = (Frame.from_array(pixels, i / 8, (i + 1) / 8) for i, pixels in enumerate(images))
    return list(track_faces(FaceAnalyzer(engine), frames, live=True))


@pytest.mark.parametrize("profile_seconds", [0.5, 1.0])
@pytest.mark.real_data("the profiles of Pointing'04")
def test_sudden_head_turn_gives_no_overlapping_tracks(
    sface_engine, known_subjects, datasets_directory, profile_seconds
):
    frontal = replace(known_subjects[0], pose_images=known_subjects[0].pose_images[2:3])
    profile_paths = (datasets_directory / "pointing04" / "Person03").glob("person032??+0+90.jpg")
    profile = replace(frontal, pose_images=list(islice(profile_paths, 1)))
    times = 0, 1, 1 + profile_seconds, 2 + profile_seconds
    appearances = [
        create_static_appearance(subject, *span, 0.4)
        for subject, span in zip((frontal, profile, frontal), pairwise(times), strict=True)
    ]
    templates = track_scene(sface_engine, appearances)
    # Each track ends before the next one is reported.
    events = [(template.track, template.final) for template in templates]
    assert events == sorted(events)
    final = [template for template in templates if template.final]
    assert (final[0].start, final[-1].end) == (0, times[-1])
    assert all(earlier.end <= later.start for earlier, later in pairwise(final))


def test_live_templates_list_overlapping_tracks_as_competitors(engine, known_subjects):
    spans = (0, 1, 0.4, 0.25), (0, 3, 0.4, 0.75), (3.5, 4, 0.4, 0.25)
    appearances = [create_static_appearance(known_subjects[i], *spans[i]) for i in range(3)]
    assert {
        template.track: [competitor.track for competitor in template.competitors]
        for template in track_scene(engine, appearances)
        if template.final
    } == {1: [2], 2: [1], 3: []}
