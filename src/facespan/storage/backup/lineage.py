"""The check that an existing backup is an earlier snapshot of a gallery."""

from pathlib import Path

import numpy as np

from facespan.errors import ConflictError
from facespan.storage.backup import schema
from facespan.storage.backup.reader import BackupError, BackupReader, SampleBatch
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.sql_batching import unpack_embeddings


def check_backup_superseded(store: GalleryStore, path: Path) -> None:
    """Refuse to replace a backup that may be the only copy of its data.

    A backup is superseded if it has no samples, or if the gallery has allocated all of its sample
    IDs, still has at least one of its samples and has no different sample under any of its IDs.

    Parameters
    ----------
    store : GalleryStore
        The gallery to export.
    path : Path
        The destination. A path that is not a backup passes this check.

    Raises
    ------
    ConflictError
        If `path` is a backup that `store` does not supersede, or that cannot be read.
    """
    if not path.is_file():
        return
    with path.open("rb") as file:
        if not schema.has_backup_signature(file.read(schema.SIGNATURE_READ_BYTES)):
            return
    try:
        with BackupReader(path) as reader, store.read_transaction():
            cause = _find_divergence(store, reader)
    except BackupError as error:
        cause = str(error)
    if cause:
        raise ConflictError(
            f"cannot replace the backup {path}: {cause}; choose another path, or pass --force"
            " (force=True)"
        )


def _find_divergence(store: GalleryStore, reader: BackupReader) -> str | None:
    [(last_label_id,)] = store._database.execute(
        "SELECT last FROM counters WHERE name = 'labeled_faces'"
    )
    if reader.manifest.label_count and last_label_id < reader.manifest.last_ids.labeled_faces:
        return "it has labels that the gallery never had"
    if not reader.manifest.sample_count:
        return None
    comparisons = {
        is_equal
        for batch in reader.iterate_samples()
        for is_equal in _compare_samples(store, batch)
    }
    if not comparisons:
        return "the gallery has none of its samples"
    if False in comparisons:
        return "it has samples of another gallery"
    [(last_id,)] = store._database.execute("SELECT last FROM counters WHERE name = 'samples'")
    return "it is newer than the gallery" if last_id < reader.manifest.last_ids.samples else None


def _compare_samples(store: GalleryStore, batch: SampleBatch) -> list[bool]:
    """Return whether the samples are equal, for each ID in both `batch` and `store`."""
    ids, digests = batch.columns.ids, batch.columns.digests
    indices_by_id = {sample_id: index for index, sample_id in enumerate(ids)}
    rows = store._database.execute(
        "SELECT id, digest, descriptor FROM samples WHERE id BETWEEN ? AND ?", ids[0], ids[-1]
    )
    # A file digest survives `reindex`. An imported embedding has none, and cannot be reindexed.
    return [
        digest.hex() == digests[index]
        if digest
        else np.array_equal(unpack_embeddings(embedding, 1)[0], batch.embeddings[index])
        for sample_id, digest, embedding in rows
        if (index := indices_by_id.get(sample_id)) is not None
    ]
