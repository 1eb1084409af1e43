"""Tracking of the faces in a video file or a live stream.

Full detection runs on a few frames per second, and the detections are associated with tracks by
embedding similarity and position. The frames in between are searched only near a face, to find
where a track starts or ends and to distinguish a gradual pose change from a cut.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import TYPE_CHECKING

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.errors import MediaError
from facespan.templates import FaceTemplate
from facespan.tracking.association import TrackAssociator
from facespan.tracking.config import TrackerConfig
from facespan.tracking.frame_analyzer import FrameAnalyzer
from facespan.tracking.frame_sampling import prefetch_detections, split_into_windows

if TYPE_CHECKING:
    from facespan.media.video.frames import Frame


def track_faces(
    analyzer: FaceAnalyzer,
    frames: Iterable[Frame],
    config: TrackerConfig | None = None,
    *,
    live: bool = False,
) -> Generator[FaceTemplate, None, None]:
    """Yield the final template of each track when it ends, also before a `MediaError`.

    With `live`, a provisional template is also yielded soon after each track starts.
    """
    config = config or TrackerConfig()
    frame_analyzer = FrameAnalyzer(analyzer, config)
    tracker = TrackAssociator(frame_analyzer, live=live)
    windows = split_into_windows(frames, config, live=live)
    # Prefetching would delay a live result until later frames arrive.
    analyzed_windows = (
        ((window, frame_analyzer.detect_faces(window.detection_frame)) for window in windows)
        if live
        else prefetch_detections(frame_analyzer, windows)
    )

    try:
        with closing(analyzed_windows):
            for window, detections in analyzed_windows:
                tracker.update_tracks(window, detections)
                yield from tracker.pop_closed_templates()
                if live:
                    yield from tracker.emit_provisional_templates()
    except MediaError:
        yield from tracker.flush_open_tracks()
        raise
    yield from tracker.flush_open_tracks()
