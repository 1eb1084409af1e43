"""The immutable result types of the public API."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from facespan.array_types import FloatArray, RGBImage
    from facespan.errors import FacespanError

Status = Literal["match", "unknown", "no-face", "error"]
NameSource = Literal["label", "match", "context", "xmp"]


class Box(NamedTuple):
    """A bounding box in the pixel coordinates of the upright, full-size image.

    Attributes
    ----------
    x, y : int
        The top left corner.
    width, height : int
        The size.
    """

    x: int
    y: int
    width: int
    height: int

    def overlap(self, other: Box) -> float:
        """Return the intersection over union (IoU) with the box `other`, in [0, 1]."""
        overlap_width = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        overlap_height = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        intersection = max(overlap_width, 0) * max(overlap_height, 0)
        union = self.width * self.height + other.width * other.height - intersection
        return intersection / max(union, 1)


@dataclass(frozen=True, eq=False)
class FaceDetection:
    """A face that a detector located.

    Attributes
    ----------
    box : Box
        The bounding box, clipped to the image.
    landmarks : ndarray of shape (5, 2)
        The (x, y) of the eyes, the nose tip and the mouth corners, image left first.
    confidence : float
        The detection score in [0, 1]; 0 if the face was assumed rather than detected.
    """

    box: Box
    landmarks: FloatArray
    confidence: float


@dataclass(frozen=True, eq=False)
class AnalyzedFace(FaceDetection):
    """A `FaceDetection` with its quality and embedding, which `Gallery.search` accepts.

    Attributes
    ----------
    quality, page
        As in `Sighting`.
    embedding : ndarray of shape (dimensions,)
        The unit-length float32 embedding.
    aligned_crop : ndarray of shape (height, width, 3)
        The input of the embedder. It is 8-bit RGB for every `channel_order`.
    image_id : str
        A random value that the faces of one image share. Those faces compete for a name.
    engine_identity : str
        The fingerprint of the engine. Embeddings are comparable only if it is equal.
    """

    quality: float
    embedding: FloatArray = field(repr=False)
    aligned_crop: RGBImage = field(repr=False)
    page: int | None
    image_id: str = field(repr=False)
    engine_identity: str = field(repr=False)


@dataclass(frozen=True)
class Candidate:
    """An enrolled person in the ranking for one probe. A rank is not a match.

    Attributes
    ----------
    name : str
        The person's name.
    person_id : int
        The person's id, which a rename does not change.
    score : float
        The comparison score.
    """

    name: str
    person_id: int
    score: float


@dataclass(frozen=True)
class Sighting:
    """The identification result for one face, one track, or an input that has neither.

    Attributes
    ----------
    file : str or None
        The path of the input; None for an in-memory input.
    status : {"match", "unknown", "no-face", "error"}
        The outcome. `unknown` is a face that matches no enrolled person.
    name : str or None
        The identified person; None unless `status` is `match`.
    nearest : str or None
        The rank-1 candidate, whether or not they match.
    score : float or None
        The comparison score of the rank-1 candidate.
    threshold : float or None
        The minimum score for a match. A match also requires a margin over the rank-2 candidate.
    box : Box or None
        The bounding box; for a track, in its best frame.
    start, end : float or None
        The time span of a track, in seconds; None for an image.
    time : float or None
        The timestamp of a track's best frame, in seconds; None for an image.
    track : int or None
        The track number within the video, counted from 1.
    final : bool
        False for a provisional result of a live track.
    error : str or None
        The error message, if `status` is `error`.
    index : int
        The position of the input in the call, counted from 0.
    person_id : int or None
        The id of the identified person, which a rename does not change.
    face_id : int or None
        The id of the face in the collection; None for a face that is not indexed.
    source : {"label", "match", "context", "xmp"} or None
        What decided: a label, the face's own score, or similar faces of the collection. An unknown
        face has `label` if it was rejected or ignored. Only `Gallery.find_uncertain_faces` gives
        `xmp`, which means that `nearest` is the name in a doubtful tag.
    quality : float or None
        From 0 to 1: how well the face can be told from other faces in the same condition.
    cluster : int or None
        For an unknown face, the number that it shares with the other faces of its person.
    page : int or None
        The page of a multi-page image, counted from 1.
    timestamp : str or None
        For a live source, the wall-clock time of `start` in ISO 8601 format.
    face_number : int or None
        The value of `face` that enrolls this face of an image. It counts from 1, from the left.
    candidates : tuple of Candidate
        The `top_k` best-scoring people, best first, whether or not they match.
    file_id : int or None
        The `IndexedFile.id` of an indexed face.
    close_call : bool
        Whether the name is withheld because two people score almost equally. They are the first
        two `candidates`.
    captured_at : str or None
        The capture date of the file in the camera's local time, in ISO 8601 format. It has the
        precision of the metadata, from ``1987`` to ``1987-06-05T14:03:00``.
    """

    file: str | None
    status: Status
    name: str | None = None
    nearest: str | None = None
    score: float | None = None
    threshold: float | None = None
    box: Box | None = None
    start: float | None = None
    end: float | None = None
    time: float | None = None
    track: int | None = None
    final: bool = True
    error: str | None = None
    index: int = 0
    person_id: int | None = None
    face_id: int | None = field(default=None, compare=False)
    source: NameSource | None = None
    quality: float | None = None
    cluster: int | None = None
    page: int | None = None
    timestamp: str | None = None
    file_id: int | None = field(default=None, compare=False)
    face_number: int | None = field(default=None, compare=False)
    candidates: tuple[Candidate, ...] = ()
    close_call: bool = field(default=False, compare=False)
    captured_at: str | None = field(default=None, compare=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the output row: every attribute except `index`, `file_id` and `close_call`."""
        row = {name: getattr(self, name) for name in SIGHTING_FIELDS}
        return row | {"candidates": [dict(vars(each)) for each in self.candidates] or None}


