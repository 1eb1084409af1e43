"""Restoration of a validated backup into an empty gallery."""

from contextlib import closing
from io import BytesIO
from pathlib import Path

from facespan.errors import ConflictError
from facespan.records import IndexedPath
from facespan.storage.backends.base import Database
from facespan.storage.backup.labels import insert_label_batch
from facespan.storage.backup.reader import BackupReader, SampleBatch
from facespan.storage.connection import Location
from facespan.storage.gallery_store import EngineRecord, GalleryStore
from facespan.storage.people import insert_people, save_metadata
from facespan.storage.sql_batching import pack_path


def import_backup(path: Location, location: Location = "faces.db") -> int:
    """Restore a backup without loading an engine.

    The gallery is created only after the backup has been opened and validated.

    Parameters
    ----------
    path : str or path-like
        A ZIP file written by `Gallery.export`.
    location : str or path-like, default "faces.db"
        The SQLite file or PostgreSQL URL of a new or empty gallery.

    Returns
    -------
    int
        The number of imported people.

    Raises
    ------
    FacespanError
        If the backup is invalid or the gallery is not empty.
    """
    with BackupReader(Path(path)) as reader, closing(store := GalleryStore(location, create=True)):
        return restore_backup(store, reader)


def restore_backup(store: GalleryStore, reader: BackupReader) -> int:
    """Copy a backup with its IDs into an empty gallery atomically; return the person count."""
    database, manifest = store._database, reader.manifest
    with store.write_transaction():
        if not store.is_empty():
            raise ConflictError(
                "the gallery already contains people, indexed faces or a scoring model;"
                " import into a new one"
            )
        if engine := manifest.engine:
            store.set_engine(EngineRecord(**vars(engine)))
        for chunk in reader.iterate_people():
            insert_people(database, chunk.ids, chunk.names)
            for person_id, metadata in zip(chunk.ids, chunk.metadata, strict=True):
                if metadata:
                    save_metadata(database, person_id, metadata)
        for batch in reader.iterate_samples():
            _insert_samples(database, batch)
        for label_batch in reader.iterate_labels():
            insert_label_batch(database, label_batch)
        store.attendance.delete_anonymous_rows()  # their IDs may be those of the backup
        for part in reader.iterate_attendance():
            rows = zip(part.ids, part.person_ids, part.starts, part.ends, strict=True)
            database.bulk_insert("attendance", "id, person, start, finish", rows)
        database.execute_many(
            "INSERT INTO former_names VALUES (?, ?) ON CONFLICT DO NOTHING",
            ((entry.name_hash, entry.person_id) for entry in manifest.former_names),
        )
        statement = "INSERT INTO xmp_exports VALUES (?) ON CONFLICT DO NOTHING"
        database.execute_many(statement, zip(manifest.xmp_export_ids))
        store.paths.save_indexed_paths(
            {root: IndexedPath(**vars(each)) for root, each in manifest.indexed_paths.items()}
        )
        for entry, model_bytes in reader.iterate_scoring_models():
            statement = "INSERT INTO spaces VALUES (?, ?, ?)"
            database.execute(statement, entry.id, entry.method, model_bytes)
            names = ((entry.id, name) for name in entry.training_names)
            database.bulk_insert("space_people", "space, name", names)
        statement = "UPDATE counters SET last = ? WHERE name = ? AND last < ?"
        for table, last_id in manifest.last_ids.model_dump(by_alias=True).items():
            database.execute(statement, last_id, table, last_id)
        store.change_log.record_changes(None)
    return manifest.person_count


def _insert_samples(database: Database, batch: SampleBatch) -> None:
    columns = batch.columns
    sample_rows = zip(
        columns.ids,
        columns.person_ids,
        batch.embeddings,
        (None if digest is None else bytes.fromhex(digest) for digest in columns.digests),
        map(pack_path, columns.files),
        columns.timestamps,
        columns.cropped_flags,
        columns.pose_illumination_scores,
        columns.qualities,
        strict=True,
    )
    database.bulk_insert(
        "samples",
        "id, person, descriptor, digest, file, time, cropped, poise, quality",
        sample_rows,
    )
    crops, jpegs = zip(columns.ids, columns.crops, strict=True), BytesIO(batch.jpeg_data)
    crop_rows = ((sample_id, *crop.read_row(jpegs)) for sample_id, crop in crops if crop)
    database.bulk_insert("crops", "sample, x, y, width, height, jpeg", crop_rows)
