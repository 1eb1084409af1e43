"""Selection of detection frames, and detection ahead of the tracker."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf, sqrt

import cv2

from facespan.concurrency import count_available_cores, prefetch_in_order
from facespan.errors import MediaError
from facespan.media.video.cuts import mark_cuts
from facespan.media.video.frames import Frame
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, Segment, TimedFrame

AnalyzedSegment = tuple[Segment, list[FrameDetection]]
_PendingSegment = tuple[Segment, Future[list[FrameDetection]]]

# These bound memory. Larger frames are buffered at proportionally longer intervals.
_BUFFER_INTERVAL_SECONDS, _BUFFER_REFERENCE_PIXELS = 0.03, 500_000
_MAX_WORKERS = 3
_MAX_REUSE_SECONDS = 3.0
_SMALL_FACE_SIZE = 4, 4  # in pixels of a preview
_MAX_NOISE, _MAX_NOISE_RATIO = 8, 0.2  # in gray levels, and relative to the contrast of the frame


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
    """Detect in worker threads while the calling thread decodes and tracks.

    A frame that is unchanged since the last detection gets the faces of that detection.
    """
    worker_count = min(count_available_cores(), _MAX_WORKERS)

    def submit_detections(pool: ThreadPoolExecutor) -> Iterator[_PendingSegment]:
        reference: TimedFrame | None = None
        for segment in segments:
            if not (reference and _is_unchanged(reference, segment.detection_frame)):
                reference = segment.detection_frame
                future = pool.submit(frame_analyzer.detect_faces, reference)
            yield segment, future

    def collect_segment(pending: deque[_PendingSegment]) -> AnalyzedSegment:
        segment, future = pending.popleft()
        return segment, [FrameDetection(segment.detection_frame, d.face) for d in future.result()]

    with ThreadPoolExecutor(worker_count, "facespan-detection") as pool:
        # One queued task keeps all workers busy while the tracker processes a segment.
        yield from prefetch_in_order(
            submit_detections(pool), collect_segment, lambda: worker_count + 1
        )


def _is_unchanged(reference: TimedFrame, frame: TimedFrame) -> bool:
    """Return whether no region of the size of a small face differs from a recent `reference`."""
    if frame.time - reference.time > _MAX_REUSE_SECONDS or frame.size != reference.size:
        return False
    differences = cv2.blur(cv2.absdiff(reference.preview, frame.preview), _SMALL_FACE_SIZE)
    # In a dark frame, a face differs from the background by only a few gray levels.
    return bool(differences.max() <= min(_MAX_NOISE_RATIO * frame.preview.std(), _MAX_NOISE))


def _compute_buffer_interval(frame: Frame) -> float:
    pixel_count = frame.decoded_frame.width * frame.decoded_frame.height
    return _BUFFER_INTERVAL_SECONDS * max(sqrt(pixel_count / _BUFFER_REFERENCE_PIXELS), 1)
