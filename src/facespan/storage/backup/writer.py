"""Streaming export of a gallery to a backup file.

Models are built with `model_construct`, which skips validation: the gallery's own rows are trusted.
"""

import json
from collections.abc import Iterator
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


def write_backup(store: GalleryStore, path: Path, *, force: bool) -> int:
    """Implement `Gallery.export`. Only its owner can read the file."""
    with translate_write_errors(path):
        _check_replaceable(path)
        if not force:
            check_backup_superseded(store._database, path)
    with atomic_write(path.resolve()) as temporary_path:
        temporary_path.touch(0o600)
        with store.read_transaction(), ZipFile(temporary_path, "w") as zip_file:
            manifest = _write_members(store, zip_file)
    return manifest.person_count


def _check_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            prefix = file.read(schema.SIGNATURE_READ_BYTES)
        if not prefix or schema.has_backup_signature(prefix):
            return
    elif not path.exists() and not path.is_symlink():
        return
    raise ConflictError(f"{path} exists and is not a facespan backup; choose another path")


def _write_members(store: GalleryStore, zip_file: ZipFile) -> schema.Manifest:
    database, engine = store._database, store.get_engine()
    zip_file.writestr(schema.SIGNATURE_MEMBER, b"")
    person_count = _write_people(database, zip_file)
    sample_count = _write_samples(database, zip_file)
    label_count = _write_labels(database, zip_file)
    scoring_models = _write_scoring_models(database, zip_file)
    last_ids = dict(database.execute("SELECT name, last FROM counters"))
    manifest = schema.Manifest.model_construct(
        kind=schema.BACKUP_KIND,
        version=schema.BACKUP_VERSION,
        engine=engine
        and schema.EngineEntry.model_construct(
            name=engine.name,
            reference=engine.reference,
            identity=engine.identity,
            threshold=engine.threshold,
        ),
        dimensions=store.samples.get_dimensions() or store.labels.get_dimensions() or 0,
        person_count=person_count,
        sample_count=sample_count,
        label_count=label_count,
        attendance_count=_write_attendance(database, zip_file),
        scoring_models=scoring_models,
        last_ids=schema.LastIds.model_validate(last_ids),
        former_names=[
            schema.FormerNameEntry.model_construct(name_hash=name_hash, person_id=person_id)
            for name_hash, person_id in database.execute("SELECT * FROM former_names ORDER BY 1")
        ],
        xmp_export_ids=sorted(store.xmp.list_export_ids()),
        indexed_paths={
            root: schema.IndexedPathEntry(**vars(each) | {"exclude": [*each.exclude]})
            for root, each in store.paths.load_indexed_paths().items()
        },
    )
    zip_file.writestr(
        schema.MANIFEST_MEMBER, json.dumps(manifest.model_dump(by_alias=True), indent=1)
    )
    return manifest


def _write_people(database: Database, zip_file: ZipFile) -> int:
    row_count = 0
    query = "SELECT id, name, metadata FROM people"
    for index, (ids, names, texts) in enumerate(_iterate_columns(database, query)):
        metadata = [text and decode_metadata(text) for text in texts]
        chunk = schema.PeopleChunk.model_construct(ids=ids, names=names, metadata=metadata)
        zip_file.writestr(build_member_name("people", index), _serialize_chunk(chunk))
        row_count += len(ids)
    return row_count


def _write_samples(database: Database, zip_file: ZipFile) -> int:
    row_count = 0
    query = (
        "SELECT id, person, digest, file, time, cropped, poise, quality, descriptor FROM samples"
    )
    for index, columns in enumerate(_iterate_columns(database, query)):
        ids, person_ids, digests, files, timestamps, cropped_flags = columns[:6]
        scores, qualities, embeddings = columns[6:]
        crops, jpeg_data = _load_crops(database, ids[0], ids[-1])
        chunk = schema.SamplesChunk.model_construct(
            ids=ids,
            person_ids=person_ids,
            digests=[None if digest is None else digest.hex() for digest in digests],
            files=list(map(unpack_path, files)),
            timestamps=timestamps,
            cropped_flags=list(map(bool, cropped_flags)),
            pose_illumination_scores=scores,
            qualities=qualities,
            crops=list(map(crops.get, ids)),
        )
        zip_file.writestr(build_member_name("samples", index), _serialize_chunk(chunk))
        zip_file.writestr(build_member_name("samples", index, "f32"), b"".join(embeddings))
        zip_file.writestr(build_member_name("samples", index, "jpegs"), jpeg_data)
        row_count += len(ids)
    return row_count


def _write_labels(database: Database, zip_file: ZipFile) -> int:
    row_count = 0
    for index, columns in enumerate(_iterate_columns(database, SELECT_LABELED_FACES)):
        batch = load_label_batch(database, columns)
        zip_file.writestr(build_member_name("labels", index), _serialize_chunk(batch.columns))
        zip_file.writestr(build_member_name("labels", index, "f32"), batch.embedding_data)
        zip_file.writestr(build_member_name("labels", index, "jpegs"), batch.jpeg_data)
        row_count += len(batch.columns.ids)
    return row_count


def _write_attendance(database: Database, zip_file: ZipFile) -> int:
    row_count = 0
    query = "SELECT * FROM (SELECT id, person, start, finish FROM attendance WHERE person > 0) AS a"
    for index, (ids, person_ids, starts, ends) in enumerate(_iterate_columns(database, query)):
        chunk = schema.AttendanceChunk.model_construct(
            ids=ids, person_ids=person_ids, starts=starts, ends=ends
        )
        zip_file.writestr(build_member_name("attendance", index), _serialize_chunk(chunk))
        row_count += len(ids)
    return row_count


def _load_crops(
    database: Database, first_id: int, last_id: int
) -> tuple[dict[int, schema.CropEntry], bytes]:
    """Return the crop entries of a sample ID range and their concatenated JPEG data."""
    rows = database.execute(
        "SELECT sample, x, y, width, height, jpeg FROM crops WHERE sample BETWEEN ? AND ?"
        " ORDER BY sample",
        first_id,
        last_id,
    )
    entries = {
        sample_id: schema.CropEntry.model_construct(
            x=x, y=y, width=width, height=height, byte_count=len(jpeg)
        )
        for sample_id, x, y, width, height, jpeg in rows
    }
    return entries, b"".join(row[-1] for row in rows)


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


def _iterate_columns(database: Database, query: str) -> Iterator[list[list[Any]]]:
    """Paginate `query` by its first column, `id`, and yield each page as a list of columns."""
    page_query, last_id = f"{query} WHERE id > ? ORDER BY id LIMIT {schema.ROWS_PER_CHUNK}", 0
    while rows := database.execute(page_query, last_id):
        yield list(map(list, zip(*rows, strict=True)))
        last_id = rows[-1][0]


def _serialize_chunk(chunk: schema.TableChunk) -> str:
    return json.dumps(chunk.model_dump(by_alias=True), separators=(",", ":"))
