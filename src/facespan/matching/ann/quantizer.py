"""Two-stage quantization of unit vectors, for estimating their cosines with a probe.

After centering, random rotation and scaling, coordinates are nearly standard normal for any
engine. One codebook therefore suits every gallery and contains no biometric data. The coarse
code has 4 bits per 3 coordinates, and the fine code has 2 bits per residual coordinate. Encoding
uses only NumPy, so a process without FAISS still keeps the codes up to date.
"""

from __future__ import annotations

import io
import math
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.matching.ann.fast_scan import ByteArray, pack_codes, unpack_codes
from facespan.matching.mean_embeddings import MeanEmbeddings
from facespan.methods.linalg import normalize_rows

# Slots per block. Block b holds person ids from b * BLOCK_SIZE. An empty slot is all zeros.
BLOCK_SIZE = 1024
MAX_DIMENSIONS = 512  # above this, FAISS's 16-bit accumulators could overflow
COARSE_DISTORTION = 0.245  # fraction of the variance that the coarse code loses
COARSE_NOISE = math.sqrt(COARSE_DISTORTION / (1 - COARSE_DISTORTION))
FINE_NOISE = math.sqrt(COARSE_DISTORTION * 0.1175)

# The Lloyd-Max quantizer of a normal distribution.
_LEVELS = math.sqrt(COARSE_DISTORTION) * np.array([-1.51, -0.4528, 0.4528, 1.51], np.float32)
_SHIFTS = np.array([0, 2, 4, 6], np.uint8)
FINE_VALUES = _LEVELS[np.arange(256)[:, None] >> _SHIFTS & 3]
"""Lookup table from a fine-code byte to its four residual values."""


class Quantizer(NamedTuple):
    """Encodes mean embeddings into blocks of `BLOCK_SIZE` slots."""

    center: FloatArray  # the sample mean, of shape (d,)
    rotation: FloatArray  # orthonormal rows of shape (d, width); a larger width is more precise
    scale: float  # the standard deviation of a rotated coordinate
    centroids: FloatArray  # (16, 3); the first is 0, so an empty slot scores the non-mated mean

    @classmethod
    def fit(cls, sample: FloatArray) -> Quantizer:
        """Fit to unit vectors of shape (n, d), retaining only their mean and total variance."""
        dimensions, rng = sample.shape[1], np.random.default_rng(0)
        width = 12 * math.ceil(max(dimensions, 128) / 12)
        rotation = np.linalg.qr(rng.standard_normal((width, width)))[0][:dimensions]
        scale = max(math.sqrt(sample.var(axis=0).sum() / width), 1e-6)
        subvectors = rng.standard_normal((20_000, 3), np.float32)
        centroids = np.vstack([np.zeros(3, np.float32), subvectors[:15]])
        for _ in range(30):  # Lloyd's algorithm
            assignments = _assign_centroids(subvectors, centroids)
            centroids[1:] = [subvectors[assignments == i].mean(axis=0) for i in range(1, 16)]
        return cls(sample.mean(axis=0), rotation.astype(np.float32), scale, centroids)

    @property
    def width(self) -> int:
        """The number of coordinates after rotation."""
        return int(self.rotation.shape[1])

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        np.savez(
            file, centre=self.center, frame=self.rotation, scale=self.scale, points=self.centroids
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Quantizer:
        with np.load(io.BytesIO(data)) as file:
            return cls(file["centre"], file["frame"], float(file["scale"]), file["points"])

    def split_block(self, block: bytes | bytearray) -> tuple[ByteArray, ByteArray, ByteArray]:
        """Return views of the packed coarse codes, the fine codes and the sizes, at most 255."""
        content, end = np.frombuffer(block, np.uint8), BLOCK_SIZE * self.width // 6
        fine = content[end:-BLOCK_SIZE].reshape(BLOCK_SIZE, -1)
        return content[:end], fine, content[-BLOCK_SIZE:]

    def update_block(
        self,
        block: bytes | None,
        cleared_slots: IntArray,
        slots: IntArray,
        means: MeanEmbeddings | None,
    ) -> bytes:
        """Clear `cleared_slots`, then encode `means` into `slots`. A `block` of None is empty."""
        buffer = bytearray(block or BLOCK_SIZE * (self.width // 6 + self.width // 4 + 1))
        packed, fine, sizes = self.split_block(buffer)
        coarse = unpack_codes(packed, self.width // 3)
        coarse[cleared_slots], fine[cleared_slots], sizes[cleared_slots] = 0, 0, 0
        if means:
            coarse[slots], fine[slots] = self._encode_vectors(normalize_rows(means.vectors))
            sizes[slots] = np.minimum(means.sizes, 255)
        packed[:] = pack_codes(coarse)
        return bytes(buffer)

    def _encode_vectors(self, vectors: FloatArray) -> tuple[IntArray, IntArray]:
        subvectors = ((vectors - self.center) @ self.rotation / self.scale).reshape(-1, 3)
        coarse = _assign_centroids(subvectors, self.centroids)
        residuals = (subvectors - self.centroids.take(coarse, axis=0)).reshape(-1, 4)
        levels = sum((residuals > edge).view(np.uint8) for edge in (_LEVELS[1:] + _LEVELS[:-1]) / 2)
        fine = levels @ (1 << _SHIFTS)
        return coarse.reshape(len(vectors), -1), fine.reshape(len(vectors), -1)


def count_block_entries(block: bytes | None) -> int:
    """Count the occupied slots of a result of `Quantizer.update_block`; 0 for None."""
    return BLOCK_SIZE - block.count(0, -BLOCK_SIZE) if block else 0


def _assign_centroids(subvectors: FloatArray, centroids: FloatArray) -> IntArray:
    scores = subvectors @ centroids.T
    scores -= np.vecdot(centroids, centroids) / 2
    nearest: IntArray = scores.argmax(axis=1)
    return nearest
