"""Final Cut Pro X XML.

OpenTimelineIO's adapter for this format truncates 23.976 and 29.97 fps to integers, which moves
cuts, so the document is built here with exact rational times.
"""

from fractions import Fraction
from xml.etree.ElementTree import Element, SubElement

from facespan.media.video.timing import VideoTiming
from facespan.output.timeline.layout import Clip, Layout, SourceVideo, format_xml_document


def format_fcpxml(layout: Layout) -> str:
    """Serialize a timeline as FCPXML 1.8. Several tracks become lanes above one audio lane."""
    root, timing, clips = Element("fcpxml", version="1.8"), layout.timing, layout.clips
    resources = SubElement(root, "resources")
    start = _format_time(layout.start_frame, timing)
    duration = _format_time(layout.duration, timing)
    sequence = SubElement(
        SubElement(SubElement(root, "event", name=layout.name), "project", name=layout.name),
        "sequence",
        format=_add_format(resources, timing, layout.size, Fraction(1)),
        duration=duration,
        tcStart=start,
        tcFormat=_get_timecode_format(timing),
    )
    assets = {source: _add_asset(resources, source) for source in layout.sources}
    parent = SubElement(sequence, "spine")
    has_lanes = len(layout.tracks) > 1
    is_reel = not has_lanes and layout.duration == sum(c.record_end - c.record_start for c in clips)
    if not is_reel:  # lanes attach to an item of the spine
        parent = SubElement(parent, "gap", name="Gap", offset=start, start=start, duration=duration)

    def add_clip(clip: Clip, lane: int, component: str) -> Element:
        return SubElement(
            parent,
            "asset-clip",
            {} if is_reel else {"lane": str(lane)},
            ref=assets[clip.source].attrib["id"],
            name=clip.person or clip.source.name,
            offset=_format_time(layout.start_frame + clip.record_start, timing),
            start=_format_time(clip.source_start, clip.source.timing),
            duration=_format_time(clip.record_end - clip.record_start, timing),
            format=assets[clip.source].attrib["format"],
            tcFormat=_get_timecode_format(clip.source.timing),
            srcEnable=component,
        )

    for lane, track in enumerate(layout.tracks.values(), 1):
        for clip in track:
            element = add_clip(clip, lane, "video" if has_lanes else "all")
            marker = SubElement(element, "marker", start=element.attrib["start"], value=clip.person)
            marker.set("duration", _format_time(1, clip.source.timing))
    for clip in layout.audio_clips if has_lanes else ():
        add_clip(clip, -1, "audio")
    return format_xml_document(root)


def _add_format(
    resources: Element, timing: VideoTiming, size: tuple[int, int], ratio: Fraction
) -> str:
    resource_id = f"r{len(resources) + 1}"
    width, height = map(str, size)
    attributes = {"frameDuration": _format_time(1, timing), "width": width, "height": height}
    if ratio != 1:
        attributes |= {"paspH": str(ratio.numerator), "paspV": str(ratio.denominator)}
    SubElement(resources, "format", attributes, id=resource_id)
    return resource_id


def _add_asset(resources: Element, source: SourceVideo) -> Element:
    timing = source.timing
    format_id = _add_format(resources, timing, timing.size, timing.pixel_aspect_ratio)
    asset = SubElement(
        resources,
        "asset",
        id=f"r{len(resources) + 1}",
        name=source.name,
        src=source.url,
        start=_format_time(timing.start_frame, timing),
        duration=_format_time(timing.frame_count, timing),
        format=format_id,
        hasVideo="1",
        hasAudio="1" if timing.audio else "0",
    )
    if timing.audio:
        channels, rate = str(source.channel_count), str(timing.audio.sample_rate)
        asset.attrib |= {"audioSources": "1", "audioChannels": channels, "audioRate": rate}
    return asset


def _format_time(frame_count: int, timing: VideoTiming) -> str:
    return f"{Fraction(frame_count) / timing.rate}s"


def _get_timecode_format(timing: VideoTiming) -> str:
    return "DF" if timing.is_drop_frame else "NDF"
