"""Switches a gallery to another engine by embedding its stored crops again."""

from contextlib import suppress

from facespan.array_types import FloatArray
from facespan.concurrency import parallel_map
from facespan.engines import Engine
from facespan.engines.settings import PathLike
from facespan.errors import ConflictError, NotFoundError
from facespan.extraction.extractor import ProgressCallback
from facespan.identification.crop_analysis import analyze_crop
from facespan.identification.engine_resolver import create_engine_record
from facespan.identification.resources import GalleryResources
from facespan.records import Sample
from facespan.storage.gallery_store import GalleryStore
from facespan.templates import FaceObservation

_MAX_LISTED_SAMPLES = 5


def reembed_gallery(
    resources: GalleryResources,
    engine_reference: PathLike | Engine,
    progress: ProgressCallback | None,
) -> int:
    """Implement `Gallery.reindex`."""
    engine = resources.engine_resolver.settings.load_other_engine(engine_reference)
    sample_count = _reembed_samples(resources.store, engine, progress)
    resources.engine_resolver.switch_engine(engine)
    return sample_count


def _reembed_samples(store: GalleryStore, engine: Engine, progress: ProgressCallback | None) -> int:
    with store.write_transaction():
        if (stored := store.get_engine()) and stored.identity == engine.identity:
            store.set_engine(create_engine_record(engine))  # the engine file may have moved
            return 0
    embeddings: dict[int, FloatArray] = {}
    qualities: dict[int, float] = {}
    label_embeddings = _reembed_labeled_faces(store, engine)
    sightings = _reembed_sightings(store, engine)
    while True:  # repeats for samples that were enrolled concurrently
        with store.write_transaction():
            names = {
                sample: person.name
                for person in store.list_people()
                for sample in store.samples.list_samples(person.id)
            }
            pending = [sample for sample in names if sample.id not in embeddings]
            if not pending:
                store.replace_embeddings(create_engine_record(engine), embeddings)
                store.collection.replace_observations(sightings)
                store.collection.erase_faces(_list_sighting_face_ids(store) - sightings.keys())
                store.labels.replace_embeddings(label_embeddings)
                store.samples.save_qualities(qualities)
                return len(names)
        _reject_samples(
            [sample for sample in pending if not sample.has_crop], names, "have no crop"
        )
        results = parallel_map(
            lambda sample: analyze_crop(engine, store.samples.get_crop(sample.id), sample.cropped),
            pending,
        )
        undetected = []
        for completed, (sample, observation) in enumerate(zip(pending, results, strict=True), 1):
            if observation is None:
                undetected.append(sample)
            else:
                embeddings[sample.id] = observation.embedding
                qualities[sample.id] = observation.quality.overall
            if progress:
                progress(completed, len(pending))
        _reject_samples(undetected, names, f"have no face that {engine.name} can detect")


def _reembed_labeled_faces(store: GalleryStore, engine: Engine) -> dict[int, FloatArray]:
    """Embed the crops of labeled faces. The others get an embedding when they are indexed."""

    def embed_face(labeled_face_id: int) -> FloatArray | None:
        stored = store.labels.find_crop(labeled_face_id)
        observation = stored and analyze_crop(engine, *stored)
        return observation.embedding if observation else None

    ids = store.labels.list_ids_with_crops()
    pairs = zip(ids, parallel_map(embed_face, ids), strict=True)
    return {key: embedding for key, embedding in pairs if embedding is not None}


def _reembed_sightings(store: GalleryStore, engine: Engine) -> dict[int, list[FaceObservation]]:
    """Embed the crops of the stored live tracks, which cannot be indexed again, by face ID."""

    def embed_track(face_id: int) -> list[FaceObservation]:
        with suppress(NotFoundError):  # it has expired meanwhile
            views = [
                analyze_crop(engine, crop, False) for crop in store.collection.get_crops(face_id)
            ]
            if best := next(filter(None, views), None):
                return [view or best for view in views]  # each crop needs an embedding
        return []

    ids = [*_list_sighting_face_ids(store)]
    return {
        key: views for key, views in zip(ids, parallel_map(embed_track, ids), strict=True) if views
    }


def _list_sighting_face_ids(store: GalleryStore) -> set[int]:
    return set[int]().union(
        *store.collection.list_face_ids(store.sightings.list_file_ids()).values()
    )


def _reject_samples(samples: list[Sample], names: dict[Sample, str], problem: str) -> None:
    if not samples:
        return
    labels = [f"sample {sample.id} of {names[sample]}" for sample in samples[:_MAX_LISTED_SAMPLES]]
    if len(samples) > _MAX_LISTED_SAMPLES:
        labels.append("...")
    raise ConflictError(
        f"nothing was changed: {len(samples)} sample(s) {problem} ({', '.join(labels)})."
        " Remove them, or enroll the original images into a new gallery"
    )
