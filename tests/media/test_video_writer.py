import av
import cv2
import numpy as np
import pytest

from facespan.errors import MediaError
from facespan.media.video.reader import read_video
from facespan.media.video.writer import transcode_video

TEST_PATTERN_INPUT = "-f", "lavfi", "-i", "testsrc2=s=96x64:r=25:d=2"
TONE_INPUT = "-f", "lavfi", "-i", r"aevalsrc=sin(4000*t)*gte(t\,1):d=2:s=22050"


@pytest.fixture
def output_path(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "copy.mp4"


def find_audio_onset(video):
    """Return the time of the first audio frame whose amplitude exceeds 0.1."""
    with av.open(video) as container:
        return next(f.time for f in container.decode(audio=0) if abs(f.to_ndarray()).max() > 0.1)


@pytest.mark.parametrize(
    "name", ["hevc10.mp4", "odd_size.mp4", "rotated90.mp4", "variable_rate.mp4"]
)
def test_transcode_writes_upright_h264_with_same_timing_and_colors(
    input_cases_directory, output_path, name
):
    transcode_video(input_cases_directory / name, output_path, max_side=160)
    with av.open(output_path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == (
            "h264",
            "yuv420p",
            160,
            120,
        )
    content = output_path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    before, after = (
        list(read_video(video, decode_all_frames=True))
        for video in (input_cases_directory / name, output_path)
    )
    assert [f.end_time for f in after] == pytest.approx([f.end_time for f in before], abs=1e-4)
    expected = cv2.resize(before[-1].pixels, (160, 120), interpolation=cv2.INTER_AREA)
    assert cv2.absdiff(expected, after[-1].pixels).mean() < 4


def test_draw_callback_is_applied_to_every_frame(ffmpeg, output_path):
    def fill_by_timestamp(pixels, frame):
        pixels[:] = 100 * frame.time
        return pixels

    transcode_video(ffmpeg("a.mp4", *TEST_PATTERN_INPUT), output_path, fill_by_timestamp)
    mean_intensities = [
        frame.pixels.mean() for frame in read_video(output_path, decode_all_frames=True)
    ]
    assert mean_intensities == pytest.approx(np.arange(50) * 4, abs=3)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", ()), ("a.avi", ()), ("a.ts", ()), ("a.mkv", ("-ac", 6))]
)
def test_transcode_keeps_audio_synchronized(ffmpeg, output_path, name, options):
    transcode_video(ffmpeg(name, *TEST_PATTERN_INPUT, *TONE_INPUT, *options), output_path)
    with av.open(output_path) as container:
        assert container.streams.audio[0].codec_context.name == "aac"
    assert find_audio_onset(output_path) == pytest.approx(1, abs=0.08)


def test_transcode_preserves_audio_start_offset(ffmpeg, output_path):
    transcode_video(
        ffmpeg("a.mkv", *TEST_PATTERN_INPUT, "-itsoffset", 0.5, *TONE_INPUT), output_path
    )
    assert find_audio_onset(output_path) == pytest.approx(1.5, abs=0.08)


def test_audio_stays_synchronized_across_clock_discontinuity(ffmpeg, output_path):
    first = ffmpeg("a.ts", *TEST_PATTERN_INPUT, *TONE_INPUT)
    second = ffmpeg("b.ts", *TEST_PATTERN_INPUT, *TONE_INPUT, "-output_ts_offset", 500)
    transcode_video(first.read_bytes() + second.read_bytes(), output_path)
    with av.open(output_path) as container:
        assert container.duration / av.time_base == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize(("factor", "step"), [(0.98, 0), (1.02, 0), (1, -0.3), (1, -1), (1, 2)])
def test_audio_follows_drift_overlaps_and_gaps(ffmpeg, output_path, factor, step):
    tone = r"aevalsrc=0.5*sin(4000*t)*gte(t\,8):d=9:s=16000:n=320"
    inputs = "-f", "lavfi", "-i", "color=s=32x32:r=5:d=11", "-f", "lavfi", "-i", tone
    timestamps = rf"setts=ts=TS*{factor}+gte(N\,100)*{step}*50*DURATION"
    path = ffmpeg("a.mkv", *inputs, "-c:a", "pcm_s16le", "-bsf:a", timestamps)
    assert transcode_video(path, output_path) == []
    with av.open(output_path) as container:  # players count samples, and ignore timestamps
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert np.argmax(abs(samples) > 0.1) / 48_000 == pytest.approx(8 * factor + step, abs=0.05)


def test_undecodable_audio_is_replaced_or_reported(ffmpeg, output_path):
    maps = "-map", "0", "-map", "1", "-map", "1", "-c:a:0", "pcm_s16le", "-c:a:1", "aac"
    content = ffmpeg("a.mov", *TEST_PATTERN_INPUT, *TONE_INPUT, *maps).read_bytes()
    assert transcode_video(content.replace(b"sowt", b"apac"), output_path) == ["streams_dropped"]
    assert find_audio_onset(output_path) == pytest.approx(1, abs=0.08)

    content = ffmpeg("b.mov", *TEST_PATTERN_INPUT, *TONE_INPUT, "-c:a", "pcm_s16le").read_bytes()
    assert transcode_video(content.replace(b"sowt", b"apac"), output_path) == ["audio_lost"]
    damaged = ffmpeg("c.mp4", *TEST_PATTERN_INPUT, *TONE_INPUT, "-bsf:a", r"noise=gt(n\,30)")
    assert transcode_video(damaged, output_path) == ["audio_lost"]


def test_level_follows_the_frame_rate(ffmpeg, output_path):
    source = "-f", "lavfi", "-i", "color=s=1920x1080:r=60", "-frames", 2, "-preset", "ultrafast"
    transcode_video(ffmpeg("a.mp4", *source), output_path)
    with av.open(output_path) as container:
        assert container.streams.video[0].codec_context.extradata[3] == 42  # AVCLevelIndication


@pytest.mark.parametrize(
    ("color", "primaries", "transfer"),
    [("0xA64933", 9, 1), ("0xB93B33", 12, 1), ("0x734838", 9, 16)],
    ids=["BT.2020", "Display P3", "PQ"],
)
def test_wide_gamut_is_converted_in_linear_light(ffmpeg, output_path, color, primaries, transfer):
    source = f"color={color}:s=32x32:d=0.1,format=rgb24"
    tags = f"h264_metadata=colour_primaries={primaries}:transfer_characteristics={transfer}"
    options = "-pix_fmt", "yuv420p10le", "-crf", 1, "-bsf:v", f"{tags}:matrix_coefficients=6"
    transcode_video(ffmpeg("a.h264", "-f", "lavfi", "-i", source, *options), output_path)
    color = next(read_video(output_path)).pixels[16, 16].tolist()
    assert color == pytest.approx([200, 40, 40], abs=8)


def test_transcode_strips_metadata(ffmpeg, output_path):
    tags = "-metadata", "title=Secret", "-metadata", "location=+48.8584+002.2945/"
    tags += "-metadata:s", "handler_name=Secret", "-metadata", "creation_time=2020-01-02"
    video = ffmpeg("a.mov", *TEST_PATTERN_INPUT, *TONE_INPUT, *tags)
    transcode_video(video, output_path)
    for secret in (b"Secret", b"48.8584"):
        assert secret in video.read_bytes()
        assert secret not in output_path.read_bytes()
    with av.open(output_path) as container:
        assert "creation_time" not in container.metadata


def test_transcode_writes_decodable_part_of_truncated_video(ffmpeg, output_path):
    complete = ffmpeg("a.mkv", *TEST_PATTERN_INPUT, *TONE_INPUT).read_bytes()
    transcode_video(complete[: len(complete) * 6 // 10], output_path)
    assert 0.3 < list(read_video(output_path))[-1].time < 1.8


def test_failed_transcode_preserves_target_and_leaves_no_temporary_file(
    input_cases_directory, output_path
):
    output_path.write_bytes(b"old")
    with pytest.raises(MediaError):
        transcode_video(input_cases_directory / "truncated.mp4", output_path)
    with pytest.raises(ZeroDivisionError):
        transcode_video(
            input_cases_directory / "plain.mp4",
            output_path,
            lambda pixels, frame: pixels if frame.time < 0.1 else 1 / 0,
        )
    with pytest.raises(MediaError, match="cannot be written"):
        transcode_video(input_cases_directory / "plain.mp4", output_path / "within.mp4")
    assert [path.read_bytes() for path in output_path.parent.iterdir()] == [b"old"]
