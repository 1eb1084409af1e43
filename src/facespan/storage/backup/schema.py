"""The backup format: member names, size limits and the schemas of the JSON members.

Every field declares its stored key as an alias, so renaming a field does not change the format.
"""

import os
import re
from typing import Annotated, BinaryIO, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, FailFast, Field, FiniteFloat

from facespan.errors import UsageError
from facespan.person_metadata import Metadata, encode_metadata
from facespan.person_names import normalize_name

BACKUP_KIND = "facespan archive"
BACKUP_VERSION = 3
SIGNATURE_MEMBER = "facespan"
"""The first member, which is empty and identifies the file type."""
MANIFEST_MEMBER = "manifest.json"
"""The last member."""

SIGNATURE_READ_BYTES = 64
ROWS_PER_CHUNK = 2048
MAX_JSON_MEMBER_BYTES = 1 << 26
MAX_BINARY_MEMBER_BYTES = 1 << 30
MAX_DIMENSIONS = 16_000  # the limit of pgvector


def _validate_label(value: str) -> str:
    if not re.fullmatch("[^\0-\x1f\ud800-\udfff]{1,4096}", value):
        raise ValueError("expected 1 to 4096 characters without control characters")
    return value


def _validate_person_name(value: str) -> str:
    if normalize_name(value) != value:
        raise ValueError("expected a normalized person name")
    return value


def _validate_path(value: str) -> str:
    os.fsencode(value)  # raises UnicodeEncodeError for a surrogate that escapes no byte
    return value


def _validate_digest(value: str) -> str:
    if bytes.fromhex(value).hex() != value:
        raise ValueError("expected lowercase hexadecimal digits")
    return value


def _validate_metadata(value: Metadata) -> Metadata:
    try:
        encode_metadata(value)
    except UsageError as error:
        raise ValueError(str(error)) from error
    return value


_Item = TypeVar("_Item")
# Without FailFast, a malformed list would allocate one error per item.
_List = Annotated[list[_Item], FailFast()]
_Count = Annotated[int, Field(ge=0, le=2**53)]
_Id = Annotated[int, Field(ge=1, le=2**53)]
_Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]
_NameHash = Annotated[int, Field(ge=0, lt=2**32)]
_UnixTime = Annotated[float, Field(ge=0, lt=2**33)]
_Quality = Annotated[float, Field(ge=0, le=1)]
_Label = Annotated[str, AfterValidator(_validate_label)]
_PersonName = Annotated[str, AfterValidator(_validate_person_name)]
_Metadata = Annotated[Metadata, AfterValidator(_validate_metadata)]
_Path = Annotated[str, AfterValidator(_validate_path)]
_Digest = Annotated[str, AfterValidator(_validate_digest)]


class BackupModel(BaseModel):
    """A JSON object in a backup. Values are never coerced, and unknown keys are ignored."""

    model_config = ConfigDict(strict=True, frozen=True, protected_namespaces=())


class EngineEntry(BackupModel):
    """The engine that computed the embeddings, with the fields of `EngineRecord`."""

    name: _Label = Field(alias="name")
    reference: _Path = Field(alias="reference")
    identity: _Label = Field(alias="identity")
    threshold: FiniteFloat = Field(alias="threshold", gt=-1, lt=1)


class ScoringModelEntry(BackupModel):
    """The metadata of a scoring model, whose arrays are in the member `spaces/ID.npz`."""

    id: _Id = Field(alias="id")
    method: _Label = Field(alias="method")
    training_names: _List[_PersonName] = Field(alias="fitted_on")


class LastIds(BackupModel):
    """The highest ID allocated in each table. The stored keys are the table names."""

    people: _Count = Field(alias="people")
    samples: _Count = Field(alias="samples")
    scoring_models: _Count = Field(alias="spaces")
    labeled_faces: _Count = Field(alias="labeled_faces", default=0)
    attendance: _Count = Field(alias="attendance", default=0)
    camera_events: _Count = Field(alias="camera_events", default=0)


class FormerNameEntry(BackupModel):
    """The checksum of a name that a person had before a rename; without a person, an erased one."""

    name_hash: _NameHash = Field(alias="hash")
    person_id: _Id | None = Field(alias="person")


class IndexedPathEntry(BackupModel):
    """An argument of `index`, with the fields of `IndexedPath`."""

    path: _Path = Field(alias="path")
    exclude: _List[_Path] = Field(alias="exclude")
    cropped: bool = Field(alias="cropped")
    xmp: bool = Field(alias="xmp")


