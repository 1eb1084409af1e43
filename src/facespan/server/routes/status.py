"""Routes for the health check, limits and metrics."""

from fastapi import Request, Response

from facespan import __version__
from facespan.server import schemas
from facespan.server.responses import JSONResponse, Router
from facespan.server.service import ServiceDependency

router = Router("status")
public_router = Router("status", errors=[503])


@public_router.get("/health", "health", schemas.Health, openapi_extra={"security": []})
def check_health(service: ServiceDependency) -> JSONResponse:
    """Check that the gallery and its engine are available. No token is required."""
    _ = service.gallery.engine
    return JSONResponse(schemas.Health("ok", __version__))


@router.get("/v1/limits", "limits", schemas.Limits)
def get_limits(request: Request, service: ServiceDependency) -> JSONResponse:
    """Return this server's request limits and retention period."""
    has_roots = bool(request.app.state.roots.paths)
    return JSONResponse(schemas.Limits.from_record(service.limits, has_roots=has_roots))


@router.get("/metrics", "metrics", media_types=["text/plain"])
def get_metrics(service: ServiceDependency) -> Response:
    """Return the metrics in the Prometheus text exposition format."""
    return Response(service.metrics.render_text(), media_type="text/plain; version=0.0.4")
