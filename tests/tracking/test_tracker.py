from dataclasses import replace
from itertools import pairwise, takewhile
from unittest import mock

import numpy as np
import pytest

import facespan
from benchmarks import scenes
from benchmarks.accuracy import video
from benchmarks.scenes import Appearance, Scene
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.errors import MediaError
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.video.frames import Frame
from facespan.media.video.reader import read_video
from facespan.records import Box
from facespan.templates import FaceObservation, FaceQuality
from facespan.tracking import TrackerConfig, get_box_at_time, merge_tracks_by_identity, track_faces
from facespan.tracking.frame_sampling import split_into_segments
from facespan.tracking.trajectory import HIDDEN_BOX
from facespan.tracking.view_comparison import contradicts_views

FRAME_SIZE = 256, 144


def create_static_appearance(subject, start, end, x=0.5):
    return Appearance(subject, [(start, x, 0.5, 0.4), (end, x, 0.5, 0.4)])


def render_frames(*appearances, frame_rate=20):
    for index, pixels in enumerate(Scene(appearances, FRAME_SIZE, frame_rate).render_frames()):
        yield Frame.from_array(pixels, index / frame_rate, (index + 1) / frame_rate)


def get_time_spans(tracks):
    return [(round(track.start, 2), round(track.end, 2)) for track in tracks]


def test_identify_returns_expected_rows_for_edge_case_and_real_videos(tmp_path, sface_reference):
    results = dict(video.evaluate_real_videos(tmp_path, sface_reference, rotation_count=1))
    assert results["Awkward clips, right rows"] == "12 of 12"
    assert float(results["Change of person, worst error"].split()[0]) <= 0.25
    assert results["Real clips, one track and right"] == "6 of 6"


def test_classic_engine_identifies_person_in_video(tmp_path, datasets_directory):
    video_directory = datasets_directory / "clips"
    with facespan.Gallery(tmp_path / "classic.db", "classic") as gallery:
        gallery.enroll("b", video_directory / "signer-b" / "milk.mkv")
        gallery.enroll("d", video_directory / "signer-d" / "eat.mkv")
        assert [
            row.name for row in gallery.identify(video_directory / "signer-d" / "night.mkv")
        ] == ["d"]


def test_tracker_swaps_no_identity_in_synthetic_scenes(tmp_path, sface_reference):
    rows = video.evaluate_scenes(tmp_path, sface_reference, [0], lfw_subject_count=0)
    assert {(swaps, errors, named > 90) for *_, swaps, errors, named, _ in rows} == {(0, 0, True)}
    assert [tracks for *_, tracks in rows] == [2, 2, 2, 5, 4, 2]


def test_peak_memory_is_independent_of_video_duration(tmp_path, engine_file):
    (*_, short), (*_, long) = video.measure_long_videos(tmp_path, engine_file, [0.1, 0.5])
    assert long < 1.1 * short


@pytest.mark.real_data("YuNet")
def test_identify_finds_five_tracks_in_1080p_video(tmp_path, data_directory, engine):
    scenes.write_1080p(tmp_path / "large.mp4", 0.6)
    with facespan.Gallery(tmp_path / "empty.db", engine.reference) as gallery:
        assert [row.track for row in gallery.identify(tmp_path / "large.mp4")] == [
            1,
            2,
            3,
            4,
            5,
        ]


def test_enroll_selects_dominant_track_or_refuses_video(
    tmp_path, engine_file, input_cases_directory, known_people_directory, known_subjects
):
    background_face = Appearance(known_subjects[1], [(0, 0.12, 0.3, 0.14), (2, 0.12, 0.3, 0.14)])
    video_path = Scene(
        [
            create_static_appearance(known_subjects[0], 0, 1),
            create_static_appearance(known_subjects[0], 3, 4),
            background_face,
        ],
        frame_rate=8,
    ).write_video(tmp_path / "a.mp4")
    with facespan.Gallery(tmp_path / "a.db", engine_file) as gallery:
        taken = gallery.enroll("Ada", video_path).taken
        [failure] = gallery.enroll("Bo", [input_cases_directory / "hard_cut.mp4"]).refused
        assert gallery.identify(known_people_directory / "person03")[0].name == "Ada"
    assert len({sample.time for sample in taken}) == len(taken) > 3
    assert {sample.time > 2 for sample in taken} == {False, True}
    assert "no primary face" in failure.reason


