"""Illumination normalization by the Anisotropic Smoothing Transform of Huang, Liu and Cheng."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from facespan.array_types import FloatArray
from facespan.errors import DataError, UsageError
from facespan.methods.linalg import iterate_blocks, normalize_rows

BLOCK_PIXEL_COUNT = 1 << 15  # sized so that temporary arrays stay in the CPU cache


def apply_anisotropic_smoothing(
    images: NDArray[Any],
    *,
    size: int = 36,
    sigma: float = 1.0,
    strength: float = 0.25,
    delta: float = 0.5,
    rounds: int = 3,
) -> FloatArray:
    """Apply the Anisotropic Smoothing Transform (AST) to grayscale images.

    Each image is divided by its Gaussian blur. The quotient N is then smoothed over its four
    neighbors k, and resized::

        N <- (1 - strength) N + strength sum_k exp(-|N_k - N| / delta) N_k

    Parameters
    ----------
    images : ndarray of shape (n_images, height, width)
        Intensities in [0, 255].
    size : int
        Side length of the output, in pixels.
    sigma : float
        Standard deviation of the Gaussian, in input pixels.
    strength : float
        The paper's lambda, in [0, 1].
    delta : float
        Difference at which a neighbor's weight falls to 1 / e.
    rounds : int
        Number of smoothing iterations.

    Returns
    -------
    ndarray of shape (n_images, size * size)
        Zero-mean, unit-norm float32 vectors. A constant image gives a zero vector.

    Raises
    ------
    DataError
        If `images` has another shape, or negative or non-finite values.
    UsageError
        If another parameter is out of range.
    """
    _validate_images(images, size)
    if not (sigma > 0 and delta > 0 and rounds >= 0 and 0 <= strength <= 1):
        raise UsageError(
            "expected sigma > 0, delta > 0, 0 <= strength <= 1 and rounds >= 0, "
            f"got {sigma=}, {delta=}, {strength=}, {rounds=}"
        )
    image_count, height, width = images.shape
    resized = np.empty((image_count, size, size), np.float32)
    for block in iterate_blocks(image_count, height * width, BLOCK_PIXEL_COUNT):
        quotients = _compute_quotient_images(images[block], sigma)
        for _ in range(rounds):
            quotients = _smooth_once(quotients, strength, delta)
        _resize_images(quotients[:, 1:-1, 1:-1], resized[block])
    return _standardize_images(resized)


def compute_pixel_features(images: NDArray[Any], *, size: int = 36) -> FloatArray:
    """Resize and standardize grayscale images without illumination normalization.

    The parameters, the result and the exceptions are as in `apply_anisotropic_smoothing`.
    """
    _validate_images(images, size)
    resized = np.empty((len(images), size, size), np.float32)
    _resize_images(images, resized)
    return _standardize_images(resized)


def _validate_images(images: NDArray[Any], size: int) -> None:
    if images.ndim != 3 or 0 in images.shape[1:]:
        raise DataError(f"grayscale images must have shape (n, height, width), got {images.shape}")
    kind = images.dtype.kind
    if kind != "u" and not (kind in "if" and ((images >= 0) & np.isfinite(images)).all()):
        raise DataError("grayscale images must contain finite, non-negative numbers")
    if size < 1:
        raise UsageError(f"size must be >= 1, got {size}")


def _compute_quotient_images(images: NDArray[Any], sigma: float) -> FloatArray:
    """Divide each image by its Gaussian blur, and add one pixel of uninitialized padding."""
    image_count, height, width = images.shape
    padded = np.empty((image_count, height + 2, width + 2), np.float32)
    offset_images = np.add(images, 1, dtype=np.float32, order="C")  # +1 avoids division by zero
    kernel_size = (2 * int(4 * sigma + 0.5) + 1,) * 2
    for image, quotient in zip(offset_images, padded[:, 1:-1, 1:-1], strict=True):
        blur = cv2.GaussianBlur(image, kernel_size, sigma, borderType=cv2.BORDER_REPLICATE)
        cv2.divide(image, blur, dst=quotient)
    return padded


def _smooth_once(padded: FloatArray, strength: float, delta: float) -> FloatArray:
    """Apply one smoothing iteration to padded quotient images."""
    padded[:, 0], padded[:, -1] = padded[:, 1], padded[:, -2]
    padded[:, :, 0], padded[:, :, -1] = padded[:, :, 1], padded[:, :, -2]
    # Padding separates images and rows, so the batch is processed as one flat array.
    flattened = padded.reshape(1, -1)
    smoothed = flattened * np.float32(1 - strength)
    contributions = flattened * np.float32(strength)
    for stride in (1, padded.shape[2]):
        following, preceding = np.s_[:, stride:], np.s_[:, :-stride]
        # The weights are symmetric, so each serves both pixels of a pair.
        weights = cv2.absdiff(flattened[following], flattened[preceding])
        np.multiply(weights, np.float32(-1 / delta), out=weights)
        cv2.exp(weights, weights)
        cv2.accumulateProduct(weights, contributions[following], smoothed[preceding])
        cv2.accumulateProduct(weights, contributions[preceding], smoothed[following])
    return smoothed.reshape(padded.shape)


def _resize_images(images: NDArray[Any], out: FloatArray) -> None:
    for image, destination in zip(images, out, strict=True):
        pixels = image.astype(np.float32, copy=False)
        destination[:] = cv2.resize(pixels, destination.shape, interpolation=cv2.INTER_AREA)


def _standardize_images(images: FloatArray) -> FloatArray:
    features = images.reshape(len(images), images.shape[1] * images.shape[2])
    means = features.mean(axis=1, keepdims=True)
    features -= means
    features[np.ptp(features, axis=1) <= 1e-5 * means[:, 0]] = 0  # constant up to rounding error
    return normalize_rows(features)
