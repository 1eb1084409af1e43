import csv
import re
import shutil
from fractions import Fraction
from xml.etree import ElementTree

import opentimelineio as otio
import pytest

from benchmarks.accuracy.timeline import TIMECODES, read_clips, write_cut_video
from facespan import (
    DataError,
    PersonSummary,
    Sighting,
    UsageError,
    format_srt,
    format_timeline,
    summarize_sightings,
)
from facespan.media.video.timing import read_video_timing
from facespan.output.timeline import TIMELINE_FORMATS


def create_track(name, start, end, file="a.mov", **fields):
    status = "match" if name else "unknown"
    return Sighting(str(file), status, name, start=float(start), end=float(end), **fields)


@pytest.fixture
def write_video(ffmpeg):
    def write_blank_video(name, rate, timecode="00:00:00:00"):
        source = f"color=size=32x32:rate={rate}:duration=2"
        return ffmpeg(name, "-f", "lavfi", "-i", source, "-timecode", timecode)

    return write_blank_video


@pytest.mark.parametrize("mode", TIMECODES)
def test_every_cut_is_on_its_frame(write_video, mode):
    rate, timecode, start_frame = TIMECODES[mode]
    path = write_video("take #1 é.mov", rate, timecode)
    # These cross the first minute, where drop-frame skips labels, and the tenth, where it does not.
    clips = [
        ("zoë & <b>", 0, 7),
        ("김민준", 3, 1799),
        ("zoë & <b>", 1800, 1801),
        ("c", 17981, 17983),
    ]
    rows = [create_track(name, start / rate, end / rate, path) for name, start, end in clips]
    expected = [(name, start_frame + start, start_frame + end) for name, start, end in clips]
    for output_format in TIMELINE_FORMATS:
        for reel in (False, True):
            document = format_timeline(rows, output_format, reel=reel)
            assert read_clips(document, output_format, rate) == expected
    edl = format_timeline(rows, "edl")
    assert timecode in edl
    assert ("FCM: DROP FRAME" in edl) == (";" in timecode)


def test_drop_frame_start_timecode(write_video):
    timing = read_video_timing(write_video("a.mov", "30000/1001", "01:01:00;02"))
    assert timing.start_frame == otio.opentime.from_timecode("01:01:00;02", 30000 / 1001).value


@pytest.mark.parametrize("adapter", ["otio_json", "fcp_xml"])
def test_tracks_keep_positions_and_a_reel_has_no_gaps(write_video, adapter):
    first, second = write_video("a.mov", 25, "10:00:00:00"), write_video("b.mov", 50)
    rows = [
        *(create_track("Ada", 0.4, 0.8, first), create_track("Ada", 0.6, 1, first)),
        *(create_track("Bob", 0.2, 2, first), create_track(None, 0, 1, first)),
        create_track("Ada", 1, 2, second),
    ]

    def read_positions(selected, reel):
        document = format_timeline(selected, "xml" if "xml" in adapter else "otio", reel=reel)
        timeline = otio.adapters.read_from_string(document, adapter)
        return {
            track.name: [
                round(c.range_in_parent().start_time.to_seconds(), 3) for c in track.find_clips()
            ]
            for track in timeline.tracks
        }

    assert read_positions(rows, False) == {"Ada": [0.4, 3], "Bob": [0.2]}
    assert read_positions([row for row in rows if row.name == "Ada"], True) == {"Ada": [0, 0.6]}
    clips = ElementTree.fromstring(format_timeline(rows, "fcpxml")).iter("asset-clip")
    offsets = [(clip.get("lane"), Fraction(clip.get("offset")[:-1]) - 36000) for clip in clips]
    assert offsets == [("1", Fraction(1, 5)), ("2", Fraction(2, 5)), ("2", 3)]
    with pytest.raises(UsageError, match="one frame rate"):
        format_timeline(rows, "edl")


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_clip_ends_move_to_nearby_cuts_only(ffmpeg, suffix):
    source = "testsrc2=size=64x64:rate=25:duration=12,negate=enable='between(n,101,202)'"
    path = ffmpeg(
        f"a.{suffix}", "-f", "lavfi", "-i", source, "-f", "lavfi", "-i", "sine=d=12", "-g", 30
    )
    delay = read_video_timing(path).first_frame_time
    spans = [("Ada", 104, 201), ("Bob", 150, 280)]
    rows = [create_track(name, delay + a / 25, delay + b / 25, path) for name, a, b in spans]
    assert read_clips(format_timeline(rows), "otio", 25) == [("Ada", 101, 203), ("Bob", 150, 280)]


