"""Tracing of a face through the frames between two full detections."""

from collections.abc import Iterable

from facespan.tracking.config import MAX_MISSED_SECONDS
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, Segment, TimedFrame
from facespan.tracking.geometry import boxes_coincide, interpolate_box
from facespan.tracking.patches import locate_upper_face, patches_match
from facespan.tracking.track import Track

_TRAJECTORY_STEP_SECONDS = 0.09


class LocalSearch:
    """Search frames only near the last position of a face."""

    def __init__(self, frame_analyzer: FrameAnalyzer) -> None:
        self._frame_analyzer = frame_analyzer

    def follow_face(self, previous: FrameDetection, frame: TimedFrame) -> FrameDetection | None:
        """Find a face in an adjacent frame, or return None if it is absent or another person."""
        detection = self._frame_analyzer.detect_near_box(frame, previous.box, previous)
        return detection if detection and self._is_same_face(previous, detection) else None

    def trace_forward(self, track: Track, segment: Segment) -> list[FrameDetection]:
        """Trace a face to its last frame, after extending `track` directly to a cut if possible."""
        frames = [*segment.earlier_frames, segment.detection_frame]
        # Most faces stay until a cut, and one search there replaces those on the way.
        if (
            segment.detection_frame.follows_cut
            and len(frames) > 2
            and (last := self.follow_face(track.last_detection, frames[-2]))
        ):
            self.extend_track(track, last, segment)
            frames = frames[-1:]
        return self._trace_face(track.last_detection, frames)

    def trace_backward(
        self, detection: FrameDetection, segment: Segment, tracks: Iterable[Track]
    ) -> list[FrameDetection]:
        """Trace a face back to its first frame, or to one of `tracks`. Return it in time order."""
        lost = [track for track in tracks if track.last_detection.time < detection.time]
        tracklet = [detection]
        for earlier in self._trace_face(detection, reversed(segment.earlier_frames)):
            if any(
                earlier.time < track.end and boxes_coincide(earlier.box, track.last_detection.box)
                for track in lost
            ):
                break
            tracklet.insert(0, earlier)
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

    def _trace_face(
        self, origin: FrameDetection, frames: Iterable[TimedFrame]
    ) -> list[FrameDetection]:
        """Follow a face through `frames`, nearest first, until it disappears or changes."""
        tracklet = [origin]
        for frame in frames:
            if detection := self.follow_face(tracklet[-1], frame):
                tracklet.append(detection)
            elif abs(frame.time - tracklet[-1].time) > MAX_MISSED_SECONDS:
                break
        return tracklet[1:]

    def _is_same_face(self, previous: FrameDetection, current: FrameDetection) -> bool:
        if patches_match(previous.patch, current.patch):
            return True
        analyzer = self._frame_analyzer
        a, b = analyzer.get_observation(previous), analyzer.get_observation(current)
        # Continuity is evidence too. An allowance for quality would end a dark track in each frame.
        if float(a.embedding @ b.embedding) >= analyzer.thresholds.association:
            return True
        if not analyzer.is_pose_sensitive:
            return False
        box = locate_upper_face(previous.frame.pixels, previous.box, current.frame.pixels)
        return box is not None and boxes_coincide(box, current.box)
