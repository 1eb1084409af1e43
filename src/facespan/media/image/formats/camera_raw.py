"""Development of camera raw files with LibRaw, from the `raw` extra."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from facespan.errors import MediaError, create_missing_extra_error
from facespan.media.pixels import Samples, check_image_size

_ORIENTATIONS_BY_FLIP = 1, 2, 4, 3, 5, 8, 6, 7  # LibRaw's bits: mirror, flip, transpose


def decode_camera_raw(content: bytes) -> Samples:
    """Develop a raw file at full size, upright and with the camera's white balance.

    Parameters
    ----------
    content : bytes
        The file content.

    Returns
    -------
    Samples
        8-bit sRGB pixels.

    Raises
    ------
    MediaError
        If the extra is not installed, or LibRaw cannot decode the file.
    """
    with _open_raw(content) as raw:
        import rawpy

        check_image_size(raw.sizes.width, raw.sizes.height)
        samples: Samples = raw.postprocess(
            demosaic_algorithm=rawpy.DemosaicAlgorithm.PPG, use_camera_wb=True, gamma=(2.4, 12.92)
        )
        return samples


def read_raw_geometry(content: bytes) -> tuple[tuple[int, int], int]:
    """Return the stored width and height of the raw file `content`, and its EXIF orientation."""
    with _open_raw(content) as raw:
        return (raw.sizes.width, raw.sizes.height), _ORIENTATIONS_BY_FLIP[raw.sizes.flip & 7]


@contextmanager
def _open_raw(content: bytes) -> Iterator[Any]:
    try:
        import rawpy
    except ImportError:
        message = f"a camera raw file: {create_missing_extra_error('raw')}"
        raise MediaError(message, reason_code="missing_extra") from None
    try:
        with rawpy.imread(io.BytesIO(content)) as raw:
            yield raw
    except rawpy.LibRawError as error:
        cause = " ".join(arg.decode() if isinstance(arg, bytes) else arg for arg in error.args)
        raise MediaError(f"the camera raw file is damaged or unsupported: {cause}") from error
