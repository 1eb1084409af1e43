"""Response bodies.

Class names are OpenAPI schema names and field names are JSON keys, so both are public API. Each
``from_record`` copies a library record field by field: changing a record cannot change a response.
"""

import base64
import io
from dataclasses import dataclass
from typing import Literal, Self

from PIL import Image

from facespan import records
from facespan.collection import records as collection_records
from facespan.server import limits

JobState = Literal["queued", "running", "done", "failed"]
_DEFAULT_LIMITS = limits.Limits()


class ResponseBody:
    """Base class of the dataclasses that `JSONResponse` encodes."""


@dataclass
class Failure(ResponseBody):
    """An error. `error` is a message that may change; programs branch on `reason_code`."""

    error: str
    reason_code: str


@dataclass
class Candidate(ResponseBody):
    """An enrolled person in the ranking for one face. A rank is not a match."""

    name: str
    person_id: int
    score: float


@dataclass
class Sighting(ResponseBody):
    """The result for one face of an image, one track of a video, or a file with neither."""

    file: str | None
    status: records.Status
    name: str | None
    nearest: str | None
    score: float | None
    threshold: float | None
    box: records.Box | None
    start: float | None
    end: float | None
    time: float | None
    track: int | None
    final: bool
    error: str | None
    person_id: int | None
    face_id: int | None
    source: records.NameSource | None
    quality: float | None
    cluster: int | None
    page: int | None
    timestamp: str | None
    face_number: int | None
    candidates: list[Candidate] | None

    @classmethod
    def from_record(cls, record: records.Sighting) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(**record.as_dict())


@dataclass
class AnalyzedFace(ResponseBody):
    """A face. `landmarks` has the (x, y) of the eyes, the nose tip and the mouth corners.

    `aligned_crop` is a PNG file in Base64, or null unless it was requested.
    """

    box: records.Box
    landmarks: list[tuple[float, float]]
    confidence: float
    quality: float
    embedding: list[float]
    page: int | None
    aligned_crop: str | None

    @classmethod
    def from_record(cls, record: records.AnalyzedFace, include_crop: bool) -> Self:
        """Return a copy of `record`, with its aligned crop if `include_crop` is true."""
        png = io.BytesIO()
        if include_crop:
            Image.fromarray(record.aligned_crop).save(png, "PNG", compress_level=1)
        return cls(
            record.box,
            record.landmarks.tolist(),
            float(record.confidence),
            record.quality,
            record.embedding.tolist(),
            record.page,
            base64.b64encode(png.getvalue()).decode() or None,
        )


@dataclass
class Analysis(ResponseBody):
    """The faces of one image from left to right, or the `error` that made it unreadable."""

    file: str | None
    faces: list[AnalyzedFace]
    error: str | None


@dataclass
class Verdict(ResponseBody):
    """A verification result. `reason` says why it is `undecided`."""

    result: Literal["same", "different", "undecided"]
    score: float | None = None
    threshold: float | None = None
    reason: str | None = None

    @classmethod
    def from_record(cls, record: records.VerificationResult) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(record.result, record.score, record.threshold, record.reason)


@dataclass
class Person(ResponseBody):
    """An enrolled person and their sample count."""

    id: int
    name: str
    samples: int

    @classmethod
    def from_record(cls, record: records.Person) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(record.id, record.name, record.samples)


@dataclass
class Sample(ResponseBody):
    """One enrolled face. `time` is its timestamp in a video, in seconds."""

    id: int
    file: str | None
    time: float | None
    cropped: bool
    has_crop: bool
    quality: float | None

    @classmethod
    def from_record(cls, record: records.Sample) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(
            record.id, record.file, record.time, record.cropped, record.has_crop, record.quality
        )


@dataclass
class Refusal(ResponseBody):
    """An input that was not enrolled. `index` is its position in the request."""

    file: str | None
    reason: str
    index: int = 0
    reason_code: str = "error"

    @classmethod
    def from_record(cls, record: records.EnrollmentFailure) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(record.file, record.reason, record.index, record.reason_code)


@dataclass
class SelectedFace(ResponseBody):
    """The enrolled face of an input. `number` is the value of `face` that selects it."""

    file: str | None
    index: int
    number: int
    face_count: int
    box: records.Box

    @classmethod
    def from_record(cls, record: records.SelectedFace) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(record.file, record.index, record.number, record.face_count, record.box)