class Manifest(BackupModel):
    kind: Literal["facespan archive"] = Field(alias="kind")
    version: int = Field(alias="version", ge=1, le=BACKUP_VERSION)
    engine: EngineEntry | None = Field(alias="engine")
    dimensions: int = Field(alias="dimensions", ge=0, le=MAX_DIMENSIONS)
    person_count: _Count = Field(alias="people")
    sample_count: _Count = Field(alias="samples")
    label_count: _Count = Field(alias="labels", default=0)
    attendance_count: _Count = Field(alias="attendance", default=0)
    scoring_models: _List[ScoringModelEntry] = Field(alias="spaces")
    last_ids: LastIds = Field(alias="last_ids")
    former_names: _List[FormerNameEntry] = Field(alias="former_names", default=[])
    xmp_export_ids: _List[_Id] = Field(alias="xmp_exports", default=[])
    indexed_paths: dict[_Path, IndexedPathEntry] = Field(alias="indexed_paths", default={})


class CropEntry(BackupModel):
    """The face box within a crop, and the length of the crop's JPEG data."""

    x: _Int32 = Field(alias="x")
    y: _Int32 = Field(alias="y")
    width: _Int32 = Field(alias="width")
    height: _Int32 = Field(alias="height")
    byte_count: int = Field(alias="bytes", ge=1, le=MAX_BINARY_MEMBER_BYTES)

    def read_row(self, jpegs: BinaryIO) -> tuple[int, int, int, int, bytes]:
        """Return the box, and the JPEG data at the current position of `jpegs`."""
        return self.x, self.y, self.width, self.height, jpegs.read(self.byte_count)


class TableChunk(BackupModel):
    """Up to `ROWS_PER_CHUNK` rows of a table in ascending ID order, with one list per column."""

    ids: _List[_Id] = Field(alias="id")


class PeopleChunk(TableChunk):
    names: _List[_PersonName] = Field(alias="name")
    metadata: _List[_Metadata | None] = Field(alias="metadata")


class SamplesChunk(TableChunk):
    person_ids: _List[_Id] = Field(alias="person")
    digests: _List[_Digest | None] = Field(alias="digest")
    files: _List[_Path | None] = Field(alias="file")
    timestamps: _List[FiniteFloat | None] = Field(alias="time")
    cropped_flags: _List[bool] = Field(alias="cropped")
    pose_illumination_scores: _List[FiniteFloat] = Field(alias="poise")
    qualities: _List[_Quality | None] = Field(alias="quality")
    crops: _List[CropEntry | None] = Field(alias="crop")


class AttendanceChunk(TableChunk):
    """The contents of `attendance/N.json`, with one row per sighting of an enrolled person."""

    person_ids: _List[_Id] = Field(alias="person")
    starts: _List[_UnixTime] = Field(alias="start")
    ends: _List[_UnixTime] = Field(alias="end")


class LabelCropEntry(CropEntry):
    """The crop of a labeled face, and whether its whole image was treated as the face."""

    cropped: bool = Field(alias="cropped")


class RegionEntry(BackupModel):
    """The position of a labeled face in one version of its file."""

    digest: _Digest = Field(alias="digest")
    file: _Path | None = Field(alias="file")
    box: _List[_Int32] = Field(alias="box", min_length=4, max_length=4)
    page: _Int32 | None = Field(alias="page")
    start: FiniteFloat | None = Field(alias="start")
    end: FiniteFloat | None = Field(alias="end")


class LabelsChunk(TableChunk):
    """The contents of `labels/N.json`, with one row per labeled face."""

    person_ids: _List[_Id | None] = Field(alias="person")
    rejected_ids: _List[_List[_Id]] = Field(alias="rejected")
    ignored_flags: _List[bool] = Field(alias="ignored")
    origins: _List[Literal["user", "xmp", "erasure"]] = Field(alias="origin")
    imported_flags: _List[bool] = Field(alias="imported")
    enrolled_flags: _List[bool] = Field(alias="enrolled")
    embedding_flags: _List[bool] = Field(alias="has_embedding")
    regions: _List[_List[RegionEntry]] = Field(alias="regions")
    xmp_name_hashes: _List[Annotated[list[_NameHash] | None, Field(max_length=1 << 16)]] = Field(
        alias="xmp_names"
    )
    crops: _List[LabelCropEntry | None] = Field(alias="crop")


def build_member_name(table: str, index: int, extension: str = "json") -> str:
    return f"{table}/{index:06}.{extension}"


def has_backup_signature(prefix: bytes) -> bool:
    """Return whether `prefix`, the start of a file, is the ZIP header of `SIGNATURE_MEMBER`."""
    # Offset 26 holds the name length and the extra field length, and the name follows.
    expected = b"\x08\0\0\0" + SIGNATURE_MEMBER.encode()
    return prefix.startswith(b"PK\3\4") and prefix[26:].startswith(expected)
