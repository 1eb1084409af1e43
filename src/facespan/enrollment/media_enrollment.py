"""Enrollment of images and videos: extraction, primary face selection and batched commits."""

from collections.abc import Mapping, Sequence
from itertools import islice

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.engines import Engine
from facespan.enrollment.enroller import Enroller, EnrollmentRequest
from facespan.errors import DataError, MediaError, UsageError, prefix_error
from facespan.extraction import create_ray_executor
from facespan.extraction.extractor import ExtractionResult, ProgressCallback, TemplateExtractor
from facespan.extraction.primary_face import select_primary_face
from facespan.identification.resources import GalleryResources
from facespan.media.sources.discovery import Inputs, SourceList
from facespan.person_names import normalize_name
from facespan.records import EnrollmentResult, SelectedFace
from facespan.templates import FaceTemplate

_SAMPLES_PER_TRANSACTION = 256  # amortizes disk syncs, and bounds the work lost in a crash


def enroll_person(
    resources: GalleryResources,
    name: str,
    inputs: Inputs,
    *,
    cropped: bool,
    include_crops: bool,
    force: bool,
    face_number: int | None,
    progress: ProgressCallback | None,
) -> EnrollmentResult:
    """Implement `Gallery.enroll`. A single input that is refused or unreadable raises."""
    name, source_list = normalize_name(name), SourceList.from_inputs(inputs)
    name = resources.store.resolve_name(name)
    if not source_list.sources:
        raise DataError("inputs must contain at least one image or video, got none")
    [result] = enroll_people(
        resources,
        {name: source_list},
        cropped=cropped,
        include_crops=include_crops,
        force=force,
        face_number=face_number,
        progress=progress,
    )
    if source_list.is_single_input and not result:
        [failure] = result.refused
        raise DataError(failure.reason, reason_code=failure.reason_code)
    return result


def enroll_people(
    resources: GalleryResources,
    sources_by_name: Mapping[str, SourceList],
    *,
    cropped: bool,
    include_crops: bool,
    force: bool,
    face_number: int | None = None,
    ray_address: str | None = None,
    progress: ProgressCallback | None = None,
) -> list[EnrollmentResult]:
    """Enroll each person of `sources_by_name` atomically."""
    executor = create_ray_executor(ray_address)
    engine = resources.engine_resolver.resolve_engine()
    extractor = TemplateExtractor(
        FaceAnalyzer(engine, cropped, include_crops=include_crops),
        face_selection="primary" if face_number is None else "all",
        compute_digests=True,
        executor=executor,
    )
    enroller = Enroller(resources, engine, cropped, skip_enrolled_files=face_number is None)
    sources = [source for entry in sources_by_name.values() for source in entry.sources]
    extracted = extractor.extract_all(sources, progress)
    enrollments: list[EnrollmentResult] = []
    requests: list[EnrollmentRequest] = []
    sample_count = 0
    for name, source_list in sources_by_name.items():
        results = list(islice(extracted, len(source_list.sources)))
        if source_list.is_single_input and results[0].error:
            raise prefix_error(results[0].error, results[0].source.file)
        requests.append(_build_request(resources, name, results, engine, face_number, force))
        sample_count += requests[-1].sample_count
        if sample_count >= _SAMPLES_PER_TRANSACTION:
            enrollments += enroller.commit_requests(requests)
            requests, sample_count = [], 0
    return enrollments + enroller.commit_requests(requests)


def _build_request(
    resources: GalleryResources,
    name: str,
    results: Sequence[ExtractionResult],
    engine: Engine,
    face_number: int | None,
    force: bool,
) -> EnrollmentRequest:
    request = EnrollmentRequest(name, force)
    for result in results:
        file, input_index = result.source.file, result.source.index
        try:
            # An invalid directory name fails that person's inputs, not the whole enrollment.
            request.name = resources.store.resolve_name(normalize_name(name))
            template = select_primary_face(result, engine, face_number)
        except (DataError, MediaError, UsageError) as error:  # a gallery error fails the call
            request.add_failure(file, input_index, error)
        else:
            selection = _describe_selection(result, template)
            request.add_template(template, file, input_index, result.digest, selection)
    return request


def _describe_selection(result: ExtractionResult, template: FaceTemplate) -> SelectedFace:
    observation = template.observations[0]
    # A template that merges the faces of several pages is not itself in `result.templates`.
    numbers = (
        number
        for number, candidate in enumerate(result.templates, 1)
        if any(each is observation for each in candidate.observations)
    )
    position = result.primary_position or (template.track or next(numbers), len(result.templates))
    source = result.source
    return SelectedFace(source.file, source.index, *position, observation.box)
