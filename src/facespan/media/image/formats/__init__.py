"""One class for each family of image formats, and the choice among them by file signature.

No class changes a setting of Pillow or registers a plugin, because both are process-wide.
"""

import re
from importlib import import_module

from facespan.errors import MediaError
from facespan.media.image.formats.base import ImageFile

# Each value is "module:member[:argument]", imported with the first file of its format. Pillow's
# other formats are excluded: some run external programs or misidentify text.
_CLASSES_BY_SIGNATURE = {
    rb"\xff\xd8\xff": "jpeg:JpegFile",
    rb"\x89PNG": "png:PngFile",
    rb"....ftyp(?:avi[fs]|m[is]f1(?:....){1,8}avi[fs])": "pillow_formats:AvifFile",
    rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)": "heif:HeicFile",
    rb"RIFF....WEBP": "pillow_formats:PillowFile:WebP",
    rb"GIF8[79]a": "pillow_formats:PillowFile:Gif",
    rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0": "pillow_formats:PillowFile:Bmp",
    rb"P[1-6f]\s+[\d#]": "pillow_formats:PillowFile:Ppm",
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": "pillow_formats:PillowFile:Jpeg2K",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "jpeg_xl:JpegXlFile",
    rb"II\*\0....(?:CR\x02|IIII)|IIR[OS]|MMOR|IIU\0|II\x1a\0\0\0HEAP|FUJIFILMCCD-RAW|\0MRM|FOVb"
    rb"|....ftypcrx ": "camera_raw:CameraRawFile",
    rb"II[*+]\0|MM\0[*+]": "tiff:open_tiff",  # last, because some raw signatures extend it
}
IMAGE_SIGNATURE = re.compile(b"|".join(_CLASSES_BY_SIGNATURE), re.DOTALL)
"""Matches the first bytes of every supported format."""


def open_content(content: bytes) -> ImageFile:
    """Return the reader for the format of `content`, or raise `MediaError`."""
    for signature, name in _CLASSES_BY_SIGNATURE.items():
        if re.match(signature, content, re.DOTALL):
            module, member, *arguments = name.split(":")
            open_file = getattr(import_module(f"{__name__}.{module}"), member)
            file: ImageFile = open_file(content, *arguments)
            return file
    raise MediaError("not an image or video in a known format, or its header is damaged")
