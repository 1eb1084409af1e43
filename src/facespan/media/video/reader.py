"""Video decoding to frames in presentation order, with playback timestamps."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from facespan.errors import LimitError, MediaError
from facespan.media.limits import DECODER_BYTES
from facespan.media.video.container import open_video, select_video_stream
from facespan.media.video.frames import (
    MAX_FRAME_PIXELS,
    Frame,
    FrameFactory,
    translate_decoder_errors,
)
from facespan.memory_errors import check_memory_error

_MAX_TRAILER_BYTES = 80
_TOLERANCE_SECONDS = 0.5  # allowed error of a declared duration or a timestamp
_ROUNDING_SECONDS = 0.001
_SEEK_MARGIN_SECONDS = 5.0
_MIN_SEEK_SECONDS = 2.0  # decoding through a shorter gap is faster than seeking to a key frame
_DISCONTINUOUS_FORMATS = "mpegts", "mpeg"
_DISCONTINUITY_SECONDS = 10.0  # in MPEG streams, a larger step is a clock discontinuity
_SKIPPABLE_FRAME_SECONDS = 0.11  # a non-reference frame that is shorter may be skipped


def read_video(
    source: Path | bytes,
    *,
    start: float = 0,
    max_seconds: float | None = None,
    decode_all_frames: bool = False,
) -> Generator[Frame, None, None]:
    """Decode a video file in presentation order, from the frame displayed at `start` or the last.

    Without `decode_all_frames`, short non-reference frames, often half of all frames, are skipped.
    A damaged video raises `MediaError` after all decodable frames, and one longer than
    `max_seconds` raises `LimitError`.
    """
    # A seek can land after the requested time, or fail; decoding from the start cannot.
    for seek_time in start, start - _SEEK_MARGIN_SECONDS, 0:
        with open_video(source) as container, translate_decoder_errors():
            _check_duration(_get_declared_duration(container) or 0, max_seconds)
            has_seeked = seek_container(container, seek_time)
            frames = decode_frames(container, decode_all_frames=decode_all_frames)
            try:
                frame = next(frames)
            except MediaError:
                if has_seeked:
                    continue
                raise
            if has_seeked and frame.time > start:
                continue
            with suppress(MediaError, StopIteration):
                while frame.end_time <= start:
                    frame = next(frames)
            for each in chain([frame], frames):
                _check_duration(each.time, max_seconds)
                yield each
            return


def read_frame_at(source: Path | bytes, time: float) -> Frame:
    """Decode the frame displayed at `time`, which may be rounded to milliseconds, or the last."""
    frames = read_video(source, start=time + _ROUNDING_SECONDS, decode_all_frames=True)
    with closing(frames):
        return next(frames)


class VideoCursor:
    """Read the frames of a video at increasing times, seeking across long gaps."""

    def __init__(self, source: Path | bytes) -> None:
        self._source = source
        self._frames: Generator[Frame, None, None] | None = None
        with open_video(source) as container:
            self._max_gap = _MIN_SEEK_SECONDS if _has_linear_clock(container) else inf

    def read_frame(self, time: float) -> Frame:
        """Return the frame displayed at `time`, or the last that can be decoded."""
        if not self._frames or time > self._frame.end_time + self._max_gap:
            self.close()
            self._frames = read_video(self._source, start=time, decode_all_frames=True)
            self._frame: Frame = next(self._frames)
        with suppress(MediaError, StopIteration):
            while self._frame.end_time <= time:
                self._frame = next(self._frames)
        return self._frame

    def close(self) -> None:
        if self._frames:
            self._frames.close()


def seek_container(container: InputContainer, time: float) -> bool:
    """Seek to a key frame near the playback `time`, and return False if that is impossible."""
    if time > 0 and _has_linear_clock(container):
        with suppress(av.FFmpegError):
            container.seek(round((_get_start_time(container) + time) * av.time_base))
            return True
    return False


def _has_linear_clock(container: InputContainer) -> bool:
    """Return False for a raw stream, which has no timestamps, and if the clock can jump."""
    return container.start_time is not None and container.format.name not in _DISCONTINUOUS_FORMATS


def get_video_duration(source: Path | bytes) -> float | None:
    """Return the duration in seconds that a video declares, if any."""
    with open_video(source, header_only=True) as container:
        return _get_declared_duration(container)


def _get_start_time(container: InputContainer) -> float:
    """Return the container timestamp, in seconds, that corresponds to playback time 0."""
    return (container.start_time or 0) / av.time_base


class PlaybackClock:
    """Convert the timestamps of one stream to playback time, across clock discontinuities."""

    def __init__(self, container: InputContainer) -> None:
        self.origin = _get_start_time(container)
        can_jump = container.format.name in _DISCONTINUOUS_FORMATS
        self.max_step = _DISCONTINUITY_SECONDS if can_jump else inf

    def convert_timestamp(
        self, timestamp: float, previous_time: float, expected_time: float
    ) -> float:
        """Convert a timestamp in seconds, moving the clock origin at a discontinuity.

        `previous_time` and `expected_time` are the playback start and end of the previous frame.
        """
        earliest, latest = previous_time - _TOLERANCE_SECONDS, expected_time + self.max_step
        if expected_time and not earliest <= timestamp - self.origin <= latest:
            self.origin = timestamp - expected_time
        return timestamp - self.origin


def decode_frames(container: InputContainer, *, decode_all_frames: bool = False) -> Iterator[Frame]:
    """Decode an open container as `read_video` does. Each frame ends where the next starts."""
    stream = select_video_stream(container)
    clock, factory = PlaybackClock(container), FrameFactory(stream)
    previous: Frame | None = None
    try:
        for decoded_frame in _decode_packets(container, stream, decode_all_frames):
            time = previous.end_time if previous else 0.0
            if decoded_frame.best_effort_timestamp is not None:
                timestamp = float(decoded_frame.best_effort_timestamp * stream.time_base)
                previous_time = previous.time if previous else 0.0
                timestamp = clock.convert_timestamp(timestamp, previous_time, time)
                if previous is None or timestamp > previous.time:
                    time = max(timestamp, 0.0)
            duration = decoded_frame.duration * stream.time_base or 1 / (stream.guessed_rate or 25)
            frame = factory.create_frame(decoded_frame, time, time + float(duration))
            if previous:
                if not decode_all_frames and time - previous.time < 2 * _SKIPPABLE_FRAME_SECONDS:
                    previous.skipped_seconds = max(time - previous.end_time, 0)
                previous.end_time = time
                yield previous
            previous = frame
    except Exception:
        if previous:
            yield previous
        raise
    if previous is None:
        raise MediaError("the video has no frame that can be decoded")
    yield previous


def _decode_packets(
    container: InputContainer, stream: av.VideoStream, decode_all_frames: bool
) -> Iterator[av.VideoFrame]:
    """Decode all packets, continuing after errors, and raise `MediaError` for them at the end."""
    origin = _get_start_time(container)
    end_time, damage_time, has_decoded = 0.0, None, False
    read_byte_count = 0
    try:
        packets = _remove_redundant_dts(container.demux(), stream)
        if not decode_all_frames:
            packets = _skip_non_reference_frames(packets, stream)
        for packet in packets:
            read_byte_count = (packet.pos or 0) + packet.size
            if packet.pts is not None:
                end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                end_time = max(end_time, end - origin)
            if packet.stream is not stream:
                continue
            try:
                decoded_frames = stream.decode(packet)
                is_damaged = any(frame.decode_error_flags for frame in decoded_frames)
            except av.FFmpegError as error:
                check_memory_error(error, DECODER_BYTES)
                # A recording may begin between key frames.
                decoded_frames, is_damaged = [], has_decoded or packet.is_keyframe
            if is_damaged and damage_time is None:
                damage_time = end_time
            has_decoded = has_decoded or bool(decoded_frames)
            yield from decoded_frames
    except (av.FFmpegError, OSError) as error:
        check_memory_error(error)
        # The multipart JPEG demuxer fails on the boundary that follows the last frame.
        has_only_trailer = 0 <= (container.size or 0) - read_byte_count < _MAX_TRAILER_BYTES
        if damage_time is None and not has_only_trailer:
            damage_time = end_time
        with suppress(av.FFmpegError):
            yield from stream.decode(None)  # the frames that the decoder still holds
    if not has_decoded and not stream.codec_context.width:  # FFmpeg resets a rejected frame size
        raise MediaError(f"frames are damaged or over the limit of {MAX_FRAME_PIXELS:,} pixels")
    if _is_truncated(container, stream, end_time):
        raise MediaError(f"the video is truncated at {end_time:.1f} s")
    if damage_time is not None:
        raise MediaError(f"the video is damaged at about {damage_time:.1f} s")


def _is_truncated(container: InputContainer, stream: av.VideoStream, end_time: float) -> bool:
    """Return whether the file is shorter than it declares, which FFmpeg does not report."""
    name, index = container.format.name, stream.index_entries
    if name.startswith("mov") and len(index) and container.size:
        return index[-1].pos + index[-1].size > container.size
    if name == "avi":
        return end_time < float(stream.frames * stream.time_base) - _TOLERANCE_SECONDS
    if container.duration_estimation_method == "stream":
        # Some formats measure the duration from zero instead of the first timestamp.
        end_time += max(_get_start_time(container), 0)
        return end_time < (_get_declared_duration(container) or 0) - _TOLERANCE_SECONDS
    return False


def _get_declared_duration(container: InputContainer) -> float | None:
    if not container.duration or container.duration_estimation_method == "bitrate":
        return None
    return container.duration / av.time_base


def _check_duration(seconds: float, max_seconds: float | None) -> None:
    if max_seconds is not None and seconds > max_seconds:
        raise LimitError(f"the video is longer than the limit of {max_seconds:g} s")


def _skip_non_reference_frames(
    packets: Iterable[av.Packet[Any]], stream: av.VideoStream
) -> Iterator[av.Packet[Any]]:
    """Make the decoder skip each packet of `stream` that is a short non-reference frame."""
    recent_times: deque[float] = deque(maxlen=16)  # in decoding order
    for packet in packets:
        if packet.stream is stream and packet.pts is not None:
            time = float(packet.pts * packet.time_base)
            is_short = any(0 < other - time < _SKIPPABLE_FRAME_SECONDS for other in recent_times)
            stream.codec_context.skip_frame = "NONREF" if is_short else "DEFAULT"
            recent_times.append(time)
        yield packet


def _remove_redundant_dts(
    packets: Iterable[av.Packet[Any]], stream: av.VideoStream
) -> Iterator[av.Packet[Any]]:
    """Make the decoder time H.264 and HEVC frames by pts, once the pts show reordered frames.

    After one pts out of order, as at the splice point of concatenated files, FFmpeg gives each
    later frame the dts of the packet that releases it. That dts is too late if the packets in
    between are not decoded.
    """
    codec = stream.codec_context
    # Only MP4 and Matroska, whose extradata is a record of version 1, store a pts for each frame.
    is_supported = codec.name in ("h264", "hevc") and (codec.extradata or b"").startswith(b"\1")
    previous_pts, is_reordered = -inf, False
    for packet in packets:
        if is_supported and packet.stream is stream and packet.pts is not None:
            is_reordered |= packet.pts < previous_pts
            previous_pts = packet.pts
            if is_reordered:
                packet.dts = None
        yield packet