def test_timecode_formatting_matches_opentimelineio(write_video):
    for rate in Fraction(30000, 1001), Fraction(60000, 1001):
        timing = read_video_timing(write_video(f"{round(rate)}.mov", rate, "00:00:00;00"))
        for frame in *range(1790, 1810), *range(3590, 3610), *range(17975, 36000, 7), 2_000_001:
            time = otio.opentime.RationalTime(frame, float(rate))
            assert timing.format_timecode(frame) == time.to_timecode(float(rate), True)


def test_audio_is_included_once(ffmpeg, write_video):
    inputs = "-f", "lavfi", "-i", "color=size=32x32:rate=25:d=4", "-f", "lavfi", "-i", "sine=d=4"
    path, silent_path = ffmpeg("a.mov", *inputs, "-ac", 2), write_video("silent.mov", 25)
    rows = [create_track(*track, path) for track in [("Ada", 0, 2), ("Bob", 1, 3), ("Eve", 3.6, 4)]]
    rows.append(create_track("Ada", 0, 1, silent_path))
    expected = [(0, 3), (3.6, 4)]

    def read_audio(output_format, adapter, **options):
        document = format_timeline(rows, output_format)
        tracks = otio.adapters.read_from_string(document, adapter, **options).audio_tracks()
        return [
            [(r.start_time.to_seconds(), r.end_time_exclusive().to_seconds()) for r in ranges]
            for ranges in ([clip.source_range for clip in track.find_clips()] for track in tracks)
        ]

    assert read_audio("otio", "otio_json") == read_audio("xml", "fcp_xml") == [expected]
    assert read_audio("edl", "cmx_3600", rate=25) == [[(0, 2), (1, 3), (3.6, 4)]] * 2
    clips = ElementTree.fromstring(format_timeline(rows, "fcpxml")).iter("asset-clip")
    audible = [(c.get("start"), c.get("duration")) for c in clips if c.get("srcEnable") != "video"]
    assert audible == [("0s", "3s"), ("18/5s", "2/5s")]

    root = ElementTree.fromstring(format_timeline(rows[1:2], "xml", reel=True))
    items = root.findall(".//clipitem")
    values = [[item.findtext(tag) for tag in ("duration", "in", "out", "end")] for item in items]
    assert values == [["100", "25", "75", "50"]] * 3
    assert [link.text for link in items[0].iter("linkclipref")] == [i.get("id") for i in items]


@pytest.mark.parametrize(
    ("rotation", "sequence_size", "asset_format"),
    [(0, ["64", "36"], ["48", "36", "4", "3"]), (90, ["36", "64"], ["36", "48", "3", "4"])],
)
def test_sequence_is_upright_with_square_pixels(
    ffmpeg, rotate_video, rotation, sequence_size, asset_format
):
    stored = ffmpeg("stored.mov", "-f", "lavfi", "-i", "color=size=48x36:d=1,setsar=4/3")
    path = rotate_video(stored, rotation)
    rows = [create_track("Ada", 0, 1, path)]
    formats = ElementTree.fromstring(format_timeline(rows, "fcpxml")).iter("format")
    values = [[each.get(key) for key in ("width", "height", "paspH", "paspV")] for each in formats]
    assert values == [[*sequence_size, None, None], asset_format]
    element = ElementTree.fromstring(format_timeline(rows, "xml")).find(".//format/*")
    values = [element.findtext(tag) for tag in ("width", "height", "pixelaspectratio")]
    assert values == [*sequence_size, "square"]


@pytest.mark.parametrize(
    ("name", "first_rate", "second_rate"), [("a.mp4", 30, 24), ("a.mp4", 24, 30), ("a.mkv", 30, 24)]
)
def test_variable_rate_has_its_nominal_rate(ffmpeg, name, first_rate, second_rate):
    times = f"if(lt(N,60),N/{first_rate},60/{first_rate}+(N-60)/{second_rate})"
    source = f"color=size=32x32:rate=120:d=1,settb=1/600,setpts='round(({times})/TB)'"
    path = ffmpeg(
        name, "-f", "lavfi", "-i", source, "-fps_mode", "passthrough", "-enc_time_base", "1:600"
    )
    assert read_video_timing(path).rate == 30


def test_reel_names_are_distinct(write_video, tmp_path):
    names = "VID_20240101", "VID_20240315", "a/tape 1", "b/tape 1", "BL", "사진"
    original = write_video("original.mov", 25)
    for directory in "ab":
        (tmp_path / directory).mkdir()
    paths = [shutil.copy(original, tmp_path / f"{name}.mov") for name in names]
    edl = format_timeline([create_track("Ada", 0, 1, path) for path in paths], "edl")
    reels = re.findall(r"^\d{3}  (\w{1,8}) +V +C ", edl, re.MULTILINE | re.ASCII)
    assert len({*reels} - {"BL"}) == len(names)
    assert reels[2] == "TAPE1"


