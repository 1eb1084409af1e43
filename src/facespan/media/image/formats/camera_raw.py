"""Development of camera raw files with LibRaw, from the `raw` extra."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from PIL import ExifTags, Image

from facespan.errors import MediaError, create_missing_extra_error
from facespan.media.image.formats.base import ImageFile, StoredHeader, list_xmp_packets
from facespan.media.pixels import Samples, check_image_size

_ORIENTATIONS_BY_FLIP = 1, 2, 4, 3, 5, 8, 6, 7  # LibRaw's bits: mirror, flip, transpose


class CameraRawFile(ImageFile):
    def decode_samples(self) -> Samples:
        """Return upright 8-bit sRGB pixels, with the camera's white balance."""
        with _open_raw(self.content) as raw:
            import rawpy

            check_image_size(raw.sizes.width, raw.sizes.height)
            samples: Samples = raw.postprocess(
                demosaic_algorithm=rawpy.DemosaicAlgorithm.PPG,
                use_camera_wb=True,
                gamma=(2.4, 12.92),
            )
            return samples

    def read_header(self) -> StoredHeader:
        """Return the header, with the XMP of a format that is based on TIFF."""
        packets = []
        with suppress(Exception):  # other formats and malformed directories raise arbitrary types
            exif = Image.Exif()
            exif.load_from_fp(io.BytesIO(self.content))
            packets = list_xmp_packets({"xmp": exif.get(ExifTags.Base.XMLPacket)})
        with _open_raw(self.content) as raw:
            orientation = _ORIENTATIONS_BY_FLIP[raw.sizes.flip & 7]
            return StoredHeader((raw.sizes.width, raw.sizes.height), orientation, packets)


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
    except rawpy.LibRawUnsufficientMemoryError as error:
        raise MemoryError from error
    except rawpy.LibRawError as error:
        cause = " ".join(arg.decode() if isinstance(arg, bytes) else arg for arg in error.args)
        raise MediaError(f"the camera raw file is damaged or unsupported: {cause}") from error
