"""Frame accuracy of exported timelines. Run `python -m benchmarks.accuracy.timeline`."""

import subprocess
import tempfile
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import opentimelineio as otio

import facespan
from benchmarks import scenes
from benchmarks.datasets import get_engine_reference
from benchmarks.tables import format_table
from facespan.output.timeline import TIMELINE_FORMATS

# The frame rate, the start timecode, and that timecode as a frame count.
TIMECODES = {
    "23.976": (Fraction(24000, 1001), "10:00:00:00", 864_000),
    "25": (Fraction(25), "10:00:00:00", 900_000),
    "29.97 drop-frame": (Fraction(30000, 1001), "10:00:00;00", 1_078_920),
    "29.97 non-drop-frame": (Fraction(30000, 1001), "10:00:00:00", 1_080_000),
}
_ADAPTER_NAMES = {"otio": "otio_json", "edl": "cmx_3600", "xml": "fcp_xml"}


def read_clips(document: str, output_format: str, rate: Fraction) -> list[tuple[str, int, int]]:
    """Read the person, source in and source out of each clip, in source order."""
    clips = []
    if output_format == "fcpxml":  # OpenTimelineIO's reader truncates fractional frame rates
        for clip in ElementTree.fromstring(document).iterfind(".//asset-clip[marker]"):
            start, count = (Fraction(clip.get(key)[:-1]) * rate for key in ("start", "duration"))
            clips.append((clip.get("name"), start, start + count))
    else:
        options = {"rate": float(rate)} if output_format == "edl" else {}
        timeline = otio.adapters.read_from_string(
            document, _ADAPTER_NAMES[output_format], **options
        )
        for clip in (clip for track in timeline.video_tracks() for clip in track.find_clips()):
            times = clip.source_range.start_time, clip.source_range.end_time_exclusive()
            frames = (round(time.value_rescaled_to(float(rate)), 3) for time in times)
            if output_format == "edl":  # the reader ignores markers in drop-frame timecode
                name = clip.metadata["cmx_3600"]["comments"][-1].removeprefix("PERSON: ")
            else:
                name = clip.markers[0].name
            clips.append((name, *frames))
    return sorted(clips, key=lambda clip: clip[1])


def write_cut_video(
    path: Path, subjects: Sequence[scenes.Subject], cuts: Sequence[int], mode: str
) -> Path:
    """Write an H.264 video with audio, in which subject `i` starts at frame `cuts[i]`."""
    rate, timecode, _ = TIMECODES[mode]
    appearances = [
        scenes.create_static_appearance(subject, start / float(rate), end / float(rate), 0.4)
        for subject, (start, end) in zip(subjects, pairwise(cuts), strict=True)
    ]
    frames = scenes.Scene(appearances, (320, 180), float(rate)).render_frames()
    silent_path = scenes.encode_video(path.with_suffix(".mp4"), frames, (320, 180), rate)
    command = ["ffmpeg", "-v", "error", "-y", "-i", silent_path, "-f", "lavfi", "-i", "anullsrc"]
    subprocess.run([*command, "-shortest", "-c:v", "copy", "-timecode", timecode, path], check=True)
    return path


def main() -> None:
    """Print the number of clip boundaries that are on their frame, from video to timeline."""
    subjects, rng, rows = scenes.load_pointing_subjects()[:4], np.random.default_rng(0), []
    with (
        tempfile.TemporaryDirectory() as directory,
        facespan.Gallery(Path(directory, "faces.db"), get_engine_reference()) as gallery,
    ):
        for subject in subjects:
            gallery.enroll(subject.name, subject.portrait)
        for mode, (rate, _, start_frame) in TIMECODES.items():
            order, cuts = subjects * 3, np.cumsum([0, *rng.integers(25, 60, 12)]).tolist()
            sightings = gallery.identify(
                write_cut_video(Path(directory, "a.mov"), order, cuts, mode)
            )
            expected = {
                (subject.name, side, start_frame + frame)
                for subject, frames in zip(order, pairwise(cuts), strict=True)
                for side, frame in enumerate(frames)
            }
            row = [mode]
            for output_format in TIMELINE_FORMATS:
                document = facespan.format_timeline(sightings, output_format)
                boundaries = {
                    (name, side, frame)
                    for name, *frames in read_clips(document, output_format, rate)
                    for side, frame in enumerate(frames)
                }
                row.append(f"{len(boundaries & expected)} of {len(expected)}")
            rows.append(row)
    print(format_table(["Frames per second", *TIMELINE_FORMATS], rows))


if __name__ == "__main__":
    main()
