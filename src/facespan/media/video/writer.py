"""Transcoding to H.264 and AAC in MP4, which all browsers play."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from facespan.array_types import RGBImage
from facespan.atomic_write import stage_file
from facespan.errors import MediaError
from facespan.media.video.container import open_video
from facespan.media.video.frames import Frame
from facespan.media.video.reader import PlaybackClock, read_video

DrawCallback = Callable[[RGBImage, float], RGBImage]

_TICKS_PER_SECOND = 90_000
_MAX_FRAME_TICKS = 2**31 - 2
_SAMPLE_RATE = 48_000
_MAX_H264_SIDE = 16_384


def transcode_video(
    source: Path | bytes,
    target: Path,
    draw: DrawCallback | None = None,
    *,
    max_side: int | None = None,
) -> None:
    """Atomically write an upright H.264 and AAC copy, with its timing and without metadata.

    `draw` receives each full-size frame, which it may modify, and its time. The copy has the size
    of the first frame, limited to `max_side`; other aspect ratios are letterboxed. The decodable
    part of a damaged video is written.
    """
    with (
        closing(read_video(source, decode_all_frames=True)) as frames,
        open_video(source) as input_container,
    ):
        decodable_frames = chain([next(frames)], _read_until_error(frames))
        try:
            with (
                stage_file(target) as temporary_file,
                av.open(temporary_file, "w", "mp4", options={"movflags": "+faststart"}) as output,
            ):
                _write_streams(output, decodable_frames, input_container, draw, max_side)
        except (av.FFmpegError, OSError) as error:
            raise MediaError(f"the video cannot be written: {error.strerror}") from None


def _read_until_error(frames: Iterator[Frame]) -> Iterator[Frame]:
    with suppress(MediaError):
        for frame in frames:
            _ = frame.pixels  # the conversion can also fail
            yield frame


def _write_streams(
    output: OutputContainer,
    frames: Iterator[Frame],
    input_container: InputContainer,
    draw: DrawCallback | None,
    max_side: int | None,
) -> None:
    drawn_frames = (
        (frame, draw(np.require(frame.pixels, None, "W"), frame.time) if draw else frame.pixels)
        for frame in frames
    )
    first_frame, first_pixels = next(drawn_frames)
    video = _VideoEncoder(output, first_pixels, max_side)
    audio = _AudioEncoder(output, input_container)
    for frame, pixels in chain([(first_frame, first_pixels)], drawn_frames):
        video.write_frame(pixels, frame.time, frame.end_time)
        audio.write_until(frame.end_time)
    video.flush_packets()
    audio.flush_packets()


class _VideoEncoder:
    def __init__(
        self, output: OutputContainer, first_frame: RGBImage, max_side: int | None
    ) -> None:
        height, width = first_frame.shape[:2]
        scale = min((max_side or _MAX_H264_SIDE) / max(width, height), 1)
        self._size = max(round(width * scale), 2), max(round(height * scale), 2)
        self._output = output
        # Without B-frames, packets are in presentation order and variable timing stays exact.
        options = {"preset": "veryfast", "crf": "21", "bf": "0"}
        self._stream = output.add_stream("libx264", options=options)
        codec = self._stream.codec_context
        codec.width, codec.height = (side // 2 * 2 for side in self._size)  # 4:2:0 needs even sizes
        codec.pix_fmt, codec.thread_type = "yuv420p", "AUTO"
        codec.time_base = self._stream.time_base = Fraction(1, _TICKS_PER_SECOND)
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        self._reformat = VideoReformatter().reformat
        self._durations_by_pts: dict[int | None, int] = {}
        self._pts = -1

    def write_frame(self, pixels: RGBImage, time: float, end_time: float) -> None:
        codec = self._stream.codec_context
        if pixels.shape[1::-1] != self._size:
            pixels = _letterbox_pixels(pixels, *self._size)
        video_frame = self._reformat(
            av.VideoFrame.from_ndarray(pixels[: codec.height, : codec.width], "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        # A damaged timestamp can exceed the longest sample duration of MP4.
        pts = min(round(time * _TICKS_PER_SECOND), self._pts + _MAX_FRAME_TICKS)
        self._pts = max(pts, self._pts + 1)
        video_frame.pts, video_frame.time_base = self._pts, codec.time_base
        duration = round((end_time - time) * _TICKS_PER_SECOND)
        self._durations_by_pts[self._pts] = min(max(duration, 1), _MAX_FRAME_TICKS)
        self._encode_and_mux(video_frame)

    def flush_packets(self) -> None:
        self._encode_and_mux(None)

    def _encode_and_mux(self, video_frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(video_frame):
            packet.duration = self._durations_by_pts.pop(packet.pts)
            self._output.mux(packet)


def _letterbox_pixels(pixels: RGBImage, width: int, height: int) -> RGBImage:
    """Scale `pixels` uniformly to fit the given size, centered on black."""
    scale = min(width / pixels.shape[1], height / pixels.shape[0])
    # A remainder of 1 pixel is a rounding error.
    x = max(width - round(pixels.shape[1] * scale), 0) // 2
    y = max(height - round(pixels.shape[0] * scale), 0) // 2
    inner_size = max(width - 2 * x, 1), max(height - 2 * y, 1)
    canvas = np.zeros((height, width, 3), np.uint8)
    canvas[y : y + inner_size[1], x : x + inner_size[0]] = cv2.resize(
        pixels, inner_size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    )
    return canvas


class _AudioEncoder:
    """Encode audio interleaved with the video, so that the muxer buffers neither."""

    def __init__(self, output: OutputContainer, input_container: InputContainer) -> None:
        self._output = output
        self._packets: Iterator[av.Packet[av.AudioStream]] = iter(())
        source = input_container.streams.best("audio")
        if isinstance(source, av.AudioStream) and source.codec_context:
            layout = "mono" if source.codec_context.channels == 1 else "stereo"
            target = output.add_stream("aac", _SAMPLE_RATE, layout=layout)
            self._packets = _transcode_audio(input_container, source, target)
        self._written_seconds = 0.0

    def write_until(self, time: float) -> None:
        while self._written_seconds < time and (packet := self._read_packet()) is not None:
            self._written_seconds = (packet.pts or 0) / _SAMPLE_RATE
            self._output.mux(packet)

    def flush_packets(self) -> None:
        self.write_until(float("inf"))

    def _read_packet(self) -> av.Packet[av.AudioStream] | None:
        with suppress(Exception):  # audio that cannot be converted ends, and the video continues
            return next(self._packets, None)
        return None


def _transcode_audio(
    input_container: InputContainer, source: av.AudioStream, target: av.AudioStream
) -> Iterator[av.Packet[av.AudioStream]]:
    clock, sample_count = PlaybackClock(input_container), 0
    current_format, resampler = None, av.AudioResampler()
    for audio_frame in _decode_audio(input_container, source):
        # The channel layout and the sample rate can change within a broadcast stream.
        frame_format = audio_frame.format.name, audio_frame.layout.name, audio_frame.sample_rate
        if frame_format != current_format:
            current_format = frame_format
            resampler = av.AudioResampler("fltp", target.codec_context.layout, _SAMPLE_RATE)
        expected_time = sample_count / _SAMPLE_RATE
        time = (
            expected_time
            if audio_frame.time is None
            else clock.convert_timestamp(audio_frame.time, expected_time, expected_time)
        )
        start_sample = round(time * _SAMPLE_RATE)
        if start_sample - sample_count > _SAMPLE_RATE // 20:
            sample_count = start_sample  # keeps audio synchronized after a late start or a gap
        audio_frame.pts = None
        for resampled in resampler.resample(audio_frame):
            resampled.pts, resampled.time_base = sample_count, Fraction(1, _SAMPLE_RATE)
            sample_count += resampled.samples
            yield from target.encode(resampled)
    yield from target.encode(None)


def _decode_audio(
    input_container: InputContainer, source: av.AudioStream
) -> Iterator[av.AudioFrame]:
    """Yield the decodable audio frames, skipping damaged packets."""
    with suppress(av.FFmpegError):
        for packet in input_container.demux(source):
            with suppress(av.FFmpegError):
                yield from source.decode(packet)
