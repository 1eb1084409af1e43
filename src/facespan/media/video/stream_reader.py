"""Camera and network stream input. Messages omit the address, which can contain a password."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, Full, Queue
from time import monotonic, time

import av
import numpy as np
from av.container import InputContainer

from facespan.errors import LimitError, MediaError
from facespan.media.video.container import select_video_stream
from facespan.media.video.frames import Frame, FrameFactory
from facespan.media.video.pipe_input import read_standard_input
from facespan.media.video.reader import decode_frames
from facespan.media.video.tls import create_ca_bundle
from facespan.media.video.url_input import TIMEOUT_SECONDS, open_url

_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 4.0
_OUTAGE_SECONDS = 2.0
_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.05, 0.5
_IDLE_INTERVAL_SECONDS = 0.4
_MAX_QUEUED_FRAMES = 4
_NONREF_SKIP_LAG_SECONDS, _KEYFRAME_SKIP_LAG_SECONDS = 0.1, 1.0


def read_stream(
    source: str,
    *,
    stop: threading.Event | None = None,
    wait: bool = False,
    on_change: Callable[[str | None], object] = lambda _: None,
    idle: threading.Event | None = None,
) -> Generator[Frame, None, None]:
    """Read the most recent frames of a URL, ``camera:N``, device or ``-``, until `stop` is set.

    Times are seconds since the source was opened. An outage yields one blank frame, which ends the
    open tracks, and the source is reconnected. Standard input, and a URL that declares a duration,
    are recordings: each frame is read, and then the iteration ends.

    With `wait`, a source that cannot be opened is retried too. `on_change` is called on another
    thread, with the cause when the source goes offline, and with None when it delivers frames.
    While `idle` is set, only two or three frames per second of a live source are yielded.
    """
    receiver = _Receiver(source, wait, on_change, idle or threading.Event())
    receiver.start()
    last_frame_time: float | None = None
    try:
        while not (stop and stop.is_set()):
            has_ended = not receiver.is_alive()
            timeout = _IDLE_POLL_SECONDS if receiver.is_idle else _POLL_SECONDS
            try:
                frame = receiver.frames.get(timeout=timeout)
            except Empty:
                if has_ended and receiver.failure:
                    raise receiver.failure from None
                if has_ended:
                    break
                if last_frame_time is not None and not receiver.is_recording:
                    now = receiver.get_elapsed_seconds()
                    if now - last_frame_time > _OUTAGE_SECONDS:
                        last_frame_time = None
                        yield Frame.from_array(np.zeros((64, 64, 3), np.uint8), now, now)
            else:
                last_frame_time = frame.time
                yield frame
    finally:
        receiver.stop_event.set()
        receiver.join(0.5)  # a blocked read ends at its own timeout


class _Receiver(threading.Thread):
    """A thread that decodes the source at its own rate, independent of the consumer."""

    def __init__(
        self,
        source: str,
        wait: bool,
        on_change: Callable[[str | None], object],
        idle: threading.Event,
    ) -> None:
        super().__init__(name="facespan-live", daemon=True)
        self._source, self._wait, self._on_change, self._idle = source, wait, on_change, idle
        self._reported_cause: str | None = ""  # None while the source is online
        self._open_time: float | None = None
        self.frames: Queue[Frame] = Queue(_MAX_QUEUED_FRAMES)
        self.stop_event = threading.Event()
        self.is_recording = source == "-"
        self.failure: Exception | None = None

    @property
    def is_idle(self) -> bool:
        return self._idle.is_set() and not self.is_recording

    def get_elapsed_seconds(self) -> float:
        if self._open_time is None:
            self._open_time = monotonic()
        return monotonic() - self._open_time

    def run(self) -> None:
        retry_delay = _MIN_RETRY_SECONDS
        while not self.stop_event.is_set():
            start_time = monotonic()
            try:
                self._receive_frames()
                if self.is_recording:
                    return
                cause = "end of stream"
            except LimitError as error:
                self.failure = LimitError(str(error))
                return
            except MediaError as error:
                cause = str(error)
            except av.ExitError:
                cause = "timed out"
            except Exception as error:
                # Omit the exception message, which contains the URL.
                cause = getattr(error, "strerror", None) or type(error).__name__
            if self.is_recording or (self._open_time is None and not self._wait):
                self.failure = MediaError(f"the source cannot be read: {cause}")
                return
            if monotonic() - start_time > _MAX_RETRY_SECONDS:
                retry_delay = _MIN_RETRY_SECONDS
            # Before the first frame each new cause is reported, since it can be a wrong password.
            if self._reported_cause is None or self._open_time is None:
                self._report_change(cause)
            self.stop_event.wait(retry_delay)
            retry_delay = min(2 * retry_delay, _MAX_RETRY_SECONDS)

    def _report_change(self, cause: str | None) -> None:
        if cause != self._reported_cause and not self.stop_event.is_set():
            self._reported_cause = cause
            try:
                self._on_change(cause)
            except Exception as error:  # the consumer raises it, and it is no outage
                self.failure = error
                self.stop_event.set()

    def _receive_frames(self) -> None:
        if self._source == "-":
            self._receive_recording(read_standard_input())
            return
        with _open_source(self._source) as container:
            self.is_recording = self._open_time is None and (container.duration or 0) > 0
            if self.is_recording:
                self._receive_recording(decode_frames(container))
            else:
                self._receive_live(container)

    def _receive_recording(self, frames: Iterator[Frame]) -> None:
        """Queue every decoded frame, blocking while the queue is full."""
        for frame in frames:
            frame.received_at = time()
            self._report_change(None)
            while True:
                if self.stop_event.is_set():
                    return
                with suppress(Full):
                    self.frames.put(frame, timeout=_POLL_SECONDS)
                    break

    def _receive_live(self, container: InputContainer) -> None:
        stream = select_video_stream(container)
        is_segmented = container.format.name in ("hls", "dash")
        time_base = float(stream.time_base)
        factory, due_time = FrameFactory(stream), monotonic()
        backlog: deque[av.Packet[av.VideoStream]] = deque()

        def demux_in_batches() -> Iterator[av.Packet[av.VideoStream]]:
            # An idle source is decoded in batches, which is faster, and yields their last frames.
            deadline = 0.0
            for packet in container.demux(stream):
                backlog.append(packet)
                if is_segmented or not self.is_idle or monotonic() >= deadline:
                    deadline = monotonic() + _IDLE_INTERVAL_SECONDS
                    while backlog:
                        yield backlog.popleft()

        for decoded_frames in decode_in_real_time(demux_in_batches(), stream):
            if self.stop_event.is_set():
                return
            if backlog:
                continue
            for decoded_frame in decoded_frames:
                duration = _compute_frame_duration(decoded_frame.duration, time_base)
                if is_segmented:
                    # A segment arrives at once. Pace its frames slightly above real time.
                    due_time = max(due_time + 0.9 * duration, monotonic())
                    self.stop_event.wait(due_time - monotonic())
                now = self.get_elapsed_seconds()
                if self.frames.full():
                    with suppress(Empty):
                        self.frames.get_nowait()
                frame = factory.create_frame(decoded_frame, now, now + duration)
                frame.received_at = time()
                self._report_change(None)
                self.frames.put(frame)


def decode_in_real_time(
    packets: Iterator[av.Packet[av.VideoStream]], stream: av.VideoStream
) -> Iterator[list[av.VideoFrame]]:
    """Decode packets, dropping frames when decoding lags behind real time.

    Above 0.1 s of lag, non-reference frames are skipped. From 1 s, all packets are skipped until
    the next key frame.
    """
    lag, time_base, codec = 0.0, float(stream.time_base), stream.codec_context
    for packet in packets:
        decoded_frames = []
        if lag < _KEYFRAME_SKIP_LAG_SECONDS or packet.is_keyframe:
            lag = lag if lag < _KEYFRAME_SKIP_LAG_SECONDS else 0.0
            codec.skip_frame = "NONREF" if lag > _NONREF_SKIP_LAG_SECONDS else "DEFAULT"
            start_time = monotonic()
            # Packet loss is normal, and the next key frame restores the image.
            with suppress(av.InvalidDataError):
                decoded_frames = stream.decode(packet)
            duration = _compute_frame_duration(packet.duration, time_base)
            lag = max(lag + monotonic() - start_time - duration, 0)
        yield decoded_frames


def _compute_frame_duration(ticks: int | None, time_base: float) -> float:
    return min((ticks or 0) * time_base or 0.04, 1.0)


@contextmanager
def _open_source(source: str) -> Iterator[InputContainer]:
    if "://" in source:
        # Any address can redirect to TLS, and each HLS segment reads the bundle again.
        with create_ca_bundle() as ca_bundle, open_url(source, ca_bundle) as container:
            yield container
    else:
        name, driver, options = resolve_camera_device(source.removeprefix("camera:"), sys.platform)
        try:
            camera = av.open(name, format=driver, options=options, timeout=TIMEOUT_SECONDS)
        except FileNotFoundError as error:
            raise MediaError(f"there is no camera at {name}") from error
        with camera:
            yield camera


def resolve_camera_device(name: str, platform: str) -> tuple[str, str, dict[str, str]]:
    """Return FFmpeg's device name, input format and options for a camera on a `sys.platform`."""
    if platform == "darwin":
        return f"{name}:none", "avfoundation", {"framerate": "30"}
    if platform == "win32":
        if name.isdecimal():
            cameras = [d for d in av.enumerate_input_devices("dshow") if "video" in d.media_types]
            if int(name) >= len(cameras):
                raise MediaError(f"there is no camera {name}")
            name = cameras[int(name)].name
        return f"video={name}", "dshow", {}
    return f"/dev/video{name}" if name.isdecimal() else name, "v4l2", {}