def test_merge_tracks_joins_only_similar_tracks(sface_engine, known_subjects):
    appearances = (
        create_static_appearance(known_subjects[0], 0, 1),
        create_static_appearance(known_subjects[1], 1, 2),
        create_static_appearance(known_subjects[0], 2, 3),
    )
    first, other, reappearance = track_faces(
        FaceAnalyzer(sface_engine), render_frames(*appearances, frame_rate=4)
    )
    merged, unmerged = merge_tracks_by_identity(sface_engine, [first, other, reappearance])
    assert set(merged.observations) == {*first.observations, *reappearance.observations}
    assert merged.salience == first.salience + reappearance.salience
    assert unmerged.observations == other.observations


def test_verify_accepts_videos(sface_reference, input_cases_directory):
    assert (
        facespan.verify(
            input_cases_directory / "plain.mp4",
            input_cases_directory / "UPPER.JPG",
            sface_reference,
        ).result
        == "same"
    )
    assert (
        facespan.verify(
            input_cases_directory / "plain.mp4",
            input_cases_directory / "mjpeg.avi",
            sface_reference,
        ).result
        == "different"
    )


def test_tracker_bridges_short_gap_without_boxes_and_splits_at_long_gap(engine, known_subjects):
    appearances = [
        create_static_appearance(known_subjects[0], *span)
        for span in ((0.15, 0.9), (1.7, 2.35), (4.5, 5.2))
    ]
    first, second = track_faces(
        FaceAnalyzer(engine), render_frames(*appearances), TrackerConfig(record_trajectories=True)
    )
    assert get_time_spans([first, second]) == [(0.15, 2.35), (4.5, 5.2)]
    is_visible = [
        get_box_at_time(first.trajectory, time) is not None
        for time in (0.1, 0.15, 1.2, 1.7, 2.3, 2.4)
    ]
    assert is_visible == [False, True, False, True, True, False]


def test_track_does_not_span_shot_without_faces(engine, known_subjects):
    shots = (create_static_appearance(known_subjects[0], *span) for span in ((0, 0.8), (2.1, 2.8)))
    black = np.zeros((*FRAME_SIZE[::-1], 3), np.uint8)
    frames = (
        Frame.from_array(black, frame.time, frame.end_time) if 0.8 <= frame.time < 2.1 else frame
        for frame in render_frames(*shots)
    )
    assert get_time_spans(track_faces(FaceAnalyzer(engine), frames)) == [(0, 0.8), (2.1, 2.8)]


def test_track_does_not_span_short_shot_of_another_person(sface_engine, known_subjects):
    first, second, *_ = known_subjects
    shots = (first, 0, 0.8, 0.4), (second, 0.8, 1.5, 0.55), (first, 1.5, 2.3, 0.4)
    frames = render_frames(*(create_static_appearance(*shot) for shot in shots))
    spans = sorted(get_time_spans(track_faces(FaceAnalyzer(sface_engine), frames)))
    assert spans == [(0, 0.8), (0.8, 1.5), (1.5, 2.3)]


@pytest.mark.parametrize(
    ("times", "replacement_threshold"),
    [
        pytest.param((0, 0.45, 0.95, 1.2), None, id="unconfirmed-at-first-detection"),
        pytest.param((0, 0.25, 0.75, 1.2), -1.0, id="similar-people"),
    ],
)
def test_track_does_not_resume_across_ended_track_at_its_position(
    sface_engine, known_subjects, monkeypatch, times, replacement_threshold
):
    if replacement_threshold is not None:
        constant = property(lambda _: replacement_threshold, lambda *_: None)
        monkeypatch.setattr(IdentityThresholds, "replacement", constant, raising=False)
    first, second, *_ = known_subjects
    appearances = [
        create_static_appearance(subject, *span)
        for subject, span in zip((first, second, first), pairwise(times), strict=True)
    ]
    tracks = track_faces(FaceAnalyzer(sface_engine), render_frames(*appearances))
    assert sorted(get_time_spans(tracks)) == list(pairwise(times))


def create_observation(cosine, pose_score=0.8, size=80, quality=1.0):
    embedding = np.array([cosine, np.sqrt(1 - cosine**2)])
    return FaceObservation(Box(0, 0, 8, 8), embedding, FaceQuality(size, 1, pose_score, 1, quality))


