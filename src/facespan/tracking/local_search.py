"""Following of a face from one frame to another, with embeddings only where motion is ambiguous."""

from collections.abc import Sequence

from facespan.records import Box
from facespan.tracking.config import MAX_MISSED_SECONDS
from facespan.tracking.continuity import FrameHistory
from facespan.tracking.frame_analyzer import (
    SAME_VIEW_CORRELATION,
    FrameAnalyzer,
    FrameDetection,
    Segment,
    TimedFrame,
    correlate_patches,
)
from facespan.tracking.geometry import enclose_boxes, interpolate_box
from facespan.tracking.track import Track
from facespan.tracking.view_comparison import contradicts_views

_TRAJECTORY_STEP_SECONDS = 0.09
_MIN_SMOOTH_CORRELATION = 0.3  # of two patches that motion alone may link


class LocalSearch:
    """Search frames only near the last position of a face.

    `obstacles` are the regions that other faces may occupy, in which position proves nothing.
    """

    def __init__(self, frame_analyzer: FrameAnalyzer) -> None:
        self._frame_analyzer = frame_analyzer
        self.history = FrameHistory()

    def is_same_face(
        self, previous: FrameDetection, current: FrameDetection, is_smooth: bool
    ) -> bool:
        """Compare two nearby faces. `is_smooth` means that unambiguous motion connects them."""
        correlation = correlate_patches(previous.patch, current.patch)
        if correlation >= (_MIN_SMOOTH_CORRELATION if is_smooth else SAME_VIEW_CORRELATION):
            return True
        analyzer, thresholds = self._frame_analyzer, self._frame_analyzer.thresholds
        a, b = analyzer.get_observation(previous), analyzer.get_observation(current)
        if is_smooth:
            return not contradicts_views([a], b, thresholds.replacement, thresholds)
        # Proximity is evidence too. An allowance for quality would end a dark track in each frame.
        return float(a.embedding @ b.embedding) >= thresholds.association

    def is_smooth(
        self, previous: FrameDetection, current: FrameDetection, obstacles: Sequence[Box]
    ) -> bool:
        """Return whether no cut and no other face lies between two detections."""
        region = enclose_boxes([previous.box, current.box])
        return not any(map(region.overlap, obstacles)) and not self.history.find_cuts(
            region, current.frame, *sorted([previous.time, current.time])
        )

    def follow_face(
        self, previous: FrameDetection, frame: TimedFrame, obstacles: Sequence[Box]
    ) -> FrameDetection | None:
        """Find a face in a nearby frame, or return None if it is absent or another person."""
        found = self._frame_analyzer.detect_near_box(frame, previous.box, previous)
        if found and self.is_same_face(previous, found, self.is_smooth(previous, found, obstacles)):
            return found
        return None

    def trace_face(
        self, origin: FrameDetection, frames: Sequence[TimedFrame], obstacles: Sequence[Box]
    ) -> list[FrameDetection]:
        """Follow a face through `frames`, nearest first, and return it at the frames searched.

        The farthest frame is searched first. On failure, or across a cut, `frames` are bisected.
        """
        if not frames:
            return []
        split_index = self._find_cut_index(origin, frames) if frames[1:] else None
        if split_index is None:
            if detection := self.follow_face(origin, frames[-1], obstacles):
                return [detection]
            if not frames[1:]:
                return []
        split_index = split_index or len(frames) // 2
        tracklet = self.trace_face(origin, frames[:split_index], obstacles)
        last = tracklet[-1] if tracklet else origin
        if abs(frames[split_index - 1].time - last.time) <= MAX_MISSED_SECONDS:
            tracklet += self.trace_face(last, frames[split_index:], obstacles)
        return tracklet

    def extend_track(self, track: Track, detection: FrameDetection, segment: Segment) -> None:
        """Append `detection`. A trajectory also gets the boxes on the way, for fast motion."""
        if track.trajectory is not None:
            before = track.last_detection
            time, box, search_time = before.time, before.box, before.time
            for frame in segment.earlier_frames:
                if search_time + _TRAJECTORY_STEP_SECONDS <= frame.time < detection.time:
                    search_time = frame.time
                    fraction = (search_time - time) / (detection.time - time)
                    expected = interpolate_box(box, detection.box, fraction)
                    if found := self._frame_analyzer.detect_near_box(frame, expected, before):
                        time, box = search_time, found.box
                        track.trajectory.append((time, box))
        track.add_detections([detection])

    def _find_cut_index(self, origin: FrameDetection, frames: Sequence[TimedFrame]) -> int | None:
        """Return the number of `frames` before the nearest cut, but at least 1."""
        span = sorted([origin.time, frames[-1].time])
        cut_times = self.history.find_cuts(origin.box, origin.frame, *span)
        for index, frame in enumerate(frames):
            if any((origin.time < time) != (frame.time < time) for time in cut_times):
                return max(index, 1)
        return None
