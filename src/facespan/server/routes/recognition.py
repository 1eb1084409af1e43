"""Routes for analysis, identification and verification."""

from functools import partial
from typing import Annotated

from fastapi import File, Query

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.errors import LimitError, MediaError, UsageError
from facespan.media.sources.discovery import SourceList
from facespan.records import Sighting, VerificationResult
from facespan.server import parameters, schemas
from facespan.server.parameters import Cropped, StrangerRate
from facespan.server.responses import (
    JSONResponse,
    Router,
)
from facespan.server.service import ServiceDependency, is_small_image

router = Router("identify", errors=[429])

_AsSet = Annotated[bool, Query(description="All files show one person; return one result.")]
MinFaceSize = Annotated[int, Query(ge=0, description="Omit smaller faces of photos; in pixels.")]


@router.post("/v1/identify", "identify", list[schemas.Sighting])
async def identify_uploads(
    service: ServiceDependency,
    body: Annotated[parameters.Uploads, File()],
    stranger_rate: StrangerRate = 0.01,
    cropped: Cropped = False,
    as_set: _AsSet = False,
    top_k: parameters.TopK = 0,
    min_face_size: MinFaceSize = 0,
) -> JSONResponse:
    """Identify the faces of images and the tracks of videos. A file with neither has one row."""
    gallery = service.gallery
    if min_face_size and as_set:
        raise UsageError("min_face_size cannot be combined with as_set")

    def identify_sources(source_list: SourceList) -> list[Sighting]:
        identify_each = partial(gallery.identify, min_face_size=min_face_size)
        identify = gallery.identify_set_with_errors if as_set else identify_each
        try:
            return identify(
                source_list, cropped=cropped, stranger_rate=stranger_rate, top_k=top_k or None
            )
        except LimitError as error:
            if source_list.sources[0].detect_kind() == "video":
                raise LimitError(f"{error}; send long videos to POST /v1/jobs") from None
            raise
        except MediaError as error:
            return [Sighting(source_list.sources[0].file, "error", error=str(error))]

    has_options = as_set or top_k or min_face_size
    if len(body.file) == 1 and not has_options and is_small_image(body.file[0]):
        sightings = await service.identify_small_image(body.file[0], cropped, stranger_rate)
    else:
        sightings = await service.process_uploads(identify_sources, body.file)
    service.metrics.record_sightings(sightings)
    return JSONResponse(sightings)


@router.post("/v1/analyze", "analyze", list[schemas.Analysis])
async def analyze_uploads(
    service: ServiceDependency,
    body: Annotated[parameters.Uploads, File()],
    cropped: Cropped = False,
    min_face_size: MinFaceSize = 0,
    aligned_crops: Annotated[bool, Query(description="Include each aligned crop.")] = False,
) -> JSONResponse:
    """Return the boxes, landmarks, quality and embeddings of each image. Nothing is stored."""

    def analyze_sources(source_list: SourceList) -> JSONResponse:
        errors: dict[int, str] = {}

        def record_error(index: int, error: MediaError) -> None:
            if isinstance(error, LimitError) and source_list.is_single_input:
                raise error
            errors[index] = str(error)

        analyzer = FaceAnalyzer(service.gallery.engine, cropped, min_face_size=min_face_size)
        results = analyzer.analyze_images(source_list.sources, on_error=record_error)
        bodies = [
            schemas.Analysis(
                source.file,
                [schemas.AnalyzedFace.from_record(face, aligned_crops) for face in results[index]],
                errors.get(index),
            )
            for index, source in enumerate(source_list.sources)
        ]
        return JSONResponse(bodies)

    return await service.process_uploads(analyze_sources, body.file)


@router.post("/v1/verify", "verify", schemas.Verdict, errors=[404])
async def verify_uploads(
    service: ServiceDependency, body: Annotated[parameters.Pair, File()], cropped: Cropped = False
) -> JSONResponse:
    """Decide whether `a` shows the person of `b`, or `person`. A bad file gives `undecided`."""

    def verify_sources(source_list: SourceList) -> VerificationResult:
        a, b = source_list.sources[: len(body.a)], source_list.sources[len(body.a) :]
        try:
            return service.gallery.verify(
                SourceList(a), SourceList(b) if b else None, person=body.person, cropped=cropped
            )
        except LimitError:
            raise
        except MediaError as error:
            return VerificationResult("undecided", reason=str(error))

    return JSONResponse(await service.process_uploads(verify_sources, body.a + body.b))
