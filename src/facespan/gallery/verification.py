"""One-to-one verification of two inputs, without a gallery."""

from collections.abc import Sequence

import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.engines import Engine
from facespan.engines.settings import EngineSettings, PathLike
from facespan.enrollment.quality_check import check_quality
from facespan.errors import DataError, MediaError, prefix_error
from facespan.extraction.extractor import TemplateExtractor
from facespan.extraction.primary_face import select_primary_face
from facespan.inference.model_files import DownloadCallback
from facespan.matching.consistency import EmbeddingSet, find_inliers
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.matching.shared_condition import compute_shared_condition
from facespan.media.pixels import ChannelOrder
from facespan.media.sources.discovery import Inputs, SourceList
from facespan.media.sources.exclusion import Globs
from facespan.records import VerificationResult
from facespan.templates import FaceObservation, FaceTemplate, average_quality

MIN_VERIFICATION_QUALITY = 0.5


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
    cropped : bool, default False
        Whether each image is already a face crop.
    models, provider, download
        As in `Gallery`.
    exclude : str or sequence of str, optional
        Glob patterns of the files and directories to omit.
    channel_order : {"rgb", "bgr"}, default "rgb"
        The order of the color channels of arrays. OpenCV uses "bgr".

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
    return compare_inputs(
        engine, a, b, cropped=cropped, exclude=exclude, channel_order=channel_order
    )


def compare_inputs(
    engine: Engine,
    a: Inputs,
    b: Inputs,
    *,
    cropped: bool,
    exclude: Globs,
    channel_order: ChannelOrder,
) -> VerificationResult:
    """Compare two inputs with a loaded engine."""
    extractor = TemplateExtractor(FaceAnalyzer(engine, cropped), face_selection="primary")
    sides, undecided_reasons = [], []
    for side_label, inputs in (("the first input", a), ("the second input", b)):
        templates: list[FaceTemplate] = []
        failure_reason = f"{side_label}: no images or videos"
        sources = SourceList.from_inputs(inputs, exclude, channel_order).sources
        for result in extractor.extract_all(sources):
            label = result.source.file or side_label
            try:
                templates.append(select_primary_face(result, engine))
            except MediaError as error:
                raise prefix_error(error, label) from error
            except DataError as error:
                failure_reason = f"{label}: {error}"
        if not templates:
            undecided_reasons.append(failure_reason)
        elif _shows_several_people(engine, templates):
            undecided_reasons.append(f"{side_label} seems to show several people")
        sides.append(
            [observation for template in templates for observation in template.observations]
        )
    if undecided_reasons:
        return VerificationResult("undecided", reason="; ".join(undecided_reasons))

    return compare_observations(engine, *sides)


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
    pair = [np.stack([observation.embedding for observation in side]) for side in (a, b)]
    shared = compute_shared_condition(average_quality(a), average_quality(b))
    score, threshold = model.verify_pair(pair[0], pair[1], shared)
    defects = [defect for side in (a, b) if (defect := describe_defect(side))]
    if len(defects) == 2:
        return VerificationResult(
            "undecided",
            score,
            threshold,
            f"both faces have low quality: {'; '.join(dict.fromkeys(defects))}",
        )
    if score >= threshold:
        return VerificationResult("same", score, threshold)
    if defects:  # a low-quality face scores low against any face
        return VerificationResult("undecided", score, threshold, defects[0])
    if score >= model.compute_pair_threshold(pair[0], pair[1]):
        return VerificationResult(
            "undecided", score, threshold, "a defect of both faces may explain their similarity"
        )
    return VerificationResult("different", score, threshold)


def describe_defect(observations: Sequence[FaceObservation]) -> str | None:
    """Return why the quality of `observations` is too low, or None if it is sufficient."""
    if all(check_quality(observation.quality) for observation in observations):
        return str(check_quality(observations[0].quality))
    if (quality := average_quality(observations)) < MIN_VERIFICATION_QUALITY:
        return f"the face has quality {quality:.2f}, and {MIN_VERIFICATION_QUALITY} is required"
    return None
