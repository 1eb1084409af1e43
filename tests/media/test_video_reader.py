import socket
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest

from benchmarks import scenes
from facespan.errors import LimitError, MediaError
from facespan.media.video.reader import get_video_duration, read_video

TEST_PATTERN_INPUT = "-f", "lavfi", "-i", "testsrc2=s=96x64:r=25:d=2"


def read_until_error(video):
    frames = []
    with pytest.raises(MediaError) as exception_info:
        frames.extend(read_video(video))
    return frames, str(exception_info.value)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.flv", "a.mpg", "a.wmv"])
def test_timestamps_start_at_zero_in_every_container(ffmpeg, name):
    frames = list(read_video(ffmpeg(name, *TEST_PATTERN_INPUT), decode_all_frames=True))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(50) / 25, abs=0.045)
    assert frames[0].pixels.shape == (64, 96, 3)


def test_variable_frame_rate_timestamps_are_preserved(input_cases_directory):
    frames = list(read_video(input_cases_directory / "variable_rate.mp4"))
    assert [frame.time for frame in frames[29:33]] == pytest.approx([1.16, 1.2, 1.4, 1.6])
    assert all(a.end_time == b.time for a, b in pairwise(frames))


def test_frame_skipping_preserves_pixels_and_time_coverage(datasets_directory):
    video = datasets_directory / "clips" / "signer-d" / "eat.mkv"
    complete = {frame.time: frame for frame in read_video(video, decode_all_frames=True)}
    sampled_frames = list(read_video(video))
    assert len(sampled_frames) < 0.6 * len(complete)
    assert sampled_frames[-1].time == max(complete)
    for frame in sampled_frames:
        assert frame.end_time - frame.time < 0.15
        assert frame.end_time - frame.skipped_seconds == pytest.approx(
            complete[frame.time].end_time, abs=0.002
        )
        assert np.array_equal(frame.pixels, complete[frame.time].pixels)


