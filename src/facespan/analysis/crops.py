"""Unaligned face crops, from which any engine can compute an embedding again."""

import cv2
import numpy as np

from facespan.array_types import RGBImage
from facespan.detection.rotation import compute_roll, count_quarter_turns, rotate_box, rotate_image
from facespan.media.image.decoding import encode_jpeg
from facespan.records import Box, FaceDetection
from facespan.templates import FaceCrop

MAX_CROP_FACE_SIZE = 144  # pixels; slightly above the input size of the embedders


def crop_face(image: RGBImage, face: FaceDetection) -> FaceCrop:
    """Crop a face with a margin of half its size, and rotate it upright by quarter turns.

    The face in the crop has at most `MAX_CROP_FACE_SIZE` pixels.
    """
    box, quarter_turns = face.box, count_quarter_turns(compute_roll(face.landmarks))
    face_size = max(box.width, box.height)
    margin = face_size // 2
    left, top = max(box.x - margin, 0), max(box.y - margin, 0)
    pixels = image[top : box.y + box.height + margin, left : box.x + box.width + margin]
    scale = min(MAX_CROP_FACE_SIZE / face_size, 1.0)
    crop_size = max(round(pixels.shape[1] * scale), 1), max(round(pixels.shape[0] * scale), 1)
    crop_box = Box(*(round(value * scale) for value in (box.x - left, box.y - top, *box[2:])))
    resized = cv2.resize(pixels, crop_size, interpolation=cv2.INTER_AREA)
    upright = rotate_image(np.asarray(resized, np.uint8), quarter_turns)
    return FaceCrop(encode_jpeg(upright), rotate_box(crop_box, resized.shape, quarter_turns))
