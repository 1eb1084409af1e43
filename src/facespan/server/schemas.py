"""Response bodies.

Class names are OpenAPI schema names and field names are JSON keys, so both are public API. A new
field of a record reaches its schema, which the snapshot of the OpenAPI description then reports.
"""

import base64
import io
from collections.abc import Container
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, Self, get_args, get_origin, get_type_hints

from PIL import Image

from facespan import records
from facespan.collection import records as collection_records
from facespan.collection import search_summary
from facespan.server import limits

JobState = Literal["queued", "running", "done", "failed"]
SCHEMAS_BY_RECORD: dict[type, type["RecordBody"]] = {}
_UNLISTED_SIGHTING_FIELDS = {each.name for each in fields(records.Sighting)} - {
    *records.SIGHTING_FIELDS
}


class ResponseBody:
    """Base class of the dataclasses that `JSONResponse` encodes."""


class RecordBody(ResponseBody):
    """A body with the fields of the dataclass `record`, less `omit`, plus its own annotations.

    `JSONResponse` encodes a record by its schema. Fields are required unless `defaults` is true.
    """

    _record_fields: ClassVar[list[str]]

    def __init_subclass__(
        cls, record: Any = None, omit: Container[str] = (), defaults: bool = False
    ) -> None:
        if record:
            hints = get_type_hints(record)
            inherited = {f.name: f.default for f in fields(record) if f.name not in omit}
            annotations = {name: _replace_records(hints[name]) for name in inherited}
            cls.__annotations__ = annotations | cls.__annotations__
            cls._record_fields, SCHEMAS_BY_RECORD[record] = [*inherited], cls
            for name in inherited if defaults else ():
                setattr(cls, name, inherited[name])
        dataclass(cls)

    @classmethod
    def from_record(cls, record: object, **values: object) -> Self:
        """Return a shallow copy of `record`, in which `values` add or replace fields."""
        return cls(**{name: getattr(record, name) for name in cls._record_fields} | values)


def _replace_records(hint: Any) -> Any:
    """Return the type `hint` with the schema of each record in place of the record."""
    if get_origin(hint) is tuple:
        return get_origin(hint)[tuple(map(_replace_records, get_args(hint)))]
    return SCHEMAS_BY_RECORD.get(hint, hint)


@dataclass
class Failure(ResponseBody):
    """An error. `error` is a message that may change; programs branch on `reason_code`."""

    error: str
    reason_code: str


class Candidate(RecordBody, record=records.Candidate):
    """An enrolled person in the ranking for one face. A rank is not a match."""


class Sighting(RecordBody, record=records.Sighting, omit=_UNLISTED_SIGHTING_FIELDS):
    """The result for one face of an image, one track of a video, or a file with neither."""

    candidates: list[Candidate] | None

    @classmethod
    def from_record(cls, record: Any, **values: object) -> Self:
        """Return the row of `record` that the command prints, with `values` added."""
        return cls(**record.as_dict(), **values)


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


class Verdict(RecordBody, record=records.VerificationResult, defaults=True):
    """A verification result. `reason` says why it is `undecided`."""


class Person(RecordBody, record=records.Person):
    """An enrolled person and their sample count."""


class Sample(RecordBody, record=records.Sample):
    """One enrolled face. `time` is its timestamp in a video, in seconds."""


class Refusal(RecordBody, record=records.EnrollmentFailure, defaults=True):
    """An input that was not enrolled. `index` is its position in the request."""


class SelectedFace(RecordBody, record=records.SelectedFace):
    """The enrolled face of an input. `number` is the value of `face` that selects it."""


class Enrolment(RecordBody, record=records.EnrollmentResult, defaults=True):
    """The new samples, already enrolled files and refused inputs of one enrollment."""


class KeptFile(RecordBody, record=records.IndexedFile):
    """An indexed file and its face count. `expires` is a Unix time, or null for never."""


class KeptFace(RecordBody, record=records.IndexedFace):
    """An indexed face or track."""


class Cluster(RecordBody, record=records.Cluster):
    """Unmatched faces and tracks that appear to be one person, best first.

    `size` counts all faces, `revision` increases when faces join, and `suggestion` is the
    likeliest enrolled person.
    """

    size: int


class FaceLabels(RecordBody, record=collection_records.FaceLabels):
    """The decisions about one face."""


class LabelChange(RecordBody, record=collection_records.LabelChange):
    """The outcome of labeling. To undo it, send `previous` to `PUT /v1/labels`."""


class FoundFace(Sighting):
    """The current result of an indexed face, with the id of its file and its labels.

    In a `close_call` the name is withheld, and the first two `candidates` score almost equally.
    If `is_live`, it is a camera's track, which started at `captured_at` and has one stored frame.
    """

    close_call: bool
    file_id: int | None
    labels: FaceLabels
    is_live: bool


@dataclass
class FacePage(ResponseBody):
    """A page of faces. `next_cursor` is null on the last page."""

    faces: list[FoundFace]
    next_cursor: str | None


class YearCount(RecordBody, record=search_summary.YearCount):
    """The number of files of one year. The `year` of files without a capture date is null."""


class DirectoryCount(RecordBody, record=search_summary.DirectoryCount):
    """The number of files directly in one directory."""


class SearchSummary(RecordBody, record=search_summary.SearchSummary):
    """The number of distinct files of a search, in total, by year and by directory."""


class Removal(RecordBody, record=collection_records.RemovalCounts):
    """What erasing a person erases: samples, labels, and indexed faces in a number of files.

    The `uncertain` matches remain as unknown faces.
    """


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
class FileMedia(ResponseBody):
    """What an indexed file is. An upload, and a missing or changed file, has no original."""

    is_video: bool
    has_original: bool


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


class CameraEvent(RecordBody, record=records.CameraEvent):
    """The first or the final result of a track, or a change of a camera's state."""


@dataclass
class Camera(ResponseBody):
    """A camera, the start of its state, the cause of an outage, and its newest sightings.

    A sighting whose face is stored has that face's current name.
    """

    name: str
    state: Literal["connecting", "online", "offline"]
    since: str | None
    error: str | None
    keep_days: float | None
    sightings: list[CameraEvent]


class Attendance(RecordBody, record=records.Attendance):
    """The first and last time of one person on one local day, and the number of tracks."""


class Limits(RecordBody, record=limits.Limits, defaults=True):
    """The request limits and the retention period. Some routes require `has_roots`."""

    has_roots: bool = False


@dataclass
class Health(ResponseBody):
    """The result of a successful health check."""

    status: Literal["ok"]
    version: str
