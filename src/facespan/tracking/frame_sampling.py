"""Selection of detection frames, and detection ahead of the tracker."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf, sqrt

from facespan.concurrency import count_available_cores, prefetch_in_order
from facespan.errors import MediaError
from facespan.media.video.cuts import mark_cuts
from facespan.media.video.frames import Frame
from facespan.tracking.config import TrackerConfig
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, TimedFrame, Window

_Detections = Future[list[FrameDetection]]


def split_into_windows(
    frames: Iterable[Frame], config: TrackerConfig, *, live: bool
) -> Iterator[Window]:
    """Group frames into windows that each end with a detection frame."""
    buffer = _FrameBuffer(config)
    detection_frame: Frame | None = None
    try:
        for frame in mark_cuts(frames):
            buffer.append_frame(frame)
            if not detection_frame or _is_detection_due(detection_frame, frame, config, live):
                yield buffer.create_window()
                buffer, detection_frame = _FrameBuffer(config), frame
    except MediaError:
        if buffer.frames:
            yield buffer.create_window()
        raise
    if buffer.frames:
        yield buffer.create_window()


class _FrameBuffer:
    """The frames of one window, of which only the last in each short interval is kept."""

    def __init__(self, config: TrackerConfig) -> None:
        self._config, self._interval_start = config, -inf
        self.frames: list[Frame] = []

    def append_frame(self, frame: Frame) -> None:
        pixel_count = frame.decoded_frame.width * frame.decoded_frame.height
        spacing = self._config.buffer_interval_seconds * max(
            sqrt(pixel_count / self._config.buffer_reference_pixels), 1
        )
        if frame.time - self._interval_start < spacing:
            self.frames[-1] = frame
        else:
            self.frames.append(frame)
            self._interval_start = frame.time

    def create_window(self) -> Window:
        return Window(self.frames[-1], self.frames[:-1])


def _is_detection_due(last: Frame, frame: Frame, config: TrackerConfig, live: bool) -> bool:
    interval = config.motion_interval_seconds if live else config.static_interval_seconds
    # Measure to the end of the frame, where the next frame would exceed the interval.
    return frame.follows_cut or frame.end_time - last.time > interval


def prefetch_detections(
    frame_analyzer: FrameAnalyzer, windows: Iterable[Window]
) -> Generator[tuple[Window, list[FrameDetection]], None, None]:
    """Detect and embed in worker threads while the calling thread decodes and tracks."""
    worker_count = min(count_available_cores(), frame_analyzer.config.max_prefetch_windows)

    def analyze_frame(frame: TimedFrame, previous: _Detections | None) -> list[FrameDetection]:
        detections = frame_analyzer.detect_faces(frame)
        # Tasks start in order, so the previous one is running or done.
        frame_analyzer.embed_detections(detections, previous.result() if previous else ())
        return detections

    def submit_windows(pool: ThreadPoolExecutor) -> Iterator[tuple[Window, _Detections]]:
        future = None
        for window in windows:
            yield window, (future := pool.submit(analyze_frame, window.detection_frame, future))

    def collect_window(
        pending: deque[tuple[Window, _Detections]],
    ) -> tuple[Window, list[FrameDetection]]:
        window, future = pending.popleft()
        return window, future.result()

    with ThreadPoolExecutor(worker_count, "facespan-detection") as pool:
        # One queued task keeps all workers busy while the tracker processes a window.
        yield from prefetch_in_order(submit_windows(pool), collect_window, lambda: worker_count + 1)
