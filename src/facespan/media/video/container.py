"""Probing and opening of video files, and selection of their main stream."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition

from facespan.errors import MediaError
from facespan.media.limits import DECODER_BYTES
from facespan.media.video.frames import MAX_FRAME_PIXELS, check_frame_size
from facespan.memory_errors import check_memory_error

# Self-contained formats only. Playlists and scripts could reference other files.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,ogg,mxf,gxf,lxf,dv,rm,nut,wtv,ivf,swf,nsv,nuv,"
    "cine,dhav,hxvs,ifv,luodat,mxg,gif,apng,webp_anim,mjpeg,jpeg_pipe,mpjpeg,yuv4mpegpipe,"
    "h261,h263,h264,hevc,vvc,av1,obu,m4v,mpegvideo,vc1,dirac,dnxhd,apv,cavsvideo,avs2,avs3"
)
_THUMBNAIL_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails
_MAX_STILL_SECONDS = 0.1
_MAX_SMALL_FRAME_PIXELS = 1_000_000
_MIN_PROBE_BYTES = 2048  # FFmpeg mistakes some shorter files for MPEG-TS


class _AnonymousFile:
    """A view of a file that hides its name from FFmpeg, and returns seek errors as C does."""

    name = ""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        self._file, self.read, self.tell = file, file.read, file.tell

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # a damaged index can hold any offset
            return -errno.EINVAL


def _open_container(
    file: BinaryIO, formats: str = _FORMATS, *, header_only: bool = False
) -> InputContainer:
    options = {
        "format_whitelist": formats,
        "protocol_whitelist": "none",
        "max_pixels": str(MAX_FRAME_PIXELS),
    }
    if header_only:  # FFmpeg otherwise decodes a key frame to complete the codec parameters
        options |= {"skip_frame": "all", "export_xmp": "1"}
    if not file.seekable():  # by default, the first frame of a live pipe is delayed by seconds
        return av.open(file, "r", options=options | {"analyzeduration": "200000"})
    return av.open(_AnonymousFile(file), "r", options=options)


def probe_video(file: BinaryIO, *, include_audio: bool = False) -> bool:
    """Return whether FFmpeg recognizes `file` as a video, even one with a damaged header.

    With `include_audio`, a container without a video stream also counts.
    """
    try:
        with _open_container(file, header_only=True) as container:
            return include_audio or bool(_list_video_streams(container))
    except av.ArgumentError:  # the detected format is not in `_FORMATS`
        return False
    except Exception as error:
        check_memory_error(error)
        return file.seek(0, os.SEEK_END) >= _MIN_PROBE_BYTES and _has_known_format(file)


def _has_known_format(file: BinaryIO) -> bool:
    """Probe without parsing: FFmpeg returns EINVAL for a detected format that is not allowed."""
    try:
        _open_container(file, formats="none").close()
    except Exception as error:
        return isinstance(error, av.ArgumentError)
    return True


@contextmanager
def open_video(
    source: Path | bytes | BinaryIO, *, header_only: bool = False
) -> Iterator[InputContainer]:
    """Open a video, or raise `MediaError`. With `header_only` it opens faster, but has no frames.

    FFmpeg receives no file name and no protocol, so it cannot open any other resource.
    """
    with ExitStack() as stack:
        try:
            file = io.BytesIO(source) if isinstance(source, bytes) else source
            file = io.FileIO(file) if isinstance(file, Path) else file
            stack.enter_context(file)
        except OSError as error:
            raise MediaError(f"the video cannot be opened: {error.strerror}") from None
        try:
            container = stack.enter_context(_open_container(file, header_only=header_only))
        except Exception as error:  # demuxers raise arbitrary exception types on corrupt data
            check_memory_error(error, DECODER_BYTES)
            raise MediaError("the video is damaged, truncated or not in a video format") from None
        yield container


def select_video_stream(container: InputContainer) -> av.VideoStream:
    """Select the main video stream, and configure its decoder.

    Cover art and still images rank last. The default stream ranks first, unless it is the first
    stream, which muxers flag regardless of its content. Then the largest frame size decides.
    """
    streams = _list_video_streams(container)
    if not streams:
        raise MediaError("it has no video stream")
    stream = max(
        (s for s in streams if s.codec_context),
        key=lambda s: (
            not _is_still_image(s),
            s is not streams[0] and bool(s.disposition & Disposition.default),
            s.codec_context.width * s.codec_context.height,
        ),
        default=None,
    )
    if stream is None:
        raise MediaError("the video codec has no decoder")
    codec = stream.codec_context
    check_frame_size(codec.width, codec.height)
    codec.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    is_large = codec.width * codec.height > _MAX_SMALL_FRAME_PIXELS  # others gain nothing
    codec.thread_type, codec.thread_count = "AUTO", 0 if is_large else 1
    return stream


def _list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    return [s for s in container.streams.video if not s.disposition & _THUMBNAIL_DISPOSITIONS]


def _is_still_image(stream: av.VideoStream) -> bool:
    """Return whether a stream has one frame, which each container declares differently."""
    if stream.frames:
        return stream.frames == 1
    seconds = float((stream.duration or 0) * (stream.time_base or 0))
    has_short_tag = stream.metadata.get("DURATION", "").startswith("00:00:00.0")  # Matroska
    return not stream.average_rate or has_short_tag or 0 < seconds < _MAX_STILL_SECONDS