@pytest.mark.parametrize(
    ("cosine", "view", "expected"),
    [
        (0.3, {}, False),
        (0.2, {}, True),
        (0.2, {"pose_score": 0.4}, False),
        (0.05, {"pose_score": 0.4}, True),
        (0.05, {"pose_score": 0}, False),
        (0.2, {"size": 400}, True),
        (0.1, {"size": 25}, False),
        (0.05, {"quality": 0.4}, False),
    ],
)
def test_different_view_lowers_drift_threshold_without_disabling_it(cosine, view, expected):
    thresholds = IdentityThresholds(0.334)
    references, observation = [create_observation(1)], create_observation(cosine, **view)
    assert contradicts_views(references, observation, thresholds.drift, thresholds) == expected


def test_face_is_followed_directly_to_last_frame_before_cut(engine):
    detector = mock.Mock(wraps=engine.detector)
    subject = scenes.load_pointing_subjects()[0]
    subject = replace(subject, pose_images=subject.pose_images[:1])
    black = np.zeros((*FRAME_SIZE[::-1], 3), np.uint8)
    frames = [
        *render_frames(create_static_appearance(subject, 0, 0.95)),
        Frame.from_array(black, 0.95, 1),
    ]
    tracks = track_faces(FaceAnalyzer(replace(engine, detector=detector)), frames)
    assert get_time_spans(tracks) == [(0, 0.95)]
    regions = [call.args[1] for call in detector.detect_faces.call_args_list]
    assert len([*filter(None, regions)]) == 2  # the frames on both sides of the cut


def test_smoothly_moving_face_is_rarely_embedded(engine, known_subjects):
    subject = replace(known_subjects[0], pose_images=known_subjects[0].pose_images[2:3])
    frames = render_frames(Appearance(subject, [(0, 0.2, 0.5, 0.4), (6, 0.8, 0.5, 0.4)]))
    [track] = track_faces(FaceAnalyzer(engine), frames)
    assert get_time_spans([track]) == [(0, 6)]
    assert 2 <= len(track.observations) <= 6  # of 13 detection frames


def test_unchanged_frames_reuse_detection_until_face_appears(engine, known_subjects):
    detector = mock.Mock(wraps=engine.detector)
    face = next(render_frames(create_static_appearance(known_subjects[0], 0, 1))).pixels
    empty = next(render_frames(create_static_appearance(known_subjects[0], 1, 2))).pixels
    frames = [
        Frame.from_array(pixels, index / 10, (index + 1) / 10)
        for index, pixels in enumerate(22 * [empty] + 18 * [face])
    ]
    tracks = track_faces(FaceAnalyzer(replace(engine, detector=detector)), frames)
    assert get_time_spans(tracks) == [(2.2, 4)]
    assert [call.args[1] for call in detector.detect_faces.call_args_list].count(None) == 2


@pytest.mark.real_data("a real video with abrupt changes of appearance")
def test_brief_change_of_appearance_yields_no_duplicate_track(sface_engine, datasets_directory):
    frames = read_video(datasets_directory / "otb-david/david.webm")
    frames = (frame for frame in takewhile(lambda f: f.time < 20, frames) if frame.time > 15)
    assert len(list(track_faces(FaceAnalyzer(sface_engine), frames))) == 1


def test_same_person_twice_in_frame_yields_two_tracks(engine, known_subjects):
    tracks = list(
        track_faces(
            FaceAnalyzer(engine),
            render_frames(
                create_static_appearance(known_subjects[0], 0, 1, 0.25),
                create_static_appearance(known_subjects[0], 0, 1, 0.75),
            ),
        )
    )
    assert get_time_spans(tracks) == [(0, 1), (0, 1)]
    assert [
        {observation.box.x > 128 for observation in track.observations} for track in tracks
    ] == [
        {False},
        {True},
    ]


@pytest.mark.real_data("the profiles of Pointing'04")
def test_face_reappearing_in_profile_merges_into_its_track(
    sface_engine, known_subjects, datasets_directory
):
    frontal = replace(known_subjects[0], pose_images=known_subjects[0].pose_images[2:3])
    image_directory = datasets_directory / "pointing04" / "Person03"
    rotation_images = [
        next(image_directory.glob(f"person032??+0+{pan}.jpg")) for pan in (90, 75, 60, 45, 30, 15)
    ]
    appearances = [create_static_appearance(frontal, 0, 1)]
    for step, image_path in enumerate(rotation_images):
        appearances.append(
            create_static_appearance(
                replace(frontal, pose_images=[image_path]), 1.3 + step / 5, 1.5 + step / 5 + 1e-6
            )
        )
    assert get_time_spans(
        track_faces(
            FaceAnalyzer(sface_engine),
            render_frames(*appearances),
            TrackerConfig(record_trajectories=True),
        )
    ) == [(0, 2.5)]


