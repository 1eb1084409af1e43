"""The frame rate, start timecode and format of a video, to which an edit refers."""

import re
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np

from facespan.media.video.audio import AudioStreamInfo, find_audio_stream
from facespan.media.video.container import open_video, select_video_stream
from facespan.media.video.reader import read_frame_at

_TIMECODE = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.])(\d{2,3})")
_NTSC_RATES = tuple(Fraction(1000 * nominal, 1001) for nominal in (24, 30, 48, 60, 120))
_STANDARD_RATES = *map(Fraction, (24, 25, 30, 48, 50, 60, 100, 120, 240)), *_NTSC_RATES
_RATE_TOLERANCE = 0.02
_MAX_DECLARED_RATIO = 1.3  # to the measured rate; telecine has 1.25
_SAMPLED_PACKET_COUNT, _WINDOW_FRAMES = 300, 8


@dataclass(frozen=True)
class VideoTiming:
    """The properties of a video that an editing timeline refers to.

    `frame_count` is 0 if no duration is declared. `start_frame` is the timecode of the first frame
    as a frame count. `first_frame_time` is positive if the audio starts earlier. `size` is the
    upright width and height, in pixels of `pixel_aspect_ratio`; `display_size` has square pixels.
    """

    rate: Fraction
    frame_count: int
    start_frame: int
    is_drop_frame: bool
    first_frame_time: float
    size: tuple[int, int]
    pixel_aspect_ratio: Fraction
    display_size: tuple[int, int]
    audio: AudioStreamInfo | None

    def convert_to_frame(self, seconds: float) -> int:
        """Convert a playback time to the index of the nearest frame boundary."""
        return max(round((seconds - self.first_frame_time) * self.rate), 0)

    def format_timecode(self, frame: int) -> str:
        """Return the SMPTE timecode of a frame count, which wraps after 24 hours."""
        nominal_rate = round(self.rate)
        if self.is_drop_frame:
            dropped = nominal_rate // 15
            blocks, remainder = divmod(frame, 600 * nominal_rate - 9 * dropped)  # of ten minutes
            minutes = max(remainder - dropped, 0) // (60 * nominal_rate - dropped)
            frame += dropped * (9 * blocks + minutes)
        seconds, frame = divmod(frame, nominal_rate)
        clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}{';' if self.is_drop_frame else ':'}{frame:02}"


def read_video_timing(path: Path) -> VideoTiming:
    """Read the start of a video. Without a timecode it starts at 00:00:00:00, non-drop-frame."""
    frame, rate = read_frame_at(path, 0), read_nominal_rate(path)
    size = frame.decoded_frame.width, frame.decoded_frame.height
    ratio = Fraction(frame.display.pixel_aspect_ratio).limit_denominator(10_000)
    if frame.display.transpose:
        size, ratio = size[::-1], 1 / ratio
    with open_video(path) as container:
        stream = select_video_stream(container)
        tags = (
            value
            for owner in (stream, *container.streams, container)
            for key, value in owner.metadata.items()
            if key.lower() == "timecode"
        )
        start_frame, is_drop_frame = _parse_timecode(next(tags, ""), rate)
        time_base = stream.time_base or 0
        delay = (stream.start_time or 0) * time_base - (container.start_time or 0) / 1e6
        seconds = (stream.duration or 0) * time_base or (container.duration or 0) / 1e6
    return VideoTiming(
        rate,
        round(seconds * rate),
        start_frame,
        is_drop_frame,
        max(float(delay), 0),
        size,
        ratio,
        frame.size,
        find_audio_stream(path),
    )


def read_nominal_rate(source: Path | bytes) -> Fraction:
    """Return the frame rate. For a variable rate, it is the highest that the video sustains."""
    with open_video(source) as container:
        stream = select_video_stream(container)
        declared_rate = float(stream.guessed_rate or stream.average_rate or 25)
        average_rate, time_base = float(stream.average_rate or 0), float(stream.time_base or 0)
        timestamps = [entry.timestamp for entry in stream.index_entries]
        if not 0 < stream.frames <= len(timestamps):  # the index has only key frames
            timestamps = []
            with suppress(av.FFmpegError):
                for packet in islice(container.demux(stream), _SAMPLED_PACKET_COUNT):
                    timestamps += [] if packet.pts is None else [packet.pts]
    rate = Fraction(declared_rate).limit_denominator(1001) or Fraction(1)
    times = np.unique(np.array(timestamps, float)) * time_base
    if time_base and (step := min(_WINDOW_FRAMES, len(times) - 1)) > 0:
        measured_rate = step / float(np.quantile(times[step:] - times[:-step], 0.1))
        # For a variable rate, FFmpeg declares that of the first frames, or a common multiple.
        if not average_rate * (1 - _RATE_TOLERANCE) <= rate <= measured_rate * _MAX_DECLARED_RATIO:
            return _find_standard_rate(measured_rate) or Fraction(max(round(measured_rate), 1))
    return _find_standard_rate(float(rate)) or rate


def _find_standard_rate(rate: float) -> Fraction | None:
    nearest = min(_STANDARD_RATES, key=lambda standard: abs(rate - standard))
    return nearest if abs(rate / nearest - 1) < _RATE_TOLERANCE else None


def _parse_timecode(timecode: str, rate: Fraction) -> tuple[int, bool]:
    """Return the frame count of an SMPTE timecode, and whether it is drop-frame."""
    if not (match := _TIMECODE.fullmatch(timecode.strip())):
        return 0, False
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    minutes += 60 * hours
    nominal_rate = round(rate)
    is_drop_frame = match[4] != ":" and rate in _NTSC_RATES and nominal_rate % 30 == 0
    # Drop-frame skips two labels per 30 frames per second in each minute but every tenth.
    dropped = nominal_rate // 15 * (minutes - minutes // 10) if is_drop_frame else 0
    return (60 * minutes + seconds) * nominal_rate + frames - dropped, is_drop_frame
