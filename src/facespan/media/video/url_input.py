"""Opening of network streams, with certificate verification on every connection."""

from __future__ import annotations

import errno
from contextlib import suppress
from functools import partial

import av
from av.container import InputContainer

from facespan.errors import MediaError
from facespan.media.video.frames import MAX_FRAME_PIXELS
from facespan.media.video.tls import verify_server

_STREAM_OPTIONS = {
    # Without `file`, a remote playlist cannot reference local files.
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,udp,rtp,srtp,rtmp,rtmps,srt,crypto",
    "rtsp_flags": "prefer_tcp",
    "analyzeduration": "200000",  # microseconds; the default delays the first frame by seconds
    "fpsprobesize": "0",
    "live_start_index": "-1",  # HLS: the newest segment
    "max_pixels": str(MAX_FRAME_PIXELS),
}
TIMEOUT_SECONDS = 10.0, 5.0  # open timeout, read timeout


def open_url(url: str, ca_bundle: str) -> InputContainer:
    """Open a network stream. The file `ca_bundle` must exist while the container is open.

    The message of an `av.FFmpegError` contains `url`, and that of a `MediaError` does not.
    """
    options = _STREAM_OPTIONS | {"tls_verify": "1", "ca_file": ca_bundle}
    try:
        return _open_with_options(url, options)
    except av.ProtocolNotFoundError:
        scheme = url.partition(":")[0]
        raise MediaError(f"PyAV's FFmpeg was built without the {scheme} protocol") from None
    except av.FFmpegError as error:
        if error.errno != errno.EIO or not (name := verify_server(url, ca_bundle)):
            raise
    return _open_with_options(url, options | {"verifyhost": name})


def _open_with_options(url: str, options: dict[str, str]) -> InputContainer:
    try:
        return av.open(url, options=options, timeout=TIMEOUT_SECONDS)
    except av.InvalidDataError:
        if not url.startswith(("http:", "https:")):
            raise
        # The HLS demuxer does not pass the TLS options on to the requests for its segments.
        with suppress(av.FFmpegError):
            return av.open(
                url,
                format="hls",
                options=options | {"http_persistent": "0", "http_multiple": "0"},
                io_open=partial(_Resource, options),
                timeout=TIMEOUT_SECONDS,
            )
        raise


class _Resource:
    """The bytes of an HLS playlist, key or segment, which FFmpeg fetches with `options`."""

    def __init__(
        self, options: dict[str, str], url: str, flags: int, request_options: dict[str, str]
    ) -> None:
        self._container = av.open(
            url, format="data", options=request_options | options, timeout=TIMEOUT_SECONDS
        )
        self._packets = self._container.demux()
        self._buffer = b""

    def read(self, size: int) -> bytes:
        self._buffer = self._buffer or bytes(next(self._packets, b""))
        chunk, self._buffer = self._buffer[:size], self._buffer[size:]
        return chunk

    def close(self) -> None:
        self._container.close()
