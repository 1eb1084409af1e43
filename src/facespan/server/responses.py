"""JSON encoding of response bodies, and OpenAPI response declarations."""

import json
from typing import Any

from fastapi import Response

from facespan.server.schemas import SCHEMAS_BY_RECORD, Failure, ResponseBody

_ERROR_DESCRIPTIONS = {
    400: "The request body cannot be parsed",
    401: "The token is missing or invalid",
    403: "The server has no root, or the path is not below one",
    404: "The resource does not exist",
    408: "Reading the request body timed out",
    409: "The name is already in use, the labels have changed, or another job is running",
    413: "A size, pixel or duration limit is exceeded",
    422: "A field is missing or invalid",
    429: "The queue is full",
    503: "The gallery is temporarily unavailable",
}


def _get_json_fields(body: object) -> dict[str, object]:
    if schema := SCHEMAS_BY_RECORD.get(type(body)):
        body = schema.from_record(body)
    if not isinstance(body, ResponseBody):  # its attribute names are not in the description
        raise TypeError(f"expected a ResponseBody or its record, got {type(body).__name__}")
    return vars(body)


# The output is ASCII, because a stored file name can contain surrogate escapes.
_encode_json = json.JSONEncoder(default=_get_json_fields, separators=(",", ":")).encode


class JSONResponse(Response):
    """A response whose content is a `ResponseBody`, a record that has one, or a list of those."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        """Return `content` as compact JSON."""
        return _encode_json(content).encode()


def declare_errors(*status_codes: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` entries for the error statuses `status_codes`."""
    return {
        code: {"model": Failure, "description": _ERROR_DESCRIPTIONS[code]} for code in status_codes
    }


def declare_media_types(*media_types: str) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` entry for a non-JSON body of one of `media_types`."""
    return {200: {"content": {media_type: {} for media_type in media_types}}}
