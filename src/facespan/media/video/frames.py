"""Decoded video frames, converted lazily to upright RGB pixels."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import av
import av.filter
import cv2
import numpy as np

from facespan.array_types import RGBImage
from facespan.errors import FacespanError, LimitError, MediaError
from facespan.media.limits import DECODER_BYTES
from facespan.media.video.color import ColorConversion, reformatters
from facespan.memory_errors import check_memory_error

MAX_FRAME_PIXELS = 70_000_000  # twice 8K; below the image limit, since many frames are buffered
PREVIEW_SIZE = 192, 108
_THUMBNAIL_SIZE = 32, 32
_INTERLACED_ORDERS = 2, 3, 4, 5  # AVFieldOrder, other than unknown and progressive


@dataclass(frozen=True)
class DisplayTransform:
    """The transform from the stored frames of a stream to their displayed form.

    `transpose` is applied first. `mirror` is horizontal, and `flip` is vertical.
    """

    pixel_aspect_ratio: float = 1.0
    transpose: bool = False
    mirror: bool = False
    flip: bool = False
    is_interlaced: bool = False
    color: ColorConversion = field(default_factory=ColorConversion)

    @classmethod
    def from_display_matrix(cls, decoded_frame: av.VideoFrame) -> DisplayTransform:
        """Read the mirroring of a frame, and its rotation to the nearest 90 degrees."""
        matrix = decoded_frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        # The stored point (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(transpose=True, mirror=c < 0, flip=b < 0)
        return cls(mirror=a < 0, flip=d < 0)

    def compute_display_size(self, decoded_frame: av.VideoFrame) -> tuple[int, int]:
        """Return the width and height in square pixels before rotation, without downscaling."""
        width = round(decoded_frame.width * max(self.pixel_aspect_ratio, 1))
        return width, round(decoded_frame.height / min(self.pixel_aspect_ratio, 1))

    def orient_pixels(self, pixels: cv2.typing.MatLike) -> RGBImage:
        if self.transpose:
            pixels = cv2.transpose(pixels)
        if self.mirror:
            pixels = cv2.flip(pixels, 1)
        if self.flip:
            pixels = cv2.flip(pixels, 0)
        return np.ascontiguousarray(pixels, np.uint8)


class FrameFactory:
    """Create the frames of one stream, following changes of its format in mid-stream."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec = stream.codec_context
        self._declared_ratio = float(stream.sample_aspect_ratio or 1)
        self._initial_codec_ratio = float(self._codec.sample_aspect_ratio or 0)
        self._previous: Frame | None = None

    def create_frame(self, decoded: av.VideoFrame, time: float, end_time: float) -> Frame:
        """Wrap the latest output of the decoder, which is displayed from `time` to `end_time`."""
        previous = self._previous
        display = previous.display if previous else DisplayTransform.from_display_matrix(decoded)
        has_same_format = previous and _get_format(previous.decoded_frame) == _get_format(decoded)
        # The decoder reports a new ratio while it still outputs delayed frames with the old one.
        keeps_ratio = has_same_format and not decoded.key_frame
        ratio = display.pixel_aspect_ratio if keeps_ratio else self._get_pixel_aspect_ratio()
        is_interlaced = decoded.interlaced_frame or self._codec.field_order in _INTERLACED_ORDERS
        color = ColorConversion.extract_from_frame(decoded)
        display = replace(
            display, pixel_aspect_ratio=ratio, is_interlaced=is_interlaced, color=color
        )
        frame = self._previous = Frame(time, end_time, decoded, display)
        if previous and has_same_format and is_interlaced:
            frame.preceding_frame, previous.following_frame = previous.decoded_frame, decoded
        return frame

    def _get_pixel_aspect_ratio(self) -> float:
        """Return the container's ratio, which overrides the codec's until that one changes."""
        ratio = float(self._codec.sample_aspect_ratio or 0)
        self._initial_codec_ratio = self._initial_codec_ratio or ratio
        return self._declared_ratio if ratio in (0, self._initial_codec_ratio) else ratio


