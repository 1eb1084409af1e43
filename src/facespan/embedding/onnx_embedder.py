"""An embedder backed by an ONNX network."""

from collections.abc import Sequence

import numpy as np

from facespan.alignment import REFERENCE_LANDMARKS, estimate_similarity_transform, warp_image
from facespan.array_types import FloatArray, RGBImage
from facespan.embedding.base import EmbeddingWarper
from facespan.embedding.non_mated_mean import embed_degraded_faces, estimate_non_mated_mean
from facespan.inference.cache import load_or_build
from facespan.inference.model_files import ResolvedModel
from facespan.inference.precision import find_packaged_ranges
from facespan.inference.preprocessing import Preprocessing
from facespan.inference.session import Network
from facespan.records import FaceDetection

_MAX_BATCH_SIZE = 4
"""A batch reads the weights once, but the activations of a larger one exceed the CPU's cache."""


class OnnxEmbedder:
    variants: EmbeddingWarper | None = None
    uses_density_offsets = True
    is_pose_sensitive = False

    def __init__(
        self, model: ResolvedModel, preprocessing: Preprocessing, int8: bool, provider: str
    ):
        def optimize_graph() -> bytes:
            from facespan.inference.optimization.embedder_graph import optimize_embedder_graph

            ranges_path = find_packaged_ranges(model, preprocessing)
            return optimize_embedder_graph(model.path, preprocessing, int8, ranges_path)

        options_key = f"embedder int8={int8} {preprocessing.to_canonical_string()}"
        self._network = Network(model, options_key, optimize_graph, provider)
        batch_size, height, width, _ = self._network.input_shape
        self._fixed_batch_size = batch_size if isinstance(batch_size, int) else 0
        self._crop_size = width, height
        # Scale by the height, so that a narrow input crops the sides of the face.
        self._target_landmarks = REFERENCE_LANDMARKS * height / 112 + ((width - height) / 2, 0)
        self._model, self._options_key = model, options_key

    def align_face(self, image: RGBImage, face: FaceDetection) -> RGBImage:
        transform = estimate_similarity_transform(face.landmarks, self._target_landmarks)
        return warp_image(image, transform, self._crop_size)

    def compute_embeddings(self, crops: Sequence[RGBImage]) -> FloatArray:
        max_count, outputs = self._fixed_batch_size or _MAX_BATCH_SIZE, []
        for start in range(0, max(len(crops), 1), max_count):
            selected = crops[start : start + max_count]
            batch_size = self._fixed_batch_size or len(selected) or 1
            batch = np.zeros((batch_size, *self._crop_size[::-1], 3), np.uint8)
            for index, crop in enumerate(selected):
                batch[index] = crop
            outputs.append(self._network(batch).reshape(batch_size, -1))
        embeddings = np.concatenate(outputs)[: len(crops)]
        norms = np.linalg.norm(embeddings, axis=1, keepdims=True)
        normalized: FloatArray = embeddings / np.maximum(norms, 1e-12)
        return normalized

    def estimate_non_mated_mean(self) -> float:
        def measure_network() -> bytes:
            embeddings = embed_degraded_faces(self.compute_embeddings, self._crop_size)
            return str(estimate_non_mated_mean(embeddings)).encode()

        key = f"{self._model.sha256} {self._options_key}"
        description = f"Estimating impostor_mean of {self._model.path.name}"
        return float(load_or_build("impostor-means", key, measure_network, description))
