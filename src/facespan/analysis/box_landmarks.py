"""Landmark estimation for boxes from another detector."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from facespan.array_types import FloatArray, RGBImage
from facespan.detection.base import Detector
from facespan.errors import LimitError, UsageError
from facespan.media.limits import MAX_FACES
from facespan.records import Box, FaceDetection

BoxInput = Sequence[float] | FloatArray | FaceDetection
"""An (x, y, width, height) box, or a detection that already has landmarks."""

_MIN_BOX_IOU = 0.2  # detectors differ in their margins by up to a factor of two


def locate_faces(
    detector: Detector, image: RGBImage, boxes: Iterable[BoxInput]
) -> list[tuple[Box, FaceDetection]]:
    """Return each of the caller's boxes, clipped to the image, and the face in it.

    The face has the box of `detector`, so that quality does not depend on the margins of the
    caller's detector. Raise `UsageError` for a malformed box or one outside the image.
    """
    if not isinstance(boxes, Iterable):
        raise UsageError(f"boxes must be a list of boxes, not {type(boxes).__name__}")
    if len(entries := list(boxes)) > MAX_FACES:
        raise LimitError(f"box count {len(entries)} exceeds the limit of {MAX_FACES}")
    located = []
    for index, entry in enumerate(entries):
        name = f"boxes[{index}]"
        if isinstance(entry, FaceDetection):
            box = clip_box(entry.box, image, name)
            landmarks = _convert_coordinates(entry.landmarks, (5, 2), f"{name}.landmarks")
            located.append((box, FaceDetection(box, landmarks, entry.confidence)))
        else:
            box = clip_box(entry, image, name)
            located.append((box, _locate_face(detector, image, box)))
    return located


def _locate_face(detector: Detector, image: RGBImage, box: Box) -> FaceDetection:
    faces = detector.detect_faces(image, box)
    face = max(faces, key=lambda face: face.box.overlap(box), default=None)
    if face and face.box.overlap(box) > _MIN_BOX_IOU:
        return face
    crop = image[box.y : box.y + box.height, box.x : box.x + box.width]
    face = detector.estimate_landmarks(np.ascontiguousarray(crop))
    return replace(face, box=box, landmarks=face.landmarks + np.array(box[:2]))


def clip_box(value: object, image: RGBImage, name: str) -> Box:
    """Return the part of the box `value` in `image`, or raise a `UsageError` that has `name`."""
    x, y, width, height = _convert_coordinates(value, (4,), f"{name}, as (x, y, width, height),")
    image_height, image_width = image.shape[:2]
    left, right = (round(min(max(edge, 0), image_width)) for edge in (x, x + width))
    top, bottom = (round(min(max(edge, 0), image_height)) for edge in (y, y + height))
    if right <= left or bottom <= top:
        raise UsageError(
            f"{name} has no area inside the {image_width}x{image_height} image: got x={x:g},"
            f" y={y:g}, width={width:g}, height={height:g}, which must be in pixels"
        )
    return Box(left, top, right - left, bottom - top)


def _convert_coordinates(value: object, shape: tuple[int, ...], name: str) -> FloatArray:
    message = f"{name} must be finite numbers of shape {shape}"
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{message}: {error}") from error
    if array.shape != shape or not np.isfinite(array).all():
        raise UsageError(f"{message}, got {value!r:.80}")
    return array
