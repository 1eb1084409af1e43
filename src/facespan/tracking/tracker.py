"""Tracking of the faces in a video file or a live stream.

Full detection runs on a few frames per second, and the detections are associated with tracks by
motion, or by embedding where motion is ambiguous. The frames in between are searched only near a
face, to find where a track starts or ends.
"""

from collections.abc import Generator, Iterable
from contextlib import closing
from threading import Event

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.errors import MediaError
from facespan.media.video.frames import Frame
from facespan.templates import FaceTemplate
from facespan.tracking.association import TrackAssociator
from facespan.tracking.config import FILE_INTERVAL_SECONDS, LIVE_INTERVAL_SECONDS, TrackerConfig
from facespan.tracking.frame_analyzer import FrameAnalyzer, TimedFrame
from facespan.tracking.frame_sampling import prefetch_detections, split_into_segments
from facespan.tracking.live_association import LiveAssociator
from facespan.tracking.motion_gate import MotionGate


def track_faces(
    analyzer: FaceAnalyzer,
    frames: Iterable[Frame],
    config: TrackerConfig | None = None,
    *,
    live: bool = False,
    idle: Event | None = None,
) -> Generator[FaceTemplate, None, None]:
    """Yield the final template of each track when it ends, also before a `MediaError`.

    With `live`, a provisional template is also yielded soon after each track starts, and detection
    is skipped while the picture is still and no track is open. `idle` is set meanwhile.
    """
    frame_analyzer = FrameAnalyzer(analyzer)
    config = config or TrackerConfig()
    tracker = (LiveAssociator if live else TrackAssociator)(frame_analyzer, config)
    segments = split_into_segments(frames, LIVE_INTERVAL_SECONDS if live else FILE_INTERVAL_SECONDS)
    gate, idle = MotionGate(analyzer.engine), idle or Event()

    def needs_detection(frame: TimedFrame) -> bool:
        if tracker.visible_tracks or tracker.hidden_tracks or gate.needs_detection(frame):
            idle.clear()
        else:
            idle.set()
        return not idle.is_set()

    # Prefetching would delay a live result until later frames arrive.
    analyzed_segments = (
        (
            (segment, frame_analyzer.detect_faces(segment.detection_frame))
            for segment in segments
            if needs_detection(segment.detection_frame)
        )
        if live
        else prefetch_detections(frame_analyzer, segments)
    )

    try:
        with closing(analyzed_segments):
            for segment, detections in analyzed_segments:
                tracker.update_tracks(segment, detections)
                yield from tracker.pop_closed_templates()
                if isinstance(tracker, LiveAssociator):
                    yield from tracker.emit_provisional_templates()
    except MediaError:
        yield from tracker.flush_open_tracks()
        raise
    yield from tracker.flush_open_tracks()
