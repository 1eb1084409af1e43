"""The edge-case photos and videos of `inputs/cases`, with the same names and the same people."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image

_VIDEO_SIZE = 480, 360
_FRAME_RATE = 25
# File name: (person, Pillow mode, options of `Image.save`).
_ENCODED_PHOTOS = {
    "clean.jpg": (3, "RGB", {}),
    "UPPER.JPG": (3, "RGB", {"quality": 85}),
    "cmyk.jpg": (3, "CMYK", {}),
    "photo.avif": (3, "RGB", {"speed": 10}),
    "rgba.png": (7, "RGBA", {}),
    "grey_alpha.png": (7, "LA", {}),
    "progressive.jpg": (7, "RGB", {"progressive": True}),
    "photo.bmp": (7, "RGB", {}),
    "really_png.jpg": (7, "RGB", {"format": "PNG"}),
    "palette.png": (11, "P", {}),
    "photo.webp": (11, "RGB", {}),
    "photo.gif": (11, "P", {}),
    "café_señor.jpg": (11, "RGB", {}),
    "grey.jpg": (13, "L", {}),
    "photo.pgm": (13, "L", {}),
    "사진.jpg": (13, "RGB", {}),
    "with spaces (1).jpg": (15, "RGB", {}),
    "stranger.jpg": (1, "RGB", {}),
}
# EXIF orientation: (person, the transposition that the orientation reverts).
_ORIENTED_PHOTOS = {
    2: (11, Image.Transpose.FLIP_LEFT_RIGHT),
    3: (13, Image.Transpose.ROTATE_180),
    4: (15, Image.Transpose.FLIP_TOP_BOTTOM),
    5: (3, Image.Transpose.TRANSPOSE),
    6: (7, Image.Transpose.ROTATE_90),
    7: (11, Image.Transpose.TRANSVERSE),
    8: (13, Image.Transpose.ROTATE_270),
}
# File name: (person, options of `_write_video`).
_SINGLE_PERSON_VIDEOS = {
    "plain.mp4": (3, {}),
    "rotated90.mp4": (7, {"rotation": 90}),
    "rotated180.mp4": (11, {"rotation": 180}),
    "rotated270.mov": (13, {"rotation": 270}),
    "hevc10.mp4": (15, {"codec": "libx265", "pixel_format": "yuv420p10le"}),
    "vp9.webm": (3, {"codec": "libvpx-vp9"}),
    "mjpeg.avi": (7, {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
    "odd_size.mp4": (11, {"size": (479, 359), "pixel_format": "yuv444p"}),
}
_CODEC_OPTIONS = {
    "libx264": {"preset": "superfast", "bf": "0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "mjpeg": {"qmax": "5"},
}


def write_input_cases(directory, get_photo):
    """Write every case. `get_photo(person, index)` returns a photo; index 0 is the enrolled one."""
    directory.mkdir(parents=True)
    _write_encoded_photos(directory, lambda person: get_photo(person, 1))
    _write_framed_photos(directory, lambda person: get_photo(person, 2))
    _write_videos(directory, get_photo)
    _write_unreadable_files(directory)


def _write_encoded_photos(directory, get_photo):
    for name, (person, mode, options) in _ENCODED_PHOTOS.items():
        photo = get_photo(person).convert(mode, palette=Image.Palette.ADAPTIVE)
        if mode.endswith("A"):
            opaque_columns = np.abs(np.arange(photo.width) - photo.width / 2) < 130
            photo.putalpha(Image.fromarray(np.uint8([255 * opaque_columns] * photo.height)))
        photo.save(directory / name, **{"quality": 92} | options)
    for orientation, (person, transposition) in _ORIENTED_PHOTOS.items():
        photo = get_photo(person).transpose(transposition)
        photo.save(directory / f"exif{orientation}.jpg", quality=92, exif=_build_exif(orientation))
    photo = get_photo(15)
    for name in "grey16.png", "grey16.tif":
        Image.fromarray(np.asarray(photo.convert("L"), np.uint16) * 257).save(directory / name)
    photo.save(directory / "mpo.jpg", "MPO", save_all=True, append_images=[photo.reduce(2)])
    heif_options = {"quality": 80, "enc_params": {"preset": "ultrafast"}}
    pillow_heif.from_pillow(get_photo(13)).save(directory / "photo.heic", **heif_options)
    pillow_heif.from_pillow(photo.transpose(Image.Transpose.ROTATE_90)).save(
        directory / "rotated.heic", exif=_build_exif(6).tobytes(), **heif_options
    )


def _build_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def _write_framed_photos(directory, get_photo):
    group, distant = Image.new("RGB", (1040, 288)), Image.new("RGB", (4000, 3000), "gray")
    for index, person in enumerate((3, 1, 7, 13)):
        group.paste(get_photo(person).crop((62, 0, 322, 288)), (260 * index, 0))
    distant.paste(get_photo(15).reduce(2), (2800, 900))
    photos = {
        "group.jpg": group,
        "large_far.jpg": distant,
        "large_close.jpg": get_photo(13).resize((4000, 3000), box=(72, 54, 312, 234)),
        "no_margin.jpg": get_photo(7).crop((126, 56, 259, 233)),
        "edge.jpg": get_photo(11).crop((140, 0, 384, 288)),
        "rolled30.jpg": get_photo(3).rotate(30, Image.Resampling.BILINEAR, fillcolor="gray"),
        "blank.jpg": Image.new("RGB", (640, 480), "steelblue"),
        "one_pixel.png": Image.new("RGB", (1, 1)),
    }
    for name, photo in photos.items():
        photo.save(directory / name, quality=92)


def _write_videos(directory, get_photo):
    def render_shot(person, frame_indices):
        """Return frames by index, in which the camera pans and rolls slowly."""
        photo, frames = np.asarray(get_photo(person, 2)), {}
        for index in frame_indices:
            matrix = cv2.getRotationMatrix2D((index / 2, 0), 0, _VIDEO_SIZE[0] / photo.shape[1])
            roll = cv2.getRotationMatrix2D((240, 180), 4 * np.sin(index / 10), 1)
            frames[index] = cv2.warpAffine(
                photo, roll @ [*matrix, (0, 0, 1)], _VIDEO_SIZE, borderMode=cv2.BORDER_REPLICATE
            )
        return frames

    for name, (person, options) in _SINGLE_PERSON_VIDEOS.items():
        _write_video(directory / name, render_shot(person, range(60)), **options)
    _write_video(
        directory / "hard_cut.mp4", render_shot(7, range(40)) | render_shot(13, range(40, 80))
    )
    _write_video(
        directory / "variable_rate.mp4",
        render_shot(3, range(30)) | render_shot(15, range(30, 90, 5)),
    )


def _write_video(path, frames, codec="libx264", pixel_format="yuv420p", size=None, rotation=0):
    """Encode {frame index: RGB array}, stored so that a display `rotation` makes it upright."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, _FRAME_RATE, _CODEC_OPTIONS[codec])
        context = stream.codec_context
        context.width, context.height = size or _VIDEO_SIZE[:: -1 if rotation % 180 else 1]
        context.pix_fmt = pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in frames.items():
            stored_pixels = np.ascontiguousarray(np.rot90(pixels, -rotation // 90))
            frame = av.VideoFrame.from_ndarray(stored_pixels, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, _FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _write_unreadable_files(directory):
    (directory / "empty.jpg").touch()
    (directory / "text.jpg").write_text("This file contains text.\n")
    for source in directory / "clean.jpg", directory / "plain.mp4":
        content = source.read_bytes()
        source.with_stem("truncated").write_bytes(content[: len(content) // 3])
    with av.open(directory / "audio_only.mp4", "w") as container:
        stream = container.add_stream("aac", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 32000), np.float32), "fltp", "mono")
        frame.sample_rate = 16000
        container.mux([*stream.encode(frame), *stream.encode()])
