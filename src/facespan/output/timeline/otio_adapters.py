"""The timeline formats that OpenTimelineIO and its adapters write, from the `timeline` extra."""

from typing import Any

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

from facespan.media.video.timing import VideoTiming
from facespan.output.timeline.layout import Clip, Layout

_ADAPTER_NAMES = {"otio": "otio_json", "edl": "cmx_3600", "xml": "fcp_xml"}
_MARKER_COLORS = "RED", "GREEN", "BLUE", "CYAN", "MAGENTA", "YELLOW"  # those that an EDL allows


def format_with_adapter(layout: Layout, output_format: str) -> str:
    """Serialize a timeline as "otio", "xml" or "edl". An EDL must have one track."""
    timeline = _build_timeline(layout, output_format)
    document: str = otio.adapters.write_to_string(timeline, _ADAPTER_NAMES[output_format])
    if output_format != "edl":
        return document
    # The adapter omits the frame code mode, which tells an editor how to count the timecodes.
    mode = "DROP FRAME" if layout.timing.is_drop_frame else "NON-DROP FRAME"
    return document.replace("\n", f"\nFCM: {mode}\n", 1)


def _build_timeline(layout: Layout, output_format: str) -> Any:
    rate = _get_rate(layout.timing, output_format)
    width, height = layout.timing.size
    frame_format = {"samplecharacteristics": {"width": str(width), "height": str(height)}}
    metadata = _create_timecode_metadata(layout.timing)
    metadata["fcp_xml"]["media"] = {"video": {"format": frame_format}}
    timeline = otio.schema.Timeline(
        layout.name, global_start_time=RationalTime(layout.start_frame, rate), metadata=metadata
    )
    colors: dict[str, str] = {}
    for name, clips in layout.tracks.items():
        track = otio.schema.Track(name, metadata={"fcp_xml": {"name": name}})
        position = 0.0
        for clip in clips:
            if (gap := clip.record_start - position) > 1e-6:
                track.append(otio.schema.Gap(source_range=_create_range(0, gap, rate)))
            color = colors.setdefault(
                clip.person, _MARKER_COLORS[len(colors) % len(_MARKER_COLORS)]
            )
            track.append(item := _build_clip(clip, color, output_format))
            position = clip.record_start + item.duration().value_rescaled_to(rate)
        timeline.tracks.append(track)
    return timeline


def _build_clip(clip: Clip, color: str, output_format: str) -> Any:
    timing = clip.source.timing
    rate = _get_rate(timing, output_format)
    frame_count = max(timing.frame_count, clip.source_start + clip.frame_count - timing.start_frame)
    reference = otio.schema.ExternalReference(
        clip.source.url,
        _create_range(timing.start_frame, frame_count, rate),
        _create_timecode_metadata(timing),
    )
    reference.name = clip.source.name
    source_range = _create_range(clip.source_start, clip.frame_count, rate)
    # The EDL adapter writes marker names in uppercase, so a comment has the exact name.
    metadata = {"cmx_3600": {"comments": [f"PERSON: {clip.person}"]}}
    item = otio.schema.Clip(clip.source.name, reference, source_range, metadata)
    # Final Cut Pro 7 XML counts a clip's markers from the first frame of its file.
    marker_start = clip.source_start - (timing.start_frame if output_format == "xml" else 0)
    marked_range = _create_range(marker_start, clip.frame_count, rate)
    item.markers.append(otio.schema.Marker(clip.person, marked_range, color))
    return item


def _get_rate(timing: VideoTiming, output_format: str) -> float:
    # The EDL adapter always writes 29.97 as drop-frame. Non-drop-frame has the labels of 30.
    is_nominal = output_format == "edl" and not timing.is_drop_frame
    return float(round(timing.rate) if is_nominal else timing.rate)


def _create_range(start: float, duration: float, rate: float) -> Any:
    return TimeRange(RationalTime(start, rate), RationalTime(duration, rate))


def _create_timecode_metadata(timing: VideoTiming) -> dict[str, Any]:
    return {"fcp_xml": {"timecode": {"displayformat": "DF" if timing.is_drop_frame else "NDF"}}}
