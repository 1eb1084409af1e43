"""Enrollment and search of precomputed embeddings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from facespan.array_types import FloatArray
from facespan.engines import Engine
from facespan.errors import ConflictError, DataError, UsageError
from facespan.identification.identifier import Identifier
from facespan.identification.probe import FaceReference, Origin, Probe
from facespan.identification.resources import GalleryResources
from facespan.methods.linalg import iterate_blocks
from facespan.person_names import normalize_name
from facespan.records import AnalyzedFace, Box, FaceDetection, Sighting
from facespan.templates import FaceObservation, FaceQuality, FaceTemplate

Embeddings = ArrayLike | Sequence[AnalyzedFace] | AnalyzedFace

_BLOCK_ELEMENT_COUNT = 1 << 20
_UNIT_NORM_TOLERANCE = 1e-6


def enroll_embeddings(resources: GalleryResources, names: Iterable[str], array: Embeddings) -> int:
    """Enroll row i of `array` as a sample of `names[i]`."""
    engine = resources.engine_resolver.resolve_engine()
    (embeddings, faces), names = _read_embeddings(array, engine), _validate_names(names)
    if len(names) != len(embeddings):
        raise DataError(f"{len(embeddings):,} descriptors need as many names, got {len(names):,}")
    qualities: list[float | None] = [face.quality for face in faces] or [None] * len(names)
    batches = (
        (names[block], _normalize_embeddings(embeddings[block], block.start), qualities[block])
        for block in iterate_blocks(len(embeddings), engine.dimensions, _BLOCK_ELEMENT_COUNT)
    )
    with resources.store.write_transaction():
        resources.engine_resolver.bind_engine(engine)
        return resources.store.samples.add_embeddings(batches)


def search_embeddings(
    resources: GalleryResources, array: Embeddings, stranger_rate: float, top_k: int | None
) -> list[Sighting]:
    identifier = Identifier(resources, stranger_rate, top_k)
    matrix, faces = _read_embeddings(array, identifier.engine)
    embeddings = _normalize_embeddings(matrix)
    if not faces:
        probes = [
            Probe(_create_bare_template(row), Origin(index=index), FaceReference())
            for index, row in enumerate(embeddings)
        ]
        return [replace(row, box=None, quality=None) for row in identifier.identify_probes(probes)]
    origins = {face.image_id: Origin() for face in faces}
    sightings = identifier.identify_probes(
        [
            Probe(_create_template(face, row), origins[face.image_id])
            for face, row in zip(faces, embeddings, strict=True)
        ]
    )
    return [replace(row, index=index) for index, row in enumerate(sightings)]


def _read_embeddings(array: Embeddings, engine: Engine) -> tuple[FloatArray, list[AnalyzedFace]]:
    """Return the matrix of `array`, and its faces; the list is empty for bare embeddings."""
    if isinstance(array, Iterator):
        array = list(array)
    items = array if isinstance(array, Sequence) else [array]
    if not any(isinstance(item, FaceDetection) for item in items):
        if any(
            isinstance(item, list) and item and isinstance(item[0], FaceDetection) for item in items
        ):
            raise DataError("array must be one list of faces; flatten the result of analyze_images")
        return _validate_matrix(cast(ArrayLike, array), engine.dimensions), []
    faces = [item for item in items if isinstance(item, AnalyzedFace)]
    if len(faces) < len(items):
        raise DataError("array must contain only results of analyze_image, or only embeddings")
    if any(face.engine_identity != engine.identity for face in faces):
        raise ConflictError(
            f"the faces were analyzed with another engine than this gallery's {engine.name};"
            " use FaceAnalyzer(gallery.engine)"
        )
    return _validate_matrix([face.embedding for face in faces], engine.dimensions), faces


def _create_template(face: AnalyzedFace, embedding: FloatArray) -> FaceTemplate:
    # Matching uses only the overall quality; the other measures rank the frames of a track.
    quality = FaceQuality(min(face.box[2:]), 0.0, 0.0, face.confidence, face.quality)
    return FaceTemplate((FaceObservation(face.box, embedding, quality),), 0.0, page=face.page)


def _create_bare_template(embedding: FloatArray) -> FaceTemplate:
    observation = FaceObservation(Box(0, 0, 0, 0), embedding, FaceQuality(0, 0.0, 0.0, 0.0))
    return FaceTemplate((observation,), 0.0)


def _validate_names(names: Iterable[str]) -> list[str]:
    name_list = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else None
    if name_list is None or not all(isinstance(name, str) for name in name_list):
        raise UsageError("names must be a list of strings, with one for each row of array")
    return [normalize_name(name) for name in name_list]


def _validate_matrix(array: ArrayLike, dimensions: int) -> FloatArray:
    """Return `array` with shape (n, dimensions), without a copy. A vector becomes one row."""
    try:
        matrix = np.asarray(array)
    except (TypeError, ValueError) as error:
        raise DataError(f"descriptors must be an array of numbers: {error}") from error
    if matrix.dtype.kind not in "fiu":
        raise DataError(f"descriptors must be real numbers, got dtype {matrix.dtype}")
    if matrix.shape in ((0,), (dimensions,)):
        matrix = matrix.reshape(-1, dimensions)
    if matrix.shape[1:] != (dimensions,):
        raise DataError(
            f"this gallery's engine has {dimensions} dimensions, so descriptors must have"
            f" shape (n, {dimensions}), not {matrix.shape}"
        )
    return matrix


def _normalize_embeddings(embeddings: FloatArray, row_offset: int = 0) -> FloatArray:
    """Return float32 rows of unit norm. Rows that are already normalized stay bit-identical."""
    with np.errstate(all="ignore"):
        values = embeddings.astype(np.float32, copy=False).astype(np.float64)
    norms = np.sqrt(np.vecdot(values, values))
    if not (valid_mask := (norms > 0) & (norms < np.inf)).all():
        row = int(valid_mask.argmin())
        problem = "is all zeros" if norms[row] == 0 else "contains NaN or infinity"
        raise DataError(f"the descriptor in row {row_offset + row} {problem}")
    norms[abs(norms - 1) < _UNIT_NORM_TOLERANCE] = 1
    normalized: FloatArray = (values / norms[:, None]).astype(np.float32)
    return normalized
