"""The check that an existing backup has an earlier state of the gallery that replaces it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facespan.errors import ConflictError
from facespan.person_metadata import decode_metadata
from facespan.storage.backends.base import Database
from facespan.storage.backup import schema
from facespan.storage.backup.reader import BackupError, BackupReader
from facespan.storage.sql_batching import execute_in_batches, unpack_embeddings


def check_backup_superseded(database: Database, path: Path) -> None:
    """Raise `ConflictError` if the backup `path` may be the only copy of its data."""
    try:
        with BackupReader(path) as reader, database.read_transaction():
            cause = _find_divergence(database, reader)
    except BackupError as error:
        cause = str(error)
    if cause:
        raise ConflictError(
            f"cannot replace the backup {path}: {cause}; choose another path, or pass --force"
            " (force=True)"
        )


def _find_divergence(database: Database, reader: BackupReader) -> str | None:
    """Compare the rows that have the same ID on both sides, because an ID is never reused."""
    manifest = reader.manifest
    if manifest.version < schema.BACKUP_VERSION:
        return f"it has format {manifest.version}, which an earlier facespan can still import"
    if not (manifest.person_count or manifest.label_count or manifest.scoring_models):
        return None
    comparisons = {
        *_compare_samples(database, reader),
        *_compare_labels(database, reader),
        *_compare_scoring_models(database, reader),
    }
    if not manifest.sample_count:  # names are weaker evidence, because they can be changed
        comparisons.update(_compare_people(database, reader))
    if not comparisons:
        return "the gallery has none of its data"
    if False in comparisons:
        return "it has data of another gallery"
    last_ids = dict(database.execute("SELECT name, last FROM counters"))
    is_newer = any(
        last_ids[table] < last_id
        for table, last_id in manifest.last_ids.model_dump(by_alias=True).items()
    )
    return "it is newer than the gallery" if is_newer else None


def _compare_samples(database: Database, reader: BackupReader) -> Iterator[bool]:
    query = "SELECT id, digest, descriptor FROM samples WHERE id IN ({})"
    for columns, embeddings, _ in reader.iterate_samples():
        indices = {sample_id: index for index, sample_id in enumerate(columns.ids)}
        for sample_id, digest, embedding in execute_in_batches(database, query, indices):
            # A digest survives `reindex`. An imported embedding has none, and is never recomputed.
            index = indices[sample_id]
            if digest:
                yield digest.hex() == columns.digests[index]
            else:
                yield np.array_equal(unpack_embeddings(embedding)[0], embeddings[index])


def _compare_labels(database: Database, reader: BackupReader) -> Iterator[bool]:
    query = "SELECT labeled_face, digest, x, y, width, height FROM label_regions"
    for columns, _, _ in reader.iterate_labels():
        rows = execute_in_batches(database, query + " WHERE labeled_face IN ({})", columns.ids)
        stored_regions = {(key, digest.hex(), *box) for key, digest, *box in rows}
        stored_ids = {key for key, *_ in rows}
        for key, regions in zip(columns.ids, columns.regions, strict=True):
            if key in stored_ids:
                yield any((key, each.digest, *each.box) in stored_regions for each in regions)


def _compare_scoring_models(database: Database, reader: BackupReader) -> Iterator[bool]:
    for entry, model_bytes in reader.iterate_scoring_models():
        for (arrays,) in database.execute("SELECT arrays FROM spaces WHERE id = ?", entry.id):
            yield arrays == model_bytes


def _compare_people(database: Database, reader: BackupReader) -> Iterator[bool]:
    query = "SELECT id, name, metadata FROM people WHERE id IN ({})"
    for chunk in reader.iterate_people():
        people = {
            key: (name, metadata or {})
            for key, name, metadata in zip(chunk.ids, chunk.names, chunk.metadata, strict=True)
        }
        for key, name, text in execute_in_batches(database, query, people):
            yield people[key] == (name, decode_metadata(text))
