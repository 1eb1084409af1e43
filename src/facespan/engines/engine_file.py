"""Parse and validate engine files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facespan.engines.engine_file_schema import (
    ENGINE_SCHEMA,
    MODEL_FILE_SCHEMA,
    PREPROCESSING_SCHEMA,
    broadcast_to_channels,
    create_choice_rule,
)
from facespan.engines.registry import DETECTOR_KINDS, EMBEDDER_KINDS, ComponentKind
from facespan.errors import DataError, EngineError
from facespan.inference.model_files import ModelFile
from facespan.inference.preprocessing import Preprocessing
from facespan.toml_files import load_toml, validate_table


@dataclass(frozen=True)
class ComponentConfig:
    """The ``[detector]`` or ``[descriptor]`` table of an engine file."""

    kind: str
    model_file: ModelFile | None
    preprocessing: Preprocessing | None


@dataclass(frozen=True)
class EngineConfig:
    """The validated contents of an engine file. `impostor_mean` is None if the file omits it."""

    name: str
    detector: ComponentConfig
    embedder: ComponentConfig
    threshold: float
    identification_threshold: float | None
    impostor_mean: float | None
    set_weight: float
    condition_weight: float


def read_engine_file(path: Path) -> EngineConfig:
    """Read and validate an engine file; an `EngineError` names the key and the cause."""
    try:
        return _parse_engine(load_toml(path), path)
    except (DataError, EngineError) as error:
        raise EngineError(f"cannot use the engine file {path}: {error}") from None


def _parse_engine(document: dict[str, Any], path: Path) -> EngineConfig:
    validate_table(document, ENGINE_SCHEMA)
    table = document["descriptor"]
    detector = _parse_component(document["detector"], "detector", DETECTOR_KINDS, path.parent)
    embedder = _parse_component(table, "descriptor", EMBEDDER_KINDS, path.parent)
    threshold, impostor_mean = float(table["threshold"]), float(table.get("impostor_mean", 0))
    if impostor_mean >= threshold:
        raise EngineError(
            "descriptor.threshold must be above descriptor.impostor_mean "
            f"({impostor_mean:g}), got {threshold:g}"
        )
    return EngineConfig(
        name=document.get("name", path.stem),
        detector=detector,
        embedder=embedder,
        threshold=threshold,
        identification_threshold=table.get("identification_threshold"),
        impostor_mean=impostor_mean if "impostor_mean" in table else None,
        condition_weight=float(table.get("condition_weight", 1)),
        set_weight=float(table.get("set_weight", EMBEDDER_KINDS[embedder.kind].default_set_weight)),
    )


def _parse_component(
    table: dict[str, Any], section: str, kinds: Mapping[str, ComponentKind[Any]], directory: Path
) -> ComponentConfig:
    """Validate the ``kind`` of a table, then the other keys against the schema of that kind."""
    kind_schema = {"kind": create_choice_rule(*kinds)}
    kind_table = {key: table[key] for key in kind_schema if key in table}
    validate_table(kind_table, kind_schema, f"{section}.")
    kind_name = table["kind"].lower()
    kind = kinds[kind_name]
    validate_table(table, kind_schema | kind.schema, f"{section}.")
    model_file = preprocessing = None
    if MODEL_FILE_SCHEMA.keys() <= kind.schema.keys():
        model_file = _parse_model_file(table, section, directory)
    if PREPROCESSING_SCHEMA.keys() <= kind.schema.keys():
        mean, std = (tuple(map(float, broadcast_to_channels(table[k]))) for k in ("mean", "std"))
        preprocessing = Preprocessing(table["channels"].lower(), mean, std, table.get("output", ""))
    return ComponentConfig(kind_name, model_file, preprocessing)


def _parse_model_file(table: dict[str, Any], section: str, directory: Path) -> ModelFile:
    if "repo" in table or "revision" in table:
        for key in ("repo", "revision", "sha256"):
            if key not in table:
                raise EngineError(
                    f"{section}.{key} is missing; a download needs repo, revision and sha256"
                )
    sha256, revision = (table.get(key, "").lower() for key in ("sha256", "revision"))
    return ModelFile(section, table["file"], directory, sha256, table.get("repo", ""), revision)
