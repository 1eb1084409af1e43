"""Input sources, and detection of their media kind from their content."""

import hashlib
import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facespan.errors import MediaError, UsageError
from facespan.media.image.animation import is_animation
from facespan.media.image.decoding import ImageInput, check_file_size, read_image
from facespan.media.image.formats import IMAGE_SIGNATURE
from facespan.media.limits import MAX_IMAGE_BYTES
from facespan.media.pixels import ChannelOrder, reorder_channels, validate_channel_order
from facespan.urls import redact_url

Input = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | NDArray[Any]
MediaKind = Literal["image", "video", "live"]

_LIVE_SOURCE_PATTERN = re.compile(r"[a-z][a-z0-9+]+://|camera:|/dev/video\d|-\Z", re.IGNORECASE)
# A data URL, or the start of a JPEG, PNG or WebP file in base64.
_BASE64_IMAGE_PATTERN = re.compile(r"data:image/|(/9j/|iVBORw0K|UklGR)[A-Za-z0-9+/\n]{256}")
# Sidecars and playlists need no probing. YUV4MPEG has a text header and uncompressed pixels.
_TEXT_PATTERN = re.compile(rb"(?!YUV4MPEG)[^\0-\x08\x0e-\x1f]*")
# Nor do the binary files that often accompany images: AppleDouble, .DS_Store, Thumbs.db,
# SQLite, PDF and ZIP. Probing them would import FFmpeg in a run without any video.
_NON_MEDIA_PREFIXES = (
    b"\0\5\x16\7",
    b"\0\0\0\1Bud1",
    b"\xd0\xcf\x11\xe0",
    b"SQLite",
    b"%PDF",
    b"PK\3",
)
_HEADER_BYTES = 4096
_MAX_PRELOAD_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Source:
    """One image, video or live stream. A string as `content` is the address of a stream.

    `file` is the name in results, `index` the position in the caller's list, and `max_seconds` the
    longest accepted video.
    """

    content: ImageInput | str = field(repr=False)  # an address can contain credentials
    file: str | None = None
    index: int = 0
    max_seconds: float | None = None

    @classmethod
    def from_input(
        cls, value: object, index: int = 0, channel_order: ChannelOrder = "rgb"
    ) -> "Source":
        """Create a source from a user's input, with the credentials of a URL redacted in `file`."""
        validate_channel_order(channel_order)
        if isinstance(value, Source):
            return replace(value, index=index)
        if isinstance(value, str) and _BASE64_IMAGE_PATTERN.match(value):
            raise UsageError("input is base64 text; pass the bytes from base64.b64decode")
        if isinstance(value, str) and is_live_address(value):
            return cls(value, redact_url(value), index)
        if isinstance(value, str | os.PathLike):
            file = os.fspath(value)
            if (redacted := redact_url(file)) != file and not os.path.lexists(file):
                file = redacted  # a URL that is malformed, or was converted to a path
            return cls(Path(value), file, index)
        if isinstance(value, io.BufferedIOBase | io.RawIOBase):
            value = value.read()
        if isinstance(value, bytes | bytearray | memoryview):
            return cls(bytes(value), None, index)
        if isinstance(value, np.ndarray):
            return cls(reorder_channels(value, channel_order), None, index)
        if isinstance(value, Image.Image):
            return cls(value, None, index)
        raise UsageError(
            f"input must be a path, bytes, a PIL image or an RGB array, not {type(value).__name__}"
            + (f'; for a camera, pass "camera:{value}"' if type(value) is int else "")
        )

    @property
    def is_live(self) -> bool:
        return isinstance(self.content, str)

    def detect_kind(self) -> MediaKind:
        """Detect the kind. Unrecognized content is "image", whose reader reports the error."""
        if self.is_live:
            return "live"
        if isinstance(self.content, Path | bytes):
            return detect_media_kind(self.content, include_audio=True) or "image"
        return "image"

    def get_byte_count(self) -> int:
        """Return the size of a file or of encoded bytes, or 0 if it is unknown."""
        if isinstance(self.content, Path):
            with suppress(OSError, ValueError):
                return self.content.stat().st_size
        return len(self.content) if isinstance(self.content, bytes) else 0

    def load_content(self, max_bytes: int) -> "Source":
        """Return a copy with the bytes of a readable file up to `max_bytes`, or else `self`."""
        if isinstance(self.content, Path) and 0 < self.get_byte_count() <= max_bytes:
            with suppress(OSError, MemoryError):
                return replace(self, content=self.content.read_bytes())
        return self

    def preload_image(self) -> "Source":
        """Return the source with an image file in memory, so that the file is read only once."""
        if isinstance(self.content, Path) and self.get_byte_count() <= _MAX_PRELOAD_BYTES:
            with suppress(MediaError, MemoryError), _open_regular_file(self.content) as file:
                if IMAGE_SIGNATURE.match(file.read(_HEADER_BYTES)):
                    file.seek(0)
                    return replace(self, content=file.read())
        return self

    def copy_pixels(self) -> "Source":
        """Return a source that owns its array, because an iterator may reuse its buffer."""
        if not isinstance(self.content, np.ndarray):
            return self
        if self.content.ndim == 3 and self.content.strides[2] < 0:  # copies BGR in memory order
            return replace(self, content=self.content[..., ::-1].copy()[..., ::-1])
        return replace(self, content=self.content.copy())

    def compute_digest(self) -> bytes:
        """Return the SHA-256 digest of the file, or of the pixels of an in-memory image."""
        if (size := self.get_byte_count()) > MAX_IMAGE_BYTES and self.detect_kind() == "image":
            check_file_size(size)  # hashing it would delay the refusal by seconds
        if isinstance(self.content, Path):
            digest = hashlib.sha256()
            with _open_regular_file(self.content) as file:
                while chunk := file.read(1 << 16):
                    digest.update(chunk)
            return digest.digest()
        if isinstance(self.content, str):
            raise MediaError("a live source has no fixed content; record a video")
        if isinstance(self.content, bytes):
            return hashlib.sha256(self.content).digest()
        return hashlib.sha256(read_image(self.content).data).digest()


def is_live_address(text: str) -> bool:
    """Return whether `text` names a stream, a camera or standard input, and not a path."""
    return bool(_LIVE_SOURCE_PATTERN.match(text))


def detect_media_kind(
    content: Path | bytes | BinaryIO, *, include_audio: bool = False
) -> MediaKind | None:
    """Detect an image by its signature and a video with FFmpeg; return None for other content.

    An animated image is a "video". With `include_audio`, so is a container without a video stream.
    An open file is rewound afterward.
    """
    if isinstance(content, Path):
        with _open_regular_file(content) as file:
            return detect_media_kind(file, include_audio=include_audio)
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    try:
        header = file.read(_HEADER_BYTES)
        file.seek(0)
        if IMAGE_SIGNATURE.match(header):
            return "video" if is_animation(file, header) else "image"
        if _TEXT_PATTERN.fullmatch(header) or header.startswith(_NON_MEDIA_PREFIXES):
            return None
        from facespan.media.video.container import probe_video

        return "video" if probe_video(file, include_audio=include_audio) else None
    finally:
        file.seek(0)


@contextmanager
def _open_regular_file(path: Path) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a FIFO would block indefinitely
            raise MediaError("not a regular file")
        with path.open("rb", buffering=0) as file:
            yield file
    except (OSError, ValueError) as error:
        raise MediaError(getattr(error, "strerror", None) or str(error)) from error
