"""Requests whose body is one image or video instead of a multipart form."""

import secrets
from fnmatch import fnmatchcase
from typing import Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from facespan.server.middleware import get_route_path

# Their only form field is `file`.
_RAW_BODY_PATHS = {"/v1/identify", "/v1/analyze", "/v1/jobs", "/v1/redactions"}
_RAW_MEDIA_TYPES = "image/*", "video/*", "application/octet-stream"


class RawBodyMiddleware:
    """ASGI middleware that streams a raw body to the routes as the form field `file`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if _has_raw_body(scope):
            boundary = secrets.token_hex(16).encode()
            scope["headers"] = [
                *(
                    item
                    for item in scope["headers"]
                    if item[0] not in (b"content-type", b"content-length")
                ),
                (b"content-type", b"multipart/form-data; boundary=" + boundary),
            ]
            receive = _wrap_as_multipart(receive, boundary)
        await self._app(scope, receive, send)


def declare_raw_bodies(openapi: dict[str, Any]) -> None:
    """Add the raw media types to the request bodies in the description `openapi`."""
    for path in _RAW_BODY_PATHS & openapi["paths"].keys():
        content = openapi["paths"][path]["post"]["requestBody"]["content"]
        content |= {
            name: {"schema": {"type": "string", "format": "binary"}} for name in _RAW_MEDIA_TYPES
        }


def _has_raw_body(scope: Scope) -> bool:
    if scope.get("method") != "POST" or get_route_path(scope) not in _RAW_BODY_PATHS:
        return False
    media_type = Headers(scope=scope).get("content-type", "").partition(";")[0].strip().lower()
    return any(fnmatchcase(media_type, pattern) for pattern in _RAW_MEDIA_TYPES)


def _wrap_as_multipart(receive: Receive, boundary: bytes) -> Receive:
    prefix = (
        b'--%s\r\nContent-Disposition: form-data; name="file"; filename="upload"\r\n\r\n' % boundary
    )

    async def receive_form() -> Message:
        nonlocal prefix
        message = await receive()
        if message["type"] == "http.request":
            suffix = b"" if message.get("more_body") else b"\r\n--%s--\r\n" % boundary
            message["body"], prefix = prefix + message.get("body", b"") + suffix, b""
        return message

    return receive_form
