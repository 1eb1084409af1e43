"""Selection of the primary face of an input."""

from facespan.analysis.salience import find_dominant_index
from facespan.engines.engine import Engine
from facespan.errors import DataError
from facespan.extraction.extractor import ExtractionResult
from facespan.templates import FaceTemplate
from facespan.tracking import merge_tracks_by_identity


def find_most_salient(result: ExtractionResult) -> FaceTemplate | None:
    """Find the most salient template, for inputs that are already labeled."""
    return max(result.templates, key=lambda template: template.salience, default=None)


def select_primary_face(
    result: ExtractionResult, engine: Engine, number: int | None = None
) -> FaceTemplate:
    """Select the dominant face or track of an input, or the one with `number`, counted from 1.

    Raises the error of `result`, or `DataError` if there is no such face.
    """
    if result.error:
        raise result.error
    templates = result.templates
    if not templates:
        raise DataError("no face found", reason_code="no_face")
    kind = "face" if templates[0].track is None else "track"
    if number is not None:
        if not 1 <= number <= len(templates):
            message = f"no {kind} {number}: the {kind} count is {len(templates)}"
            raise DataError(message, reason_code="face_number_out_of_range")
        return templates[number - 1]
    can_recur = kind == "track" or templates[0].page is not None
    candidates = merge_tracks_by_identity(engine, templates) if can_recur else templates
    if (index := find_dominant_index([template.salience for template in candidates])) is None:
        message = f"{len(templates)} {kind}s and no primary face"
        raise DataError(message, reason_code="no_primary_face")
    return candidates[index]
