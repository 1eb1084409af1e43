"""A seeded mutation fuzz of the image readers, with undamaged files in the same run."""

import io
import random
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import imagecodecs
import numpy as np
from PIL import Image, TiffImagePlugin

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan import Gallery
from facespan.media.image.decoding import read_image
from facespan.media.limits import MAX_IMAGE_BYTES

BATCH_SIZE = 100


def encode_image(image: Image.Image, image_format: str, **options) -> bytes:
    """Return `image` as the content of a file."""
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def encode_dng(pixels: np.ndarray, orientation: int = 1) -> bytes:
    """Return sRGB `pixels` as a DNG file with a linear 12-bit Bayer mosaic."""
    linear = (pixels / 255) ** 2.2 * 4095
    rows, columns = np.indices(pixels.shape[:2])
    mosaic = linear[rows, columns, rows % 2 + columns % 2].astype(np.uint16)
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    for tag, tag_type, value in [
        (262, 3, 32803),  # PhotometricInterpretation: color filter array
        (274, 3, orientation),
        (33421, 3, (2, 2)),  # CFARepeatPatternDim
        (33422, 1, b"\0\1\1\2"),  # CFAPattern: RGGB
        (50706, 1, b"\1\4\0\0"),  # DNGVersion
        (50717, 3, 4095),  # WhiteLevel
        (50728, 5, (1, 1, 1)),  # AsShotNeutral
    ]:
        tags.tagtype[tag] = tag_type
        tags[tag] = value
    return encode_image(Image.fromarray(mosaic), "TIFF", tiffinfo=tags)


def create_seed_files(photo_path: Path) -> dict[str, bytes]:
    """Encode a small copy of a photo in every supported format, with metadata where possible."""
    image = Image.fromarray(read_image(photo_path)).resize((96, 72))
    pixels, exif = np.asarray(image), Image.Exif()
    exif[274] = 3
    metadata = {"exif": exif.tobytes(), "xmp": b'<rdf:Description tiff:Orientation="3"/>'}
    pages = {"save_all": True, "append_images": [image, image]}
    cases = datasets.get_data_directory() / "inputs/cases"
    return {
        "baseline.jpg": encode_image(image, "JPEG", **metadata),
        "progressive.jpg": encode_image(image, "JPEG", progressive=True),
        "pages.tif": encode_image(image, "TIFF", **pages),
        "deflate.tif": encode_image(image, "TIFF", compression="tiff_deflate", **pages),
        "12-bit.png": cv2.imencode(".png", pixels.astype(np.uint16) * 16)[1].tobytes(),
        "photo.jxl": bytes(imagecodecs.jpegxl_encode(pixels)),
        "photo.dng": encode_dng(pixels),
        "photo.heic": (cases / "photo.heic").read_bytes(),
        **{
            f"photo.{suffix}": encode_image(image, suffix, **metadata)
            for suffix in ("png", "webp", "avif", "gif", "bmp", "ppm", "jpeg2000")
        },
    }


def mutate_content(content: bytes, generator: random.Random) -> bytes:
    """Overwrite, insert, delete or truncate bytes, half of the time in the header."""
    mutated = bytearray(content)
    for _ in range(generator.randint(1, 4)):
        limit = generator.choice([min(len(mutated), 300), len(mutated)])
        start, length = generator.randrange(limit + 1), generator.choice([1, 1, 2, 4, 16])
        end = generator.choice([start + length] * 7 + [start, start + 64, len(mutated)])
        mutated[start:end] = generator.choice(
            [generator.randbytes(length), b"\0" * length, b"\xff" * length]
        )
    return bytes(mutated)


def run_fuzz(gallery: Gallery, directory: Path, mutation_count: int, seed: int = 0) -> Counter:
    """Identify batches of mutated files and one good file, and count the outcomes."""
    intact_path = datasets.get_data_directory() / "inputs/cases/clean.jpg"
    seed_files, generator = list(create_seed_files(intact_path).items()), random.Random(seed)
    counts: Counter = Counter()
    for start in range(0, mutation_count, BATCH_SIZE):
        paths = []
        for index in range(start, min(start + BATCH_SIZE, mutation_count)):
            name, content = seed_files[index % len(seed_files)]
            paths.append(directory / f"{index - start}-{name}")
            paths[-1].write_bytes(mutate_content(content, generator))
        inputs = [*paths[: len(paths) // 2], intact_path, *paths[len(paths) // 2 :]]
        rows = {row.file: row for row in gallery.identify(inputs)}
        counts["good files"] += 1
        counts["good files named correctly"] += rows[str(intact_path)].name == "person03"
        for path in paths:
            row = rows.get(str(path))
            counts["no row" if row is None else "error row" if row.error else "read"] += 1
    return counts


def time_oversized_refusal(gallery: Gallery, directory: Path) -> float:
    """Return the seconds until a JPEG file of 4 times `MAX_IMAGE_BYTES` has its error row."""
    with (path := directory / "oversized.jpg").open("wb") as file:
        file.write(encode_image(Image.new("RGB", (64, 64)), "JPEG"))
        file.truncate(4 * MAX_IMAGE_BYTES)
    start = time.perf_counter()
    [row] = gallery.identify([path], keep=True)
    assert "exceeds the limit" in row.error
    return time.perf_counter() - start


def main() -> None:
    """Print the outcomes of as many mutations as the first argument gives, by default 3,000."""
    mutation_count = int(sys.argv[1]) if sys.argv[1:] else 3000
    with TemporaryDirectory() as name:
        directory = Path(name)
        with Gallery(directory / "faces.db", datasets.get_engine_reference()) as gallery:
            gallery.enroll_folder(datasets.get_data_directory() / "inputs/known")
            print(f"Oversized photo refused in {time_oversized_refusal(gallery, directory):.3f} s")
            counts = run_fuzz(gallery, directory, mutation_count)
    print(format_table(["Outcome", "Files"], counts.items()))


if __name__ == "__main__":
    main()
