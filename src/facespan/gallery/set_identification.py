"""Identification of several inputs as one probe, which requires that they show one person."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.errors import DataError, prefix_error
from facespan.extraction.extractor import ProgressCallback, TemplateExtractor
from facespan.extraction.primary_face import select_primary_face
from facespan.gallery.media_identification import create_failure_row
from facespan.identification.identifier import Identifier
from facespan.identification.resources import GalleryResources
from facespan.matching.consistency import EmbeddingSet, find_inliers
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.sources.discovery import Inputs, SourceList
from facespan.records import Sighting
from facespan.templates import FaceTemplate

# A face of lower quality, such as a profile, can score low against its own person.
_MIN_OUTLIER_QUALITY = 0.85


def identify_set(
    resources: GalleryResources,
    inputs: Inputs,
    *,
    cropped: bool,
    stranger_rate: float,
    progress: ProgressCallback | None,
    on_skipped: Callable[[Sighting], None],
    top_k: int | None,
) -> Sighting:
    """Identify the primary faces of all inputs as one probe.

    Parameters
    ----------
    resources : GalleryResources
        The components of the gallery.
    inputs, cropped, stranger_rate, progress, on_skipped, top_k
        As the corresponding arguments of `Gallery.identify_set`.

    Returns
    -------
    Sighting
        The result of the pooled template, or a `no-face` or `error` row.

    Raises
    ------
    DataError
        If `inputs` is empty.
    MediaError
        If a single input is unreadable.
    """
    source_list = SourceList.from_inputs(inputs)
    identifier = Identifier(resources, stranger_rate, top_k)
    if not source_list.sources:
        raise DataError("inputs must contain at least one image or video, got none")
    extractor = TemplateExtractor(
        FaceAnalyzer(identifier.engine, cropped), face_selection="primary"
    )
    results = list(extractor.extract_all(source_list.sources, progress))
    if source_list.is_single_input and results[0].error:
        raise prefix_error(results[0].error, results[0].source.file)
    templates: list[FaceTemplate] = []
    sources, skipped = [], []
    for result in results:
        file, index = result.source.file, result.source.index
        if result.error or not result.templates:
            skipped.append(create_failure_row(result))
            continue
        try:
            templates.append(select_primary_face(result, identifier.engine))
            sources.append(result.source)
        except DataError as error:
            skipped.append(Sighting(file, "error", error=str(error), index=index))
    if templates:
        try:
            sighting, outlier_indices = _identify_template_set(resources, identifier, templates)
        except DataError as error:
            sighting, outlier_indices = Sighting(None, "error", error=str(error)), []
        outliers = [sources[index] for index in outlier_indices]
        message = "excluded, because the face does not match those of the other inputs"
        skipped += [
            Sighting(each.file, "error", error=message, index=each.index) for each in outliers
        ]
        skipped.sort(key=lambda row: row.index)
        sighting = replace(
            sighting, file=next(each.file for each in sources if each not in outliers)
        )
    else:  # a `no-face` row takes precedence over an `error` row
        sighting, *skipped = sorted(skipped, key=lambda row: row.status == "error")
    for row in skipped:
        on_skipped(row)
    return sighting


def _identify_template_set(
    resources: GalleryResources, identifier: Identifier, templates: Sequence[FaceTemplate]
) -> tuple[Sighting, list[int]]:
    """Identify templates as one probe, without a minority that shows other people.

    Parameters
    ----------
    resources : GalleryResources
        The gallery.
    identifier : Identifier
        Matches the probe.
    templates : sequence of FaceTemplate
        The primary face of each input; at least one.

    Returns
    -------
    sighting : Sighting
        The result, without a file.
    outlier_indices : list of int
        The templates that were excluded.

    Raises
    ------
    DataError
        If no person accounts for most of the templates.
    """
    sighting = _identify_pooled(identifier, templates)
    if len(templates) == 1:
        return sighting, []
    calibration = create_default_scoring_model(identifier.engine).calibration
    probes = [EmbeddingSet(template.embeddings) for template in templates]
    person_ids = [row.person_id for row in identifier.identify_templates(templates)]
    match_counts = Counter(filter(None, [sighting.person_id, *person_ids]))
    is_inlier = find_inliers(calibration, [], probes)
    if is_inlier.all() and len(match_counts) <= 1:
        return sighting, []

    person_id = max(match_counts, key=match_counts.__getitem__, default=None)
    if (
        person_id
        and (samples := resources.store.samples.load_embeddings([person_id]).get(person_id))
        is not None
    ):
        is_inlier = find_inliers(calibration, [*map(EmbeddingSet, samples[:, None])], probes)
    is_outlier = ~is_inlier & [template.quality >= _MIN_OUTLIER_QUALITY for template in templates]
    is_outlier |= [other_id not in (None, person_id) for other_id in person_ids]
    inlier_count = int((is_inlier & ~is_outlier).sum())
    if inlier_count <= is_outlier.sum() or (sighting.name and 3 * inlier_count <= len(templates)):
        raise DataError(
            f"the inputs seem to show several people: only {inlier_count} of {len(templates)}"
            " can be attributed to one person, so identify them separately"
        )
    retained = [templates[index] for index in np.flatnonzero(~is_outlier).tolist()]
    return _identify_pooled(identifier, retained), np.flatnonzero(is_outlier).tolist()


def _identify_pooled(identifier: Identifier, templates: Sequence[FaceTemplate]) -> Sighting:
    observations = (observation for template in templates for observation in template.observations)
    pooled = FaceTemplate(tuple(observations), salience=0)
    [sighting] = identifier.identify_embeddings([pooled.embeddings], [pooled.quality])
    return sighting
