"""The engine: a detector, an embedder and the parameters of their score distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from facespan.array_types import FloatArray, RGBImage
from facespan.detection.base import Detector
from facespan.embedding.base import Embedder, EmbeddingWarper
from facespan.inference.precision import is_cpu_provider
from facespan.records import Box, FaceDetection


@dataclass(frozen=True)
class Engine:
    """A detector and an embedder, with the parameters of their score distribution.

    Attributes
    ----------
    name : str
        Display name.
    reference : str
        Built-in name or absolute path that `load_engine` accepts to load the engine again.
    identity : str
        Hash of the model files and the preprocessing. Embeddings are comparable only if their
        engines have the same identity.
    detector : Detector
        The face detector.
    embedder : Embedder
        The feature extractor.
    threshold : float
        Cosine similarity at a false match rate of 0.001.
    impostor_mean : float
        Mean cosine similarity of non-mated pairs.
    set_weight : float
        Weight of the mutual subspace method (MSM) in the unadapted score. The cosine similarity of
        the mean embeddings has weight ``1 - set_weight``.
    models : Path, optional
        The absolute path of the model directory that the engine was loaded with.
    provider : str, optional
        The execution provider that the engine was loaded with.
    identification_threshold : float, optional
        Replaces a lower `threshold` in searches of a gallery, which often holds relatives.
    condition_weight : float
        Scales the increase of a threshold for two faces of low quality.
    precision : {"float32", "int8"}
        The arithmetic of the embedding network. It is not part of `identity`.
    """

    name: str
    reference: str
    identity: str
    detector: Detector
    embedder: Embedder
    threshold: float
    impostor_mean: float = 0.0
    set_weight: float = 0.0
    models: Path | None = None
    provider: str | None = None
    identification_threshold: float | None = None
    condition_weight: float = 1.0
    precision: str = "float32"

    @property
    def runs_on_cpu(self) -> bool:
        """Whether the networks use the CPU provider."""
        return is_cpu_provider(self.provider)

    @property
    def variants(self) -> EmbeddingWarper | None:
        """The embedder's warps for the misalignment search, if it has any."""
        return self.embedder.variants

    @property
    def uses_density_offsets(self) -> bool:
        """Whether thresholds follow the density of the cohort around a face."""
        return self.embedder.uses_density_offsets

    @cached_property
    def dimensions(self) -> int:
        """The length of an embedding."""
        return int(self.compute_embeddings([]).shape[1])

    def detect_faces(
        self, image: RGBImage, region: Box | None = None, roll: float | None = None
    ) -> list[FaceDetection]:
        """Return the faces of an RGB `image`. The arguments are as in `Detector.detect_faces`."""
        return self.detector.detect_faces(image, region, roll)

    def compute_embeddings(self, crops: Sequence[RGBImage]) -> FloatArray:
        """Return a unit-length float32 row for each of `crops`, from `Embedder.align_face`."""
        return self.embedder.compute_embeddings(crops)
