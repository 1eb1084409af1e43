"""Adaptation of the scoring model to a labeled directory or to the enrolled samples."""

from collections.abc import Callable, Hashable, Mapping
from itertools import islice
from pathlib import Path, PurePath

import numpy as np

from facespan.adaptation import AdaptationResult, select_scoring_model, validate_method
from facespan.adaptation.records import LabeledFaces
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.engines.settings import PathLike
from facespan.errors import DataError
from facespan.extraction.extractor import ProgressCallback, TemplateExtractor
from facespan.extraction.primary_face import find_most_salient
from facespan.identification.resources import GalleryResources
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.matching.serialization import serialize_scoring_model
from facespan.media.sources.discovery import list_labeled_directory
from facespan.media.sources.exclusion import Globs
from facespan.person_names import normalize_name
from facespan.records import EnrollmentFailure
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.sample_store import SampleRecord

TrainingSamples = list[tuple[SampleRecord, Hashable]]
"""One person's samples, each with its session key: a video, a subdirectory or None."""


def adapt_gallery(
    resources: GalleryResources,
    directory: PathLike | None,
    *,
    method: str | None,
    reference_pattern: str | None,
    cropped: bool,
    seed: int,
    progress: ProgressCallback | None,
    on_skipped: Callable[[EnrollmentFailure], None],
    exclude: Globs,
) -> AdaptationResult:
    """Fit a scoring model, and store it if it is selected."""
    validate_method(method)  # before the extraction, which is slow
    store, engine_resolver = resources.store, resources.engine_resolver
    engine = engine_resolver.resolve_engine()
    if directory is None:
        samples_by_name = _load_enrolled_samples(store)
    else:
        analyzer = FaceAnalyzer(engine, cropped)
        samples_by_name, failures = _extract_samples(analyzer, directory, progress, exclude)
        for failure in failures:
            on_skipped(failure)
    enrolled_names = [name for name in samples_by_name if store.find_person_id(name)]
    result = select_scoring_model(
        _build_training_set(samples_by_name, reference_pattern),
        engine_resolver.load_scoring_model(engine),
        create_default_scoring_model(engine),
        method=method,
        seed=seed,
        progress=progress,
    )
    if result.space:
        with store.write_transaction():
            engine_resolver.bind_engine(engine)
            for name in enrolled_names:
                store.get_person_id(name)  # aborts if a person was erased during training
            store.scoring_models.push_model(
                result.method, serialize_scoring_model(result.space), samples_by_name
            )
    return result


def _load_enrolled_samples(store: GalleryStore) -> dict[str, TrainingSamples]:
    with store.read_transaction():
        return {
            person.name: [
                (sample, None if sample.time is None else sample.digest)
                for sample in store.samples.list_sample_records(person.id)
            ]
            for person in store.list_people()
            if person.samples
        }


def _extract_samples(
    analyzer: FaceAnalyzer, directory: PathLike, progress: ProgressCallback | None, exclude: Globs
) -> tuple[dict[str, TrainingSamples], list[EnrollmentFailure]]:
    """Return each file's most salient face regardless of quality, and the files without one."""
    sources_by_name = list_labeled_directory(directory, exclude)
    sources = [source for entry in sources_by_name.values() for source in entry.sources]
    results = TemplateExtractor(analyzer, face_selection="primary").extract_all(sources, progress)
    samples_by_name: dict[str, TrainingSamples] = {}
    failures = []
    for name, source_list in sources_by_name.items():
        for result in islice(results, len(source_list.sources)):
            file = result.source.file or ""
            if (template := find_most_salient(result)) is None:
                error = result.error or DataError("no face found", reason_code="no_face")
                failures.append(EnrollmentFailure.from_error(file, error))
                continue
            path_parts = Path(file).relative_to(directory).parts
            session = path_parts[1] if len(path_parts) > 2 else file if template.track else None
            samples = samples_by_name.setdefault(normalize_name(name), [])
            for observation in template.observations:
                score = observation.quality.pose_illumination_score
                sample = SampleRecord(
                    observation.embedding, file=file, pose_illumination_score=score
                )
                samples.append((sample, session))
    return samples_by_name, failures


def _build_training_set(
    samples_by_name: Mapping[str, TrainingSamples], pattern: str | None
) -> list[LabeledFaces]:
    """Mark as references the files that match `pattern`, or else each person's best sample."""
    training_set, pattern_matched = [], False
    for entries in samples_by_name.values():
        samples = [sample for sample, _ in entries]
        scores = np.array([sample.pose_illumination_score for sample in samples])
        reference_mask = np.array(
            [bool(pattern and PurePath(sample.file or "").match(pattern)) for sample in samples]
        )
        if reference_mask.any():
            pattern_matched = True
        else:
            reference_mask[scores.argmax()] = True
        session_ids: dict[Hashable, int] = {None: -1}
        sessions = np.array([session_ids.setdefault(key, len(session_ids)) for _, key in entries])
        embeddings = np.stack([sample.embedding for sample in samples])
        training_set.append(LabeledFaces(embeddings, reference_mask, sessions, scores))
    if pattern and not pattern_matched:
        raise DataError(f"no file with a face matches the reference pattern {pattern!r}")
    return training_set
