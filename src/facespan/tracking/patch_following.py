"""Follows a face by its pixels, for embedders that are sensitive to pose."""

import cv2
import numpy as np

from facespan.alignment import warp_image
from facespan.array_types import RGBImage
from facespan.records import FaceDetection

_FACE_SIZE = 32  # pixels across the box in a patch
_SEARCH_RADIUS = 6  # pixels of a patch


def follow_upper_face(
    image: RGBImage, face: FaceDetection, next_image: RGBImage, min_correlation: float
) -> FaceDetection | None:
    """Locate a face in an adjacent frame by its eyes and forehead, which a hand seldom covers."""
    box, radius = face.box, _SEARCH_RADIUS
    size = _FACE_SIZE + 2 * radius, round(0.6 * _FACE_SIZE) + 2 * radius
    scale = _FACE_SIZE / box.width
    matrix = np.column_stack([scale * np.eye(2), radius - scale * np.array(box[:2])])
    patches = []
    for pixels in (image, next_image):
        patch = warp_image(pixels, matrix, size, cv2.BORDER_REPLICATE)
        gray = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY).astype(np.float32)
        patches.append(cv2.subtract(gray, cv2.GaussianBlur(gray, (0, 0), 3)))
    template = patches[0][radius:-radius, radius:-radius]
    _, correlation, _, location = cv2.minMaxLoc(
        cv2.matchTemplate(patches[1], template, cv2.TM_CCOEFF_NORMED)
    )
    dx, dy = (round((offset - radius) / scale) for offset in location)
    moved = box._replace(x=box.x + dx, y=box.y + dy)
    height, width = next_image.shape[:2]
    is_inside = 0 <= moved.x <= width - box.width and 0 <= moved.y <= height - box.height
    if correlation < min_correlation or not is_inside:
        return None
    return FaceDetection(moved, face.landmarks + np.array([dx, dy], np.float32), 0.0)
