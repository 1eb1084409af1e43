"""Template extraction from images and videos, independent of any gallery."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from facespan.extraction.ray_executor import RayExecutor


def create_ray_executor(address: str | None) -> RayExecutor | None:
    """Return the executor of the cluster at `address`, or None if `address` is None."""
    if address is None:
        return None
    from facespan.extraction.ray_executor import RayExecutor

    return RayExecutor(address)
