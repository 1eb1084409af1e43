"""Maintenance of the stored neighbor graph of the collection."""

from concurrent.futures import CancelledError
from threading import Event

import numpy as np

from facespan.array_types import FloatArray
from facespan.extraction.extractor import ProgressCallback
from facespan.matching.calibration import Calibration
from facespan.matching.context import compute_min_similarity
from facespan.matching.neighbor_graph import NEIGHBOR_COUNT, NO_NEIGHBOR, update_neighbors
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.neighbor_store import unpack_neighbor_ids

_BATCH_FACES = 4096


def update_neighbor_lists(
    store: GalleryStore,
    calibration: Calibration,
    progress: ProgressCallback | None = None,
    stop: Event | None = None,
) -> None:
    """Compute the neighbors of new faces, and of faces whose neighbor was deleted or replaced.

    Temporary files take no part. The search runs outside any transaction, and its result is
    stored atomically, so the next call repeats an interrupted one.
    """

    def report_progress(completed: float, total: float) -> None:
        if stop and stop.is_set():
            raise CancelledError
        if progress and total > _BATCH_FACES:  # a shorter search would only reset a finished bar
            progress(completed, total)

    with store.read_transaction():
        face_ids, file_ids, packed_lists = store.neighbors.load_table()
        is_new = np.array([packed is None for packed in packed_lists], bool)
        neighbor_ids = unpack_neighbor_ids(packed_lists, NEIGHBOR_COUNT)
        del packed_lists
        is_stale = is_new | ~np.isin(neighbor_ids, np.append(face_ids[~is_new], 0)).all(axis=1)
        if not is_stale.any():
            return
        batches = [
            _load_means(store, batch.tolist())
            for batch in np.split(face_ids, range(_BATCH_FACES, len(face_ids), _BATCH_FACES))
        ]
    vectors, qualities = map(np.concatenate, zip(*batches, strict=True))
    del batches
    neighbors = np.where(neighbor_ids > 0, face_ids.searchsorted(neighbor_ids), NO_NEIGHBOR)
    min_similarity = compute_min_similarity(calibration)
    try:
        is_modified = update_neighbors(
            neighbors, is_stale, vectors, qualities, file_ids, min_similarity, report_progress
        )
    except CancelledError:
        return
    neighbors = neighbors[is_modified]
    with store.write_transaction():
        store.neighbors.save_lists(
            face_ids[is_modified], np.where(neighbors == NO_NEIGHBOR, 0, face_ids[neighbors])
        )


def _load_means(store: GalleryStore, face_ids: list[int]) -> tuple[FloatArray, FloatArray]:
    """Return the mean embedding and the quality of each of the ascending `face_ids`."""
    probes = store.collection.load_probes(face_ids).values()
    means = [rows[0] if len(rows) == 1 else rows.mean(axis=0) for rows, _ in probes]
    return np.array(means, np.float32), np.array([quality for _, quality in probes], np.float32)
