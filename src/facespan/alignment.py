"""Similarity transforms and image warping for face alignment."""

import math
from typing import cast

import cv2
import numpy as np

from facespan.array_types import FloatArray, RGBImage

REFERENCE_LANDMARKS = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
"""The (x, y) positions of the eyes, nose and mouth corners in an aligned 112x112 crop."""


CROP_LAYOUT = np.array([[0.28, 0.43], [0.72, 0.43], [0.5, 0.66], [0.31, 0.83], [0.69, 0.83]])
"""Landmark positions in a tight face crop, as fractions of its width and height."""


def estimate_similarity_transform(source: FloatArray, target: FloatArray) -> FloatArray:
    """Return the 2x3 least-squares rotation, scale and translation from (n, 2) `source` points.

    It is only a translation if the points are degenerate.
    """
    # With points as complex numbers, this is a linear regression of w on z.
    z, w = ([complex(*point) for point in points.tolist()] for points in (source, target))
    z_mean, w_mean = sum(z) / len(z), sum(w) / len(w)
    variance = sum(abs(p - z_mean) ** 2 for p in z)
    covariance = sum((p - z_mean).conjugate() * q for p, q in zip(z, w, strict=True))
    multiplier = covariance / variance if covariance and variance else 1
    return build_similarity_matrix(multiplier, w_mean - multiplier * z_mean)


def build_similarity_matrix(multiplier: complex, translation: complex) -> FloatArray:
    """Return the 2x3 matrix of ``z -> multiplier * z + translation``, where z is ``x + 1j * y``."""
    return np.array(
        [
            [multiplier.real, -multiplier.imag, translation.real],
            [multiplier.imag, multiplier.real, translation.imag],
        ]
    )


def warp_image(
    image: RGBImage,
    matrix: FloatArray,
    size: tuple[int, int],
    border_mode: int = cv2.BORDER_CONSTANT,
    max_supersampling: int = 4,
) -> RGBImage:
    """Apply a 2x3 `matrix` from input to output coordinates, for an output `size` of (width,
    height).

    `max_supersampling` bounds the antialiasing samples per output pixel along each axis.
    """
    # Supersample and average when downscaling strongly, to avoid aliasing.
    supersampling = min(int(1 / math.hypot(*matrix[0, :2].tolist()) / 1.5), max_supersampling)
    if supersampling < 2:
        return cast(RGBImage, cv2.warpAffine(image, matrix, size, borderMode=border_mode))
    supersampled_matrix = matrix * supersampling
    supersampled_matrix[:, 2] += (supersampling - 1) / 2
    warped = cv2.warpAffine(
        image,
        supersampled_matrix,
        (size[0] * supersampling, size[1] * supersampling),
        borderMode=border_mode,
    )
    return cast(RGBImage, cv2.resize(warped, size, interpolation=cv2.INTER_AREA))
