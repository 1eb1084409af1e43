"""Identification of several inputs as one probe, which requires that they show one person."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from facespan.array_types import BoolArray
from facespan.errors import DataError, prefix_error
from facespan.extraction.primary_face import select_primary_face
from facespan.identification.identifier import Identifier
from facespan.identification.options import IdentifyOptions
from facespan.identification.probe import Probe, pool_probes
from facespan.identification.resources import GalleryResources
from facespan.identification.source_identifier import SourceIdentifier, create_failure_row
from facespan.matching.consistency import EmbeddingSet, find_inliers
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.sources.discovery import Inputs, SourceList
from facespan.media.sources.source import Source
from facespan.records import Sighting
from facespan.templates import FaceTemplate

# A face of lower quality, such as a profile, can score low against its own person.
_MIN_OUTLIER_QUALITY = 0.85


class _PrimaryFace(NamedTuple):
    """The primary face of an input. In a video, `template` merges the tracks in `probes`."""

    source: Source
    template: FaceTemplate
    probes: list[Probe]


def identify_set(
    resources: GalleryResources,
    inputs: Inputs,
    options: IdentifyOptions,
    on_skipped: Callable[[Sighting], None],
) -> Sighting:
    """Identify the primary faces of all inputs as one probe."""
    source_list = SourceList.from_inputs(inputs, options.exclude, options.channel_order)
    source_identifier = SourceIdentifier(resources, options, face_selection="primary")
    identifier = source_identifier.identifier
    if not source_list.sources:
        raise DataError("inputs must contain at least one image or video, got none")

    faces, skipped = [], []
    batches = source_identifier.identify_files(source_list.sources, options.progress)
    for result, probes, rows in chain.from_iterable(batches):
        if result.error and source_list.is_single_input:
            raise prefix_error(result.error, result.source.file)
        if result.error or not probes:
            skipped.append(rows[-1])
            continue
        try:
            template = select_primary_face(result, identifier.engine)
        except DataError as error:
            skipped.append(create_failure_row(result.source, error))
            continue
        observations = set(template.observations)
        probes = [each for each in probes if observations.intersection(each.template.observations)]
        faces.append(_PrimaryFace(result.source, template, probes))

    if faces:
        try:
            sighting, is_outlier = _identify_majority(identifier, faces)
        except DataError as error:
            sighting = Sighting(None, "error", error=str(error))
            is_outlier = np.zeros(len(faces), bool)
        message = "excluded, because the face does not match those of the other inputs"
        skipped += [
            create_failure_row(each.source, message) for each in compress(faces, is_outlier)
        ]
        skipped.sort(key=lambda row: row.index)
        sighting = replace(sighting, file=faces[is_outlier.argmin()].source.file)
    else:  # a `no-face` row takes precedence over an `error` row
        sighting, *skipped = sorted(skipped, key=lambda row: row.status == "error")
    for row in skipped:
        on_skipped(row)
    return sighting


def _identify_majority(
    identifier: Identifier, faces: Sequence[_PrimaryFace]
) -> tuple[Sighting, BoolArray]:
    """Identify faces as one probe without a minority that shows other people, and mark those."""
    sighting, no_outliers = _identify_pooled(identifier, faces), np.zeros(len(faces), bool)
    if len(faces) == 1:
        return sighting, no_outliers
    calibration = create_default_scoring_model(identifier.engine).identification_prior
    sets = [EmbeddingSet(face.template.embeddings) for face in faces]
    rows = identifier.identify_probes([pool_probes([each.template], each.probes) for each in faces])
    person_ids = [row.person_id for row in rows]
    match_counts = Counter(key for key in [sighting.person_id, *person_ids] if key is not None)
    is_inlier = find_inliers(calibration, [], sets)
    if is_inlier.all() and len(match_counts) <= 1:
        return sighting, no_outliers

    person_id = max(match_counts, key=match_counts.__getitem__, default=None)
    if person_id is not None:
        for samples in identifier.store.samples.load_embeddings([person_id]).values():
            is_inlier = find_inliers(calibration, [*map(EmbeddingSet, samples[:, None])], sets)
    is_outlier = ~is_inlier & [face.template.quality >= _MIN_OUTLIER_QUALITY for face in faces]
    is_outlier |= [other_id not in (None, person_id) for other_id in person_ids]
    inlier_count = int((is_inlier & ~is_outlier).sum())
    if inlier_count <= is_outlier.sum() or (sighting.name and 3 * inlier_count <= len(faces)):
        raise DataError(
            f"the inputs seem to show several people: only {inlier_count} of {len(faces)}"
            " can be attributed to one person, so identify them separately"
        )
    return _identify_pooled(identifier, [*compress(faces, ~is_outlier)]), is_outlier


def _identify_pooled(identifier: Identifier, faces: Sequence[_PrimaryFace]) -> Sighting:
    members = [probe for face in faces for probe in face.probes]
    [row] = identifier.identify_probes([pool_probes((face.template for face in faces), members)])
    return replace(row, box=None, time=None)