@dataclass(eq=False)
class Frame:
    """One frame of a video or stream, displayed from `time` to `end_time` in seconds.

    The last `skipped_seconds` of that interval belong to frames that were not decoded. Interlaced
    video has `preceding_frame` and `following_frame`, in which the deinterlacer detects motion.
    `received_at` is the Unix time at which the frame of a live source was decoded. `follows_cut`
    is set by `mark_cuts`.
    """

    time: float
    end_time: float
    decoded_frame: av.VideoFrame
    display: DisplayTransform = field(default_factory=DisplayTransform)
    skipped_seconds: float = 0.0
    preceding_frame: av.VideoFrame | None = None
    following_frame: av.VideoFrame | None = None
    received_at: float | None = None
    follows_cut: bool = False
    _pixels: RGBImage | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        check_frame_size(*self.display.compute_display_size(self.decoded_frame))

    @property
    def pixels(self) -> RGBImage:
        """The upright 8-bit RGB pixels, converted on first access."""
        # In Python 3.11, `cached_property` has one lock that would serialize all threads.
        if self._pixels is None:
            with translate_decoder_errors():
                display = self.display
                frame = self._deinterlace_frame() if display.is_interlaced else self.decoded_frame
                pixels = display.color.convert_to_rgb(frame, display.compute_display_size(frame))
                self._pixels = display.orient_pixels(pixels)
        return self._pixels

    def render_pixels(self) -> RGBImage:
        """Return `pixels` for a copy that people view, with an exact color conversion."""
        if not self.display.color.space.needs_conversion:
            return self.pixels
        color = replace(self.display.color, is_exact=True)
        return replace(self, display=replace(self.display, color=color)).pixels

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of `pixels`."""
        width, height = self.display.compute_display_size(self.decoded_frame)
        return (height, width) if self.display.transpose else (width, height)

    def _deinterlace_frame(self) -> av.VideoFrame:
        """Filter this frame alone, since the pixels of most frames are never requested."""
        current = self.decoded_frame
        inputs = [f for f in (self.preceding_frame, current, self.following_frame) if f]
        graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add_buffer(current, time_base=Fraction(1)),
            graph.add("bwdif", mode="send_frame"),
            graph.add("buffersink"),
        ).configure()
        for frame in (*inputs, None):
            graph.vpush(frame)
        if self.preceding_frame:
            graph.vpull()
        return graph.vpull()

    @cached_property
    def thumbnail(self) -> RGBImage:
        """A 32x32 gray subsample of the stored frame, for cut detection."""
        with translate_decoder_errors():
            thumbnail = reformatters.reformat_thumbnail(
                self.decoded_frame, *_THUMBNAIL_SIZE, "gray", interpolation="POINT", threads=1
            )
        return np.asarray(thumbnail.to_ndarray(), np.uint8)

    @cached_property
    def preview(self) -> RGBImage:
        """An upright gray subsample, in which a face is still a few pixels wide."""
        with translate_decoder_errors():
            preview = reformatters.reformat_preview(
                self.decoded_frame, *PREVIEW_SIZE, "gray", interpolation="POINT", threads=1
            )
        return self.display.orient_pixels(preview.to_ndarray())

    @classmethod
    def from_array(cls, pixels: RGBImage, time: float, end_time: float) -> Frame:
        return cls(time, end_time, av.VideoFrame.from_ndarray(pixels, "rgb24"))


def _get_format(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert any exception of a decoder or filter to a `MediaError` without a path or URL."""
    try:
        yield
    except FacespanError:
        raise
    except Exception as error:
        check_memory_error(error, DECODER_BYTES)
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise MediaError(f"the video cannot be decoded: {cause}") from None


def check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise LimitError(
            f"frame size {width}x{height} is over the limit of {MAX_FRAME_PIXELS:,} pixels"
        )
