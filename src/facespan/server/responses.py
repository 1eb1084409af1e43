"""Responses: their encoding, and their declaration in the OpenAPI description."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from facespan.server.schemas import SCHEMAS_BY_RECORD, Failure, ResponseBody

Handler = TypeVar("Handler", bound=Callable[..., Any])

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
    # FastAPI would list `model` only under the route's own media type, such as an event stream.
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}
    return {
        code: {"model": Failure, "content": content, "description": _ERROR_DESCRIPTIONS[code]}
        for code in status_codes
    }


class Router:
    """A group of routes, whose decorators are `get`, `post`, `put`, `patch` and `delete`."""

    def __init__(self, tag: str, errors: Sequence[int] = (), **options: Any) -> None:
        self.api_router = APIRouter(tags=[tag], responses=declare_errors(*errors), **options)
        self.get, self.post, self.put, self.patch, self.delete = (
            partial(self._declare_route, name) for name in ("GET", "POST", "PUT", "PATCH", "DELETE")
        )

    def _declare_route(
        self,
        method: str,
        path: str,
        operation_id: str,
        model: object = None,
        *,
        media_types: Sequence[str] = (),
        errors: Sequence[int] = (),
        **options: Any,
    ) -> Callable[[Handler], Handler]:
        """Declare a route whose body is the JSON of `model`, has one of `media_types`, or is empty.

        A path with a parameter declares 404 in addition to the statuses `errors`.
        """
        responses = declare_errors(*errors, *[404] * ("{" in path))
        if media_types:
            responses[200] = {"content": {media_type: {} for media_type in media_types}}
        if model:
            options["response_model"] = model
        elif media_types:
            options["response_class"] = Response
        elif "response_class" not in options:
            options["status_code"] = 204
        return self.api_router.api_route(
            path, methods=[method], operation_id=operation_id, responses=responses, **options
        )


def create_accepted_response(request: Request, path: str, body: ResponseBody) -> JSONResponse:
    """Return a 202 response whose Location is the route `path`."""
    return JSONResponse(body, 202, {"Location": quote(request.scope.get("root_path", "")) + path})


def create_image_response(content: bytes, size: tuple[int, int]) -> Response:
    """Return a JPEG response whose original has `size`."""
    return Response(content, 200, {"X-Original-Size": f"{size[0]}x{size[1]}"}, "image/jpeg")
