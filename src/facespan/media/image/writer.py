"""Atomic writing of image files."""

from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from facespan.atomic_write import atomic_write


def write_image(target: Path, image: Image.Image, image_format: str, **options: Any) -> None:
    """Write `image` in a Pillow format with its encoder `options`, or leave `target` unchanged."""
    # Given a file, Pillow's encoder ignores a short write, which truncates it on a full disk.
    image.save(buffer := BytesIO(), image_format, **options)
    with atomic_write(target) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())
