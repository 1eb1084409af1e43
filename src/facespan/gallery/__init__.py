"""The `Gallery` facade and its operations, which compose the lower layers."""

from typing import TYPE_CHECKING

from facespan.gallery.gallery import Gallery
from facespan.lazy_imports import create_member_loader

if TYPE_CHECKING:
    from facespan.gallery.verification import verify
    from facespan.storage.backup import import_backup

__all__ = ["Gallery", "import_backup", "verify"]
__getattr__ = create_member_loader(
    __name__,
    {"import_backup": "facespan.storage.backup", "verify": "facespan.gallery.verification"},
)