SIGHTING_FIELDS = tuple(
    each.name for each in fields(Sighting) if each.name not in ("index", "file_id", "close_call")
)
"""The JSON keys and CSV columns of a sighting, in output order."""


@dataclass(frozen=True)
class SourceStatus:
    """A change in the connection to a live source.

    Attributes
    ----------
    file : str or None
        The `Sighting.file` of the source, in which credentials are masked.
    online : bool
        Whether the source delivers frames.
    timestamp : str
        The wall-clock time of the change in ISO 8601 format.
    error : str or None
        The cause, if the source is offline.
    index : int
        The position of the input in the call, counted from 0.
    """

    file: str | None
    online: bool
    timestamp: str
    error: str | None = None
    index: int = 0


@dataclass(frozen=True)
class Person:
    """An enrolled person.

    Attributes
    ----------
    id : int
        The identifier, which renaming does not change.
    name : str
        The normalized name, unique within the gallery.
    samples : int
        The number of samples.
    """

    id: int
    name: str
    samples: int


@dataclass(frozen=True)
class Sample:
    """One enrolled face.

    Attributes
    ----------
    id : int
        The identifier, unique within the gallery.
    file : str or None
        The path of the input; None for an in-memory input.
    time : float or None
        The timestamp in the source video, in seconds; None for an image.
    cropped : bool
        Whether the entire image was treated as the face.
    has_crop : bool
        Whether a face crop is stored.
    quality : float or None
        The quality of the face, in [0, 1]. None if it has not been measured, as for an imported
        embedding; matching then uses 0.9.
    """

    id: int
    file: str | None
    time: float | None
    cropped: bool
    has_crop: bool
    quality: float | None = None


@dataclass(frozen=True)
class EnrollmentFailure:
    """An input that was rejected or skipped.

    Attributes
    ----------
    file, index
        As in `Sighting`.
    reason : str
        A human-readable message.
    reason_code : str
        A machine-readable cause, such as `no_face`, `face_blurred` or `duplicate_sample`.
    """

    file: str | None
    reason: str
    index: int = 0
    reason_code: str = "error"

    @classmethod
    def from_error(
        cls, file: str | None, error: FacespanError, index: int = 0
    ) -> EnrollmentFailure:
        """Return the record of the input `file`, at position `index`, that raised `error`."""
        return cls(file, str(error), index, error.reason_code)


@dataclass(frozen=True)
class SelectedFace:
    """The face or track of an input that was enrolled.

    Attributes
    ----------
    file, index, box
        As in `Sighting`.
    number : int
        The value of `face` that selects it: its position from the left, or its track number.
    face_count : int
        The number of faces or tracks in the input.
    """

    file: str | None
    index: int
    number: int
    face_count: int
    box: Box


