"""ASGI middleware: authentication, limits, security headers, metrics, logging and raw bodies."""

import asyncio
import hmac
import secrets
import time
from fnmatch import fnmatchcase
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from facespan.server.download_tickets import has_valid_ticket
from facespan.server.errors import create_error_response, logger
from facespan.server.limits import Limits
from facespan.server.metrics import Metrics

BODY_READ_TIMEOUT_SECONDS = 60
_MAX_JSON_BYTES, _MAX_MASK_FILE_BYTES = 1 << 20, 64 << 20
_PUBLIC_PATHS = {"/", "/health", "/openapi.json"}
# Their only form field is `file`.
_RAW_BODY_PATHS = {"/v1/identify", "/v1/analyze", "/v1/jobs", "/v1/redactions"}
_UPLOAD_PATHS = {*_RAW_BODY_PATHS, "/v1/verify", "/v1/enroll", "/v1/thumbnail", "/v1/search"}
_RAW_MEDIA_TYPES = "image/*", "video/*", "application/octet-stream"
# These change nothing, so only their failures are logged.
_UNLOGGED_OPERATION_IDS = {"analyze", "identify", "verify", "thumbnail"}
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
        b" img-src 'self' blob:; media-src blob:; base-uri 'none'; form-action 'none';"
        b" frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]


class AuthLimitMiddleware:
    """ASGI middleware that checks the token and the limits before the request body is read."""

    def __init__(self, app: ASGIApp, token: str, limits: Limits, metrics: Metrics) -> None:
        self._app, self._token, self._limits, self._metrics = app, token.encode(), limits, metrics
        self._active_upload_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time, status_code = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status_code
            if message["type"] == "http.response.start":
                status_code = message["status"]
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        try:
            await self._dispatch_request(scope, receive, send_with_headers)
        except Exception as error:
            response = create_error_response(error)  # also logs server errors
            if not status_code:
                await response(scope, receive, send_with_headers)
        label, duration = _get_route_label(scope), time.perf_counter() - start_time
        self._metrics.record_request(label, status_code, duration)
        is_mutation = scope["method"] != "GET" and label not in _UNLOGGED_OPERATION_IDS
        if status_code >= 400 or is_mutation:
            logger.info("%s %d %.0f ms", label, status_code, 1000 * duration)

    async def _dispatch_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_upload = scope["method"] == "POST" and _get_route_path(scope) in _UPLOAD_PATHS
        json_bytes = _MAX_MASK_FILE_BYTES if scope["path"].endswith("/masks") else _MAX_JSON_BYTES
        max_bytes = self._limits.upload_bytes if is_upload else json_bytes
        self._validate_request(scope, is_upload, max_bytes)
        if scope["method"] != "GET":  # a download awaits a disconnect, which must not time out
            receive = _limit_body(receive, max_bytes)
        self._active_upload_count += is_upload
        try:
            await self._app(scope, receive, send)
        finally:
            self._active_upload_count -= is_upload

    def _validate_request(self, scope: Scope, is_upload: bool, max_bytes: int) -> None:
        path, headers = _get_route_path(scope), dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        authorized = scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._token)
        is_public = path in _PUBLIC_PATHS or path.startswith("/page/")
        if not (authorized or is_public or has_valid_ticket(Request(scope))):
            raise HTTPException(401, "missing or invalid token; send Authorization: Bearer TOKEN")
        _check_body_size(int(headers.get(b"content-length", 0)), max_bytes)
        if is_upload and self._active_upload_count >= (limit := self._limits.uploads):
            raise HTTPException(429, f"the limit of {limit} concurrent uploads is reached")


def _get_route_path(scope: Scope) -> str:
    """Return the request path of `scope` without the root path, as the router matches it."""
    path, root_path = str(scope["path"]), str(scope.get("root_path", ""))
    return path[len(root_path) :] if f"{path}/".startswith(f"{root_path}/") else path


def _get_route_label(scope: Scope) -> str:
    """Return the label for metrics and the log, which never contains client-supplied text."""
    if _get_route_path(scope) == "/openapi.json":  # FastAPI's own route has no operation id
        return "openapi"
    return getattr(scope.get("route"), "operation_id", None) or "other"


def _limit_body(receive: Receive, max_bytes: int) -> Receive:
    """Wrap `receive` with a read timeout and a byte count, since chunked bodies have no length."""
    received_bytes = 0

    async def receive_with_limits() -> Message:
        nonlocal received_bytes
        try:
            async with asyncio.timeout(BODY_READ_TIMEOUT_SECONDS):
                message = await receive()
        except TimeoutError:
            detail = f"no request body data was received for {BODY_READ_TIMEOUT_SECONDS} s"
            raise HTTPException(408, detail) from None
        received_bytes += len(message.get("body", b""))
        _check_body_size(received_bytes, max_bytes)
        return message

    return receive_with_limits


def _check_body_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HTTPException(413, f"request body exceeds the limit of {max_bytes / 2**20:g} MiB")


class RawBodyMiddleware:
    """ASGI middleware that streams a raw body to the routes as the form field `file`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if _has_raw_body(scope):
            boundary = secrets.token_hex(16).encode()
            headers = MutableHeaders(scope=scope)
            del headers["content-length"]
            headers["content-type"] = f"multipart/form-data; boundary={boundary.decode()}"
            receive = _wrap_as_multipart(receive, boundary)
        await self._app(scope, receive, send)


def declare_raw_bodies(openapi: dict[str, Any]) -> None:
    """Add the raw media types to the request bodies in the description `openapi`."""
    for path in _RAW_BODY_PATHS & openapi["paths"].keys():
        content = openapi["paths"][path]["post"]["requestBody"]["content"]
        for name in _RAW_MEDIA_TYPES:
            content[name] = {"schema": {"type": "string", "format": "binary"}}


def _has_raw_body(scope: Scope) -> bool:
    if scope.get("method") != "POST" or _get_route_path(scope) not in _RAW_BODY_PATHS:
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
