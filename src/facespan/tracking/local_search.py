"""Tracing of a face through the frames between two full detections."""

from collections.abc import Iterable

from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, TimedFrame, Window
from facespan.tracking.track import Track
from facespan.tracking.trajectory import boxes_coincide, interpolate_box


class LocalSearch:
    """Searches frames only near the last position of a face."""

    def __init__(self, frame_analyzer: FrameAnalyzer) -> None:
        self._frame_analyzer, self._config = frame_analyzer, frame_analyzer.config

    def trace_face(
        self, origin: FrameDetection, frames: Iterable[TimedFrame]
    ) -> list[FrameDetection]:
        """Follow a face through `frames`, nearest first, until it disappears or changes."""
        tracklet = [origin]
        for frame in frames:
            if detection := self._frame_analyzer.follow_face(tracklet[-1], frame):
                tracklet.append(detection)
            elif abs(frame.time - tracklet[-1].time) > self._config.max_missed_seconds:
                break
        return tracklet[1:]

    def trace_forward(self, track: Track, window: Window) -> list[FrameDetection]:
        """Trace a face to its last frame, after extending `track` directly to a cut if possible."""
        frames = [*window.earlier_frames, window.detection_frame]
        # Most faces stay until a cut, and one search there replaces those on the way.
        if (
            window.detection_frame.follows_cut
            and len(frames) > 2
            and (last := self._frame_analyzer.follow_face(track.last_detection, frames[-2]))
        ):
            self.sample_trajectory(track, last, window)
            track.add_detections([last])
            frames = frames[-1:]
        return self.trace_face(track.last_detection, frames)

    def trace_backward(
        self, detection: FrameDetection, window: Window, tracks: Iterable[Track]
    ) -> list[FrameDetection]:
        """Trace a face back to its first frame, stopping where another track overlaps it."""
        lost = [track for track in tracks if track.last_detection.time < detection.time]
        tracklet = [detection]
        for earlier_detection in self.trace_face(detection, reversed(window.earlier_frames)):
            if any(
                earlier_detection.time < track.end
                and boxes_coincide(
                    earlier_detection.box, track.last_detection.box, self._config.coincidence_iou
                )
                for track in lost
            ):
                break
            tracklet.insert(0, earlier_detection)
        return tracklet

    def sample_trajectory(self, track: Track, after: FrameDetection, window: Window) -> None:
        """Record the boxes in `window` between the end of `track` and `after`, for fast motion."""
        if track.trajectory is None:
            return
        before = track.last_detection
        entries, search_time = [(before.time, before.box)], before.time
        for frame in window.earlier_frames:
            if search_time + self._config.trajectory_step_seconds <= frame.time < after.time:
                (time, box), search_time = entries[-1], frame.time
                expected = interpolate_box(
                    box, after.box, (search_time - time) / (after.time - time)
                )
                if detection := self._frame_analyzer.detect_near_box(frame, expected, before):
                    entries.append((search_time, detection.box))
        track.trajectory += entries[1:]
