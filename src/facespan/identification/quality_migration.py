"""Measurement of the quality that format 1 did not store, from the stored crops."""

from contextlib import suppress
from statistics import fmean

from facespan.array_types import FloatArray
from facespan.batching import split_batches
from facespan.concurrency import parallel_map
from facespan.engines import Engine
from facespan.errors import GalleryError, MediaError, NotFoundError
from facespan.identification.crop_analysis import analyze_crop
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.templates import DEFAULT_QUALITY, FaceCrop

_ROWS_PER_TRANSACTION = 512  # bounds the work that an interruption loses
_MIN_CLUSTERED_QUALITY = 0.5  # format 1 merged the low-quality faces of different people


def measure_sample_qualities(store: GalleryStore, engine: Engine) -> None:
    """Give the samples of a format 1 gallery or backup the quality of their crops.

    A sample without a readable crop gets `DEFAULT_QUALITY`. If `store` cannot be written, it keeps
    the qualities in memory.
    """

    def measure_sample(row: tuple[int, int, bool]) -> float:
        sample_id, _, cropped = row
        with suppress(NotFoundError, MediaError):
            if sample := store.samples.find_sample(sample_id):
                return _measure_crop(
                    engine, store.samples.get_crop(sample_id), cropped, sample.embedding
                )
        return DEFAULT_QUALITY

    rows = [
        row
        for row in store.samples.list_unmeasured()
        if row[0] not in store.samples.unsaved_qualities
    ]
    for batch in split_batches(rows, _ROWS_PER_TRANSACTION):
        sample_ids, person_ids, _ = zip(*batch, strict=True)
        qualities = dict(zip(sample_ids, parallel_map(measure_sample, batch), strict=True))
        try:
            with store.write_transaction():
                store.samples.save_qualities(qualities)
                store.change_log.record_changes(set(person_ids))
        except GalleryError:
            store.samples.unsaved_qualities.update(qualities)


def measure_face_qualities(store: GalleryStore, engine: Engine) -> None:
    """Give the indexed faces of a format 1 gallery the quality of their crops.

    Low-quality faces leave their clusters. If `store` cannot be written, nothing is measured and
    the faces keep quality 0, because a collection is too large to measure at each start.
    """

    def measure_face(face: IndexedFaceRecord) -> list[float]:
        embeddings = face.template.embeddings
        with suppress(NotFoundError, MediaError):
            pairs = zip(store.collection.get_crops(face.id), embeddings, strict=True)
            return [_measure_crop(engine, crop, face.cropped, vector) for crop, vector in pairs]
        return [0.0] * len(embeddings)

    face_ids = store.collection.list_unmeasured_ids()
    with suppress(GalleryError):
        for batch in split_batches(face_ids, _ROWS_PER_TRANSACTION):
            with store.write_transaction():  # fails before the measurement if it is read-only
                faces = store.collection.find_faces(batch)
            ids = [face.id for face in faces]
            qualities = dict(zip(ids, parallel_map(measure_face, faces), strict=True))
            low_quality_ids = [key for key in ids if fmean(qualities[key]) < _MIN_CLUSTERED_QUALITY]
            with store.write_transaction():
                store.collection.save_qualities(qualities)
                store.clusters.assign_faces(dict.fromkeys(low_quality_ids))


def _measure_crop(engine: Engine, crop: FaceCrop, cropped: bool, embedding: FloatArray) -> float:
    """Return the quality of the stored `embedding`, which is 0 if `crop` does not reproduce it.

    Format 1 misaligned upside-down faces, whose crops are good but whose embeddings are not.
    """
    observation = analyze_crop(engine, crop, cropped)
    if observation is None or observation.embedding @ embedding < engine.threshold:
        return 0.0
    return observation.quality.overall
