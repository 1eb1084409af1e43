"""Translation of exceptions to HTTP statuses, messages and reason codes."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import compile_path

from facespan.collection.labeling import StaleViewError
from facespan.errors import (
    ConflictError,
    DataError,
    FacespanError,
    LimitError,
    MediaError,
    NotFoundError,
    OutOfMemoryError,
    UsageError,
)
from facespan.server.responses import JSONResponse
from facespan.server.schemas import Failure

logger = logging.getLogger("facespan.server")

_REASON_CODES_BY_STATUS = {
    400: "malformed_request",
    401: "unauthorized",
    403: "forbidden",
    404: NotFoundError.reason_code,
    405: "method_not_allowed",
    408: "request_timeout",
    409: ConflictError.reason_code,
    413: LimitError.reason_code,
    429: "too_many_requests",
}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}
_MESSAGES_BY_VALIDATION_TYPE = {
    "extra_forbidden": "unknown field; options go in the query string",
    "json_invalid": "invalid JSON",
    "model_attributes_type": "send a JSON object, with Content-Type: application/json",
    "too_long": "a job takes one file",
}


def translate_error(error: Exception) -> tuple[int, Failure]:
    """Convert an exception to a status and a body that are safe to send to a client.

    The details of server-side errors can name files and databases, so they are only logged.
    """
    match error:
        case HTTPException(status_code=status_code, detail=message):
            if status_code in (400, 404, 405):  # Starlette capitalizes its messages
                message = message.lower().rstrip(".")
            return status_code, Failure(message, _REASON_CODES_BY_STATUS.get(status_code, "error"))
        case ClientDisconnect():
            message = "the client disconnected during the upload"
            return 400, Failure(message, _REASON_CODES_BY_STATUS[400])
        case RequestValidationError():
            messages = dict.fromkeys(map(_format_validation_error, error.errors()[:5]))
            return 422, Failure("; ".join(messages), UsageError.reason_code)
        case MemoryError():
            return 503, Failure("the server is out of memory", OutOfMemoryError.reason_code)
        case LimitError():
            return 413, Failure(str(error), error.reason_code)
        case NotFoundError():
            return 404, Failure(str(error), error.reason_code)
        case StaleViewError():
            return 409, Failure(str(error), error.reason_code)
        case UsageError() | DataError() | MediaError():
            return 422, Failure(str(error), error.reason_code)
        case FacespanError():
            logger.error("%s", error)
            message = "the gallery or its engine is unavailable; see the server log"
            return 503, Failure(message, "gallery_unavailable")
        case OSError():
            logger.error("%s", error)
            message = f"the server cannot use its temporary files: {error.strerror}"
            return 503, Failure(message, "temporary_storage_unavailable")
    logger.error("unexpected error", exc_info=error)
    return 500, Failure("internal server error; see the server log", "internal_error")


def create_error_response(error: Exception) -> JSONResponse:
    """Return the response for `error`, with the headers that its status requires."""
    status_code, failure = translate_error(error)
    return JSONResponse(failure, status_code, _HEADERS_BY_STATUS.get(status_code))


async def handle_exception(request: Request, error: Exception) -> JSONResponse:
    response = create_error_response(error)
    if response.status_code == 405:
        response.headers["Allow"] = ", ".join(_find_allowed_methods(request)) or "GET"
    return response


def _find_allowed_methods(request: Request) -> Iterator[str]:
    """Yield all methods of the path. Starlette lists only those of the first matching route."""
    paths = request.app.openapi()["paths"]
    matches = [path for path in paths if compile_path(path)[0].match(request.scope["path"])]
    if matches:  # a literal segment takes precedence over a parameter
        yield from map(str.upper, paths[min(matches, key=lambda path: path.count("{"))])


def _format_validation_error(details: Mapping[str, Any]) -> str:
    location, error_type = details["loc"], details["type"]
    field = next(part for part in reversed(location) if isinstance(part, str))
    if not (field.isascii() and field.isprintable() and len(field) <= 40):
        return "body: send files as multipart parts, as with curl -F file=@photo.jpg"
    if error_type == "value_error" and isinstance(location[-1], int):  # an item of a file list
        message = "send the file itself, as a part with a file name; paths and URLs are not read"
    elif error_type == "value_error":
        message = str(details["ctx"]["error"])
    elif error_type == "missing" and location[0] == "body":
        message = "field required, in the body"
    else:
        message = _MESSAGES_BY_VALIDATION_TYPE.get(error_type, details["msg"])
    return f"{field}: {message[:1].lower()}{message[1:]}"
