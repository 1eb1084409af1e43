"""Uvicorn's httptools protocol, with the header size limit that only its h11 protocol has."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 64 << 10


class BoundedProtocol(HttpToolsProtocol):
    """Close a connection whose headers are too large: they are buffered before authentication."""

    _buffered_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`, and close the connection if the headers exceed the limit."""
        self._buffered_bytes += len(data)
        super().data_received(data)
        if self._buffered_bytes > _MAX_HEADER_BYTES:
            self.transport.close()

    def on_headers_complete(self) -> None:
        """Reset the byte count at the end of the headers."""
        self._buffered_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Reset the byte count, because `body` has its own limit."""
        self._buffered_bytes = 0
        super().on_body(body)
