"""Streaming reading and validation of untrusted backup files."""

import json
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self, TypeVar
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from pydantic import ValidationError

from facespan.array_types import FloatArray
from facespan.errors import DataError
from facespan.matching.serialization import deserialize_scoring_model
from facespan.storage.backup import schema
from facespan.storage.backup.labels import LabelBatch, validate_label_batch
from facespan.storage.backup.schema import build_member_name
from facespan.storage.sql_batching import unpack_embeddings

_Model = TypeVar("_Model", bound=schema.BackupModel)
_Chunk = TypeVar("_Chunk", bound=schema.TableChunk)

_CORRUPTION_ERRORS = (BadZipFile, EOFError, OverflowError, RuntimeError, ValueError, struct.error)
# By table, the version that added a column and its key. In an older backup, its values are null.
_ADDED_COLUMNS = {"people": (2, "metadata"), "samples": (2, "quality"), "labels": (3, "xmp_names")}


class BackupError(DataError):
    """A backup file is unreadable, damaged or of an unsupported version."""


class SampleBatch(NamedTuple):
    """One chunk of n samples, with embeddings of shape (n, d) and their concatenated crops."""

    columns: schema.SamplesChunk
    embeddings: FloatArray
    jpeg_data: bytes


class BackupReader:
    """A context manager that reads a backup one chunk at a time.

    The constructor validates the whole file, so damage is detected before anything is restored.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._translate_errors():
            self._file = path.open("rb")
        try:
            with self._translate_errors():
                self._zip_file = self._open_zip_file()
                self.manifest = self._read_manifest()
                self._validate_contents()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def iterate_people(self) -> Iterator[schema.PeopleChunk]:
        row_count, max_id = self.manifest.person_count, self.manifest.last_ids.people
        return self._iterate_chunks("people", schema.PeopleChunk, row_count, max_id)

    def iterate_samples(self) -> Iterator[SampleBatch]:
        """Yield the chunks of the samples table with their embeddings and crops, in ID order."""
        row_count, max_id = self.manifest.sample_count, self.manifest.last_ids.samples
        chunks = self._iterate_chunks("samples", schema.SamplesChunk, row_count, max_id)
        for index, chunk in enumerate(chunks):
            packed, jpeg_data = self._read_chunk_data("samples", index, len(chunk.ids), chunk.crops)
            yield SampleBatch(chunk, unpack_embeddings(packed, len(chunk.ids)), jpeg_data)

    def iterate_labels(self) -> Iterator[LabelBatch]:
        """Yield the chunks of the labeled faces with their embeddings and crops, in ID order."""
        row_count, max_id = self.manifest.label_count, self.manifest.last_ids.labeled_faces
        chunks = self._iterate_chunks("labels", schema.LabelsChunk, row_count, max_id)
        for index, chunk in enumerate(chunks):
            data = self._read_chunk_data("labels", index, sum(chunk.embedding_flags), chunk.crops)
            yield LabelBatch(chunk, *data)

    def iterate_attendance(self) -> Iterator[schema.AttendanceChunk]:
        row_count, max_id = self.manifest.attendance_count, self.manifest.last_ids.attendance
        return self._iterate_chunks("attendance", schema.AttendanceChunk, row_count, max_id)

    def iterate_scoring_models(self) -> Iterator[tuple[schema.ScoringModelEntry, bytes]]:
        """Yield the metadata and the serialized arrays of each scoring model, oldest first."""
        with self._translate_errors():
            for entry in self.manifest.scoring_models:
                yield entry, self._read_member(build_member_name("spaces", entry.id, "npz"))

    def _open_zip_file(self) -> ZipFile:
        if not schema.has_backup_signature(self._file.read(schema.SIGNATURE_READ_BYTES)):
            raise BackupError(f"{self._path} is not a facespan backup written by facespan export")
        return ZipFile(self._file)

    def _read_manifest(self) -> schema.Manifest:
        document = self._read_json(schema.MANIFEST_MEMBER)
        # The version is checked first, because a newer manifest may have a different schema.
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > schema.BACKUP_VERSION:
            raise BackupError(
                f"{self._path} has version {version} and this facespan reads up to"
                f" {schema.BACKUP_VERSION}; upgrade facespan"
            )
        manifest = _validate_document(document, schema.Manifest, schema.MANIFEST_MEMBER)
        if not manifest.engine and (
            manifest.sample_count or manifest.scoring_models or manifest.label_count
        ):
            raise ValueError("the manifest has samples or scoring models but no engine")
        model_ids = [entry.id for entry in manifest.scoring_models]
        _validate_id_order("spaces", model_ids, 0, manifest.last_ids.scoring_models)
        return manifest

    def _validate_contents(self) -> None:
        """Check the constraints that span several members."""
        person_ids: set[int] = set()
        names: set[str] = set()
        for chunk in self.iterate_people():
            person_ids.update(chunk.ids)
            names.update(chunk.names)
        if len(names) != len(person_ids):
            raise ValueError("the people table has a duplicate name")
        referenced_ids: set[int] = set()
        for batch in self.iterate_samples():
            referenced_ids.update(batch.columns.person_ids)
            with np.errstate(all="ignore"):
                squared_norms = np.vecdot(batch.embeddings, batch.embeddings)
            if not (squared_norms < 1.01).all():
                raise ValueError("an embedding is not of unit length")
        for label_batch in self.iterate_labels():
            validate_label_batch(label_batch, person_ids)
        if not all(person_ids.issuperset(each.person_ids) for each in self.iterate_attendance()):
            raise ValueError("attendance refers to a person who is not in the people table")
        if {each.person_id for each in self.manifest.former_names} - person_ids - {None}:
            raise ValueError("a former name refers to a person who is not in the people table")
        # Since format 2, a person need not have a sample.
        if referenced_ids - person_ids or (
            self.manifest.version < 2 and person_ids - referenced_ids
        ):
            raise ValueError("the person IDs of the people and samples tables differ")
        for _, model_bytes in self.iterate_scoring_models():
            scoring_model = deserialize_scoring_model(model_bytes)
            if self.manifest.dimensions:  # scoring raises if the model's shapes do not match
                probes = [np.eye(2, self.manifest.dimensions, dtype=np.float32)]
                scoring_model.compute_scores(probes, probes)

    def _iterate_chunks(
        self, table: str, chunk_type: type[_Chunk], row_count: int, max_id: int
    ) -> Iterator[_Chunk]:
        previous_id, (min_version, added_key) = 0, _ADDED_COLUMNS.get(table, (1, ""))
        with self._translate_errors():
            for index, start in enumerate(range(0, row_count, schema.ROWS_PER_CHUNK)):
                document = self._read_json(name := build_member_name(table, index))
                length = min(row_count - start, schema.ROWS_PER_CHUNK)
                if self.manifest.version < min_version and isinstance(document, dict):
                    document[added_key] = [None] * length
                chunk = _validate_document(document, chunk_type, name)
                if any(len(column) != length for _, column in chunk):
                    raise ValueError(f"every column of {name} must have {length} rows")
                _validate_id_order(table, chunk.ids, previous_id, max_id)
                yield chunk
                previous_id = chunk.ids[-1]

    def _read_json(self, name: str) -> object:
        # pydantic's parser rejects the lone surrogates that represent non-UTF-8 file names.
        return json.loads(self._read_member(name, schema.MAX_JSON_MEMBER_BYTES))

    def _read_chunk_data(
        self, table: str, index: int, embedding_count: int, crops: Iterable[schema.CropEntry | None]
    ) -> Iterator[bytes]:
        """Yield the packed embeddings and the concatenated crops of a chunk."""
        embedding_bytes = 4 * embedding_count * self.manifest.dimensions
        jpeg_bytes = sum(crop.byte_count for crop in crops if crop)
        with self._translate_errors():
            for extension, size in ("f32", embedding_bytes), ("jpegs", jpeg_bytes):
                content = self._read_member(name := build_member_name(table, index, extension))
                if len(content) != size:
                    raise ValueError(f"{name} has {len(content)} bytes, expected {size}")
                yield content

    def _read_member(self, name: str, max_bytes: int = schema.MAX_BINARY_MEMBER_BYTES) -> bytes:
        """Read a member and verify its CRC. Rejecting compression rules out ZIP bombs."""
        try:
            info = self._zip_file.getinfo(name)
        except KeyError:
            raise ValueError(f"{name} is missing") from None
        if info.compress_type != ZIP_STORED or info.compress_size != info.file_size:
            raise ValueError(f"{name} is compressed")
        if info.file_size > max_bytes:
            raise ValueError(f"{name} has {info.file_size} bytes, and the limit is {max_bytes}")
        return self._zip_file.read(info)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except BackupError:
            raise
        except OSError as error:
            raise BackupError(f"cannot read {self._path}: {error.strerror or error}") from error
        except _CORRUPTION_ERRORS as error:
            raise BackupError(f"the backup {self._path} is damaged: {error!s:.200}") from error


def _validate_document(document: object, model_type: type[_Model], member_name: str) -> _Model:
    try:
        return model_type.model_validate(document)
    except ValidationError as error:
        # str(error) would echo the untrusted input.
        details = error.errors(include_input=False)[0]
        key_path = ".".join(map(str, details["loc"])) or "the root object"
        raise ValueError(f"{key_path} in {member_name} is invalid: {details['msg']}") from None


def _validate_id_order(table: str, ids: list[int], previous_id: int, max_id: int) -> None:
    if any(left >= right for left, right in pairwise([previous_id, *ids, max_id + 1])):
        raise ValueError(f"the IDs of {table} are out of order or exceed {max_id}")
