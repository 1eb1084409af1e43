"""Output formats: rows, annotated copies, snapshots, contact sheets, subtitles and timelines."""

from typing import TYPE_CHECKING

from facespan.lazy_imports import create_submodule_loader

if TYPE_CHECKING:
    from facespan.output import appearances, subtitles

__all__ = ["appearances", "subtitles"]
__getattr__ = create_submodule_loader(__name__, __all__)
