"""Synthetic conditions for real photos. Each takes an RGB image and its face."""

import cv2
import numpy as np


def blur_image(image, face, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma)


def add_motion_blur(image, face, length):
    return cv2.blur(image, (length, 1))


def shrink_face(image, face, width):
    scale = width / face.box.width
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def compress_image(image, face, quality):
    encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


def draw_mask(image, face, color):
    """Cover the face from the bridge of the nose to the chin."""
    x, y, width, height = face.box
    nose_x, nose_y = face.landmarks[2]
    top = (face.landmarks[:2, 1].mean() + nose_y) / 2
    outline = [
        (x, top + 0.1 * height),
        (nose_x, top),
        (x + width, top + 0.1 * height),
        (x + 0.9 * width, y + 0.85 * height),
        (x + 0.5 * width, y + 1.03 * height),
        (x + 0.1 * width, y + 0.85 * height),
    ]
    return cv2.fillPoly(image.copy(), [np.int32(outline)], color)


def draw_sunglasses(image, face, color):
    image, eyes = image.copy(), face.landmarks[:2]
    axes = (np.array([0.45, 0.33]) * np.linalg.norm(eyes[1] - eyes[0])).astype(int).tolist()
    for eye in eyes.astype(int).tolist():
        cv2.ellipse(image, eye, axes, 0, 0, 360, color, cv2.FILLED)
    return image


def darken_image(image, face, gain):
    noise = np.random.default_rng(0).normal(0, 2, image.shape)
    return (image * gain + noise).clip(0, 255).astype(np.uint8)


def rotate_image(image, face, quarter_turns):
    return np.ascontiguousarray(np.rot90(image, quarter_turns))


CONDITIONS = {
    "Blur, sigma 3": (blur_image, 3),
    "Blur, sigma 4": (blur_image, 4),
    "Motion blur, 15 px": (add_motion_blur, 15),
    "20 px": (shrink_face, 20),
    "Upside down": (rotate_image, 2),
    "Blue mask": (draw_mask, (150, 190, 225)),
    "White mask": (draw_mask, (235, 235, 235)),
    "Sunglasses": (draw_sunglasses, (15, 15, 15)),
    "JPEG quality 5": (compress_image, 5),
    "Underexposed": (darken_image, 0.12),
}


def apply_condition(name, image, face):
    degrade_image, parameter = CONDITIONS[name]
    return degrade_image(image, face, parameter)
