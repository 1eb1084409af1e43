"""Final Cut Pro 7 XML, the interchange format of Premiere Pro and DaVinci Resolve."""

from collections import defaultdict
from fractions import Fraction
from xml.etree.ElementTree import Element, SubElement

from facespan.media.video.timing import VideoTiming
from facespan.output.timeline.layout import Clip, Layout, SourceVideo, format_xml_document

# The format has only named pixel aspect ratios. `anamorphic` widens those of SD from 4:3 to 16:9.
_PIXEL_ASPECT_RATIOS = {
    Fraction(1): ("square", "FALSE"),
    Fraction(9, 10): ("NTSC-601", "FALSE"),
    Fraction(6, 5): ("NTSC-601", "TRUE"),
    Fraction(16, 15): ("PAL-601", "FALSE"),
    Fraction(64, 45): ("PAL-601", "TRUE"),
    Fraction(4, 3): ("HD-(1440x1080)", "FALSE"),
    Fraction(3, 2): ("HD-(1280x1080)", "FALSE"),
}


def format_xmeml(layout: Layout) -> str:
    """Serialize a timeline with a video track for each track, and an audio track per channel."""
    root, timing = Element("xmeml", version="4"), layout.timing
    sequence = SubElement(root, "sequence", id="sequence-1")
    _add_values(sequence, name=layout.name, duration=layout.duration)
    _add_rate(sequence, timing)
    _add_timecode(sequence, timing, layout.start_frame)
    media = SubElement(sequence, "media")
    video, audio = SubElement(media, "video"), SubElement(media, "audio")
    _add_picture_format(SubElement(video, "format"), timing, layout.size, Fraction(1))
    tracks = [
        (_add_values(SubElement(video, "track"), name=name), "video", number, clips)
        for number, (name, clips) in enumerate(layout.tracks.items(), 1)
    ]
    channel_count = max(source.channel_count for source in layout.sources)
    for channel in range(channel_count):
        track = SubElement(audio, "track")
        if channel_count == 2:  # Premiere Pro's notation for the channels of one stereo track
            track.attrib = {
                "currentExplodedTrackIndex": str(channel),
                "totalExplodedTrackCount": "2",
                "premiereTrackType": "Stereo",
            }
        clips = [clip for clip in layout.audio_clips if channel < clip.source.channel_count]
        tracks.append((track, "audio", channel + 1, clips))

    file_ids: dict[SourceVideo, str] = {}
    groups: dict[Clip, list[tuple[Element, dict[str, object]]]] = defaultdict(list)
    for track, kind, track_index, clips in tracks:
        for clip_index, clip in enumerate(clips, 1):
            item = SubElement(track, "clipitem", id=f"{kind}-{track_index}-{clip_index}")
            _describe_clip(item, clip, kind, file_ids)
            if kind == "audio":
                _add_values(SubElement(item, "sourcetrack"), mediatype=kind, trackindex=track_index)
            link = {"mediatype": kind, "trackindex": track_index, "clipindex": clip_index}
            groups[clip].append((item, {"linkclipref": item.get("id"), **link}))
    for group in groups.values():  # linked items move together in an editing program
        for item, _ in group if len(group) > 1 else ():
            for _, values in group:
                _add_values(SubElement(item, "link"), **values)
    return format_xml_document(root)


def _describe_clip(item: Element, clip: Clip, kind: str, file_ids: dict[SourceVideo, str]) -> None:
    """Fill a `clipitem`. `duration` is that of the media, and `in` counts from its first frame."""
    source, timing = clip.source, clip.source.timing
    first_frame = clip.source_start - timing.start_frame
    source_range = {"in": first_frame, "out": first_frame + clip.frame_count}
    _add_rate(_add_values(item, name=source.name, duration=timing.frame_count), timing)
    _add_values(item, start=clip.record_start, end=clip.record_end, **source_range)
    is_defined = source in file_ids
    file = SubElement(item, "file", id=file_ids.setdefault(source, f"file-{len(file_ids) + 1}"))
    if not is_defined:
        _describe_file(file, source)
    if kind == "video":
        _add_values(SubElement(item, "marker"), name=clip.person, **source_range)


def _describe_file(file: Element, source: SourceVideo) -> None:
    timing = source.timing
    _add_values(file, name=source.name, pathurl=source.url, duration=timing.frame_count)
    _add_rate(file, timing)
    _add_timecode(file, timing, timing.start_frame)
    media = SubElement(file, "media")
    _add_picture_format(SubElement(media, "video"), timing, timing.size, timing.pixel_aspect_ratio)
    if timing.audio:
        audio = SubElement(media, "audio")
        characteristics = SubElement(audio, "samplecharacteristics")
        _add_values(characteristics, depth=16, samplerate=timing.audio.sample_rate)
        _add_values(audio, channelcount=source.channel_count)


def _add_picture_format(
    parent: Element, timing: VideoTiming, size: tuple[int, int], ratio: Fraction
) -> None:
    element = SubElement(parent, "samplecharacteristics")
    _add_rate(_add_values(element, width=size[0], height=size[1]), timing)
    for known_ratio, (name, is_anamorphic) in _PIXEL_ASPECT_RATIOS.items():
        if abs(ratio / known_ratio - 1) < 0.025:  # ITU-R BT.601 and DV differ by 2.3%
            _add_values(element, anamorphic=is_anamorphic, pixelaspectratio=name)


def _add_rate(parent: Element, timing: VideoTiming) -> None:
    is_ntsc = "TRUE" if timing.rate.denominator == 1001 else "FALSE"
    _add_values(SubElement(parent, "rate"), timebase=round(timing.rate), ntsc=is_ntsc)


def _add_timecode(parent: Element, timing: VideoTiming, frame: int) -> None:
    _add_rate(element := SubElement(parent, "timecode"), timing)
    mode = "DF" if timing.is_drop_frame else "NDF"
    _add_values(element, string=timing.format_timecode(frame), frame=frame, displayformat=mode)


def _add_values(parent: Element, **values: object) -> Element:
    for tag, value in values.items():
        SubElement(parent, tag).text = str(value)
    return parent
