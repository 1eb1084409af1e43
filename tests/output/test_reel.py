import os

import av
import numpy as np
import pytest

from benchmarks.accuracy.timeline import read_clips, write_cut_video
from facespan import DataError, MediaError, ReelResult, Sighting, UsageError, write_reel
from facespan.media.video.reader import read_video


def create_track(path, start, end, name="Ada"):
    return Sighting(str(path), "match", name, start=start, end=end)


@pytest.fixture
def write_video(ffmpeg):
    def write_ramp_video(name, size="64x48", rate=25, channel_count=1):
        """Write 12 s whose gray level is 20 times the time, with a tone from 8.5 s."""
        ramp = f"color=size={size}:rate={rate}:d=12,format=gray,geq=20*T,format=yuv420p"
        tone = r"aevalsrc=0.5*sin(4000*t)*gte(t\,8.5):d=12:s=16000"
        audio = ("-f", "lavfi", "-i", tone, "-ac", channel_count, "-c:a", "aac") * bool(
            channel_count
        )
        return ffmpeg(name, "-f", "lavfi", "-i", ramp, *audio, "-c:v", "libx264", "-g", 40)

    return write_ramp_video


def test_reel_joins_different_videos_with_synchronous_audio(write_video, rotate_video, tmp_path):
    silent = write_video("silent.mp4", "48x32", 30, channel_count=0)
    paths = [
        write_video("mono.mp4"),
        rotate_video(silent, 90),
        write_video("surround.mkv", "32x32", 10, channel_count=6),
        write_video("stereo.ts", channel_count=2),
    ]
    rows = [create_track(path, *span) for path in paths for span in [(1.2, 2.2), (8, 9)]]
    rows += [create_track(paths[0], 8.2, 8.8, "Bob"), Sighting("photo.jpg", "match", "Ada")]

    output = tmp_path / "reel.mp4"
    assert write_reel(rows, output) == ReelResult(8, 8.0)

    frames = list(read_video(output, decode_all_frames=True))
    assert {frame.size for frame in frames} == {(64, 48)}
    assert [frame.time for frame in frames] == pytest.approx(np.arange(240) / 30)
    source_times = np.tile(np.r_[1.2 + np.arange(30) / 30, 8 + np.arange(30) / 30], 4)
    assert [int(frame.pixels[24, 32, 1]) for frame in frames] == pytest.approx(
        20 * source_times, abs=6
    )
    assert frames[100].pixels[24, 2].max() < 10  # the rotated video is pillarboxed
    with av.open(output) as container:
        assert container.streams.audio[0].codec_context.layout.name == "stereo"
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    loud_times = np.flatnonzero(abs(samples) > 0.05) / 48_000
    onsets = loud_times[np.diff(loud_times, prepend=0) > 0.1]
    assert onsets == pytest.approx([1.5, 5.5, 7.5], abs=0.07)  # AAC at 16 kHz has 64 ms of delay
    assert len(samples) / 48_000 == pytest.approx(8, abs=0.03)


def test_refused_reel_changes_no_file(write_video, tmp_path):
    path, output = write_video("a.mp4", channel_count=0), tmp_path / "reel.mp4"
    content, rows = path.read_bytes(), [create_track(path, 0, 1)]
    os.link(path, link := tmp_path / "link.mp4")
    with pytest.raises(UsageError, match="one of the inputs"):
        write_reel(rows, link, overwrite=True)
    with pytest.raises(UsageError, match="exists"):
        write_reel([create_track("other.mp4", 0, 1)], path)
    with pytest.raises(DataError, match="no selected person"):
        write_reel([Sighting(str(path), "unknown", start=0, end=1)], output)
    with pytest.raises(MediaError, match=r"gone\.mp4"):
        write_reel([*rows, create_track(tmp_path / "gone.mp4", 0, 1)], output)
    with pytest.raises(MediaError, match="ends before"):
        write_reel([*rows, create_track(path, 20, 21)], output)
    assert sorted(tmp_path.iterdir()) == [path, link]
    assert path.read_bytes() == content


def test_commands_write_reels_from_videos_and_from_the_index(
    run_cli, sface_gallery_path, known_subjects, tmp_path, find_program, monkeypatch
):
    find_program("ffmpeg")
    subjects = [known_subjects[index] for index in (0, 1, 0)]
    path = write_cut_video(tmp_path / "a.mov", subjects, [0, 26, 50, 76], "25")
    person = "--person", "person03"

    assert run_cli("identify", path, "--keep", *person, "--output", "reel.mp4").code == 0
    assert sum(1 for _ in read_video(tmp_path / "reel.mp4", decode_all_frames=True)) == 52
    assert "exists" in run_cli("identify", path, *person, "--output", "a.mp4").err
    assert "--output" in run_cli("identify", path, *person, "--format", "mp4").err
    assert "cannot write" in run_cli("identify", path, "--output", "absent/reel.mp4").err

    monkeypatch.setattr("onnxruntime.InferenceSession", None)
    assert run_cli("find", *person, "--output", "found.mp4").code == 0
    assert (tmp_path / "found.mp4").read_bytes() == (tmp_path / "reel.mp4").read_bytes()
    clips = read_clips(run_cli("find", *person, "--format", "edl").out, "edl", 25)
    assert clips == [("person03", 900_000, 900_026), ("person03", 900_050, 900_076)]
    assert run_cli("find", *person, "--output", "rows.csv").code == 0
    assert (tmp_path / "rows.csv").read_text() == run_cli("find", *person, "--format", "csv").out

    result = run_cli("find", "--person", "person15", "--output", "none.mp4")
    assert (result.code, "no selected person" in result.err) == (2, True)
    path.write_bytes(path.read_bytes() + b"edited")
    result = run_cli("find", *person, "--output", "none.mp4")
    assert (result.code, "a.mov is missing, or has changed" in result.err) == (2, True)
    assert not (tmp_path / "none.mp4").exists()
