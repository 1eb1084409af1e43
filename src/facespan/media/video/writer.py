"""Transcoding to H.264 and AAC in MP4, which all browsers play."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter
from numpy.typing import NDArray

from facespan.array_types import RGBImage
from facespan.atomic_write import stage_file
from facespan.errors import MediaError
from facespan.media.video.audio import SAMPLE_RATE, AudioChunk, AudioReader
from facespan.media.video.container import open_video
from facespan.media.video.frames import Frame
from facespan.media.video.reader import read_video
from facespan.media.video.timing import read_nominal_rate

DrawCallback = Callable[[RGBImage, Frame], RGBImage]

_MIN_TICKS_PER_SECOND = 90_000
_MAX_FRAME_TICKS = 2**31 - 2
_MAX_H264_SIDE = 16_384
_MAX_SILENCE_SAMPLES = 600 * SAMPLE_RATE  # a damaged timestamp can leave a gap of years


def transcode_video(
    source: Path | bytes,
    target: Path,
    draw: DrawCallback | None = None,
    *,
    max_side: int | None = None,
    strict: bool = False,
) -> list[str]:
    """Atomically write an upright H.264 and AAC copy, with its timing and without metadata.

    `draw` receives the full-size pixels, which it may modify, and the frame. The copy has the size
    of the first frame, limited to `max_side`; other aspect ratios are letterboxed. The decodable
    part of a damaged video is written, unless `strict`, which raises `MediaError`. Return the
    reason codes of what the copy lacks: `audio_lost` and `streams_dropped`.
    """
    with closing(read_video(source, decode_all_frames=True)) as frames:
        drawn_frames = (
            (frame, draw(np.require(pixels, None, "W"), frame) if draw else pixels)
            for frame, pixels in _render_frames(frames, strict)
        )
        frame, pixels = next(drawn_frames)
        rate, reader = read_nominal_rate(source), AudioReader(source)
        channel_count = reader.stream.channel_count if reader.stream else 0
        with create_mp4(target) as output:
            video = VideoEncoder(output, pixels.shape[1::-1], rate, max_side)
            audio = AudioEncoder(output, channel_count)
            with audio.select_source(reader):
                video.write_frame(pixels, frame.time, frame.end_time)
                for frame, pixels in drawn_frames:
                    audio.write_until(frame.time)
                    video.write_frame(pixels, frame.time, frame.end_time)
                audio.write_remainder()
            video.flush_packets()
            audio.flush_packets()
    with open_video(source, header_only=True) as container:
        has_other_streams = len(container.streams) > 1 + bool(container.streams.audio)
    return ["audio_lost"] * reader.has_lost_audio + ["streams_dropped"] * has_other_streams


@contextmanager
def create_mp4(target: Path) -> Iterator[OutputContainer]:
    """Open a container that atomically replaces `target`; raise `MediaError` if writing fails."""
    try:
        with (
            stage_file(target) as temporary_file,
            av.open(temporary_file, "w", "mp4", options={"movflags": "+faststart"}) as output,
        ):
            yield output
    except (av.FFmpegError, OSError) as error:
        raise MediaError(f"the video cannot be written: {error.strerror}") from None


def _render_frames(frames: Iterator[Frame], strict: bool) -> Iterator[tuple[Frame, RGBImage]]:
    """Yield frames with their pixels. An error after the first frame is raised only if `strict`."""
    yield (frame := next(frames)), frame.render_pixels()
    with nullcontext() if strict else suppress(MediaError):
        for frame in frames:
            yield frame, frame.render_pixels()


class VideoEncoder:
    """Encode frames as H.264. `rate` determines the level, and each frame has its own timing."""

    def __init__(
        self,
        output: OutputContainer,
        size: tuple[int, ...],
        rate: Fraction,
        max_side: int | None = None,
    ) -> None:
        width, height = size
        scale = min((max_side or _MAX_H264_SIDE) / max(width, height), 1)
        self._size = max(round(width * scale), 2), max(round(height * scale), 2)
        self._output = output
        # A frame at `rate` lasts a whole number of ticks.
        self._tick_rate = rate.numerator * math.ceil(_MIN_TICKS_PER_SECOND / rate.numerator)
        # Without B-frames, packets are in presentation order and variable timing stays exact.
        options = {"preset": "veryfast", "crf": "21", "bf": "0"}
        self._stream = output.add_stream("libx264", rate, options=options)
        codec = self._stream.codec_context
        codec.width, codec.height = (side // 2 * 2 for side in self._size)  # 4:2:0 needs even sizes
        codec.pix_fmt, codec.thread_type = "yuv420p", "AUTO"
        codec.time_base = self._stream.time_base = Fraction(1, self._tick_rate)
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
        pts = min(round(time * self._tick_rate), self._pts + _MAX_FRAME_TICKS)
        self._pts = max(pts, self._pts + 1)
        video_frame.pts, video_frame.time_base = self._pts, codec.time_base
        duration = round((end_time - time) * self._tick_rate)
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


class AudioEncoder:
    """Encode gapless mono or stereo AAC. With a `channel_count` of 0, no stream is written.

    Calls to `write_until` interleave it with the video, so that the muxer buffers neither.
    """

    def __init__(self, output: OutputContainer, channel_count: int) -> None:
        self._output, self._channel_count = output, min(channel_count, 2)
        self._layout = "mono" if channel_count == 1 else "stereo"
        self._stream = (
            output.add_stream("aac", SAMPLE_RATE, layout=self._layout) if channel_count else None
        )
        self._chunks: Generator[AudioChunk, None, None]
        self._chunk: AudioChunk | None = None
        self._position = self._offset = 0  # in samples; the offset is from source to output

    @contextmanager
    def select_source(self, reader: AudioReader, start: float = 0) -> Iterator[None]:
        """Continue with the audio of `reader` from `start` seconds, within the context."""
        self._offset = self._position - round(start * SAMPLE_RATE)
        with closing(reader.read_chunks(self._layout, start)) as self._chunks:
            self._chunk = next(self._chunks, None)
            yield

    def write_until(self, time: float) -> None:
        """Write up to `time` of the output. Overlaps are dropped, and gaps become silence."""
        stop = round(time * SAMPLE_RATE)
        while self._stream and self._position < stop:
            start = min(self._chunk[0] + self._offset, stop) if self._chunk else stop
            if start - self._position > _MAX_SILENCE_SAMPLES:
                self._position = start
            elif start > self._position:
                count = min(start - self._position, SAMPLE_RATE)
                self._encode_samples(np.zeros((self._channel_count, count), np.float32))
            elif self._chunk and self._position - start < self._chunk[1].shape[1]:
                self._encode_samples(self._chunk[1][:, self._position - start : stop - start])
            else:
                self._chunk = next(self._chunks, None)

    def write_remainder(self) -> None:
        """Write the rest of the source, which can outlast the video."""
        while self._chunk:
            start, samples = self._chunk
            self.write_until((self._offset + start + samples.shape[1]) / SAMPLE_RATE)
            self._chunk = next(self._chunks, None)

    def flush_packets(self) -> None:
        if self._stream:
            self._output.mux(self._stream.encode(None))

    def _encode_samples(self, samples: NDArray[np.float32]) -> None:
        assert self._stream
        # The encoder rejects the non-finite samples that damaged audio can decode to.
        samples = np.ascontiguousarray(np.nan_to_num(samples).clip(-1, 1))
        frame = av.AudioFrame.from_ndarray(samples, "fltp", self._layout)
        frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
        frame.pts = self._position
        self._position += frame.samples
        self._output.mux(self._stream.encode(frame))
