"""Image defects under which a network maps the faces of different people close together.

Each measure is taken from the pixels and landmarks alone, so it holds for any network.
"""

import math

import cv2
import numpy as np

from facespan.alignment import REFERENCE_LANDMARKS, estimate_similarity_transform, warp_image
from facespan.array_types import FloatArray, RGBImage
from facespan.detection.base import MAX_AMBIGUOUS_CONFIDENCE
from facespan.records import FaceDetection

SEVERITY_RAMPS = {
    # measure: (value at which the defect starts, value at which it is complete, its severity then)
    "sharpness": (0.47, 0.22, 1.0),
    "mouth_detail": (0.45, 0.1, 0.75),
    "brightness_step": (0.45, 0.9, 0.7),
    "shadow_fraction": (0.1, 0.38, 0.8),
    "asymmetry": (0.3, 0.62, 0.5),
    "highlight_level": (45.0, 5.0, 1.0),
    "blockiness": (1.3, 2.0, 0.55),
    "noise": (0.27, 0.5, 0.5),
    "landmark_error": (3.0, 6.0, 0.4),
    "roll_ambiguity": (0.0, 1.0, 0.8),
}

_SIDE = 56  # of the aligned face that is measured: half the size of the reference landmarks
_INNER_FACE = np.s_[19:52, 13:43]
_EYES, _MOUTH = np.s_[22:30, 14:42], np.s_[38:50, 20:36]
_UPPER_FACE, _LOWER_FACE = np.s_[24:32, 18:38], np.s_[38:50, 18:38]
_SIDES = np.s_[22:48, 12:24], np.s_[22:48, 32:44]
_JPEG_BLOCK, _MIN_BLOCKS, _MAX_BLOCKS = 8, 4, 12
# Gaussian blurs as matrix products, which are faster than filters at this size.
_FINE, _COARSE = (cv2.GaussianBlur(np.eye(_SIDE, dtype=np.float32), (1, 0), s) for s in (1, 2.5))


def measure_defects(
    image: RGBImage, face: FaceDetection, aligned: RGBImage | None = None
) -> dict[str, float]:
    """Return a value for each key of `SEVERITY_RAMPS`.

    `aligned` is the input of the embedder, which saves a warp if it has 112 pixels per side.
    """
    transform = estimate_similarity_transform(face.landmarks, REFERENCE_LANDMARKS)
    if aligned is None or aligned.shape != (2 * _SIDE, 2 * _SIDE, 3):
        aligned = warp_image(image, transform, (2 * _SIDE, 2 * _SIDE))
    color = cv2.resize(aligned, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    gray = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine_rows, coarse_rows = _FINE @ gray, _COARSE @ gray
    smooth, smoother = fine_rows @ _FINE.T, coarse_rows @ _COARSE.T
    detail = cv2.absdiff(gray, smoother)
    # The offset keeps the ratio stable in a black region.
    upper, lower = (sum(cv2.mean(color[zone])) + 30 for zone in (_UPPER_FACE, _LOWER_FACE))
    left, right = (cv2.mean(gray[zone])[0] for zone in _SIDES)
    levels = np.sort(smooth[_INNER_FACE], axis=None)
    highlight_level = float(levels[len(levels) * 9 // 10])
    residuals = face.landmarks @ transform[:, :2].T + transform[:, 2] - REFERENCE_LANDMARKS
    return {
        # Motion blurs one direction only.
        "sharpness": min(
            _compute_band_ratio(gray, fine_rows, coarse_rows),
            _compute_band_ratio(gray, gray @ _FINE.T, gray @ _COARSE.T),
        ),
        "mouth_detail": cv2.mean(detail[_MOUTH])[0] / (cv2.mean(detail[_EYES])[0] + 0.5),
        "brightness_step": abs(math.log(upper / lower)),
        "shadow_fraction": int(levels.searchsorted(0.3 * highlight_level)) / len(levels),
        "asymmetry": abs(left - right) / (left + right + 1),
        "highlight_level": highlight_level,
        "blockiness": _measure_blockiness(image, face),
        "noise": _measure_noise(aligned) / (_compute_rms_difference(gray, smoother) + 0.5),
        "landmark_error": math.sqrt(np.vdot(residuals, residuals) / residuals.size),
        "roll_ambiguity": float(0 < face.confidence <= MAX_AMBIGUOUS_CONFIDENCE),
    }


def compute_severities(measures: dict[str, float]) -> list[float]:
    """Convert measures to severities in [0, 1], which are 0 for nearly all ordinary photos."""
    return [
        max_severity * min(max((measures[name] - start) / (end - start), 0), 1)
        for name, (start, end, max_severity) in SEVERITY_RAMPS.items()
    ]


def _compute_rms_difference(a: FloatArray, b: FloatArray) -> float:
    """Return the root mean square of ``a - b`` over the inner face."""
    inner = a[_INNER_FACE]
    return cv2.norm(inner, b[_INNER_FACE]) / math.sqrt(inner.size)


def _compute_band_ratio(gray: FloatArray, fine: FloatArray, coarse: FloatArray) -> float:
    """Return high-frequency over mid-frequency energy, which does not depend on contrast."""
    return _compute_rms_difference(gray, fine) / (_compute_rms_difference(fine, coarse) + 0.5)


def _measure_noise(aligned: RGBImage) -> float:
    """Return the mean absolute Laplacian of the nose and cheeks, which are smooth without noise."""
    cheeks = cv2.cvtColor(aligned[60:82, 28:84], cv2.COLOR_RGB2GRAY)
    return cv2.norm(cv2.Laplacian(cheeks, cv2.CV_32F), cv2.NORM_L1) / (4 * cheeks.size)


def _measure_blockiness(image: RGBImage, face: FaceDetection) -> float:
    """Return the gradient at the strongest phase of JPEG's block grid over the mean gradient."""
    x, y, width, height = face.box
    block_count = min((min(width, height) - 1) // _JPEG_BLOCK, _MAX_BLOCKS)
    if block_count < _MIN_BLOCKS:  # the features of so small a face look like block edges
        return 1.0
    side = block_count * _JPEG_BLOCK + 1
    left, top = x + (width - side) // 2, y + (height - side) // 2
    gray = cv2.cvtColor(image[top : top + side, left : left + side], cv2.COLOR_RGB2GRAY)
    ratio_sum = 0.0
    for rows in (gray, cv2.transpose(gray)):
        # Each row of the reshaped gradients holds one block row, with a segment for each phase.
        gradients = cv2.absdiff(rows[1:], rows[:-1]).reshape(block_count, _JPEG_BLOCK * side)
        sums = cv2.reduce(gradients, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)
        phases = sums.reshape(_JPEG_BLOCK, side).sum(axis=1).tolist()
        ratio_sum += max(phases) / (sum(phases) / _JPEG_BLOCK + 0.1 * side * block_count)
    return ratio_sum / 2
