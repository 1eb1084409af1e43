"""Load an engine from a built-in name or an engine file."""

import contextlib
import copyreg
import functools
import hashlib
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from facespan.detection.base import Detector
from facespan.embedding.base import Embedder
from facespan.engines.engine import Engine
from facespan.engines.engine_file import EngineConfig, read_engine_file
from facespan.engines.registry import DETECTOR_KINDS, EMBEDDER_KINDS, ComponentSpec
from facespan.errors import EngineError
from facespan.inference.model_files import DownloadCallback, resolve_model_files
from facespan.inference.precision import find_packaged_ranges, is_cpu_provider, resolve_precision

_BUILTIN_DIRECTORY = Path(__file__).with_name("builtin")
_INT8_SUFFIX = "+int8"
_ZERO_MEAN_THRESHOLD = 0.33  # of an accurate network whose non-mated mean is 0


def load_engine(
    reference: str | os.PathLike[str],
    *,
    models: str | os.PathLike[str] | None = None,
    provider: str | None = None,
    progress: DownloadCallback | None = None,
    precision: str | None = None,
) -> Engine:
    """Load a built-in engine or an engine file, or raise `EngineError`.

    The suffix ``+int8`` of `reference` quantizes any embedding network, and changes the identity.
    `models` defaults to ``FACESPAN_MODELS``; without either, missing model files are downloaded.
    `precision` is the arithmetic of SFace on the CPU; see `resolve_precision`.
    """
    prefers_int8 = resolve_precision(precision) == "int8" and is_cpu_provider(provider)
    suffix = _INT8_SUFFIX if os.fspath(reference).endswith(_INT8_SUFFIX) else ""
    canonical_reference, path = _resolve_reference(os.fspath(reference).removesuffix(suffix))
    config = read_engine_file(path)
    if suffix and not EMBEDDER_KINDS[config.embedder.kind].supports_int8:
        raise EngineError(f"the engine {config.name} has no network to quantize; remove {suffix}")
    model_files = [c.model_file for c in (config.detector, config.embedder) if c.model_file]
    models = models or os.environ.get("FACESPAN_MODELS")
    models_directory = Path(models).expanduser().absolute() if models else None
    resolved = resolve_model_files(model_files, models_directory, progress)
    detector = ComponentSpec(config.detector.kind, resolved.get("detector"), provider)
    model, preprocessing = resolved.get("descriptor"), config.embedder.preprocessing
    int8 = bool(suffix or (prefers_int8 and find_packaged_ranges(model, preprocessing)))
    embedder = ComponentSpec(config.embedder.kind, model, provider, preprocessing, int8)
    threshold, impostor_mean = _complete_calibration(config, _load_embedder(embedder))
    return Engine(
        name=config.name + suffix,
        reference=canonical_reference + suffix,
        identity=_compute_identity(detector, embedder, suffix),
        detector=_load_detector(detector),
        embedder=_load_embedder(embedder),
        threshold=threshold,
        identification_threshold=config.identification_threshold,
        impostor_mean=impostor_mean,
        set_weight=config.set_weight,
        condition_weight=config.condition_weight,
        models=models_directory,
        provider=provider,
        precision="int8" if int8 else "float32",
    )


def _reduce_engine(engine: Engine) -> tuple[Any, ...]:
    """Pickle an engine without its networks, which unpickling loads from their files."""
    values = {field.name: getattr(engine, field.name) for field in fields(engine)}
    del values["detector"], values["embedder"]
    return _reload_engine, (values,)


def _reload_engine(values: dict[str, Any]) -> Engine:
    reference = values["reference"]
    options = {key: values[key] for key in ("models", "provider", "precision")}
    engine = load_engine(reference, **options)
    if engine.identity != values["identity"]:
        raise EngineError(f"{reference} has other files or settings than in the calling process")
    return replace(engine, **values)


copyreg.pickle(Engine, _reduce_engine)


def _complete_calibration(config: EngineConfig, embedder: Embedder) -> tuple[float, float]:
    """Return the threshold and the non-mated mean, which is measured if the file omits it."""
    if config.impostor_mean is not None:
        return config.threshold, config.impostor_mean
    # A file that omits the mean may also state a threshold that does not allow for it.
    mean = embedder.estimate_non_mated_mean()
    min_threshold = mean + (1 - mean) * min(config.threshold, _ZERO_MEAN_THRESHOLD)
    return max(config.threshold, min_threshold), mean


def _compute_identity(detector: ComponentSpec, embedder: ComponentSpec, suffix: str) -> str:
    """Hash everything that determines the embeddings. Galleries store this: never change it."""
    lines = [f"{x.kind} {x.model.sha256}" if x.model else x.kind for x in (detector, embedder)]
    preprocessing = embedder.preprocessing
    lines += [preprocessing.to_canonical_string().strip() if preprocessing else "", suffix]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _resolve_reference(reference: str) -> tuple[str, Path]:
    """Return the canonical form of a reference and the path of its engine file."""
    builtin_paths = {path.stem: path for path in sorted(_BUILTIN_DIRECTORY.glob("*.toml"))}
    if reference.lower() in builtin_paths:
        return reference.lower(), builtin_paths[reference.lower()]
    with contextlib.suppress(OSError, RuntimeError, ValueError):  # not a valid path
        path = Path(reference).expanduser()
        if (path := path.parent.resolve() / path.name).is_file():
            return str(path), path
    raise EngineError(
        f"no engine {reference!r}; give {', '.join(builtin_paths)} or the path of an engine file"
    )


@functools.lru_cache(maxsize=4)
def _load_detector(spec: ComponentSpec) -> Detector:
    return DETECTOR_KINDS[spec.kind].factory(spec)


@functools.lru_cache(maxsize=4)
def _load_embedder(spec: ComponentSpec) -> Embedder:
    return EMBEDDER_KINDS[spec.kind].factory(spec)
