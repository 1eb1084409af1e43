from dataclasses import replace
from itertools import islice, pairwise

import cv2
import numpy as np
import pytest

import facespan
from benchmarks.accuracy import frame_tracker
from benchmarks.scenes import Scene, create_static_appearance
from facespan.tracking.incremental import FrameClock

FRAME_RATE = 10


def render_frames(*appearances):
    return list(Scene(appearances, (256, 144), FRAME_RATE).render_frames())


def push_frames(tracker, frames):
    return [tracker.update(pixels, index / FRAME_RATE) for index, pixels in enumerate(frames)]


@pytest.fixture(scope="module")
def cut_frames(known_subjects):
    """One second each of person03 and person07, at the same position."""
    return render_frames(
        *(create_static_appearance(known_subjects[i], i, i + 1, 0.4) for i in (0, 1))
    )


@pytest.mark.parametrize(
    "timestamps", [np.arange(20) / 10, [0] * 20, [0, 0.1, 500, 0.3, -7] * 4, [None] * 20]
)
def test_update_follows_cut_with_reused_bgr_buffer(known_gallery, cut_frames, timestamps):
    ended, rows, buffer = [], [], np.empty_like(cut_frames[0])
    tracker = known_gallery.create_tracker(on_track_end=ended.append)
    for pixels, timestamp in zip(cut_frames, timestamps, strict=True):
        buffer[:] = pixels[..., ::-1]
        rows += tracker.update(buffer, timestamp, channel_order="bgr")
    expected = [(1, "person03"), (2, "person07")]
    assert [(row.track, row.name) for row in rows] == sorted(10 * expected)
    final_rows = ended + tracker.flush()
    assert [(row.track, row.name) for row in final_rows] == expected
    assert final_rows[0].end <= final_rows[1].start
    assert all(row.final for row in final_rows) and not any(row.final for row in rows)
    assert tracker.flush() == []


def test_update_copies_rgb_frame(known_gallery, cut_frames):
    tracker, buffer = known_gallery.create_tracker(), cut_frames[0].copy()
    tracker.update(buffer, 0)
    tracker.update(buffer, 0.01)
    buffer[:] = cut_frames[-1]
    assert [(row.name, row.time) for row in tracker.update(buffer, 0.02)] == [("person07", 0.02)]


def test_invalid_input_leaves_tracks_unchanged(known_gallery, cut_frames):
    tracker, frame = known_gallery.create_tracker(), cut_frames[0]
    tracker.update(frame, 0)
    for arguments in [(None, 1), (frame, float("nan")), (frame, "1"), (frame[:0], 1)]:
        with pytest.raises(facespan.FacespanError, match=r"frame|timestamp|shape"):
            tracker.update(*arguments)
    with pytest.raises(facespan.UsageError, match="channel_order"):
        tracker.update(frame, 1, channel_order="BGRA")
    assert tracker.update(frame[:20, :20], 0.03) == []
    assert [row.track for row in tracker.update(frame[..., 0], 0.1)] == [1]


def test_update_stops_naming_removed_person(enrolled_gallery_path, cut_frames):
    with facespan.Gallery(enrolled_gallery_path) as gallery:
        tracker = gallery.create_tracker()
        assert tracker.update(cut_frames[0], 0)[0].name == "person03"
        gallery.remove("person03")
        assert tracker.update(cut_frames[0], 0.25)[0].name is None


def test_blurred_frames_do_not_change_track_number(sface_gallery, known_subjects):
    frames = render_frames(create_static_appearance(known_subjects[0], 0, 1.2, 0.4))
    frames[4:7] = [cv2.GaussianBlur(pixels, (0, 0), 3.5) for pixels in frames[4:7]]
    tracker = sface_gallery.create_tracker()
    assert [row.track for rows in push_frames(tracker, frames) for row in rows] == [1] * 12
    assert [row.name for row in tracker.flush()] == ["person03"]


def test_simultaneous_tracks_compete_for_name(engine, known_subjects):
    subjects = [replace(each, pose_images=each.pose_images[2:3]) for each in known_subjects[:2]]
    appearances = [
        create_static_appearance(subject, 0, 0.3, 0.4, x)
        for subject, x in zip(subjects, (0.25, 0.75), strict=True)
    ]
    frames = render_frames(*appearances)
    left, right = (f.embedding for f in facespan.FaceAnalyzer(engine).analyze_image(frames[0]))
    # A reference that both faces match, neither by a wide margin.
    noise = np.random.default_rng(0).normal(size=left.shape) / np.sqrt(left.size)
    noise -= (noise @ left) * left + (noise @ right) * right
    with facespan.Gallery(":memory:", engine.reference) as gallery:
        gallery.enroll_descriptors(["Ada"], [1.3 * left + right + 1.5 * noise])
        assert gallery.create_tracker().update(render_frames(appearances[1])[0])[0].name == "Ada"
        tracker = gallery.create_tracker()
        assert [row.name for row in push_frames(tracker, frames)[-1]] == ["Ada", None]
        assert [row.name for row in tracker.flush()] == ["Ada", None]


def test_dark_face_keeps_its_track(sface_gallery, datasets_directory):
    frames = frame_tracker.read_bgr_frames(datasets_directory / "otb-david" / "david.webm")
    tracker = sface_gallery.create_tracker()
    rows = [tracker.update(*frame, channel_order="bgr") for frame in islice(frames, 85, 125)]
    assert [row.track for frame_rows in rows for row in frame_rows] == [1] * 40


def test_frame_clock_increases_strictly_and_preserves_valid_timestamps():
    clock = FrameClock()
    assert [clock.advance_time(t)[0] for t in (-1, 0, 0.04, 1.7e9)] == [-1, 0, 0.04, 1.7e9]
    timestamps = np.random.default_rng(0).integers(-3, 3, 200) / 7
    assert all(a < b for a, b in pairwise(clock.advance_time(t)[0] for t in timestamps))
