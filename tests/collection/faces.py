"""Helpers that address indexed faces by file name, and edit photos."""

from pathlib import Path

from PIL import Image


def find_by_stem(gallery, **filters):
    return {Path(row.file).stem: row for row in gallery.find_faces(**filters)}


def get_names(gallery):
    return {stem: row.name for stem, row in find_by_stem(gallery).items()}


def get_face_id(gallery, stem):
    return find_by_stem(gallery)[stem].face_id


def add_jpeg_comment(path):
    content = path.read_bytes()
    path.write_bytes(content[:2] + b"\xff\xfe\x00\x06note" + content[2:])


def crop_photo(path, margin=3):
    with Image.open(path) as image:
        cropped = image.crop((margin, margin, *image.size))
    cropped.save(path, quality=95)


def write_group_photo(path, sources):
    canvas = Image.new("RGB", (260 * len(sources), 260), "gray")
    for index, source in enumerate(sources):
        with Image.open(source) as image:
            image.thumbnail((200, 200))
            canvas.paste(image, (260 * index + 30, 30))
    canvas.save(path, quality=95)
    return path
