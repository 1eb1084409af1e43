"""SubRip (SRT) and WebVTT subtitles that name the people on screen."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from facespan.output.appearances import format_person
from facespan.output.row_formats import escape_control_characters
from facespan.records import Sighting

# SRT has no escape syntax, so an invisible word joiner breaks up tags and the cue arrow.
_MARKUP_START = re.compile(r"[<{\\]|--(?=>)")


def format_srt(sightings: Iterable[Sighting]) -> str:
    """Format the tracks of one video as subtitles.

    Editing programs allow one cue at a time, so a cue lists everyone on screen, one a line, and
    ends when that list changes.

    Parameters
    ----------
    sightings : iterable of Sighting
        The results of one video. Only final tracks count.

    Returns
    -------
    str
        The SRT document, in playback time.
    """
    changes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for row in sightings:
        if row.final and row.start is not None and row.end is not None:
            start, label = round(row.start * 1000), " ".join(format_person(row).split())
            changes[start][label] += 1
            changes[max(round(row.end * 1000), start + 1)][label] -= 1
    cues: list[tuple[int, int, str]] = []
    visible: Counter[str] = Counter()
    for start, end in pairwise(sorted(changes)):
        visible += changes[start]
        text = _MARKUP_START.sub("\\g<0>\u2060", "\n".join(sorted(visible)))
        if cues and cues[-1][1:] == (start, text):
            start = cues.pop()[0]
        if text:
            cues.append((start, end, text))
    return "".join(
        f"{number}\n{format_timestamp(start / 1000, ',')} --> "
        f"{format_timestamp(end / 1000, ',')}\n{text}\n\n"
        for number, (start, end, text) in enumerate(cues, 1)
    )


def format_webvtt(sightings: Iterable[Sighting]) -> str:
    """Return a WebVTT document with one cue for each final track in `sightings`."""
    cues = sorted(
        (row.start, row.end, format_person(row))
        for row in sightings
        if row.start is not None and row.end is not None and row.final
    )
    return "WEBVTT\n" + "".join(
        f"\n{format_timestamp(start)} --> {format_timestamp(max(end, start + 0.001))}\n"
        f"{html.escape(escape_control_characters(name), quote=False)}\n"
        for start, end, name in cues
    )


SUBTITLE_FORMATTERS = {"vtt": format_webvtt, "srt": format_srt}


def format_timestamp(seconds: float, decimal_separator: str = ".") -> str:
    """Format a time as HH:MM:SS.mmm."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    timestamp = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
    return timestamp.replace(".", decimal_separator)
