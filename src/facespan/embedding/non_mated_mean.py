"""An estimate of the mean non-mated cosine, for an engine file that omits `impostor_mean`."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from facespan.array_types import FloatArray, RGBImage

_FACE_COUNT = 12
_MEAN_RANGE = 0.04, 0.25  # below, an estimate is noise; above, the network ignores the conditions


def estimate_non_mated_mean(embeddings: FloatArray) -> float:
    """Estimate the mean from the result of `embed_degraded_faces`; 0 if that is inconclusive."""
    rows = embeddings.reshape(-1, embeddings.shape[-1])
    cosines = (rows @ rows.T).ravel()
    # The least related inputs are as unrelated as different people are.
    mean = round(float(np.partition(cosines, len(cosines) // 20)[len(cosines) // 20]), 2)
    return mean if _MEAN_RANGE[0] <= mean <= _MEAN_RANGE[1] else 0.0


def embed_degraded_faces(
    compute_embeddings: Callable[[Sequence[RGBImage]], FloatArray], size: tuple[int, int]
) -> FloatArray:
    """Embed synthetic faces of `size` (width, height): (conditions, faces, dimensions)."""
    from facespan.inference.optimization.calibration_faces import render_calibration_face

    faces = [_degrade_face(render_calibration_face(seed, 112, 112)) for seed in range(_FACE_COUNT)]
    resized = ([np.asarray(cv2.resize(x, size), np.uint8) for x in face] for face in faces)
    return np.stack([compute_embeddings(condition) for condition in zip(*resized, strict=True)])


def _degrade_face(face: RGBImage) -> list[RGBImage]:
    """Return a 112x112 face under each condition."""

    def occlude_rows(top: int, bottom: int, level: int) -> RGBImage:
        occluded = face.copy()
        occluded[top:bottom, 16:96] = level
        return occluded

    side_light = np.clip((np.arange(112) - 44) / 24, 0.03, 1)[:, None]
    noise = np.random.default_rng(int(face.sum())).normal(0, 40, face.shape)
    variants = [
        face,
        *(cv2.GaussianBlur(face, (0, 0), sigma) for sigma in (3, 6)),
        occlude_rows(64, 112, 200),
        occlude_rows(64, 112, 25),
        occlude_rows(42, 62, 15),
        *(np.rot90(face, turns) for turns in (1, 2)),
        face * side_light,
        face * side_light[::-1],
        face // 8,
        np.pad(face[28:106, 20:92], [(28, 6), (20, 20), (0, 0)]),
        face.mean(axis=2, keepdims=True).repeat(3, axis=2),
        face + noise,
        255 - face,
    ]
    return [np.ascontiguousarray(np.clip(variant, 0, 255), np.uint8) for variant in variants]
