"""The HTTP API and the review page."""

from facespan.server.app import create_app
from facespan.server.limits import Limits

__all__ = ["Limits", "create_app"]
