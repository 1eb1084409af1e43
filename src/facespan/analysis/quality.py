"""Face quality assessment."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from facespan.analysis.defects import compute_severities, measure_defects
from facespan.array_types import RGBImage
from facespan.detection.rotation import compute_roll, count_quarter_turns, rotate_image
from facespan.records import FaceDetection
from facespan.templates import FaceQuality

_SEVERITY_RANGE = 0.12, 0.92  # the combined severities of quality 1 and of quality 0
_PATCH_SIZE = 48
# Two Gaussian blurs as matrix products, which is five times faster than filtering.
_BLUR_MATRICES = np.stack(
    [cv2.GaussianBlur(np.eye(_PATCH_SIZE, dtype=np.float32), (1, 0), sigma) for sigma in (1, 2.5)]
)


def assess_quality(
    image: RGBImage, face: FaceDetection, aligned: RGBImage | None = None
) -> FaceQuality:
    """Measure the size, sharpness, pose, illumination and overall quality of a face.

    The pose and illumination score is ``(1 - asymmetry) * brightness / (1 + 2 * yaw_proxy)``, where
    `yaw_proxy` is the offset of the nose along the eye axis, in interocular distances.
    """
    x, y, width, height = face.box
    # Subsampling makes the cost independent of the face size.
    step = max(min(width, height) // (4 * _PATCH_SIZE), 1)
    gray = cv2.cvtColor(image[y : y + height : step, x : x + width : step], cv2.COLOR_RGB2GRAY)
    resized = cv2.resize(gray, (_PATCH_SIZE, _PATCH_SIZE), interpolation=cv2.INTER_AREA)
    quarter_turns = count_quarter_turns(compute_roll(face.landmarks))
    patch = rotate_image(np.asarray(resized, np.uint8), quarter_turns).astype(np.float32)
    fine_blur, coarse_blur = _BLUR_MATRICES @ patch @ _BLUR_MATRICES.mT
    sharpness = cv2.norm(patch, fine_blur) / (cv2.norm(fine_blur, coarse_blur) + 1)
    mean_level = cv2.mean(coarse_blur)[0]
    mirror_distance = cv2.norm(coarse_blur, cv2.flip(coarse_blur, 1), cv2.NORM_L1)
    asymmetry = mirror_distance / (2 * mean_level * coarse_blur.size + 1)
    brightness = min(mean_level / 80, 1.0)

    left_eye, right_eye, nose = (complex(*point) for point in face.landmarks[:3].tolist())
    eye_vector, nose_offset = right_eye - left_eye, nose - (left_eye + right_eye) / 2
    yaw_proxy = abs((nose_offset * eye_vector.conjugate()).real) / (abs(eye_vector) ** 2 + 1)
    pose_illumination_score = (1 - asymmetry) * brightness / (1 + 2 * yaw_proxy)
    quality = _combine_severities(compute_severities(measure_defects(image, face, aligned)))
    size = min(width, height)
    return FaceQuality(size, sharpness, pose_illumination_score, face.confidence, quality)


def _combine_severities(severities: Iterable[float]) -> float:
    """Combine defects: each leaves ``1 - severity**2`` of the between-identity variance."""
    severity = math.sqrt(1 - math.prod(1 - severity**2 for severity in severities))
    low, high = _SEVERITY_RANGE
    return round(min(max((high - severity) / (high - low), 0.0), 1.0), 3)
