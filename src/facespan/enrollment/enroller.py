"""Enrollment of templates as samples, with a reason code for each rejection."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from facespan.engines import Engine
from facespan.enrollment.conflicts import MATCH_REASON_CODE, ConflictFinder, EmbeddingBuffer
from facespan.enrollment.quality_check import check_quality
from facespan.errors import DataError, FacespanError
from facespan.identification.resources import GalleryResources
from facespan.matching.calibration import Calibration
from facespan.matching.consistency import EmbeddingSet, find_inliers
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import EnrollmentFailure, EnrollmentResult, SelectedFace
from facespan.storage.sample_store import SampleRecord
from facespan.templates import (
    DEFAULT_QUALITY,
    FaceCrop,
    FaceObservation,
    FaceTemplate,
    average_quality,
)


@dataclass(eq=False)
class _PendingTemplate:
    """The observations of one template that passed the quality check."""

    file: str | None
    input_index: int
    digest: bytes
    observations: Sequence[FaceObservation]
    selection: SelectedFace | None

    def __post_init__(self) -> None:
        self.embeddings = np.stack([observation.embedding for observation in self.observations])
        self.quality = average_quality(self.observations)


@dataclass
class EnrollmentRequest:
    """The templates to enroll for one person, and the inputs rejected so far.

    `force` skips the checks of quality, of identity consistency and against other people.
    """

    name: str
    force: bool
    pending: list[_PendingTemplate] = field(default_factory=list, init=False)
    already_enrolled: list[str | None] = field(default_factory=list, init=False)
    failures: list[EnrollmentFailure] = field(default_factory=list, init=False)

    @property
    def sample_count(self) -> int:
        return sum(len(template.observations) for template in self.pending)

    def add_template(
        self,
        template: FaceTemplate,
        file: str | None,
        input_index: int,
        digest: bytes,
        selection: SelectedFace | None = None,
    ) -> None:
        """Add the observations that pass the quality check, or a failure if none does."""
        observations = template.observations
        accepted = [each for each in observations if self.force or not check_quality(each.quality)]
        if not accepted and (error := check_quality(observations[0].quality)):
            self.add_failure(file, input_index, error)
        else:
            self.pending.append(_PendingTemplate(file, input_index, digest, accepted, selection))

    def add_failure(self, file: str | None, input_index: int, error: FacespanError) -> None:
        self.failures.append(EnrollmentFailure.from_error(file, error, input_index))

    def reject_pending(self, errors: Iterable[FacespanError | None]) -> None:
        """Reject each pending template for which `errors`, in the same order, has an error."""
        pairs, self.pending = list(zip(self.pending, errors, strict=True)), []
        for template, error in pairs:
            if error:
                self.add_failure(template.file, template.input_index, error)
            else:
                self.pending.append(template)


@dataclass(frozen=True)
class Enroller:
    """Checks enrollment requests against a gallery, and stores the templates that pass.

    With `skip_enrolled_files`, a file that the person already has counts as enrolled. Use False
    for explicitly selected faces, since one file can contribute several.
    """

    resources: GalleryResources
    engine: Engine
    cropped: bool
    skip_enrolled_files: bool

    def commit_requests(self, requests: Sequence[EnrollmentRequest]) -> list[EnrollmentResult]:
        """Check and store `requests` in one transaction."""
        if not any(request.pending for request in requests):
            return [EnrollmentResult(each.name, refused=tuple(each.failures)) for each in requests]
        with self.resources.store.write_transaction():
            checked = [
                (name, template)
                for request in requests
                if request.pending and not request.force
                for name in [self.resources.store.resolve_name(request.name)]
                for template in request.pending
            ]
            capacity = sum(request.sample_count for request in requests)
            self.resources.engine_resolver.check_compatibility(self.engine)
            conflicts = ConflictFinder(self.resources, self.engine, checked, capacity)
            self.resources.engine_resolver.bind_engine(self.engine)
            return [self._store_request(request, conflicts) for request in requests]

    def _store_request(
        self, request: EnrollmentRequest, conflicts: ConflictFinder
    ) -> EnrollmentResult:
        store = self.resources.store
        if request.pending:
            request.name = store.resolve_name(request.name)
        person_id = store.find_person_id(request.name) if request.pending else None
        enrolled = store.samples.list_sample_records(person_id) if person_id else []
        self._skip_already_enrolled(request, enrolled)
        if not request.force:
            self._reject_conflicts(request, conflicts, is_new_person=not enrolled)
            self._reject_outliers(request, enrolled)
        conflicts.add_person(request.name, request.pending)
        samples = [
            self._create_sample(template, observation)
            for template in request.pending
            for observation in template.observations
        ]
        return EnrollmentResult(
            request.name,
            taken=tuple(store.samples.add_samples(request.name, samples)),
            repeated=tuple(request.already_enrolled),
            refused=tuple(sorted(request.failures, key=lambda failure: failure.index)),
            faces=tuple(template.selection for template in request.pending if template.selection),
        )

    def _skip_already_enrolled(
        self, request: EnrollmentRequest, enrolled: Sequence[SampleRecord]
    ) -> None:
        threshold = IdentityThresholds.from_engine(self.engine).identical
        digests = {sample.digest for sample in enrolled}
        known = EmbeddingBuffer(len(enrolled) + request.sample_count, self.engine.dimensions)
        for sample in enrolled:
            known.append_rows(sample.embedding[None])
        accepted = []
        for template in request.pending:
            if (self.skip_enrolled_files and template.digest in digests) or (
                known.find_nearest_row(template.embeddings[:1], threshold) is not None
            ):
                request.already_enrolled.append(template.file)
            else:
                accepted.append(template)
                digests.add(template.digest)
                known.append_rows(template.embeddings)
        request.pending = accepted

    def _reject_conflicts(
        self, request: EnrollmentRequest, conflicts: ConflictFinder, *, is_new_person: bool
    ) -> None:
        """Reject the templates that belong to other people."""
        templates = request.pending
        errors = [conflicts.find_conflict(request.name, template) for template in templates]
        request.reject_pending(errors)
        messages = [
            str(error) if error and error.reason_code == MATCH_REASON_CODE else ""
            for error in errors
        ]
        for message, count in Counter(filter(None, messages)).most_common(1):
            # If most inputs match one person, the other inputs must not create a second person.
            if is_new_person and 2 * count >= len(templates):
                matching = [*compress(templates, (text == message for text in messages))]
                inliers = find_inliers(self._calibration, matching, request.pending)
                error = DataError(message, reason_code=MATCH_REASON_CODE)
                request.reject_pending(error if is_inlier else None for is_inlier in inliers)

    def _reject_outliers(
        self, request: EnrollmentRequest, enrolled: Sequence[SampleRecord]
    ) -> None:
        """Reject the templates that fail the identity consistency check."""
        references = [
            EmbeddingSet(x.embedding[None], DEFAULT_QUALITY if x.quality is None else x.quality)
            for x in enrolled
        ]
        message = f"the face does not match the other samples of {request.name}"
        error = DataError(message, reason_code="inconsistent_identity")
        inliers = find_inliers(self._calibration, references, request.pending)
        request.reject_pending(None if is_inlier else error for is_inlier in inliers)

    @property
    def _calibration(self) -> Calibration:
        return create_default_scoring_model(self.engine).identification_prior

    def _create_sample(
        self, template: _PendingTemplate, observation: FaceObservation
    ) -> tuple[SampleRecord, FaceCrop | None]:
        record = SampleRecord(
            embedding=observation.embedding,
            digest=template.digest,
            file=template.file,
            time=observation.time,
            cropped=self.cropped and observation.time is None,
            pose_illumination_score=observation.quality.pose_illumination_score,
            quality=observation.quality.overall,
        )
        return record, observation.crop