@pytest.mark.parametrize(
    ("effect", "gap", "expected"),
    [
        ("null", (50, 51), [(10, 90)]),
        ("null", (40, 60), [(10, 90)]),
        ("null", (35, 65), [(10, 35), (65, 90)]),
        ("negate=enable='gte(n,50)'", (40, 60), [(10, 40), (60, 90)]),
        ("negate=enable='between(n,50,52)'", (50, 53), [(10, 50), (53, 90)]),
        ("eq=brightness='max(0,0.5-abs(n-50)/20)':eval=frame", (40, 60), [(10, 40), (60, 90)]),
    ],
    ids=["one frame", "short gap", "long gap", "cut", "other shot", "dissolve"],
)
def test_only_short_gaps_within_a_shot_are_bridged(ffmpeg, effect, gap, expected):
    path = ffmpeg("a.mp4", "-f", "lavfi", "-i", f"testsrc2=size=64x64:rate=25:d=4,{effect}")
    rows = [create_track("Ada", a / 25, b / 25, path) for a, b in [(10, gap[0]), (gap[1], 90)]]
    assert [clip[1:] for clip in read_clips(format_timeline(rows), "otio", 25)] == expected


def test_timelines_that_cannot_be_written(write_video):
    path = write_video("a.mov", 15)
    with pytest.raises(UsageError, match="SMPTE"):
        format_timeline([create_track("Ada", 0, 1, path)], "edl")
    with pytest.raises(DataError, match="empty"):
        format_timeline([create_track(None, 0, 1, path)])


def test_srt_cues_do_not_overlap_and_names_stay_text(ffmpeg, tmp_path):
    rows = [create_track("Ada", 0, 2), create_track("<i>B", 1, 3661.5), create_track("Ada", 1.5, 2)]
    document = format_srt([*rows, create_track("Eve", 0, 1, final=False)])
    assert document.replace("\u2060", "") == (
        "1\n00:00:00,000 --> 00:00:01,000\nAda\n\n2\n00:00:01,000 --> 00:00:02,000\n<i>B\nAda\n\n"
        "3\n00:00:02,000 --> 01:01:01,500\n<i>B\n\n"
    )
    (tmp_path / "a.srt").write_text(document, encoding="utf-8")
    assert "<\u2060i>B" in ffmpeg("a.ass", "-i", tmp_path / "a.srt").read_text(encoding="utf-8")


def test_summary_counts_overlapping_tracks_once():
    rows = [create_track("Ada", *span) for span in [(5, 6), (0, 2), (1, 3), (3, 4)]]
    rows += [create_track(None, 0, 9), Sighting("b.jpg", "match", "Ada")]
    expected = [PersonSummary("a.mov", "Ada", 2, 5, 0, 6), PersonSummary("b.jpg", "Ada", 1)]
    assert summarize_sightings(rows) == expected


def test_command_writes_timelines_and_summaries(
    run_cli, enrolled_gallery_path, known_subjects, tmp_path, find_program
):
    find_program("ffmpeg")
    subjects, mode = [known_subjects[index] for index in (0, 1, 0)], "29.97 drop-frame"
    (tmp_path / "card").mkdir()
    write_cut_video(tmp_path / "a.mov", subjects, [0, 26, 53, 80], mode).rename("card/a.mov")
    shutil.copy(subjects[0].portrait, "card/still.jpg")
    rate, _, start = TIMECODES[mode]
    identify = "identify", "--keep"

    assert run_cli(*identify, "card", "--person", "person03", "--output", "reel.edl").code == 0
    clips = read_clips((tmp_path / "reel.edl").read_text(), "edl", rate)
    assert clips == [("person03", start, start + 26), ("person03", start + 53, start + 80)]
    assert run_cli(*identify, "card/a.mov", "--format", "srt").out.count(" --> ") == 3
    assert run_cli(*identify, "card", "--person", "person15", "--output", "none.otio").code == 2
    assert not (tmp_path / "none.otio").exists()
    assert run_cli(*identify, "card", "--summary", "--format", "otio").code == 2

    rows = run_cli(*identify, "card", "--summary", "--format", "jsonl").rows
    counts = [(row["name"], row["appearances"]) for row in rows]
    assert counts == [("person03", 2), ("person07", 1), ("person03", 1)]
    assert rows[0]["screen_time"] == pytest.approx(53 / rate, abs=0.15)
    table = run_cli(*identify, "card", "--summary", "--format", "csv").out
    assert next(csv.reader(table.splitlines())) == list(rows[0])
    assert "screen_time" in run_cli(*identify, "card", "--summary").out
