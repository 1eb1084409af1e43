from fractions import Fraction
from itertools import chain

import av
import cv2
import numpy as np
import pytest

from benchmarks import scenes
from facespan import Gallery
from facespan.errors import MediaError
from facespan.media.video import container as video_container
from facespan.media.video import deferral as video_deferral
from facespan.media.video.reader import read_video

X265_OPTIONS = "log-level=none:pools=none:scenecut=0"


@pytest.fixture(autouse=True)
def _defer_small_videos(monkeypatch):
    monkeypatch.setattr(video_container, "_MAX_SMALL_FRAME_PIXELS", 0)
    monkeypatch.setattr(video_deferral, "_MIN_CUT_SIZE_RATIO", np.inf)  # tiny packets vary widely


def write_pan(path, codec="libx264", gop_length=30, frame_count=130, rate=30, **options):
    texture = np.random.default_rng(0).integers(0, 255, (8, 100, 3), np.uint8)
    panorama = cv2.resize(texture, (800, 64))
    frames = (panorama[:, 2 * index : 2 * index + 96] for index in range(frame_count))
    if codec == "libx264":
        options |= {"sc_threshold": "0", "b_strategy": "0"}
    return scenes.encode_video(path, frames, (96, 64), rate, codec, g=str(gop_length), **options)


def read_deferred(source):
    return list(read_video(source, max_deferred_seconds=0.55))


def restore_deferred_frames(frames):
    return [each for frame in frames for each in (*(frame.decode_deferred_frames or list)(), frame)]


def rewrite_timestamps(source, target, compute_timestamps):
    with av.open(source) as container, av.open(target, "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        for index, packet in enumerate(packet for packet in container.demux() if packet.size):
            packet.pts, packet.dts = compute_timestamps(index, packet)
            packet.stream = stream
            output.mux(packet)
    return target


def count_deferred_tails(frames):
    return sum(frame.decode_deferred_frames is not None for frame in frames)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("no-b-frames.mp4", {"bf": "0"}),
        ("b-pyramid.mp4", {"bf": "3"}),
        ("ntsc.mkv", {"bf": "2", "rate": Fraction(30000, 1001)}),
        ("half-second.mov", {"bf": "0", "gop_length": 12, "rate": 25}),
        ("key-frames-only.mp4", {"bf": "2", "gop_length": 15}),
        ("repeated-headers.mp4", {"x264-params": "repeat-headers=1"}),
        ("open-gop.mp4", {"codec": "libx265", "x265-params": f"{X265_OPTIONS}:open-gop=1"}),
        ("short-open-gop.mp4", {"codec": "libx265", "x265-params": X265_OPTIONS, "gop_length": 15}),
        ("closed-gop.mkv", {"codec": "libx265", "x265-params": f"{X265_OPTIONS}:open-gop=0"}),
    ],
)
def test_deferred_frames_equal_frames_of_full_decoding(tmp_path, name, options):
    path = write_pan(tmp_path / name, **options)
    expected, frames = list(read_video(path)), read_deferred(path)
    assert count_deferred_tails(frames) >= 3
    assert len(frames) < 0.7 * len(expected)
    assert np.diff([frame.time for frame in frames]).max() <= 0.55
    restored = restore_deferred_frames(frames)
    assert [f.time for f in restored] == pytest.approx([f.time for f in expected])
    for frame, expected_frame in zip(restored, expected, strict=True):
        assert np.array_equal(frame.pixels, expected_frame.pixels)
        assert frame.end_time - frame.skipped_seconds == pytest.approx(
            expected_frame.end_time - expected_frame.skipped_seconds, abs=0.002
        )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("long-gop.mp4", {"gop_length": 100}),
        ("intra-refresh.mp4", {"x264-params": "intra-refresh=1"}),
        ("recovery-points.mp4", {"x264-params": "open-gop=1"}),
        ("interlaced.mp4", {"x264-params": "tff=1"}),
        ("annex-b.ts", {}),
    ],
)
def test_unsuitable_streams_are_decoded_at_once(tmp_path, name, options):
    path = write_pan(tmp_path / name, **options)
    assert [f.time for f in read_deferred(path)] == [f.time for f in read_video(path)]


