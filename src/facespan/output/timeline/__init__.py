"""Editing timelines of who is on screen, in OpenTimelineIO, EDL and Final Cut Pro formats."""

from facespan.output.timeline.export import TIMELINE_FORMATS, check_timeline, format_timeline

__all__ = ["TIMELINE_FORMATS", "check_timeline", "format_timeline"]
