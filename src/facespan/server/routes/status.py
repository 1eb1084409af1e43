"""Routes for the health check, limits and metrics."""

from fastapi import APIRouter, Request, Response

from facespan import __version__
from facespan.server import schemas
from facespan.server.responses import JSONResponse, declare_errors, declare_media_types
from facespan.server.service import ServiceDependency

router = APIRouter(tags=["status"])
public_router = APIRouter(tags=["status"])


@public_router.get(
    "/health",
    operation_id="health",
    response_model=schemas.Health,
    responses=declare_errors(503),
    openapi_extra={"security": []},
)
def check_health(service: ServiceDependency) -> JSONResponse:
    """Check that the gallery and its engine are available. No token is required."""
    _ = service.gallery.engine
    return JSONResponse(schemas.Health("ok", __version__))


@router.get("/v1/limits", operation_id="limits", response_model=schemas.Limits)
def get_limits(request: Request, service: ServiceDependency) -> JSONResponse:
    """Return this server's request limits and retention period."""
    has_roots = bool(request.app.state.roots.paths)
    return JSONResponse(schemas.Limits.from_record(service.limits, has_roots=has_roots))


@router.get(
    "/metrics",
    operation_id="metrics",
    response_class=Response,
    responses=declare_media_types("text/plain"),
)
def get_metrics(service: ServiceDependency) -> Response:
    """Return the metrics in the Prometheus text exposition format."""
    return Response(service.metrics.render_text(), media_type="text/plain; version=0.0.4")