@pytest.mark.parametrize(
    "options", [{"bf": "3"}, {"codec": "libx265", "x265-params": X265_OPTIONS}]
)
def test_frames_after_splice_point_keep_their_times(tmp_path, options):
    def compute_timestamps(index, packet):
        # FFmpeg sets the pts to the dts for the packets that overlap the previous file.
        return packet.dts if 34 <= index < 44 else packet.pts, packet.dts

    original = write_pan(tmp_path / "original.mp4", **options)
    path = rewrite_timestamps(original, tmp_path / "concatenated.mp4", compute_timestamps)
    frames = read_deferred(path)
    assert count_deferred_tails(frame for frame in frames if frame.time > 2.5) == 2
    expected = [frame for frame in read_video(original) if frame.time >= 2]
    for actual in (restore_deferred_frames(frames), read_video(path)):
        actual = [frame for frame in actual if frame.time >= 2]
        assert [f.time for f in actual] == pytest.approx([f.time for f in expected])
        assert np.array_equal([f.pixels for f in actual], [f.pixels for f in expected])


@pytest.mark.parametrize("name", ["remuxed.mp4", "remuxed.mkv"])
def test_b_frames_without_presentation_times_are_decoded_at_once(tmp_path, name):
    original = write_pan(tmp_path / "original.mp4", bf="3")
    path = rewrite_timestamps(
        original, tmp_path / name, lambda index, packet: (index * packet.duration,) * 2
    )
    frames, expected = read_deferred(path), list(read_video(original, decode_all_frames=True))
    assert np.array_equal([f.pixels for f in frames], [f.pixels for f in expected])
    assert [f.time for f in frames] == pytest.approx([f.time for f in expected], abs=0.1)


def test_interleaved_requests_yield_same_pixels(tmp_path):
    path = write_pan(tmp_path / "a.mp4", bf="0")
    expected = {round(30 * frame.time): frame.pixels for frame in read_video(path)}
    tails = [f.decode_deferred_frames() for f in read_deferred(path) if f.decode_deferred_frames]
    frames = list(chain.from_iterable(zip(*tails, strict=True)))
    assert len(frames) == 4 * 15
    assert all(np.array_equal(frame.pixels, expected[round(30 * frame.time)]) for frame in frames)


def test_deferral_stops_when_all_tails_are_requested(tmp_path):
    path, tail_count = write_pan(tmp_path / "a.mp4", frame_count=330, bf="0"), 0
    for frame in read_video(path, max_deferred_seconds=0.55):
        if frame.decode_deferred_frames:
            tail_count += bool(list(frame.decode_deferred_frames()))
    assert 1 <= tail_count <= 3  # of 10


def test_gop_with_late_cut_is_decoded_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(video_deferral, "_MIN_CUT_SIZE_RATIO", 1.3)
    rng = np.random.default_rng(0)
    shots = rng.integers(0, 200, (2, 64, 96, 3), np.uint8)
    frames = (shots[int(i >= 52)] + rng.integers(0, 9, shots[0].shape, np.uint8) for i in range(91))
    path = scenes.encode_video(
        tmp_path / "a.mp4", frames, (96, 64), 30, g="30", bf="0", qp="8", sc_threshold="0"
    )
    assert [frame.time for frame in read_deferred(path) if frame.decode_deferred_frames] == [1, 3]


def test_overwritten_packet_in_tail_is_reported(tmp_path):
    path = write_pan(tmp_path / "a.mp4", bf="0")
    with av.open(path) as container:
        packet = list(container.demux())[55]
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    with pytest.raises(MediaError, match=r"damaged at about 1\.9 s"):
        read_deferred(bytes(content))


def test_track_boundaries_inside_deferred_tails_are_found(tmp_path, engine_file):
    first, second = scenes.load_pointing_subjects()[:2]
    appearances = [
        scenes.create_static_appearance(first, 0, 1.8, 0.4, x=0.25),
        scenes.create_static_appearance(second, 0.7, 3.1, 0.4, x=0.75),
    ]
    path = scenes.Scene(appearances, (256, 144), 30).write_video(
        tmp_path / "a.mp4", g="30", bf="0", sc_threshold="0"
    )
    assert count_deferred_tails(read_deferred(path)) == 3
    with Gallery(":memory:", engine_file) as gallery:
        spans = [(row.start, row.end) for row in gallery.identify(path)]
    assert np.array(spans) == pytest.approx(np.array([(0, 1.8), (0.7, 3.1)]), abs=0.04)