@dataclass(frozen=True)
class EnrollmentResult:
    """The outcome of enrolling one person. It is falsy if every input was refused.

    Attributes
    ----------
    name : str
        The person's stored name.
    taken : tuple of Sample
        The new samples.
    repeated : tuple of (str or None)
        The paths of the inputs that were already enrolled for this person.
    refused : tuple of EnrollmentFailure
        The rejected inputs, in input order.
    faces : tuple of SelectedFace
        Which face of each image or video gave the new samples.
    """

    name: str
    taken: tuple[Sample, ...] = ()
    repeated: tuple[str | None, ...] = ()
    refused: tuple[EnrollmentFailure, ...] = ()
    faces: tuple[SelectedFace, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.taken or self.repeated)


@dataclass(frozen=True)
class IndexedFile:
    """An image or video whose face templates are stored in the collection.

    Attributes
    ----------
    id : int
        The identifier, unique within the gallery.
    file, captured_at
        As in `Sighting`.
    faces : int
        The number of faces or tracks.
    expires : float or None
        The expiry time as a Unix timestamp; None if it does not expire.
    """

    id: int
    file: str | None
    faces: int
    expires: float | None
    captured_at: str | None = None


@dataclass(frozen=True)
class IndexedPath:
    """A file or directory that `Gallery.index_files` was given.

    Attributes
    ----------
    path : str
        The absolute path.
    exclude, cropped, xmp
        The options that it was last given with.
    """

    path: str
    exclude: tuple[str, ...] = ()
    cropped: bool = False
    xmp: bool = True


@dataclass(frozen=True)
class IndexedFace:
    """A face or track that is stored in the collection.

    Attributes
    ----------
    id : int
        The identifier, unique within the gallery.
    file, box, start, end, time
        As in `Sighting`.
    """

    id: int
    file: str | None
    box: Box
    start: float | None
    end: float | None
    time: float | None


@dataclass(frozen=True)
class Cluster:
    """Indexed faces and tracks that are similar to each other and match no enrolled person.

    Attributes
    ----------
    id : int
        The identifier, which the cluster keeps while it grows and no other person ever gets.
    faces : tuple of IndexedFace
        The members, in descending order of quality.
    revision : int
        Increases when faces join. With it, `Gallery.label_cluster` labels only these `faces`.
    suggestion : str or None
        The enrolled person whom the faces most likely show, if any is plausible.
    """

    id: int
    faces: tuple[IndexedFace, ...]
    revision: int = field(default=0, compare=False)
    suggestion: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class VerificationResult:
    """The decision on whether two inputs show the same person. It is truthy only for `same`.

    Attributes
    ----------
    result : {"same", "different", "undecided"}
        The decision.
    score : float or None
        The comparison score; None if no comparison was possible.
    threshold : float or None
        The minimum score for `same`.
    reason : str or None
        The explanation of an `undecided` result, or of one that a label decided.
    """

    result: Literal["same", "different", "undecided"]
    score: float | None = None
    threshold: float | None = None
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.result == "same"


@dataclass(frozen=True)
class CameraEvent:
    """One message of a supervised camera.

    Attributes
    ----------
    id : int
        Increases with each event of a gallery. A repeated delivery has the same ID.
    type : {"provisional", "sighting", "online", "offline"}
        The first or the final result of a track, or a change of the camera's state.
    camera : str
        The name in the camera file.
    timestamp : str
        The wall-clock time of the track's start or of the change, in ISO 8601 format.
    duration : float or None
        The length of the track so far, in seconds.
    sighting_id : int or None
        The same for the provisional and the final event of a track.
    name, person_id, score, face_id
        As in `Sighting`.
    error : str or None
        The cause of an outage.
    """

    id: int
    type: Literal["provisional", "sighting", "online", "offline"]
    camera: str
    timestamp: str
    duration: float | None
    sighting_id: int | None
    name: str | None
    person_id: int | None
    score: float | None
    face_id: int | None
    error: str | None


@dataclass(frozen=True)
class Attendance:
    """The presence of one person on one local day.

    Attributes
    ----------
    day : str
        The date, as YYYY-MM-DD.
    name : str
        The current name of the person.
    person_id : int
        The id of the person.
    first, last : str
        The first and the last time at which a camera saw the person, in ISO 8601 format.
    sightings : int
        The number of tracks.
    """

    day: str
    name: str
    person_id: int
    first: str
    last: str
    sightings: int
