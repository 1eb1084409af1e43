"""Routes for indexed faces and their clusters."""

from dataclasses import replace
from itertools import chain, islice
from typing import Annotated

from fastapi import Query, Response

from facespan.batching import split_batches
from facespan.collection import clusters as clustering
from facespan.collection.labeling import create_naming_update, update_labels
from facespan.collection.queries import create_search
from facespan.errors import UsageError
from facespan.records import Cluster
from facespan.server import parameters, schemas
from facespan.server.parameters import ClusterId, FaceId, Force, StrangerRate
from facespan.server.responses import (
    JSONResponse,
    Router,
)
from facespan.server.search_parameters import FileQuery
from facespan.server.service import ServiceDependency

_BATCH_FILES = 1000
_OptionalLimit = Annotated[int, Query(ge=0, description="The maximum count; 0 for all.")]

router = Router("kept faces")


@router.get("/v1/clusters", "clusters", list[schemas.Cluster])
def list_clusters(
    service: ServiceDependency,
    limit: _OptionalLimit = 0,
    offset: Annotated[int, Query(ge=0, description="The number of clusters to skip.")] = 0,
    faces: Annotated[int, Query(ge=0, description="The maximum per cluster; 0 for all.")] = 0,
) -> JSONResponse:
    """List the unnamed clusters, largest first.

    `X-Total-Count` is the end of `offset`. The last `X-Single-Count` clusters have one face each.
    """
    clusters = service.gallery.clusters(limit=limit or None, offset=offset)
    sizes = [*service.resources.store.clusters.count_faces().values()]
    return JSONResponse(
        _describe_clusters(clusters, faces or None),
        headers={"X-Total-Count": str(len(sizes)), "X-Single-Count": str(sizes.count(1))},
    )


@router.post("/v1/clusters", "cluster", list[schemas.Cluster])
def recompute_clusters(
    service: ServiceDependency, stranger_rate: StrangerRate = 0.01
) -> JSONResponse:
    """Cluster all indexed faces that match no enrolled person."""
    return JSONResponse(_describe_clusters(service.gallery.cluster(stranger_rate=stranger_rate)))


@router.post("/v1/clusters/update", "update_clusters", schemas.ClusterUpdate)
def update_clusters(
    service: ServiceDependency,
    quick: Annotated[
        bool, Query(description="Do nothing unless the newest files have unknown faces.")
    ] = False,
) -> JSONResponse:
    """Cluster the unknown faces that have no cluster, without listing the result."""
    search = create_search(service.resources)
    if performed := not quick or clustering.has_new_unknown_faces(search):
        clustering.update_clusters(search, None)
    return JSONResponse(schemas.ClusterUpdate(performed))


@router.post("/v1/clusters/{cluster}/enroll", "enroll_cluster", schemas.Enrolment, errors=[409])
def enroll_cluster(
    service: ServiceDependency,
    cluster_id: ClusterId,
    body: parameters.ClusterNaming,
    force: Force = False,
) -> JSONResponse:
    """Label and enroll the faces of a cluster. They are refused if they show another person."""
    change = service.gallery.label_cluster(
        cluster_id,
        body.name,
        without=body.without,
        revision=body.revision,
        force=force,
        check_identity=True,
    )
    return JSONResponse(change.enrollments[0])


@router.post("/v1/faces/{face}/enroll", "enroll_face", schemas.Enrolment)
def enroll_face(
    service: ServiceDependency, face_id: FaceId, body: parameters.Naming, force: Force = False
) -> JSONResponse:
    """Label and enroll one indexed face or track. It is refused if it shows another person."""
    update = create_naming_update(service.resources.store, body.name)
    change = update_labels(service.resources, [face_id], update, force=force, check_identity=True)
    return JSONResponse(change.enrollments[0])


@router.get("/v1/faces/{face}/crop", "face_crop", media_types=["image/jpeg"])
def get_face_crop(service: ServiceDependency, face_id: FaceId) -> Response:
    """Return the best crop of an indexed face or track."""
    return Response(service.gallery.kept.crop(face_id), media_type="image/jpeg")


@router.get("/v1/kept", "kept", list[schemas.KeptFile])
def list_indexed_files(
    service: ServiceDependency,
    query: FileQuery,
    faceless: Annotated[bool, Query(description="Only files in which no face was found.")] = False,
    after: Annotated[int, Query(ge=0, description="The last id of the previous page.")] = 0,
    limit: _OptionalLimit = 0,
) -> JSONResponse:
    """List the indexed files, in the order of their ids."""
    store = service.resources.store
    file_ids = replace(query, include_uploads=True).list_file_ids(store)
    batches = split_batches([key for key in file_ids if key > after], _BATCH_FILES)
    files = chain.from_iterable(map(store.collection.list_files, batches))
    selected = (file for file in files if not (faceless and file.faces))
    return JSONResponse([*islice(selected, min(limit, len(file_ids)) or None)])


@router.delete("/v1/kept", "clear")
def delete_indexed_files(
    service: ServiceDependency,
    archive: Annotated[bool, Query(description="Also erase permanently indexed faces.")] = False,
    labels: Annotated[bool, Query(description="With `archive`, also erase all labels.")] = False,
) -> None:
    """Erase the faces indexed for review, with their jobs and previews."""
    if labels and not archive:
        raise UsageError("labels=true requires archive=true")
    service.jobs.delete_review_jobs()
    if archive:
        service.gallery.kept.clear(labels=labels)
    else:
        service.gallery.kept.clear_temporary_files()


def _describe_clusters(
    clusters: list[Cluster], max_faces: int | None = None
) -> list[schemas.Cluster]:
    return [
        schemas.Cluster.from_record(each, faces=each.faces[:max_faces], size=len(each.faces))
        for each in clusters
    ]
