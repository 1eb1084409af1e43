"""Conversion of results to a timeline document."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from facespan.errors import MediaError, UsageError, create_missing_extra_error
from facespan.media.video.timing import VideoTiming, read_video_timing
from facespan.output.clips import list_clips, prefix_media_errors
from facespan.output.timeline.edl import format_edl
from facespan.output.timeline.fcpxml import format_fcpxml
from facespan.output.timeline.layout import arrange_clips
from facespan.output.timeline.xmeml import format_xmeml
from facespan.records import Sighting

TIMELINE_FORMATS = "otio", "edl", "xml", "fcpxml"
_FORMATTERS = {"edl": format_edl, "xml": format_xmeml, "fcpxml": format_fcpxml}
_SMPTE_NOMINAL_RATES = 24, 25, 30, 48, 50, 60


def format_timeline(
    sightings: Iterable[Sighting], output_format: str = "otio", *, reel: bool = False
) -> str:
    """Format the appearances of named people as an editing timeline, in source timecode.

    Parameters
    ----------
    sightings : iterable of Sighting
        The results of video files, which are opened to read their timecode and locate cuts.
    output_format : {"otio", "edl", "xml", "fcpxml"}, default "otio"
        OpenTimelineIO, CMX 3600 EDL, Final Cut Pro 7 XML or Final Cut Pro X XML.
    reel : bool, default False
        Put the appearances back to back on one track. By default each person has a track, with
        the clips at their positions in the video. An EDL has one track, so it is always a reel.

    Returns
    -------
    str
        The document.

    Raises
    ------
    DataError
        If no named person appears in a video.
    FacespanError
        For the causes that `check_timeline` lists, or if a video is no longer readable.
    """
    rows = [row for row in sightings if row.start is not None]
    appearances, timings = list_clips(rows), {}
    for file in dict.fromkeys(row.file for row in rows if row.file):
        with prefix_media_errors(file):
            timings[file] = read_video_timing(Path(file))
    _check_format(output_format, timings)
    if reel := reel or output_format == "edl":
        appearances.sort(key=lambda appearance: appearance.name)
    layout = arrange_clips(appearances, timings, reel=reel)
    if output_format == "otio":
        from facespan.output.timeline.otio import format_otio

        return format_otio(layout)
    return _FORMATTERS[output_format](layout)


def check_timeline(files: Iterable[str], output_format: str) -> None:
    """Raise if `output_format` cannot describe the readable videos or lacks its extra."""
    timings = {}
    for file in files:
        with suppress(MediaError):  # the analysis reports it
            timings[file] = read_video_timing(Path(file))
    _check_format(output_format, timings)


def _check_format(output_format: str, timings: Mapping[str, VideoTiming]) -> None:
    if output_format not in TIMELINE_FORMATS:
        raise UsageError(f"output_format must be one of {TIMELINE_FORMATS}, got {output_format!r}")
    if output_format == "otio" and not find_spec("opentimelineio"):
        raise create_missing_extra_error("timeline")
    if output_format not in ("edl", "xml"):
        return
    descriptions = {}
    for file, timing in timings.items():
        description = f"{float(timing.rate):.5g} fps{' drop-frame' * timing.is_drop_frame}"
        descriptions[description] = f"{file} is {description}"
        rate = timing.rate
        if round(rate) not in _SMPTE_NOMINAL_RATES or rate.denominator not in (1, 1001):
            raise UsageError(
                f"{output_format} needs an SMPTE frame rate, but {file} is {description}; use otio"
            )
    if output_format == "edl" and len(descriptions) > 1:
        conflict = " and ".join(list(descriptions.values())[:2])
        raise UsageError(f"an EDL has one frame rate and timecode mode, but {conflict}; use otio")
