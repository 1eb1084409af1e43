"""Streaming export of a gallery to a backup file.

Models are built with `model_construct`, which skips validation: the gallery's own rows are trusted.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from facespan.atomic_write import atomic_write, translate_write_errors
from facespan.errors import ConflictError
from facespan.person_metadata import decode_metadata
from facespan.storage.backends.base import Database
from facespan.storage.backup import schema
from facespan.storage.backup.labels import SELECT_LABELED_FACES, load_label_batch
from facespan.storage.backup.lineage import check_backup_superseded
from facespan.storage.backup.schema import build_member_name
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.sql_batching import unpack_path

_Columns = list[list[Any]]
_Members = tuple[schema.TableChunk, *tuple[bytes, ...]]
"""A chunk, followed by its embeddings and its crops if the table has any."""

_SELECT_PEOPLE = "SELECT id, name, metadata FROM people"
_SELECT_SAMPLES = (
    "SELECT id, person, digest, file, time, cropped, poise, quality, descriptor FROM samples"
)
_SELECT_ATTENDANCE = (
    "SELECT * FROM (SELECT id, person, start, finish FROM attendance WHERE person > 0) AS a"
)


def write_backup(store: GalleryStore, path: Path, *, force: bool) -> int:
    """Implement `Gallery.export`. Only its owner can read the file."""
    with translate_write_errors(path):
        _check_replaceable(store._database, path, force)
    with atomic_write(path.resolve()) as temporary_path:
        temporary_path.touch(0o600)
        with store.read_transaction(), ZipFile(temporary_path, "w") as zip_file:
            manifest = _write_members(store, zip_file)
    return manifest.person_count


def _check_replaceable(database: Database, path: Path, force: bool) -> None:
    if path.is_file():
        with path.open("rb") as file:
            prefix = file.read(schema.SIGNATURE_READ_BYTES)
        if not prefix or schema.has_backup_signature(prefix):
            if prefix and not force:
                check_backup_superseded(database, path)
            return
    elif not path.exists() and not path.is_symlink():
        return
    raise ConflictError(f"{path} exists and is not a facespan backup; choose another path")


def _write_members(store: GalleryStore, zip_file: ZipFile) -> schema.Manifest:
    database, engine = store._database, store.get_engine()
    zip_file.writestr(schema.SIGNATURE_MEMBER, b"")
    write_table = partial(_write_table, database, zip_file)
    person_count = write_table("people", _SELECT_PEOPLE, _build_people_chunk)
    sample_count = write_table("samples", _SELECT_SAMPLES, partial(_load_samples_chunk, database))
    label_count = write_table("labels", SELECT_LABELED_FACES, partial(load_label_batch, database))
    scoring_models = _write_scoring_models(database, zip_file)
    last_ids = dict(database.execute("SELECT name, last FROM counters"))
    manifest = schema.Manifest.model_construct(
        kind=schema.BACKUP_KIND,
        version=schema.BACKUP_VERSION,
        engine=engine and schema.EngineEntry.model_construct(**engine._asdict()),
        dimensions=store.samples.get_dimensions() or store.labels.get_dimensions() or 0,
        person_count=person_count,
        sample_count=sample_count,
        label_count=label_count,
        attendance_count=write_table("attendance", _SELECT_ATTENDANCE, _build_attendance_chunk),
        scoring_models=scoring_models,
        last_ids=schema.LastIds.model_validate(last_ids),
        former_names=[
            schema.FormerNameEntry.model_construct(name_hash=name_hash, person_id=person_id)
            for name_hash, person_id in database.execute("SELECT * FROM former_names ORDER BY 1")
        ],
        xmp_export_ids=sorted(store.xmp.list_export_ids()),
        indexed_paths={
            root: schema.IndexedPathEntry.model_validate(vars(each) | {"exclude": [*each.exclude]})
            for root, each in store.paths.load_indexed_paths().items()
        },
    )
    text = json.dumps(manifest.model_dump(by_alias=True), indent=1)
    zip_file.writestr(schema.MANIFEST_MEMBER, text)
    return manifest


def _write_table(
    database: Database,
    zip_file: ZipFile,
    table: str,
    query: str,
    build_chunk: Callable[[_Columns], _Members],
) -> int:
    """Write each page of `query`, whose first column is `id`, and return the number of rows."""
    page_query = f"{query} WHERE id > ? ORDER BY id LIMIT {schema.ROWS_PER_CHUNK}"
    row_count = last_id = 0
    while rows := database.execute(page_query, last_id):
        index = row_count // schema.ROWS_PER_CHUNK
        chunk, *data = build_chunk([*map(list, zip(*rows, strict=True))])
        text = json.dumps(chunk.model_dump(by_alias=True), separators=(",", ":"))
        zip_file.writestr(build_member_name(table, index), text)
        for extension, content in zip(("f32", "jpegs"), data, strict=False):
            zip_file.writestr(build_member_name(table, index, extension), content)
        row_count, last_id = row_count + len(rows), rows[-1][0]
    return row_count


def _build_people_chunk(columns: _Columns) -> _Members:
    ids, names, texts = columns
    metadata = [text and decode_metadata(text) for text in texts]
    return (schema.PeopleChunk.model_construct(ids=ids, names=names, metadata=metadata),)


def _build_attendance_chunk(columns: _Columns) -> _Members:
    fields = dict(zip(("ids", "person_ids", "starts", "ends"), columns, strict=True))
    return (schema.AttendanceChunk.model_construct(None, **fields),)


def _load_samples_chunk(database: Database, columns: _Columns) -> _Members:
    ids, person_ids, digests, files, timestamps, cropped, scores, qualities, embeddings = columns
    query = "SELECT sample, x, y, width, height, jpeg FROM crops WHERE sample BETWEEN ? AND ?"
    crop_rows = database.execute(query + " ORDER BY sample", ids[0], ids[-1])
    crops = {
        sample_id: schema.CropEntry.model_construct(
            x=x, y=y, width=width, height=height, byte_count=len(jpeg)
        )
        for sample_id, x, y, width, height, jpeg in crop_rows
    }
    chunk = schema.SamplesChunk.model_construct(
        ids=ids,
        person_ids=person_ids,
        digests=[None if digest is None else digest.hex() for digest in digests],
        files=list(map(unpack_path, files)),
        timestamps=timestamps,
        cropped_flags=list(map(bool, cropped)),
        pose_illumination_scores=scores,
        qualities=qualities,
        crops=list(map(crops.get, ids)),
    )
    return chunk, b"".join(embeddings), b"".join(row[-1] for row in crop_rows)


def _write_scoring_models(database: Database, zip_file: ZipFile) -> list[schema.ScoringModelEntry]:
    entries = []
    for model_id, method in database.execute("SELECT id, method FROM spaces ORDER BY id"):
        [(model_bytes,)] = database.execute("SELECT arrays FROM spaces WHERE id = ?", model_id)
        zip_file.writestr(build_member_name("spaces", model_id, "npz"), model_bytes)
        rows = database.execute("SELECT name FROM space_people WHERE space = ?", model_id)
        names = sorted(name for (name,) in rows)
        entries.append(
            schema.ScoringModelEntry.model_construct(
                id=model_id, method=method, training_names=names
            )
        )
    return entries
