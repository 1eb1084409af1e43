"""The arrangement of appearances as clips on tracks, independent of any file format."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path
from xml.etree.ElementTree import Element, indent, tostring

from facespan.media.video.timing import VideoTiming
from facespan.output.appearances import Appearance, merge_appearances

# Characters that XML forbids, or that would start a new line in an EDL.
_UNSAFE_CHARACTERS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_MARKER_COLORS = "RED", "GREEN", "BLUE", "CYAN", "MAGENTA", "YELLOW"  # those that an EDL allows


@dataclass(frozen=True)
class SourceVideo:
    """A video that clips refer to, with its printable name and absolute file URL."""

    name: str
    url: str
    timing: VideoTiming = field(compare=False)

    @property
    def channel_count(self) -> int:
        return self.timing.audio.channel_count if self.timing.audio else 0


@dataclass(frozen=True)
class Clip:
    """One appearance on a track. Clips of the same frames at the same position are equal.

    `source_start`, a timecode, and `frame_count` are in source frames. `record_start` and
    `record_end` are in timeline frames from the start of the timeline.
    """

    person: str = field(compare=False)
    source: SourceVideo
    source_start: int
    frame_count: int
    record_start: int
    record_end: int


@dataclass(frozen=True)
class Layout:
    """A timeline with the `timing` of its first video, and its clips in order by track name.

    `audio_clips` has the audio of all tracks, once.
    """

    name: str
    timing: VideoTiming
    start_frame: int
    tracks: dict[str, list[Clip]]
    audio_clips: list[Clip]

    @property
    def clips(self) -> list[Clip]:
        return [clip for track in self.tracks.values() for clip in track]

    @property
    def sources(self) -> list[SourceVideo]:
        return list(dict.fromkeys(clip.source for clip in self.clips))

    @property
    def duration(self) -> int:
        return max(clip.record_end for clip in self.clips)

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height in square pixels, rounded up to even numbers."""
        width, height = self.timing.display_size
        return width + width % 2, height + height % 2

    @cached_property
    def marker_colors(self) -> dict[str, str]:
        return dict(zip(dict.fromkeys(clip.person for clip in self.clips), cycle(_MARKER_COLORS)))


def arrange_clips(
    appearances: Sequence[Appearance], timings: Mapping[str, VideoTiming], *, reel: bool
) -> Layout:
    """Arrange appearances, which are in time order for each person, on tracks.

    A reel has its clips back to back on one track. Otherwise each person has a track, on which the
    clips keep their positions, and the videos follow each other in the order of `timings`.
    """

    def get_frame_range(appearance: Appearance) -> range:
        timing = timings[appearance.file or ""]
        first = timing.convert_to_frame(appearance.start)
        return range(first, max(timing.convert_to_frame(appearance.end), first + 1))

    frame_counts = {file: timing.frame_count for file, timing in timings.items()}
    for appearance in appearances:  # the declared duration can be absent or too short
        file = appearance.file or ""
        frame_counts[file] = max(frame_counts[file], get_frame_range(appearance).stop)
    first_file, first_timing = next(iter(timings.items()))
    sources, offsets, duration = {}, {}, 0
    for file, timing in timings.items():
        name, url = _sanitize_text(Path(file).name), Path(file).absolute().as_uri()
        sources[file] = SourceVideo(name, url, replace(timing, frame_count=frame_counts[file]))
        offsets[file] = duration
        duration += math.ceil(frame_counts[file] * first_timing.rate / timing.rate)

    def append_clip(clips: list[Clip], appearance: Appearance) -> None:
        file, frames = appearance.file or "", get_frame_range(appearance)
        scale = first_timing.rate / timings[file].rate
        position = max(
            clips[-1].record_end if clips else 0,
            0 if reel else offsets[file] + int(frames.start * scale),
        )
        # Rounding down keeps a clip of another frame rate within its shot and its media.
        record_range = position, position + max(int(len(frames) * scale), 1)
        person = _sanitize_text(appearance.name)
        source_start = timings[file].start_frame + frames[0]
        clips.append(Clip(person, sources[file], source_start, len(frames), *record_range))

    reel_name = ", ".join(dict.fromkeys(appearance.name for appearance in appearances))
    tracks: dict[str, list[Clip]] = {}
    for appearance in appearances:
        track_name = _sanitize_text(reel_name if reel else appearance.name)
        append_clip(tracks.setdefault(track_name, []), appearance)
    audio_clips = next(iter(tracks.values()))
    if len(tracks) > 1:
        audio_clips = []
        for appearance in merge_appearances(each._replace(name="") for each in appearances):
            append_clip(audio_clips, appearance)
    return Layout(
        Path(sources[first_file].name).stem,
        first_timing,
        0 if reel else first_timing.start_frame,
        tracks,
        [clip for clip in audio_clips if clip.source.channel_count],
    )


def format_xml_document(root: Element) -> str:
    """Serialize an indented XML document, whose type is the tag of `root`."""
    indent(root)
    header = f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE {root.tag}>\n'
    return f"{header}{tostring(root, encoding='unicode')}\n"


def _sanitize_text(text: str) -> str:
    return _UNSAFE_CHARACTERS.sub("\ufffd", text)
