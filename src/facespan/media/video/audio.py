"""Selection of an audio stream, and its decoding to samples that follow the playback clock."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from math import inf
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from facespan.media.video.container import open_video, select_video_stream
from facespan.media.video.reader import PlaybackClock, seek_container

SAMPLE_RATE = 48_000
AudioChunk = tuple[int, NDArray[np.float32]]
"""The playback time in samples, and samples of shape (channels, count)."""

_PROBE_PACKET_COUNT = 20
_PREROLL_SECONDS = 0.5  # covers the decoder's delay and the interleaving of the streams
_MAX_STEP_SECONDS = 0.5  # the resampler would allocate the silence of a longer gap at once
# Drift is corrected by stretching, and larger errors by padding or trimming. Times are in seconds.
_RESAMPLER_OPTIONS = {"min_comp": "0.01", "min_hard_comp": "0.05", "max_soft_comp": "0.025"}


class AudioStreamInfo(NamedTuple):
    """The index of an audio stream in its container, and its format."""

    stream_index: int
    channel_count: int
    sample_rate: int


def find_audio_stream(source: Path | bytes) -> AudioStreamInfo | None:
    """Return the default audio stream, or else the first one that can be decoded."""
    with open_video(source, header_only=True) as container:
        best = container.streams.best("audio")
        indices = [s.index for s in sorted(container.streams.audio, key=lambda s: s is not best)]
    return next(filter(None, (_probe_stream(source, index) for index in indices)), None)


def _probe_stream(source: Path | bytes, index: int) -> AudioStreamInfo | None:
    frames: list[av.AudioFrame] = []
    error_count = 0
    with open_video(source) as container, suppress(av.FFmpegError):
        stream = container.streams[index]
        if isinstance(stream, av.AudioStream) and stream.codec_context:
            for packet in islice(container.demux(stream), _PROBE_PACKET_COUNT):
                try:
                    frames += stream.decode(packet)
                except av.FFmpegError:
                    error_count += 1
    if len(frames) <= error_count:
        return None
    return AudioStreamInfo(index, frames[0].layout.nb_channels, frames[0].sample_rate)


class AudioReader:
    """Decode the audio of a video. `has_lost_audio` is set if any of it cannot be decoded."""

    def __init__(self, source: Path | bytes) -> None:
        self._source = source
        self.stream = find_audio_stream(source)
        with open_video(source, header_only=True) as container:
            self.has_lost_audio = bool(container.streams.audio) and not self.stream

    def read_chunks(self, layout: str, start: float = 0) -> Generator[AudioChunk, None, None]:
        """Yield the audio from about `start` seconds. Chunks can overlap or leave gaps."""
        if not self.stream:
            return
        with open_video(self._source) as container:
            try:
                frames = self._decode_frames(container, self.stream.stream_index, start)
                for frame in _resample_frames(frames, layout):
                    yield frame.pts or 0, np.asarray(frame.to_ndarray(), np.float32)
            except (av.FFmpegError, OSError, ValueError):  # the video continues without audio
                self.has_lost_audio = True

    def _decode_frames(
        self, container: InputContainer, index: int, start: float
    ) -> Iterator[tuple[float, av.AudioFrame]]:
        """Yield frames with their playback times. The video defines the clock's discontinuities."""
        video, audio = select_video_stream(container), container.streams[index]
        assert isinstance(audio, av.AudioStream)
        clock, video_time, video_end_time = PlaybackClock(container), 0.0, 0.0
        start -= _PREROLL_SECONDS
        seek_container(container, start)
        time, has_decoded = 0.0, False
        for packet in container.demux(video, audio):
            if packet.stream is video:
                if packet.dts is not None:
                    timestamp = float(packet.dts * packet.time_base)
                    video_time = clock.convert_timestamp(timestamp, video_time, video_end_time)
                    video_end_time = video_time + float((packet.duration or 0) * packet.time_base)
                continue
            timestamp = inf if packet.pts is None else float(packet.pts * packet.time_base)
            if timestamp < clock.origin + start:
                continue
            try:
                frames = audio.decode(packet)  # type: ignore[arg-type,unused-ignore]
            except av.FFmpegError:
                self.has_lost_audio |= has_decoded  # a recording can start within a frame
                continue
            for frame in frames:
                time = time if frame.time is None else frame.time - clock.origin
                # After a discontinuity, some audio can precede the first video packet.
                if time <= video_end_time + clock.max_step:
                    yield time, frame
                time, has_decoded = time + frame.samples / frame.sample_rate, True


def _resample_frames(
    frames: Iterator[tuple[float, av.AudioFrame]], layout: str
) -> Iterator[av.AudioFrame]:
    """Convert frames to `layout` and `SAMPLE_RATE`, with a `pts` in samples of playback time."""
    resampler, previous_format, end_time = None, None, 0.0
    for time, frame in frames:
        # The channel layout and the sample rate can change within a broadcast stream.
        frame_format = frame.format.name, frame.layout.name, frame.sample_rate
        is_continuous = frame_format == previous_format and abs(time - end_time) < _MAX_STEP_SECONDS
        if not (resampler and is_continuous):
            yield from resampler.resample(None) if resampler else ()
            resampler = av.AudioResampler("fltp", layout, SAMPLE_RATE, options=_RESAMPLER_OPTIONS)
        previous_format, end_time = frame_format, time + frame.samples / frame.sample_rate
        frame.time_base = Fraction(1, SAMPLE_RATE)
        frame.pts = round(time * SAMPLE_RATE)
        yield from resampler.resample(frame)
    yield from resampler.resample(None) if resampler else ()
