"""The choice between float32 and int8 for a network whose int8 calibration is packaged."""

import os
from pathlib import Path

import cv2

from facespan.errors import EngineError
from facespan.inference.model_files import ResolvedModel
from facespan.inference.preprocessing import Preprocessing

_PRECISIONS = "auto", "float32", "int8"
_INT8_CPU_FEATURES = 11, 101  # CV_CPU_AVX2 and CV_CPU_NEON_DOTPROD, which cv2 does not export
_RANGES_FILES = {
    (
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        Preprocessing("rgb", (0, 0, 0), (1, 1, 1)),
    ): "sface_ranges.json"
}


def find_packaged_ranges(
    model: ResolvedModel | None, preprocessing: Preprocessing | None
) -> Path | None:
    """Return the file of activation ranges that were measured on real faces, if there is one."""
    name = _RANGES_FILES.get((model.sha256, preprocessing)) if model and preprocessing else None
    return Path(__file__).with_name("optimization") / name if name else None


def is_cpu_provider(provider: str | None) -> bool:
    return (provider or "cpu").lower().startswith("cpu")


def resolve_precision(precision: str | None) -> str:
    """Return ``"float32"`` or ``"int8"`` for `precision`, which defaults to the environment."""
    source = "precision" if precision else "FACESPAN_PRECISION"
    value = precision or os.environ.get(source, "").strip() or "auto"
    if (name := value.lower()) not in _PRECISIONS:
        raise EngineError(f"{source} must be auto, float32 or int8, not {value!r}")
    if name == "auto":
        return "int8" if any(map(cv2.checkHardwareSupport, _INT8_CPU_FEATURES)) else "float32"
    return name