@dataclass
class Enrolment(ResponseBody):
    """The new samples, already enrolled files and refused inputs of one enrollment."""

    name: str
    taken: tuple[Sample, ...] = ()
    repeated: tuple[str | None, ...] = ()
    refused: tuple[Refusal, ...] = ()
    faces: tuple[SelectedFace, ...] = ()

    @classmethod
    def from_record(cls, record: records.EnrollmentResult) -> Self:
        """Return a copy of the public fields of `record`."""
        taken = tuple(map(Sample.from_record, record.taken))
        refused = tuple(map(Refusal.from_record, record.refused))
        faces = tuple(map(SelectedFace.from_record, record.faces))
        return cls(record.name, taken, record.repeated, refused, faces)


@dataclass
class KeptFile(ResponseBody):
    """An indexed file and its face count. `expires` is a Unix time, or null for never."""

    id: int
    file: str | None
    faces: int
    expires: float | None

    @classmethod
    def from_record(cls, record: records.IndexedFile) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(record.id, record.file, record.faces, record.expires)


@dataclass
class KeptFace(ResponseBody):
    """An indexed face or track."""

    id: int
    file: str | None
    box: records.Box
    start: float | None
    end: float | None
    time: float | None

    @classmethod
    def from_record(cls, record: records.IndexedFace) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(record.id, record.file, record.box, record.start, record.end, record.time)


@dataclass
class Cluster(ResponseBody):
    """Unmatched faces and tracks that appear to be one person, best first.

    `size` counts all faces, `revision` increases when faces join, and `suggestion` is the
    likeliest enrolled person.
    """

    id: int
    faces: tuple[KeptFace, ...]
    size: int
    revision: int
    suggestion: str | None

    @classmethod
    def from_record(cls, record: records.Cluster, max_faces: int | None = None) -> Self:
        """Return a copy of the public fields of `record`, with its best `max_faces` faces."""
        faces = tuple(map(KeptFace.from_record, record.faces[:max_faces]))
        return cls(record.id, faces, len(record.faces), record.revision, record.suggestion)


@dataclass
class FaceLabels(ResponseBody):
    """The decisions about one face."""

    face_id: int
    name: str | None
    rejected: tuple[str, ...]
    ignored: bool

    @classmethod
    def from_record(cls, record: collection_records.FaceLabels) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(record.face_id, record.name, record.rejected, record.ignored)


@dataclass
class Removal(ResponseBody):
    """What erasing a person erases: samples, labels, and indexed faces in a number of files.

    The `uncertain` matches remain as unknown faces.
    """

    samples: int
    labels: int
    faces: int
    files: int
    uncertain: list[Sighting]


@dataclass
class ClusterUpdate(ResponseBody):
    """The outcome of an update. `performed` is false if `quick` skipped it."""

    performed: bool


@dataclass
class Preview(ResponseBody):
    """The media kind of a preview and the dimensions of the original, to which boxes refer."""

    kind: Literal["photo", "clip"]
    width: int
    height: int


@dataclass
class Job(ResponseBody):
    """A job. `upload` is false if it reads a file of the collection.

    With `review`, `file_id` is the indexed file, and `faces` and `labels` describe the face of
    each sighting.
    """

    id: str
    file: str | None
    state: JobState
    progress: float
    error: str | None
    reason_code: str | None
    expires: float | None
    sightings: list[Sighting]
    faces: list[int]
    preview: Preview | None
    file_id: int | None
    upload: bool
    labels: list[FaceLabels]


@dataclass
class TrackPath(ResponseBody):
    """A trajectory of (timestamp, box) pairs. An empty box means that the face is not visible."""

    track: int
    path: tuple[tuple[float, records.Box], ...]


@dataclass
class Limits(ResponseBody):
    """The request limits and the retention period."""

    upload_bytes: int = _DEFAULT_LIMITS.upload_bytes
    pixels: int = _DEFAULT_LIMITS.pixels
    clip_seconds: float = _DEFAULT_LIMITS.clip_seconds
    job_seconds: float = _DEFAULT_LIMITS.job_seconds
    uploads: int = _DEFAULT_LIMITS.uploads
    waiting_jobs: int = _DEFAULT_LIMITS.waiting_jobs
    jobs: int = _DEFAULT_LIMITS.jobs
    keep_seconds: float = _DEFAULT_LIMITS.keep_seconds

    @classmethod
    def from_record(cls, record: limits.Limits) -> Self:
        """Return a copy of the public fields of `record`."""
        return cls(
            upload_bytes=record.upload_bytes,
            pixels=record.pixels,
            clip_seconds=record.clip_seconds,
            job_seconds=record.job_seconds,
            uploads=record.uploads,
            waiting_jobs=record.waiting_jobs,
            jobs=record.jobs,
            keep_seconds=record.keep_seconds,
        )


@dataclass
class Health(ResponseBody):
    """The result of a successful health check."""

    status: Literal["ok"]
    version: str
