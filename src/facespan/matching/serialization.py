"""The stored form of a scoring model: an .npz file, which is validated when it is read."""

import io
import zlib
from typing import Any

import numpy as np

from facespan.array_types import FloatArray
from facespan.errors import DataError
from facespan.matching.calibration import Calibration, TailParameters
from facespan.matching.scoring_model import ScoringModel
from facespan.matching.transforms import EmbeddingTransform, ResidualWhitening, get_input_dimensions
from facespan.methods.discriminant import KernelMap
from facespan.methods.linalg import LinearMap

FORMAT_VERSION = 1
MAX_UNCOMPRESSED_BYTES = 1 << 28  # of a serialized model
_CORRUPTION_ERRORS = ValueError, TypeError, EOFError, OSError, MemoryError, RuntimeError, zlib.error


def serialize_scoring_model(model: ScoringModel) -> bytes:
    """Return `model` as an .npz file without pickled objects."""
    arrays: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "method": model.method,
        "set_weight": float(model.subspace_weight),
        "constraint": model.constraint,
        "mean": model.calibration.mean,
        "threshold": model.calibration.threshold,
        "tails": model.calibration.tails,
        **_serialize_mapping(model.mapping),
    }
    file = io.BytesIO()
    np.savez(file, **{name: value for name, value in arrays.items() if value is not None})
    return file.getvalue()


def deserialize_scoring_model(data: bytes) -> ScoringModel:
    """Read a model, or raise `DataError` if `data` is corrupt, too large or of another format."""
    from zipfile import BadZipFile  # slow to import, and only adapted galleries need it

    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data)) as file:
            entries = file.zip.infolist() if file.zip else []
            if sum(entry.file_size for entry in entries) > MAX_UNCOMPRESSED_BYTES:
                raise ValueError(f"uncompressed size exceeds {MAX_UNCOMPRESSED_BYTES >> 20} MiB")
            return _build_model({name: np.asarray(file[name]) for name in file})
    except KeyError as error:
        raise DataError(f"the saved scoring model lacks the array {error}") from error
    except (BadZipFile, *_CORRUPTION_ERRORS) as error:
        raise DataError(f"the saved scoring model cannot be read: {error}") from error


def _serialize_mapping(mapping: EmbeddingTransform | None) -> dict[str, Any]:
    """Return a transform's arrays under the keys of format 1."""
    if mapping is None:
        return {}
    if isinstance(mapping, ResidualWhitening):
        return {"centre": mapping.center, "axes": mapping.axes, "scales": mapping.scales}
    arrays: dict[str, Any] = {"centre": mapping.center, "matrix": mapping.matrix}
    if isinstance(mapping, KernelMap):
        arrays |= {"landmarks": mapping.landmarks, "gamma": mapping.gamma}
    return arrays


def _build_model(arrays: dict[str, Any]) -> ScoringModel:
    def read_array(name: str, *shape: int | None) -> FloatArray:
        """Return the array `name` after validating it. None in `shape` matches any length."""
        array: FloatArray = arrays[name]
        has_shape = array.ndim == len(shape) and all(
            size in (length, None) for length, size in zip(array.shape, shape, strict=True)
        )
        is_populated = array.size or name == "constraint"
        is_numeric = array.dtype.kind in "fi" and np.isfinite(array).all()
        if not (has_shape and is_populated and is_numeric):
            raise ValueError(
                f"{name} must be finite and numeric with shape {shape},"
                f" got {array.dtype} with shape {array.shape}"
            )
        return array

    if read_array("format") != FORMAT_VERSION:
        raise ValueError(f"unsupported format {arrays['format']}, expected {FORMAT_VERSION}")
    method = arrays["method"].item()
    if not isinstance(method, str) or not method.isprintable():
        raise ValueError("method must be a printable string")
    mapping: EmbeddingTransform | None = None
    if arrays.keys() & {"centre", "matrix", "landmarks", "gamma", "axes", "scales"}:
        center = read_array("centre", None)
        if "axes" in arrays:
            axes = read_array("axes", None, len(center))
            mapping = ResidualWhitening(center, axes, read_array("scales", len(axes)))
        else:
            mapping = LinearMap(center, read_array("matrix", len(center), None))
            if arrays.keys() & {"landmarks", "gamma"}:
                if (gamma := float(read_array("gamma"))) <= 0:
                    raise ValueError(f"gamma must be positive, got {gamma}")
                mapping = KernelMap(read_array("landmarks", len(center), None), gamma, *mapping)
    constraint = tails = None
    if "constraint" in arrays:
        dimensions = get_input_dimensions(mapping) if mapping else None
        constraint = read_array("constraint", None, dimensions)
    if "tails" in arrays:
        tails = TailParameters(*read_array("tails", 3, 4))
        if min(tails.gains.min(), tails.scales.min()) <= 0:
            raise ValueError("the gains and scales in tails must be positive")
    calibration = Calibration(float(read_array("mean")), float(read_array("threshold")), tails)
    return ScoringModel(method, calibration, float(read_array("set_weight")), mapping, constraint)
