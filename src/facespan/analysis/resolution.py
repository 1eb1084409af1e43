"""The resolution at which a still image is decoded, and at which each of its faces is embedded."""

import math
from collections.abc import Sequence
from dataclasses import replace

from facespan.array_types import RGBImage
from facespan.media.image.reduced_image import ReducedImage
from facespan.records import Box, FaceDetection

MIN_EMBEDDED_SIZE = 48
"""The face size in pixels above which more resolution hardly raises the mated similarity."""

_MIN_REDUCED_PIXELS = 1_500_000  # suffices for the finest scale of the detectors


def select_reduction(pixel_count: int, min_face_size: float) -> float:
    """Return the largest factor by which the sides of an image may be reduced for analysis."""
    return max(math.sqrt(pixel_count / _MIN_REDUCED_PIXELS), min_face_size / MIN_EMBEDDED_SIZE)


def map_to_original(image: ReducedImage, face: FaceDetection) -> FaceDetection:
    """Return `face`, a detection in the pixels of `image`, in the original's coordinates."""
    return _resize_detection(face, image.pixels.shape[1::-1], image.size)


def select_face_pixels(
    image: ReducedImage, faces: Sequence[FaceDetection], min_size: int
) -> list[tuple[RGBImage, FaceDetection]]:
    """Return pixels that contain each face of the original, and the face in their coordinates.

    A face of fewer than `min_size` reduced pixels is decoded again at full resolution.
    """
    if image.reduction == 1:
        return [(image.pixels, face) for face in faces]
    reduced_size = image.pixels.shape[1::-1]
    pairs = [(image.pixels, _resize_detection(face, image.size, reduced_size)) for face in faces]
    indices = [index for index, (_, face) in enumerate(pairs) if min(face.box[2:]) < min_size]
    if indices:
        regions = [_add_margin(faces[index].box, image.size) for index in indices]
        decoded = image.read_regions(regions)
        for index, region, pixels in zip(indices, regions, decoded, strict=True):
            face = faces[index]
            box = face.box._replace(x=face.box.x - region.x, y=face.box.y - region.y)
            pairs[index] = pixels, replace(face, box=box, landmarks=face.landmarks - region[:2])
    return pairs


def _resize_detection(
    face: FaceDetection, source_size: Sequence[int], target_size: Sequence[int]
) -> FaceDetection:
    """Map `face` between two sizes of one image. The box stays inside it and is never empty."""
    if source_size == target_size:
        return face
    x_scale, y_scale = (a / b for a, b in zip(target_size, source_size, strict=True))
    x, y, width, height = face.box
    right, bottom = max(round((x + width) * x_scale), 1), max(round((y + height) * y_scale), 1)
    left, top = min(round(x * x_scale), right - 1), min(round(y * y_scale), bottom - 1)
    landmarks = (face.landmarks + 0.5) * (x_scale, y_scale) - 0.5  # pixel centers are integers
    return replace(face, box=Box(left, top, right - left, bottom - top), landmarks=landmarks)


def _add_margin(box: Box, image_size: tuple[int, int]) -> Box:
    """Return the region that alignment and crops read around `box`."""
    margin = max(box[2:])
    left, top = max(box.x - margin, 0), max(box.y - margin, 0)
    right = min(box.x + box.width + margin, image_size[0])
    bottom = min(box.y + box.height + margin, image_size[1])
    return Box(left, top, right - left, bottom - top)
