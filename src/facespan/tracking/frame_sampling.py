"""Selection of detection frames, and detection ahead of the tracker."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf, sqrt

from facespan.concurrency import count_available_cores, prefetch_in_order
from facespan.errors import MediaError
from facespan.media.video.cuts import mark_cuts
from facespan.media.video.frames import Frame
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, Segment

AnalyzedSegment = tuple[Segment, list[FrameDetection]]

# These bound memory. Larger frames are buffered at proportionally longer intervals.
_BUFFER_INTERVAL_SECONDS, _BUFFER_REFERENCE_PIXELS = 0.03, 500_000
_MAX_WORKERS = 3


def split_into_segments(frames: Iterable[Frame], max_interval_seconds: float) -> Iterator[Segment]:
    """Group frames into segments that each end with a detection frame.

    The first frame, the last frame and each frame that follows a cut are detection frames. A
    `MediaError` of `frames` is raised after the incomplete segment.
    """
    buffer: list[Frame] = []
    detection_time = interval_start = -inf
    try:
        for frame in mark_cuts(frames):
            if buffer and frame.time - interval_start < _compute_buffer_interval(frame):
                buffer[-1] = frame
            else:
                buffer.append(frame)
                interval_start = frame.time
            # Measure to the end of the frame, where the next frame would exceed the interval.
            if frame.follows_cut or frame.end_time - detection_time > max_interval_seconds:
                yield Segment(frame, buffer[:-1])
                buffer, detection_time = [], frame.time
    except MediaError:
        if buffer:
            yield Segment(buffer[-1], buffer[:-1])
        raise
    if buffer:
        yield Segment(buffer[-1], buffer[:-1])


def prefetch_detections(
    frame_analyzer: FrameAnalyzer, segments: Iterable[Segment]
) -> Generator[AnalyzedSegment, None, None]:
    """Detect and embed in worker threads while the calling thread decodes and tracks."""
    worker_count = min(count_available_cores(), _MAX_WORKERS)

    def analyze_segment(segment: Segment) -> AnalyzedSegment:
        detections = frame_analyzer.detect_faces(segment.detection_frame)
        frame_analyzer.embed_detections(detections)
        return segment, detections

    def collect_segment(pending: deque[Future[AnalyzedSegment]]) -> AnalyzedSegment:
        return pending.popleft().result()

    with ThreadPoolExecutor(worker_count, "facespan-detection") as pool:
        futures = (pool.submit(analyze_segment, segment) for segment in segments)
        # One queued task keeps all workers busy while the tracker processes a segment.
        yield from prefetch_in_order(futures, collect_segment, lambda: worker_count + 1)


def _compute_buffer_interval(frame: Frame) -> float:
    pixel_count = frame.decoded_frame.width * frame.decoded_frame.height
    return _BUFFER_INTERVAL_SECONDS * max(sqrt(pixel_count / _BUFFER_REFERENCE_PIXELS), 1)
