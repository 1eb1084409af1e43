"""Final Cut Pro X XML.

OpenTimelineIO's adapter for this format truncates 23.976 and 29.97 fps to integers, which moves
cuts, so the document is built here with exact rational times.
"""

from fractions import Fraction
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from facespan.media.video.timing import VideoTiming
from facespan.output.timeline.layout import Layout, SourceVideo


def format_fcpxml(layout: Layout) -> str:
    """Serialize a timeline as FCPXML 1.8, with one lane for each track."""
    root, timing = Element("fcpxml", version="1.8"), layout.timing
    resources = SubElement(root, "resources")
    clips = [clip for track in layout.tracks.values() for clip in track]
    start = _format_time(layout.start_frame, timing)
    duration = _format_time(max(clip.record_end for clip in clips), timing)
    sequence = SubElement(
        SubElement(SubElement(root, "event", name=layout.name), "project", name=layout.name),
        "sequence",
        format=_add_format(resources, timing),
        duration=duration,
        tcStart=start,
        tcFormat=_get_timecode_format(timing),
    )
    asset_ids = {
        source: _add_asset(resources, source)
        for source in dict.fromkeys(clip.source for clip in clips)
    }
    parent = SubElement(sequence, "spine")
    is_reel = len(layout.tracks) == 1 and clips[-1].record_end == sum(
        clip.record_end - clip.record_start for clip in clips
    )
    if not is_reel:  # lanes attach to an item of the spine
        parent = SubElement(parent, "gap", name="Gap", offset=start, start=start, duration=duration)
    for lane, track in enumerate(layout.tracks.values(), 1):
        for clip in track:
            source_timing = clip.source.timing
            source_start = _format_time(clip.source_start, source_timing)
            element = SubElement(
                parent,
                "asset-clip",
                {} if is_reel else {"lane": str(lane)},
                ref=asset_ids[clip.source],
                name=clip.person,
                offset=_format_time(layout.start_frame + clip.record_start, timing),
                start=source_start,
                duration=_format_time(clip.record_end - clip.record_start, timing),
                tcFormat=_get_timecode_format(source_timing),
            )
            frame_duration = _format_time(1, source_timing)
            SubElement(
                element, "marker", start=source_start, duration=frame_duration, value=clip.person
            )
    indent(root)
    header = '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE fcpxml>\n'
    return f"{header}{tostring(root, encoding='unicode')}\n"


def _add_format(resources: Element, timing: VideoTiming) -> str:
    resource_id = f"r{len(resources) + 1}"
    width, height = map(str, timing.size)
    attributes = {"frameDuration": _format_time(1, timing), "width": width, "height": height}
    SubElement(resources, "format", attributes, id=resource_id)
    return resource_id


def _add_asset(resources: Element, source: SourceVideo) -> str:
    timing = source.timing
    format_id = _add_format(resources, timing)
    resource_id = f"r{len(resources) + 1}"
    SubElement(
        resources,
        "asset",
        id=resource_id,
        name=source.name,
        src=source.url,
        start=_format_time(timing.start_frame, timing),
        duration=_format_time(timing.frame_count, timing),
        format=format_id,
        hasVideo="1",
        hasAudio=str(int(bool(timing.audio))),
    )
    return resource_id


def _format_time(frame_count: int, timing: VideoTiming) -> str:
    return f"{Fraction(frame_count) / timing.rate}s"


def _get_timecode_format(timing: VideoTiming) -> str:
    return "DF" if timing.is_drop_frame else "NDF"