def test_low_frame_rate_video_skips_no_frames(ffmpeg):
    slides = "-f", "lavfi", "-i", "testsrc2=s=96x64:r=1:d=9", "-x264-params", "b-adapt=0"
    assert len(list(read_video(ffmpeg("slides.mp4", *slides)))) == 9


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
def test_display_matrix_applies_rotation_then_mirroring(tmp_path, angle, mirror):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :16] = 255
    with av.open(rotated_path := tmp_path / "turned.mp4", "w") as output:
        stream = output.add_stream("libx264")
        stream.codec_context.width, stream.codec_context.height = 64, 32
        stream.set_display_rotation(angle, hflip=mirror)
        output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)) + stream.encode())
    expected = np.rot90(pixels, angle // 90)[:, :: -1 if mirror else 1].copy()
    assert cv2.absdiff(next(read_video(rotated_path)).pixels, expected).mean() < 4


def test_non_square_pixels_are_resampled(ffmpeg):
    video = ffmpeg("wide.mp4", *TEST_PATTERN_INPUT, "-vf", "setsar=2")
    assert next(read_video(video.read_bytes())).pixels.shape == (64, 192, 3)


def test_concatenated_recordings_have_monotonic_timestamps(ffmpeg):
    frames = list(read_video(ffmpeg("a.ts", *TEST_PATTERN_INPUT).read_bytes() * 2))
    assert all(a.time < b.time for a, b in pairwise(frames))
    assert frames[-1].end_time == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_truncated_video_yields_frames_before_media_error(ffmpeg, name):
    complete = ffmpeg(name, *TEST_PATTERN_INPUT, "-movflags", "+faststart").read_bytes()
    frames, message = read_until_error(complete[: len(complete) * 6 // 10])
    assert 0.3 < frames[-1].time < 1.6
    assert "truncated" in message


def test_read_video_continues_after_corruption_and_reports_it(input_cases_directory):
    video = bytearray((input_cases_directory / "plain.mp4").read_bytes())
    video[22_000:30_000] = bytes(8_000)
    frames, message = read_until_error(bytes(video))
    assert frames[-1].time > 2
    assert "damaged at about" in message


def test_read_video_raises_media_error_for_non_video_input(input_cases_directory, ffmpeg, tmp_path):
    cover = "-i", input_cases_directory / "UPPER.JPG", "-map", 0, "-map", 1, "-c", "copy"
    audio_path = ffmpeg(
        "a.mp4",
        "-i",
        input_cases_directory / "audio_only.mp4",
        *cover,
        "-disposition:v",
        "attached_pic",
    )
    assert "no video stream" in read_until_error(audio_path)[1]
    assert "cannot be opened" in read_until_error(tmp_path / "absent.mp4")[1]
    assert "not in a video format" in read_until_error(b"")[1]


@pytest.mark.parametrize("suffix", [".mp4", ".m3u8", ".ffconcat", ".mpd"])
def test_playlist_input_opens_no_file_or_connection(ffmpeg, tmp_path, suffix, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ffmpeg("other.ts", *TEST_PATTERN_INPUT)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for name in ("other.ts", f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"):
            for text in (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{name}\n#EXT-X-ENDLIST\n",
                f"ffconcat version 1.0\nfile '{name}'\n",
                '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"><Period><AdaptationSet '
                f'mimeType="video/mp4"><Representation><BaseURL>{name}</BaseURL>'
                "</Representation></AdaptationSet></Period></MPD>",
            ):
                (path := tmp_path / f"list{suffix}").write_text(text)
                for source in (path, text.encode()):
                    frames, message = read_until_error(source)
                    assert not frames
                    assert "not in a video format" in message
        with pytest.raises(BlockingIOError):
            server.accept()


def test_file_name_is_not_interpreted_as_protocol(ffmpeg, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    video = ffmpeg("a.mp4", *TEST_PATTERN_INPUT).rename("concat:a%d.mp4")
    assert get_video_duration(video) == 2


def test_declared_duration_over_limit_raises_before_first_frame(input_cases_directory):
    with pytest.raises(LimitError, match="limit of 2 s"):
        next(read_video(input_cases_directory / "plain.mp4", max_seconds=2))


def test_undeclared_duration_over_limit_raises_during_decoding(ffmpeg):
    video = ffmpeg("a.webm", *TEST_PATTERN_INPUT, "-c:v", "libvpx", "-live", 1)
    assert get_video_duration(video) is None
    with pytest.raises(LimitError):
        list(read_video(video, max_seconds=1))


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.avi"])
def test_oversized_frames_are_rejected_from_header(ffmpeg, monkeypatch, name):
    video = ffmpeg(name, *TEST_PATTERN_INPUT)
    for module in ("reader", "frames"):
        monkeypatch.setattr(f"facespan.media.video.{module}.MAX_FRAME_PIXELS", 5_000)
    with pytest.raises(MediaError, match="over the limit of 5,000 pixels"):
        next(read_video(video))


def write_pan(path, **options):
    texture = np.random.default_rng(0).integers(0, 255, (8, 100, 3), np.uint8)
    panorama = cv2.resize(texture, (800, 64))
    frames = (panorama[:, 2 * index : 2 * index + 96] for index in range(130))
    return scenes.encode_video(path, frames, (96, 64), 30, g="30", **options)


def rewrite_timestamps(source, target, compute_timestamps):
    with av.open(source) as container, av.open(target, "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        for index, packet in enumerate(packet for packet in container.demux() if packet.size):
            packet.pts, packet.dts = compute_timestamps(index, packet)
            packet.stream = stream
            output.mux(packet)
    return target


B_FRAME_OPTIONS = {"bf": "3", "sc_threshold": "0", "b_strategy": "0"}
HEVC_OPTIONS = {"codec": "libx265", "x265-params": "log-level=none:pools=none:scenecut=0"}


@pytest.mark.parametrize("options", [B_FRAME_OPTIONS, HEVC_OPTIONS])
def test_frames_after_splice_point_keep_their_times(tmp_path, options):
    def compute_timestamps(index, packet):
        # FFmpeg sets the pts to the dts for the packets that overlap the previous file.
        return packet.dts if 34 <= index < 44 else packet.pts, packet.dts

    original = write_pan(tmp_path / "original.mp4", **options)
    path = rewrite_timestamps(original, tmp_path / "concatenated.mp4", compute_timestamps)
    expected, actual = ([f for f in read_video(each) if f.time >= 2] for each in (original, path))
    assert [f.time for f in actual] == pytest.approx([f.time for f in expected])
    assert np.array_equal([f.pixels for f in actual], [f.pixels for f in expected])


@pytest.mark.parametrize("name", ["remuxed.mp4", "remuxed.mkv"])
def test_b_frames_without_presentation_times_are_all_decoded(tmp_path, name):
    original = write_pan(tmp_path / "original.mp4", **B_FRAME_OPTIONS)
    path = rewrite_timestamps(
        original, tmp_path / name, lambda index, packet: (index * packet.duration,) * 2
    )
    frames, expected = list(read_video(path)), list(read_video(original, decode_all_frames=True))
    assert np.array_equal([f.pixels for f in frames], [f.pixels for f in expected])
    assert [f.time for f in frames] == pytest.approx([f.time for f in expected], abs=0.1)
