"""The best frame of each track, as a JPEG file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

from PIL import Image

from facespan.array_types import RGBImage
from facespan.atomic_write import translate_write_errors
from facespan.errors import MediaError
from facespan.extraction.extractor import ExtractionResult
from facespan.media.image.writer import write_image
from facespan.media.sources.source import Source
from facespan.templates import FaceTemplate

_MAX_STEM_LENGTH = 50  # characters of up to 4 bytes; file systems allow 255 bytes


class SnapshotWriter:
    """Write the frame to which the `time` and `box` of each track refer.

    A track of a video becomes ``<name>-<digest>-track-<n>.jpg``, and a live track becomes
    ``<timestamp>-source-<index>-track-<n>.jpg``, so only a snapshot of the same track is replaced.
    """

    def __init__(self, output_directory: str | os.PathLike[str]) -> None:
        self._output_directory = Path(output_directory)
        with translate_write_errors(self._output_directory):
            self._output_directory.mkdir(parents=True, exist_ok=True)

    def write_snapshots(self, result: ExtractionResult, templates: Sequence[FaceTemplate]) -> None:
        """Write one file for each track. A file is decoded again; live tracks need a `snapshot`."""
        source, tracks = result.source, [template for template in templates if template.track]
        if source.is_live:
            for track in tracks:
                assert track.snapshot is not None and track.wall_time is not None
                start = datetime.fromtimestamp(track.wall_time).strftime("%Y%m%dT%H%M%S.%f")[:-3]
                self._write_frame(f"{start}-source-{source.index}", track, track.snapshot)
        elif tracks:
            stem = Path(source.file or "input").stem[:_MAX_STEM_LENGTH]
            digest = (result.digest or source.compute_digest()).hex()[:8]
            for track, pixels in _read_best_frames(source, tracks):
                self._write_frame(f"{stem}-{digest}", track, pixels)

    def _write_frame(self, prefix: str, track: FaceTemplate, pixels: RGBImage) -> None:
        target = self._output_directory / f"{prefix}-track-{track.track}.jpg"
        write_image(target, Image.fromarray(pixels), "JPEG", quality=92)


def _read_best_frames(
    source: Source, tracks: Sequence[FaceTemplate]
) -> Iterator[tuple[FaceTemplate, RGBImage]]:
    from facespan.media.video.reader import read_video

    assert isinstance(source.content, Path | bytes)
    pending = sorted(tracks, key=lambda track: track.observations[0].time or 0, reverse=True)
    # The analysis has reported any damage.
    with suppress(MediaError), closing(read_video(source.content)) as frames:
        while pending and (frame := next(frames, None)):
            while pending and (pending[-1].observations[0].time or 0) < frame.end_time:
                yield pending.pop(), frame.render_pixels()
