"""Application factory: assembles the routes, the review page and the middleware."""

import mimetypes
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from urllib.parse import quote

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from facespan import __version__
from facespan.cameras.camera_file import CameraFile, read_camera_file
from facespan.collection.queries import Paths
from facespan.engines.settings import PathLike
from facespan.errors import FacespanError, UsageError
from facespan.gallery import Gallery
from facespan.server.errors import handle_exception
from facespan.server.limits import Limits
from facespan.server.metrics import Metrics
from facespan.server.middleware import AuthLimitMiddleware, RawBodyMiddleware, declare_raw_bodies
from facespan.server.responses import declare_errors
from facespan.server.roots import Roots
from facespan.server.routes import cameras as camera_routes
from facespan.server.routes import (
    collection,
    directories,
    downloads,
    labels,
    media,
    people,
    recognition,
    redactions,
    results,
    search,
    status,
)
from facespan.server.routes import jobs as job_routes
from facespan.server.service import Service, ServiceProvider

_STATIC_DIRECTORY = Path(__file__).with_name("static")


def create_app(
    gallery: Gallery,
    token: str,
    limits: Limits | None = None,
    *,
    cors_origins: Iterable[str] = (),
    jobs: bool = True,
    roots: Paths = (),
    cameras: PathLike | None = None,
) -> FastAPI:
    """Create the ASGI application, which can run under a root path or be mounted in another.

    Parameters
    ----------
    gallery : Gallery
        The gallery to serve. The caller remains responsible for closing it.
    token : str
        The bearer token that clients must send.
    limits : Limits, optional
        Request limits and the retention period. The default is ``Limits()``.
    cors_origins : iterable of str, default ()
        The origins, such as ``https://example.org``, whose pages may call the API with the token.
    jobs : bool, default True
        Whether to serve `/v1/jobs` and the review page, which depends on it. Jobs are held in
        memory, so with several Uvicorn or Gunicorn workers the startup fails unless this is False.
    roots : path or iterable of paths, default ()
        The directories below which clients may index files, write XMP sidecars and download
        originals. With one, they may also download a backup. Indexing and XMP need `jobs`.
    cameras : str or path-like, optional
        A camera file. Each of its cameras and receivers runs in one worker process of the host.

    Returns
    -------
    FastAPI
        The application.

    Raises
    ------
    UsageError
        If `token` is empty or has a character other than visible ASCII, an origin is malformed,
        one of `roots` is not a directory, or the camera file is invalid.
    """
    if not re.fullmatch("[!-~]+", token):
        raise UsageError("token must be one or more ASCII letters, digits or punctuation marks")
    limits, metrics = limits or Limits(), Metrics()

    origins = _validate_origins(cors_origins)
    camera_file = CameraFile() if cameras is None else read_camera_file(Path(cameras))
    provider = ServiceProvider(
        lambda: Service(gallery, limits, metrics, camera_file), is_exclusive=jobs
    )

    @asynccontextmanager
    async def manage_service(_: FastAPI) -> AsyncIterator[None]:
        with closing(provider):
            provider.get_service()
            yield

    app = FastAPI(
        title="facespan",
        version=__version__,
        summary="Recognize the people you enroll, in photos and video.",
        lifespan=manage_service,
        docs_url=None,  # Swagger UI and ReDoc load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service_provider = provider
    app.state.roots, app.state.ticket_key = Roots(roots), token.encode()
    modules = recognition, people, collection, search, labels, media, results, camera_routes
    routers = [module.router for module in (*modules, directories, downloads)]
    if jobs:
        routers += job_routes.router, redactions.router, directories.job_router
    for router in *routers, status.router:
        app.include_router(
            router.api_router,
            responses=declare_errors(400, 401, 408, 413, 422, 503),
            dependencies=[Depends(_reject_unknown_query_parameters)],
        )
    app.include_router(status.public_router.api_router)
    if jobs:
        _add_review_page(app)
    for exception_type in (HTTPException, RequestValidationError, FacespanError, OSError):
        app.add_exception_handler(exception_type, handle_exception)
    app.add_middleware(RawBodyMiddleware)
    app.add_middleware(AuthLimitMiddleware, token, limits, metrics)
    if origins:  # outermost, because a preflight request has no token
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["Authorization", "Content-Type", "Last-Event-ID"],
            expose_headers=["Location", "Retry-After", "X-Original-Size"],
        )

    openapi = app.openapi()  # the middleware checks the token, so no route declares the scheme
    openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    openapi["security"] = [{"token": []}]
    declare_raw_bodies(openapi)
    return app


def _validate_origins(origins: Iterable[str]) -> list[str]:
    """Return `origins` in the form that browsers send, which is compared exactly."""
    normalized_origins = []
    for origin in [origins] if isinstance(origins, str) else origins:
        if not re.fullmatch(r"[a-zA-Z][\w+.-]*://[\w.:\[\]-]+/?", origin, re.ASCII):
            raise UsageError(f"a CORS origin must be scheme://host[:port], got {origin!r}")
        normalized_origins.append(origin.lower().removesuffix("/"))
    return normalized_origins


def _add_review_page(app: FastAPI) -> None:
    @app.get("/", operation_id="page", include_in_schema=False)
    def get_review_page(request: Request) -> HTMLResponse:
        # Relative URLs would break at the root path without its trailing slash.
        markup = (_STATIC_DIRECTORY / "index.html").read_text("utf-8")
        prefix = quote(request.scope.get("root_path", "").rstrip("/"))
        return HTMLResponse(markup.replace('"page/', f'"{prefix}/page/') if prefix else markup)

    mimetypes.add_type("text/javascript", ".js")  # the Windows registry can override this type
    app.mount("/page", StaticFiles(directory=_STATIC_DIRECTORY))


async def _reject_unknown_query_parameters(request: Request) -> None:
    """Raise for an undeclared parameter, so that a typo does not silently select the default."""
    if request.query_params:
        operations = request.app.openapi()["paths"][request.scope["route"].path]
        parameters = operations[request.method.lower()].get("parameters", ())
        declared = [parameter["name"] for parameter in parameters if parameter["in"] == "query"]
        for name in request.query_params.keys() - set(declared):
            accepted = ", ".join(declared) or "none"
            raise UsageError(f"unknown query parameter {name:.40}; this route accepts {accepted}")
