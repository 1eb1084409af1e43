"""Synthetic faces for int8 calibration and graph validation, so no real face is distributed."""

import random

import numpy as np

from facespan.alignment import REFERENCE_LANDMARKS
from facespan.array_types import FloatArray, RGBImage


def render_calibration_face(seed: int, height: int, width: int) -> RGBImage:
    """Render an aligned synthetic face, identically on every platform."""
    uniform = random.Random(seed).uniform  # unlike NumPy's, this stream is stable across versions
    y, x = np.mgrid[:height, :width] * (112 / height)
    x += 56 - 56 * width / height
    image = np.empty((height, width, 3))

    def sample_color(low: float, high: float, tint: tuple[float, ...] = (1, 1, 1)) -> FloatArray:
        brightness = uniform(low, high)
        return np.array([brightness * gain * uniform(0.9, 1.1) for gain in tint])

    def draw_ellipse(
        center: FloatArray | tuple[float, float],
        radius_x: float,
        radius_y: float,
        color: FloatArray,
    ) -> None:
        """Blend in a soft-edged ellipse with a jittered center and radii."""
        dx = (x - center[0] - uniform(-1, 1)) / (radius_x * uniform(0.8, 1.2))
        dy = (y - center[1] - uniform(-1, 1)) / (radius_y * uniform(0.8, 1.2))
        alpha = ((1.2 - dx * dx - dy * dy) * uniform(1, 4)).clip(0, 1)
        image[:] += alpha[..., None] * (color - image)

    skin, hair = sample_color(90, 250, (1, 0.76, 0.62)), sample_color(10, 170, (1, 0.85, 0.7))
    image[:] = sample_color(0, 255)
    for _ in range(8):
        draw_ellipse((uniform(0, 112), uniform(0, 112)), 25, 25, sample_color(0, 255))
    draw_ellipse((56, 35), 52, 55, hair)
    draw_ellipse((56, 64), 42, 54, skin)
    for eye in REFERENCE_LANDMARKS[:2]:
        draw_ellipse(eye, 12, 8, skin * uniform(0.55, 0.9))
        draw_ellipse(eye - (0, 10), 11, 2.5, hair * 0.6)
        draw_ellipse(eye, 7, 2.8, sample_color(140, 230))
        draw_ellipse(eye, 3.2, 3.2, sample_color(5, 70))
    draw_ellipse((56, 75), 10, 4, skin * uniform(0.4, 0.8))
    draw_ellipse((56, 65), 4.5, 10, skin * 1.12)
    draw_ellipse((56, 93), 16, 5.5, skin * (0.85, 0.6, 0.65))
    draw_ellipse((56, 92), 12, 1.8, sample_color(20, 230))
    image *= (1 + uniform(-0.5, 0.5) * (x - 56) / 56)[..., None]
    noise = np.array([uniform(-1, 1) for _ in range(height * width)]).reshape(height, width, 1)
    return np.asarray((image + noise * uniform(0, 12)).clip(0, 255), np.uint8)
