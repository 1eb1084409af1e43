"""One decoder for each family of image formats. `facespan.media.image.decoding` selects among them.

No decoder changes a setting of Pillow or registers a plugin, because both are process-wide.
"""

from typing import TYPE_CHECKING

from facespan.lazy_imports import create_submodule_loader

if TYPE_CHECKING:
    from facespan.media.image.formats import camera_raw, heif, jpeg_xl, pillow_formats, png, tiff

__all__ = ["camera_raw", "heif", "jpeg_xl", "pillow_formats", "png", "tiff"]
__getattr__ = create_submodule_loader(__name__, __all__)