def test_single_frame_detection_is_discarded_unless_video_has_one_frame(engine, known_subjects):
    assert get_time_spans(
        track_faces(
            FaceAnalyzer(engine),
            render_frames(
                create_static_appearance(known_subjects[0], 0, 0.05),
                create_static_appearance(known_subjects[1], 1, 2),
            ),
        )
    ) == [(1, 2)]
    assert get_time_spans(
        track_faces(
            FaceAnalyzer(engine),
            render_frames(create_static_appearance(known_subjects[0], 0, 0.05)),
        )
    ) == [(0, 0.05)]


def test_slide_show_yields_one_track_per_slide(engine, known_subjects):
    appearances = [
        create_static_appearance(subject, 2 * index, 2 * index + 2)
        for index, subject in enumerate(known_subjects[:3])
    ]
    assert get_time_spans(
        track_faces(FaceAnalyzer(engine), render_frames(*appearances, frame_rate=0.5))
    ) == [
        (0, 2),
        (2, 4),
        (4, 6),
    ]


def test_long_track_has_bounded_and_diverse_observations(engine, known_subjects):
    [track] = track_faces(
        FaceAnalyzer(engine),
        render_frames(create_static_appearance(known_subjects[0], 0, 12), frame_rate=4),
    )
    assert len(track.observations) == 16
    assert (
        len(
            {
                int(observation.time / 0.4) % len(known_subjects[0].pose_images)
                for observation in track.observations
            }
        )
        >= 5
    )


def test_track_faces_yields_open_tracks_before_media_error(engine, known_subjects):
    def generate_frames():
        yield from render_frames(create_static_appearance(known_subjects[0], 0, 0.8))
        raise MediaError("damaged")

    tracks = track_faces(FaceAnalyzer(engine), generate_frames())
    assert get_time_spans([next(tracks)]) == [(0, 0.8)]
    with pytest.raises(MediaError):
        next(tracks)


def test_live_track_yields_provisional_template_within_half_second(engine, known_subjects):
    early, final = track_faces(
        FaceAnalyzer(engine),
        render_frames(create_static_appearance(known_subjects[0], 0.3, 2)),
        live=True,
    )
    assert (early.final, final.final, early.track, final.track) == (False, True, 1, 1)
    assert early.end - early.start <= 0.5


@pytest.mark.parametrize("frame_rate", [5, 24, 30, 60])
def test_detection_frames_are_regular_and_follow_cuts(frame_rate):
    cut_index = 2 * frame_rate + 1
    images = [np.full((32, 32, 3), 200 * (i >= cut_index), np.uint8) for i in range(3 * frame_rate)]
    frames = [
        Frame.from_array(pixels, i / frame_rate, (i + 1) / frame_rate)
        for i, pixels in enumerate(images)
    ]
    times = [segment.detection_frame.time for segment in split_into_segments(frames, 0.501)]
    assert {0, frames[cut_index].time, frames[-1].time} <= set(times)
    assert 0.35 < max(b - a for a, b in pairwise(times)) <= 0.501


def test_get_box_at_time_reduces_noise_without_lag():
    times, noise = np.arange(0, 4, 0.1), np.random.default_rng(0).integers(-3, 4, (40, 4))
    trajectory = [
        (t, Box(*np.add(n, (round(100 * t), 50, 80, 80))))
        for t, n in zip(times, noise, strict=True)
    ]
    trajectory.append((4, HIDDEN_BOX))
    errors = np.array(
        [np.subtract(get_box_at_time(trajectory, t), (100 * t, 50, 80, 80)) for t in times[3:-3]]
    )
    assert errors.std() < 0.6 * noise.std()
    assert abs(errors.mean(axis=0)).max() < 1
    assert (
        get_box_at_time(trajectory, -0.1)
        is get_box_at_time(trajectory, 4)
        is get_box_at_time([], 0)
        is None
    )
