"""The modules that `Gallery` delegates to, imported on first use. Identification needs none."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from facespan.cameras import attendance as attendance
    from facespan.collection import cluster_labeling as cluster_labeling
    from facespan.collection import cluster_listing as cluster_listing
    from facespan.collection import clusters as clusters
    from facespan.collection import indexed_paths as indexed_paths
    from facespan.collection import indexing as indexing
    from facespan.collection import labeling as labeling
    from facespan.collection import queries as queries
    from facespan.collection import xmp_export as xmp_export
    from facespan.enrollment import media_enrollment as media_enrollment
    from facespan.gallery import embedding_arrays as embedding_arrays
    from facespan.gallery import reembedding as reembedding
    from facespan.gallery import removal as removal
    from facespan.gallery import training as training
    from facespan.gallery import verification as verification
    from facespan.identification import face_tracker as face_tracker
    from facespan.identification import set_identification as set_identification
    from facespan.redaction import named_people as named_people
    from facespan.storage import backup as backup

MODULE_PATHS = {
    "attendance": "facespan.cameras.attendance",
    "backup": "facespan.storage.backup",
    "removal": "facespan.gallery.removal",
    "embedding_arrays": "facespan.gallery.embedding_arrays",
    "named_people": "facespan.redaction.named_people",
    "reembedding": "facespan.gallery.reembedding",
    "set_identification": "facespan.identification.set_identification",
    "training": "facespan.gallery.training",
    "verification": "facespan.gallery.verification",
    "cluster_labeling": "facespan.collection.cluster_labeling",
    "queries": "facespan.collection.queries",
    "labeling": "facespan.collection.labeling",
    "clusters": "facespan.collection.clusters",
    "cluster_listing": "facespan.collection.cluster_listing",
    "indexed_paths": "facespan.collection.indexed_paths",
    "indexing": "facespan.collection.indexing",
    "xmp_export": "facespan.collection.xmp_export",
    "media_enrollment": "facespan.enrollment.media_enrollment",
    "face_tracker": "facespan.identification.face_tracker",
}


def __getattr__(name: str) -> object:
    if name not in MODULE_PATHS:
        raise AttributeError(name)
    return import_module(MODULE_PATHS[name])
