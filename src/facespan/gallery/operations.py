"""The modules that `Gallery` delegates to, imported on first use. Identification needs none."""

from typing import TYPE_CHECKING

from facespan.lazy_imports import create_submodule_loader

if TYPE_CHECKING:
    from facespan.gallery import (
        backup,
        cluster_labeling,
        collection_queries,
        deletion,
        embedding_arrays,
        face_tracker,
        fingerprint,
        labeling,
        media_clustering,
        media_enrollment,
        media_indexing,
        media_redaction,
        reembedding,
        review,
        set_identification,
        training,
        verification,
        xmp_export,
    )

__all__ = [
    "backup",
    "cluster_labeling",
    "collection_queries",
    "deletion",
    "embedding_arrays",
    "face_tracker",
    "fingerprint",
    "labeling",
    "media_clustering",
    "media_enrollment",
    "media_indexing",
    "media_redaction",
    "reembedding",
    "review",
    "set_identification",
    "training",
    "verification",
    "xmp_export",
]
__getattr__ = create_submodule_loader("facespan.gallery", __all__)
