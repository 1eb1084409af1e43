"""A playable video of the appearances of people, back to back."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from facespan.array_types import RGBImage
from facespan.batching import group_values
from facespan.errors import MediaError, UsageError
from facespan.media.video.audio import AudioReader
from facespan.media.video.reader import VideoCursor
from facespan.media.video.timing import read_video_timing
from facespan.media.video.writer import AudioEncoder, VideoEncoder, create_mp4
from facespan.output.appearances import Appearance, merge_appearances
from facespan.output.clips import list_clips, prefix_media_errors
from facespan.output.file_identity import get_file_id
from facespan.records import Sighting

_MAX_RATE = Fraction(60)


@dataclass(frozen=True)
class ReelResult:
    """The outcome of `write_reel`.

    Attributes
    ----------
    clip_count : int
        The number of clips.
    duration : float
        The length of the reel in seconds.
    files_with_lost_audio : tuple of str
        The videos with audio that cannot be decoded, which is silent in the reel.
    """

    clip_count: int
    duration: float
    files_with_lost_audio: tuple[str, ...] = ()


def write_reel(
    sightings: Iterable[Sighting],
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    progress: Callable[[float, int], None] | None = None,
) -> ReelResult:
    """Write the appearances of named people, with their audio, as one H.264 and AAC MP4 file.

    The reel has the upright frame size with the most screen time, into which other sizes are
    letterboxed, and the highest frame rate of its videos, up to 60.

    Parameters
    ----------
    sightings : iterable of Sighting
        The results to include. Videos follow each other in this order. An interval in which
        several of the people appear is included once. Photos and unknown faces are ignored.
    output : str or path-like
        The file to write. Its directory must exist.
    overwrite : bool, default False
        Whether `output` may replace an existing file. It never replaces a file of `sightings`.
    progress : callable, optional
        Called with the completed and the total number of clips.

    Returns
    -------
    ReelResult

    Raises
    ------
    UsageError
        If `output` may not be replaced, or a video was in memory.
    DataError
        If no named person appears in a video.
    MediaError
        If a video cannot be read or the reel cannot be written. `output` is then unchanged.
    """
    rows, target = list(sightings), Path(output)
    if target_id := get_file_id(target):
        if target_id in (get_file_id(Path(file)) for file in {row.file for row in rows} if file):
            raise UsageError(f"output {target} is one of the inputs")
        if not overwrite:
            raise UsageError(f"{target} exists; pass overwrite=True to replace it")
    clips = merge_appearances(clip._replace(name="") for clip in list_clips(rows))
    clips_by_file = group_values((clip.file or "", clip) for clip in clips)
    timings, seconds_by_size = [], Counter[tuple[int, int]]()
    for file, file_clips in clips_by_file.items():
        with prefix_media_errors(file):
            timings.append(timing := read_video_timing(Path(file)))
        seconds_by_size[timing.display_size] += round(sum(c.end - c.start for c in file_clips))
    rate = min(max(timing.rate for timing in timings), _MAX_RATE)
    channel_count = max(timing.audio.channel_count if timing.audio else 0 for timing in timings)

    frame_count, clip_count, files_with_lost_audio = 0, 0, []
    with create_mp4(target) as container:
        video = VideoEncoder(container, seconds_by_size.most_common(1)[0][0], rate)
        audio = AudioEncoder(container, channel_count)
        for file, file_clips in clips_by_file.items():
            with prefix_media_errors(file), closing(VideoCursor(Path(file))) as cursor:
                reader = AudioReader(Path(file))
                for clip in file_clips:
                    with audio.select_source(reader, clip.start):
                        for pixels in _sample_frames(cursor, clip, rate):
                            start, end = float(frame_count / rate), float((frame_count + 1) / rate)
                            video.write_frame(pixels, start, end)
                            audio.write_until(end)
                            frame_count += 1
                    clip_count += 1
                    if progress:
                        progress(clip_count, len(clips))
            files_with_lost_audio += [file] * reader.has_lost_audio
        video.flush_packets()
        audio.flush_packets()
    return ReelResult(clip_count, float(frame_count / rate), tuple(files_with_lost_audio))


def _sample_frames(cursor: VideoCursor, clip: Appearance, rate: Fraction) -> Iterator[RGBImage]:
    """Yield the picture at the middle of each output frame, which rounding cannot misplace."""
    count = max(round((clip.end - clip.start) * rate), 1)
    step = min(float(1 / rate), (clip.end - clip.start) / count)
    for index in range(count):
        frame = cursor.read_frame(time := clip.start + (index + 0.5) * step)
        if frame.end_time <= clip.start:
            raise MediaError(f"the video ends before the appearance at {clip.start:.1f} s")
        if index and frame.end_time <= time:
            return
        yield frame.render_pixels()
