"""The registry that maps each detector and embedder `kind` to its schema and factory.

Factories import their implementations lazily, so an engine loads only the libraries that it uses.
The keys of both registries are part of the engine identity and must not be renamed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from facespan.detection.base import Detector
from facespan.embedding.base import Embedder
from facespan.engines.engine_file_schema import (
    MODEL_FILE_SCHEMA,
    PREPROCESSING_SCHEMA,
    SCORE_SCHEMA,
)
from facespan.inference.model_files import ResolvedModel
from facespan.inference.preprocessing import Preprocessing
from facespan.toml_files import Schema

Component = TypeVar("Component")


@dataclass(frozen=True)
class ComponentSpec:
    """The hashable argument of a detector or embedder factory."""

    kind: str
    model: ResolvedModel | None
    provider: str | None
    preprocessing: Preprocessing | None = None
    int8: bool = False


@dataclass(frozen=True)
class ComponentKind(Generic[Component]):
    """A kind of detector or embedder. `schema` has the keys of its table other than ``kind``."""

    schema: Schema
    factory: Callable[[ComponentSpec], Component]


@dataclass(frozen=True)
class EmbedderKind(ComponentKind[Embedder]):
    default_set_weight: float = 0.0
    supports_int8: bool = False


def _create_yunet_detector(spec: ComponentSpec) -> Detector:
    from facespan.detection.yunet import YuNetDetector
    from facespan.inference.session import find_provider

    assert spec.model  # required by the schema
    return YuNetDetector(spec.model, find_provider(spec.provider))


def _create_haar_cascade_detector(spec: ComponentSpec) -> Detector:
    from facespan.detection.haar_cascade import HaarCascadeDetector

    return HaarCascadeDetector()


def _create_onnx_embedder(spec: ComponentSpec) -> Embedder:
    from facespan.embedding.onnx_embedder import OnnxEmbedder
    from facespan.inference.session import find_provider

    assert spec.model and spec.preprocessing  # required by the schema
    provider = find_provider(spec.provider, int8=spec.int8)
    return OnnxEmbedder(spec.model, spec.preprocessing, spec.int8, provider)


def _create_classic_embedder(spec: ComponentSpec) -> Embedder:
    from facespan.embedding.classic_embedder import ClassicEmbedder

    return ClassicEmbedder()


def _create_pixel_embedder(spec: ComponentSpec) -> Embedder:
    from facespan.embedding.pixel_embedder import PixelEmbedder
    from facespan.methods.illumination import apply_anisotropic_smoothing, compute_pixel_features

    if spec.kind == "ast":
        return PixelEmbedder(apply_anisotropic_smoothing)
    return PixelEmbedder(compute_pixel_features)


DETECTOR_KINDS: dict[str, ComponentKind[Detector]] = {
    "yunet": ComponentKind(MODEL_FILE_SCHEMA, _create_yunet_detector),
    "cascade": ComponentKind({}, _create_haar_cascade_detector),
}
EMBEDDER_KINDS: dict[str, EmbedderKind] = {
    "onnx": EmbedderKind(
        MODEL_FILE_SCHEMA | PREPROCESSING_SCHEMA | SCORE_SCHEMA,
        _create_onnx_embedder,
        # The largest weight at which no evaluated data set scored below mean pooling.
        default_set_weight=0.25,
        supports_int8=True,
    ),
    "pixels": EmbedderKind(SCORE_SCHEMA, _create_classic_embedder),
    "intensity": EmbedderKind(SCORE_SCHEMA, _create_pixel_embedder),
    "ast": EmbedderKind(SCORE_SCHEMA, _create_pixel_embedder),
}
