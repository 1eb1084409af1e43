"""OpenTimelineIO documents, from the `timeline` extra."""

from collections.abc import Mapping, Sequence
from typing import Any

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

from facespan.output.timeline.layout import Clip, Layout


def format_otio(layout: Layout) -> str:
    """Serialize a timeline with a video track for each track, and one audio track."""
    rate, (width, height) = float(layout.timing.rate), layout.size
    # The schema has no frame size. The adapter for Final Cut Pro 7 XML reads it from here.
    frame_format = {"samplecharacteristics": {"width": str(width), "height": str(height)}}
    metadata = {"fcp_xml": {"media": {"video": {"format": frame_format}}}}
    timeline = otio.schema.Timeline(
        layout.name, global_start_time=RationalTime(layout.start_frame, rate), metadata=metadata
    )
    for name, clips in layout.tracks.items():
        timeline.tracks.append(_build_track(name, "Video", clips, rate, layout.marker_colors))
    if layout.audio_clips:
        timeline.tracks.append(_build_track("Audio", "Audio", layout.audio_clips, rate, {}))
    document: str = otio.adapters.write_to_string(timeline, "otio_json")
    return document


def _build_track(
    name: str, kind: str, clips: Sequence[Clip], rate: float, marker_colors: Mapping[str, str]
) -> Any:
    track, position = otio.schema.Track(name, kind=kind), 0.0
    for clip in clips:
        if (gap := clip.record_start - position) > 1e-6:
            track.append(otio.schema.Gap(source_range=_create_range(0, gap, rate)))
        timing, source_rate = clip.source.timing, float(clip.source.timing.rate)
        reference = otio.schema.ExternalReference(
            clip.source.url, _create_range(timing.start_frame, timing.frame_count, source_rate)
        )
        reference.name = clip.source.name
        source_range = _create_range(clip.source_start, clip.frame_count, source_rate)
        track.append(item := otio.schema.Clip(clip.source.name, reference, source_range))
        if color := marker_colors.get(clip.person):
            item.markers.append(otio.schema.Marker(clip.person, source_range, color))
        position += max(gap, 0) + item.duration().value_rescaled_to(rate)
    return track


def _create_range(start: float, duration: float, rate: float) -> Any:
    return TimeRange(RationalTime(start, rate), RationalTime(duration, rate))
