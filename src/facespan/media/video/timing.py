"""The frame rate and start timecode of a video, which map playback time to source frames."""

import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from facespan.media.video.container import open_video, select_video_stream

_TIMECODE = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.])(\d{2,3})")
_NTSC_RATES = tuple(Fraction(1000 * nominal, 1001) for nominal in (24, 30, 48, 60, 120))


@dataclass(frozen=True)
class VideoTiming:
    """The properties of a video that an editing timeline refers to.

    `frame_count` is 0 if no duration is declared. `start_frame` is the timecode of the first frame
    as a frame count. `first_frame_time` is positive if the audio starts earlier. `size` is the
    stored width and height.
    """

    rate: Fraction
    frame_count: int
    start_frame: int
    is_drop_frame: bool
    first_frame_time: float
    size: tuple[int, int]
    has_audio: bool

    def convert_to_frame(self, seconds: float) -> int:
        """Convert a playback time to the index of the nearest frame boundary."""
        return max(round((seconds - self.first_frame_time) * self.rate), 0)


def read_video_timing(path: Path) -> VideoTiming:
    """Read the header of a video. Without a timecode it starts at 00:00:00:00, non-drop-frame."""
    with open_video(path) as container:
        stream = select_video_stream(container)
        declared_rate = stream.guessed_rate or stream.average_rate or Fraction(25)
        rate = Fraction(declared_rate.numerator, declared_rate.denominator)
        # Some containers store 30000/1001 as 2997/100.
        rate = next((ntsc for ntsc in _NTSC_RATES if abs(rate / ntsc - 1) < 2e-4), rate)
        tags = (
            value
            for owner in (stream, *container.streams, container)
            for key, value in owner.metadata.items()
            if key.lower() == "timecode"
        )
        start_frame, is_drop_frame = _parse_timecode(next(tags, ""), rate)
        time_base = stream.time_base or 0
        delay = (stream.start_time or 0) * time_base - (container.start_time or 0) / 1e6
        first_frame_time = max(float(delay), 0)
        seconds = (stream.duration or 0) * time_base or (container.duration or 0) / 1e6
        return VideoTiming(
            rate,
            round(seconds * rate),
            start_frame,
            is_drop_frame,
            first_frame_time,
            (stream.codec_context.width, stream.codec_context.height),
            bool(container.streams.audio),
        )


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
