"""Browser-compatible previews: upright, downscaled and without metadata."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from facespan.array_types import RGBImage
from facespan.errors import LimitError, MediaError
from facespan.media.image.color import read_srgb_thumbnail
from facespan.media.image.decoding import encode_jpeg
from facespan.media.image.writer import write_image
from facespan.media.sources.source import Source
from facespan.server.schemas import Preview

PREVIEW_MEDIA_TYPES = {"photo": "image/jpeg", "clip": "video/mp4"}
_MAX_IMAGE_SIDE, _MAX_VIDEO_SIDE = 1920, 960


def write_preview(
    source: Source, output_path: Path, on_progress: Callable[[float], None]
) -> Preview:
    """Write a JPEG preview of an image or an H.264 preview of a video, from a file.

    `on_progress` gets the completed fraction at each frame, and may raise to cancel. If the frame
    size changes, frames are padded to the largest width and height, so that boxes stay aligned.
    """
    assert isinstance(source.content, Path)
    if source.detect_kind() == "image":
        pixels, size = read_srgb_thumbnail(source.content, _MAX_IMAGE_SIDE)
        write_image(output_path, Image.fromarray(pixels), "JPEG", quality=88)
        return Preview("photo", *size)
    return _write_video_preview(source.content, source.max_seconds, output_path, on_progress)


def render_still(
    source: Source, max_side: int, time: float = 0, page: int | None = None
) -> tuple[bytes, tuple[int, int]]:
    """Return an upright JPEG of an image or a frame, and its (width, height) before downscaling.

    `time` is a playback time in seconds, and `page` starts at 1.
    """
    assert isinstance(source.content, Path | bytes)
    if source.detect_kind() == "image":
        pixels, size = read_srgb_thumbnail(source.content, max_side, page)
    else:
        from facespan.media.video.reader import read_frame_at

        image = Image.fromarray(read_frame_at(source.content, time).render_pixels())
        size = image.size
        image.thumbnail((max_side, max_side))
        pixels = np.asarray(image)
    return encode_jpeg(pixels, quality=88), size


class _FrameSizeError(Exception):
    """A frame is larger than the canvas."""


def _write_video_preview(
    path: Path, max_seconds: float | None, output_path: Path, on_progress: Callable[[float], None]
) -> Preview:
    from facespan.media.video.frames import Frame, check_frame_size
    from facespan.media.video.reader import get_video_duration, read_video
    from facespan.media.video.writer import transcode_video

    duration, height, width = get_video_duration(path), 0, 0

    def report_time(timestamp: float) -> None:
        # The container's duration can be missing or wrong.
        if max_seconds and timestamp > max_seconds:
            raise LimitError(f"video duration exceeds the limit of {max_seconds:g} s")
        on_progress(min(timestamp / duration, 1) if duration else 0)

    def pad_frame(pixels: RGBImage, frame: Frame) -> RGBImage:
        nonlocal height, width
        report_time(frame.time)
        if not height:
            height, width = pixels.shape[:2]
        bottom, right = height - pixels.shape[0], width - pixels.shape[1]
        if min(bottom, right) < 0:
            raise _FrameSizeError
        return np.pad(pixels, ((0, bottom), (0, right), (0, 0))) if bottom or right else pixels

    try:
        transcode_video(path, output_path, pad_frame, max_side=_MAX_VIDEO_SIDE)
    except _FrameSizeError:  # rare, so other videos are not decoded twice
        with suppress(MediaError):
            for frame in read_video(path, max_seconds=max_seconds, decode_all_frames=True):
                report_time(frame.time)
                height, width = np.maximum((height, width), frame.pixels.shape[:2]).tolist()
        check_frame_size(width, height)
        transcode_video(path, output_path, pad_frame, max_side=_MAX_VIDEO_SIDE)
    return Preview("clip", width, height)
