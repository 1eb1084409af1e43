"""One-to-one verification of an input against another, or against an enrolled person."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal, NamedTuple, Self

import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.array_types import FloatArray
from facespan.engines import Engine
from facespan.engines.settings import EngineSettings, PathLike
from facespan.enrollment.quality_check import check_quality
from facespan.errors import DataError, MediaError, prefix_error
from facespan.extraction.extractor import ExtractionResult, TemplateExtractor
from facespan.extraction.primary_face import select_primary_face
from facespan.identification.label_overrides import find_overrides, link_probes
from facespan.identification.options import IdentifyOptions
from facespan.identification.probe import pool_probes
from facespan.identification.resources import GalleryResources
from facespan.identification.source_identifier import SourceIdentifier
from facespan.inference.model_files import DownloadCallback
from facespan.matching import MatchDecision, ScoringModel
from facespan.matching.consistency import EmbeddingSet, find_inliers
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.matching.shared_condition import compute_shared_condition
from facespan.media.pixels import ChannelOrder
from facespan.media.sources.discovery import Inputs, SourceList
from facespan.media.sources.exclusion import Globs
from facespan.records import VerificationResult
from facespan.templates import FaceObservation, FaceTemplate, average_quality

MIN_VERIFICATION_QUALITY = 0.5


class _UndecidedError(Exception):
    """An input has no single face to compare."""


class _Side(NamedTuple):
    """One side of a comparison. `defect` tells why its quality is too low."""

    embeddings: FloatArray
    quality: float
    defect: str | None

    @classmethod
    def from_observations(cls, observations: Sequence[FaceObservation]) -> Self:
        embeddings = np.stack([observation.embedding for observation in observations])
        return cls(embeddings, average_quality(observations), describe_defect(observations))


def verify(
    a: Inputs,
    b: Inputs,
    engine: PathLike | Engine | None = None,
    *,
    cropped: bool = False,
    models: PathLike | None = None,
    provider: str | None = None,
    download: DownloadCallback | None = None,
    exclude: Globs = (),
    channel_order: ChannelOrder = "rgb",
) -> VerificationResult:
    """Decide whether two inputs show the same person, at a false match rate of about 0.001.

    Parameters
    ----------
    a, b : input or iterable of inputs
        The images or videos of each side, in any form that `Gallery` accepts.
    engine : str, path-like or Engine, optional
        `sface`, `classic`, an engine file or `Gallery.engine`.
        Defaults to `FACESPAN_ENGINE`, then `sface`.
    models, provider, download
        As in `Gallery`.
    cropped, exclude, channel_order
        As in `Gallery.stream`.

    Returns
    -------
    VerificationResult
        The decision, which is truthy only for `same`.

    Raises
    ------
    MediaError
        If an input is unreadable.
    EngineError
        If the engine cannot be loaded.
    """
    engine = EngineSettings(engine, models, provider, download).load_engine()
    options = IdentifyOptions(cropped=cropped, exclude=exclude, channel_order=channel_order)
    return compare_inputs(engine, a, b, options)


def compare_inputs(
    engine: Engine, a: Inputs, b: Inputs, options: IdentifyOptions
) -> VerificationResult:
    extractor = TemplateExtractor(FaceAnalyzer(engine, options.cropped), face_selection="primary")
    sides, undecided_reasons = [], []
    for side_label, inputs in (("the first input", a), ("the second input", b)):
        sources = SourceList.from_inputs(inputs, options.exclude, options.channel_order).sources
        try:
            sides.append(_select_observations(engine, extractor.extract_all(sources), side_label))
        except _UndecidedError as error:
            undecided_reasons.append(str(error))
    if undecided_reasons:
        return VerificationResult("undecided", reason="; ".join(undecided_reasons))
    return compare_observations(engine, *sides)


def verify_person(
    resources: GalleryResources, inputs: Inputs, name: str, options: IdentifyOptions
) -> VerificationResult:
    """Compare `inputs` with the samples of `name`. A label of the face outranks the score."""
    store, [person_id] = resources.store, resources.get_person_ids(name)
    source_identifier = SourceIdentifier(resources, options, face_selection="primary")
    identifier = source_identifier.identifier
    sources = SourceList.from_inputs(inputs, options.exclude, options.channel_order).sources
    files = [*chain.from_iterable(source_identifier.identify_files(sources))]
    try:
        faces = _select_observations(identifier.engine, (f.result for f in files), "the input")
    except _UndecidedError as error:
        return VerificationResult("undecided", reason=str(error))
    selected = set(faces)
    members = [p for f in files for p in f.probes if selected.intersection(p.template.observations)]
    probes = link_probes(
        store, identifier.thresholds, [pool_probes([FaceTemplate((*faces,), 0)], members)]
    )

    result = VerificationResult("undecided", reason=f"{name} has no samples")
    embeddings, qualities = store.samples.load_references([person_id])
    if embeddings:
        quality = qualities[person_id]
        defect = _describe_low_quality(quality, f"the enrolled face of {name}")
        person = _Side(embeddings[person_id], quality, defect)
        result = _compare_sides(identifier.scoring_model, _Side.from_observations(faces), person)
    claim = MatchDecision(person_id, result.score, result.threshold, matched=True)
    if label := find_overrides(store, identifier.thresholds, probes, [claim])[0]:
        decision: Literal["same", "different"] = (
            "same" if label.person_id == person_id else "different"
        )
        is_agreed = decision == result.result
        return result if is_agreed else replace(result, result=decision, reason="a label decides")
    [row] = identifier.identify_probes(probes)
    if result and (row.close_call or row.person_id not in (None, person_id)):
        return replace(result, result="undecided", reason="another person matches at least as well")
    return result


def _select_observations(
    engine: Engine, results: Iterable[ExtractionResult], side_label: str
) -> list[FaceObservation]:
    """Return the observations of the primary faces, which must show one person."""
    templates, failure_reason = [], f"{side_label}: no images or videos"
    for result in results:
        label = result.source.file or side_label
        try:
            templates.append(select_primary_face(result, engine))
        except MediaError as error:
            raise prefix_error(error, label) from error
        except DataError as error:
            failure_reason = f"{label}: {error}"
    if not templates:
        raise _UndecidedError(failure_reason)
    if _shows_several_people(engine, templates):
        raise _UndecidedError(f"{side_label} seems to show several people")
    return [observation for template in templates for observation in template.observations]


def _shows_several_people(engine: Engine, templates: Sequence[FaceTemplate]) -> bool:
    # Quality is disregarded: low-quality faces of one person, such as profiles, would not match.
    candidates = [EmbeddingSet(template.embeddings) for template in templates]
    calibration = create_default_scoring_model(engine).identification_prior
    return bool(find_inliers(calibration, [], candidates).mean() <= 0.5)


def compare_observations(
    engine: Engine, a: Sequence[FaceObservation], b: Sequence[FaceObservation]
) -> VerificationResult:
    """Compare two sides. The result is `undecided` if low quality may explain the score."""
    model = create_default_scoring_model(engine)
    return _compare_sides(model, _Side.from_observations(a), _Side.from_observations(b))


def _compare_sides(model: ScoringModel, a: _Side, b: _Side) -> VerificationResult:
    shared = compute_shared_condition(a.quality, b.quality)
    score, threshold = model.verify_pair(a.embeddings, b.embeddings, shared)
    defects = [side.defect for side in (a, b) if side.defect]
    if len(defects) == 2:
        reason = f"both faces have low quality: {'; '.join(dict.fromkeys(defects))}"
        return VerificationResult("undecided", score, threshold, reason)
    if score >= threshold:
        return VerificationResult("same", score, threshold)
    if defects:  # a low-quality face scores low against any face
        return VerificationResult("undecided", score, threshold, defects[0])
    if score >= model.compute_pair_threshold(a.embeddings, b.embeddings):
        reason = "a defect of both faces may explain their similarity"
        return VerificationResult("undecided", score, threshold, reason)
    return VerificationResult("different", score, threshold)


def describe_defect(observations: Sequence[FaceObservation]) -> str | None:
    """Return why the quality of `observations` is too low, or None if it is sufficient."""
    if all(check_quality(observation.quality) for observation in observations):
        return str(check_quality(observations[0].quality))
    return _describe_low_quality(average_quality(observations), "the face")


def _describe_low_quality(quality: float, subject: str) -> str | None:
    if quality < MIN_VERIFICATION_QUALITY:
        return f"{subject} has quality {quality:.2f}, and {MIN_VERIFICATION_QUALITY} is required"
    return None
