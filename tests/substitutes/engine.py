"""Engines with the Haar detector and a two-layer network that is fitted to the substitute people.

A network recognizes only its training photos, so it tests the code and measures no accuracy.
"""

import hashlib

import cv2
import numpy as np

from facespan.alignment import REFERENCE_LANDMARKS, estimate_similarity_transform, warp_image
from facespan.embedding.non_mated_mean import embed_degraded_faces
from facespan.methods.linalg import normalize_rows
from tests.embedding.networks import NetworkBuilder

_POOLING = 4
_SIDE = 112 // _POOLING
_AUGMENTATION_COUNT = 12
_COMPONENT_COUNT, _HIDDEN_SIZE = 120, 1024
_RIDGE_PENALTY = 0.03
_OFFSET_NORM = 0.3  # relative to the axis of the person
_ENGINE_FILE = """\
name = "{name}"
detector.kind = "cascade"

[descriptor]
kind = "onnx"
file = "{file}"
sha256 = "{sha256}"
channels = "rgb"
mean = 127.5
std = 128
threshold = 0.334
"""


def write_engines(directory, people, dimensions_by_name):
    """Fit networks to the (photo, detection) pairs of `people`; write them with engine files."""
    rng = np.random.default_rng(0)
    photos = [(label, *example) for label, examples in enumerate(people) for example in examples]
    groups = [(label, _augment_face(photo, face.landmarks, rng)) for label, photo, face in photos]
    # The degraded synthetic faces get other axes, so that the estimated non-mated mean is 0.
    groups += enumerate(embed_degraded_faces(_pool_crops, (112, 112)), len(people))
    labels = [label for label, _ in groups]
    group_indices = np.repeat(np.arange(len(groups)), [len(rows) for _, rows in groups])
    pixels = np.vstack([rows for _, rows in groups])

    hidden_weights = _draw_hidden_weights(pixels, rng)
    features = normalize_rows(np.maximum(pixels @ hidden_weights, 0))
    covariance = features.T @ features + _RIDGE_PENALTY * np.eye(_HIDDEN_SIZE)
    for name, dimensions in dimensions_by_name.items():
        # Each person has an orthogonal axis, and each photo a random offset from it.
        axes = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0]
        offsets = _OFFSET_NORM * normalize_rows(rng.normal(size=(len(groups), dimensions)))
        targets = (axes[labels] + offsets)[group_indices]
        output_weights = np.linalg.solve(covariance, features.T @ targets)
        _write_engine(directory / f"{name}.toml", hidden_weights, output_weights)


def _write_engine(path, hidden_weights, output_weights):
    builder = NetworkBuilder()
    kernel = np.full((1, 3, _POOLING, _POOLING), 1 / (3 * _POOLING**2))
    builder.add_node("Conv", kernel, strides=[_POOLING] * 2, kernel_shape=[_POOLING] * 2)
    builder.add_node("Flatten").add_node("MatMul", hidden_weights).add_node("Relu")
    model = builder.add_node("MatMul", output_weights).save(path.with_suffix(".onnx"))
    sha256 = hashlib.sha256(model.read_bytes()).hexdigest()
    path.write_text(_ENGINE_FILE.format(name=path.stem, file=model.name, sha256=sha256))


def _draw_hidden_weights(pixels, rng):
    """Return random combinations of the partly whitened principal axes of `pixels`."""
    # Without the border and the mean, embeddings are independent of background and brightness.
    mask = np.pad(np.ones((_SIDE - 6, _SIDE - 10)), [(4, 2), (5, 5)]).ravel()
    centering = np.diag(mask) - np.outer(mask, mask) / mask.sum()
    rows = normalize_rows(pixels[::5] @ centering)
    variances, axes = np.linalg.eigh(rows.T @ rows)
    basis = axes[:, -_COMPONENT_COUNT:] / variances[-_COMPONENT_COUNT:] ** 0.35
    return basis @ rng.normal(size=(_COMPONENT_COUNT, _HIDDEN_SIZE))


def _augment_face(photo, landmarks, rng):
    """Return the pooled crops of a face under landmark noise, each also mirrored."""
    noisy_landmarks = landmarks + rng.normal(0, 2.5, (_AUGMENTATION_COUNT, *landmarks.shape))
    crops = [
        warp_image(photo, estimate_similarity_transform(points, REFERENCE_LANDMARKS), (112, 112))
        for points in noisy_landmarks
    ]
    return _pool_crops([*crops, *(cv2.flip(crop, 1) for crop in crops)])


def _pool_crops(crops):
    """Compute the output of the network's first layer, up to an affine transform."""
    pooled = [cv2.resize(crop, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA) for crop in crops]
    return np.mean(pooled, axis=3).reshape(len(crops), -1)
