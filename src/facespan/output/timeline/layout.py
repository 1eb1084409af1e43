"""The arrangement of appearances as clips on tracks, independent of any file format."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from facespan.media.video.timing import VideoTiming
from facespan.output.appearances import Appearance

# Characters that XML forbids, or that would start a new line in an EDL.
_UNSAFE_CHARACTERS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class SourceVideo:
    """A video that clips refer to, with its printable name and absolute file URL."""

    name: str
    url: str
    timing: VideoTiming


@dataclass(frozen=True)
class Clip:
    """One appearance on a track.

    `source_start`, a timecode, and `frame_count` are in source frames. `record_start` and
    `record_end` are in timeline frames from the start of the timeline.
    """

    person: str
    source: SourceVideo
    source_start: int
    frame_count: int
    record_start: int
    record_end: int


@dataclass(frozen=True)
class Layout:
    """A timeline with the `timing` of its first video, and its clips in order by track name."""

    name: str
    timing: VideoTiming
    start_frame: int
    tracks: dict[str, list[Clip]]


def arrange_clips(
    appearances: Sequence[Appearance], timings: Mapping[str, VideoTiming], *, reel: bool
) -> Layout:
    """Arrange appearances, which are in time order for each person, on tracks.

    A reel has its clips back to back on one track. Otherwise each person has a track, on which the
    clips keep their positions, and the videos follow each other in the order of `timings`.
    """
    sources = {
        file: SourceVideo(_sanitize_text(Path(file).name), Path(file).absolute().as_uri(), timing)
        for file, timing in timings.items()
    }
    first_source = next(iter(sources.values()))
    rate = first_source.timing.rate
    frame_counts = {file: timing.frame_count for file, timing in timings.items()}
    ranges = []
    for name, file, start, end in appearances:
        assert file is not None
        first = timings[file].convert_to_frame(start)
        stop = max(timings[file].convert_to_frame(end), first + 1)
        frame_counts[file] = max(frame_counts[file], stop)
        ranges.append((_sanitize_text(name), file, first, stop - first))
    offsets, duration = {}, 0
    for file, frame_count in frame_counts.items():
        offsets[file] = duration
        duration += math.ceil(frame_count * rate / timings[file].rate)

    reel_name = ", ".join(dict.fromkeys(person for person, *_ in ranges))
    tracks: dict[str, list[Clip]] = {}
    for person, file, first, count in ranges:
        source, scale = sources[file], rate / timings[file].rate
        clips = tracks.setdefault(reel_name if reel else person, [])
        position = max(
            clips[-1].record_end if clips else 0, 0 if reel else offsets[file] + int(first * scale)
        )
        source_start = source.timing.start_frame + first
        record_end = position + math.ceil(count * scale)
        clips.append(Clip(person, source, source_start, count, position, record_end))
    start_frame = 0 if reel else first_source.timing.start_frame
    return Layout(Path(first_source.name).stem, first_source.timing, start_frame, tracks)


def _sanitize_text(text: str) -> str:
    return _UNSAFE_CHARACTERS.sub("\ufffd", text)
