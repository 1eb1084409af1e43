"""Rendering of masks into a copy of an image or a video. It runs no network."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import cv2
from PIL import Image, TiffImagePlugin

from facespan.array_types import RGBImage
from facespan.atomic_write import atomic_write, create_parent_directory
from facespan.errors import DataError, MediaError
from facespan.media.image.color import list_srgb_pages
from facespan.media.image.writer import write_image
from facespan.media.sources.source import Source
from facespan.records import Box
from facespan.redaction.masks import ROUNDING_SECONDS, FileMasks, Mask, get_frame_limit
from facespan.redaction.output_paths import IMAGE_FORMATS_BY_SUFFIX
from facespan.redaction.records import ReviewItem

Style = Literal["blur", "pixelate", "solid"]

# The number of cells per side, each of which is reduced to its mean color, and their upsampling.
_GRIDS = {"blur": (3, cv2.INTER_CUBIC), "pixelate": (4, cv2.INTER_NEAREST)}
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 92},
    "WEBP": {"quality": 92},
    "PNG": {"compress_level": 3},
    "TIFF": {"compression": "tiff_adobe_deflate"},
}
_MAX_OVERRUN_SECONDS = 0.5  # a player's duration can exceed that of the frames


def render_source(
    source: Source,
    entry: FileMasks,
    target: Path,
    style: Style = "blur",
    progress: Callable[[float], None] = lambda _: None,
) -> list[ReviewItem]:
    """Atomically write a copy of `source` with its hidden masks filled; return what to check.

    `progress` receives the completed fraction of a video. Masks that do not fit `source` raise
    `DataError`, because the face that they were meant for would be published.
    """
    _check_digest(source, entry)
    if source.detect_kind() == "video":
        return _render_video(source, entry, target, style, progress)
    _render_image(source, [mask for mask in entry.masks if mask.hidden], target, style)
    return []


def fill_boxes(pixels: RGBImage, boxes: Iterable[Box], style: Style) -> RGBImage:
    """Mask `boxes` in place, and return `pixels`. No filter can restore what a style discards."""
    for x, y, width, height in boxes:
        region = pixels[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]
        if style == "solid":
            region[:] = 0
        elif region.size:
            cell_count, interpolation = _GRIDS[style]
            cells = cv2.resize(region, (cell_count, cell_count), interpolation=cv2.INTER_AREA)
            region[:] = cv2.resize(cells, region.shape[1::-1], interpolation=interpolation)
    return pixels


class MaskTimeline:
    """The boxes of the hidden masks of a video, for frames in the order of time."""

    def __init__(self, masks: Sequence[Mask]) -> None:
        hidden = [mask for mask in masks if mask.hidden]
        for mask in hidden:
            if any(keyframe.time is None for keyframe in mask.keyframes):
                raise DataError(f"{_describe_mask(mask)} needs a time in every keyframe")
        self._pending = sorted(hidden, key=lambda mask: -_get_time(mask, 0))
        self._active: list[Mask] = []
        self._end = 0.0

    def list_boxes(self, start: float, end: float, size: tuple[int, int]) -> list[Box]:
        """Return the boxes in the frame of `size` that is shown from `start` to `end` seconds."""
        self._end = end
        self._active = [m for m in self._active if _get_time(m, -1) >= start - ROUNDING_SECONDS]
        while self._pending and _get_time(self._pending[-1], 0) < get_frame_limit(start, end):
            self._active.append(self._pending.pop())
        # A mask that ends before the first frame starts belongs to that frame.
        pairs = ((m, m.get_box(start, end) or m.keyframes[-1].box) for m in self._active)
        return [_check_box(mask, box, size) for mask, box in pairs]

    def check_end(self) -> None:
        """Refuse a mask that starts after the last frame, or is still moving long after it."""
        limit = self._end + _MAX_OVERRUN_SECONDS
        for mask in (*self._pending, *self._active):
            last_box = mask.keyframes[-1].box
            if mask in self._pending or mask.get_box(limit, limit) not in (None, last_box):
                raise DataError(
                    f"{_describe_mask(mask)} has a keyframe at {_get_time(mask, -1):g} s, but the"
                    f" video ends at {self._end:.3f} s"
                )


def _render_image(source: Source, masks: Sequence[Mask], target: Path, style: Style) -> None:
    assert not isinstance(source.content, str)
    pages = list_srgb_pages(source.content)
    for mask in masks:
        if (mask.page or 1) > len(pages) or (mask.page is None and len(pages) > 1):
            raise DataError(f"{_describe_mask(mask)} needs a page from 1 to {len(pages)}")

    def iterate_masked_pages() -> Iterator[Image.Image]:
        for number, decode_page in enumerate(pages, 1):
            pixels = decode_page().copy()
            boxes = [
                _check_box(mask, keyframe.box, pixels.shape[1::-1])
                for mask in masks
                if (mask.page or 1) == number
                for keyframe in mask.keyframes
            ]
            yield Image.fromarray(fill_boxes(pixels, boxes, style))

    image_format = IMAGE_FORMATS_BY_SUFFIX[target.suffix.lower()]
    options = _ENCODER_OPTIONS.get(image_format, {})
    if len(pages) == 1:
        (image,) = iterate_masked_pages()
        create_parent_directory(target)
        try:
            write_image(target, image, image_format, **options)
        except (OSError, ValueError) as error:  # such as a side that is too long for the format
            raise MediaError(f"the image cannot be encoded as {image_format}: {error}") from None
    elif image_format == "TIFF":
        create_parent_directory(target)
        with (
            atomic_write(target) as temporary_path,
            TiffImagePlugin.AppendingTiffWriter(temporary_path, new=True) as writer,
        ):
            for image in iterate_masked_pages():
                image.save(writer, "TIFF", **options)  # type: ignore[arg-type,unused-ignore]
                writer.newFrame()
    else:
        raise MediaError(f"a TIFF file of {len(pages)} pages must have the suffix .tif")


def _render_video(
    source: Source, entry: FileMasks, target: Path, style: Style, progress: Callable[[float], None]
) -> list[ReviewItem]:
    from facespan.media.video.frames import Frame
    from facespan.media.video.reader import get_video_duration
    from facespan.media.video.writer import transcode_video

    assert isinstance(source.content, Path | bytes)
    timeline, duration = MaskTimeline(entry.masks), get_video_duration(source.content)

    def draw_frame(pixels: RGBImage, frame: Frame) -> RGBImage:
        progress(min(frame.time / duration, 1) if duration else 0)
        boxes = timeline.list_boxes(frame.time, frame.end_time, pixels.shape[1::-1])
        # The decoder can still predict later frames from the buffer of an RGB frame.
        return fill_boxes(pixels.copy(), boxes, style) if boxes else pixels

    create_parent_directory(target)
    with atomic_write(target) as temporary_path:
        reason_codes = transcode_video(source.content, temporary_path, draw_frame, strict=True)
        timeline.check_end()
        _check_digest(source, entry)  # a recording can grow while it is read
    return [*map(ReviewItem, reason_codes)]


def _check_digest(source: Source, entry: FileMasks) -> None:
    if entry.sha256 and entry.sha256.lower() != source.compute_digest().hex():
        raise DataError("the sha256 differs: the file changed after its masks were found")


def _check_box(mask: Mask, box: Box, size: tuple[int, int]) -> Box:
    if not box.overlap(Box(0, 0, *size)):
        raise DataError(
            f"{_describe_mask(mask)} has the box {[*box]}, which is outside the picture of"
            f" {size[0]}x{size[1]} pixels"
        )
    return box


def _get_time(mask: Mask, index: int) -> float:
    return mask.keyframes[index].time or 0


def _describe_mask(mask: Mask) -> str:
    first_box = [*mask.keyframes[0].box]
    return f"the mask that starts with {first_box}" if mask.id is None else f"mask {mask.id}"
