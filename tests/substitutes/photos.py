"""Color photos composed from the grayscale ORL crops."""

import cv2
import numpy as np
from PIL import Image

from facespan.cli.commands.demo import list_orl_images
from facespan.detection.haar_cascade import HaarCascadeDetector

PHOTO_SIZE = 384, 288
_HEAD_SIZE = 129, 157
_SKIN_GAINS = 1.1, 0.92, 0.8
_MIN_IMAGE_COUNT = 4
_MIN_CONFIDENCE = 0.85


def compose_photo(crop, seed):
    """Return an RGB photo with the grayscale `crop` in the center of a smooth background."""
    colors = np.random.default_rng(seed).integers(60, 220, (3, 4, 3), np.uint8)
    photo = cv2.resize(colors, PHOTO_SIZE).astype(np.float32)
    head = cv2.resize(crop, _HEAD_SIZE, interpolation=cv2.INTER_CUBIC)[..., None] * _SKIN_GAINS
    width, height = _HEAD_SIZE
    mask = np.pad(np.ones((height - 8, width - 8), np.float32), 4)
    opacity = cv2.blur(mask, (9, 9), borderType=cv2.BORDER_CONSTANT)[..., None]
    left, top = (PHOTO_SIZE[0] - width) // 2, (PHOTO_SIZE[1] - height) // 2
    region = photo[top : top + height, left : left + width]
    region += opacity * (head - region)
    return photo.clip(0, 255).astype(np.uint8)


def compose_people():
    """Return each person's (photo, detection) pairs, in descending order of their count.

    Only the photos in which the Haar detector finds one face with high confidence are included.
    """
    detector, people = HaarCascadeDetector(), []
    for seed, (_, paths) in enumerate(sorted(list_orl_images().items())):
        photos = [compose_photo(np.asarray(Image.open(path)), seed) for path in paths]
        examples = [
            (photo, faces[0])
            for photo in photos
            if len(faces := detector.detect_faces(photo)) == 1
            and faces[0].confidence >= _MIN_CONFIDENCE
        ]
        if len(examples) >= _MIN_IMAGE_COUNT:
            people.append(sorted(examples, key=lambda example: -example[1].confidence))
    return sorted(people, key=len, reverse=True)


def get_variant(examples, index):
    """Return a distinct photo for each `index`, by mirroring and darkening the examples."""
    cycle, position = divmod(index, len(examples))
    photo = examples[position][0][:, :: (-1) ** cycle]
    return Image.fromarray((photo * (1 - 0.04 * cycle)).astype(np.uint8))
