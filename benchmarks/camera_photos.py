"""Camera-size photos of real scenes, generated from WIDER FACE and cached, with their labels."""

import csv
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import Image

from benchmarks import datasets
from facespan import Box
from facespan.concurrency import parallel_map

PIXEL_COUNT = 4032 * 3024
MIN_IOU = 0.3
_NOISE_SIGMA, _JPEG_QUALITY = 2.8, 92  # together they give files of about 2.5 MB
_HEIC_OPTIONS = {"quality": 55, "tile_size": 512, "enc_params": {"preset": "ultrafast"}}

Labels = dict[str, list[tuple[Box, bool]]]
"""The boxes of each file stem, and whether each is valid."""


def get_cache_directory() -> Path:
    """Return FACESPAN_BENCHMARK_CACHE, or a directory among the temporary files."""
    default = Path(tempfile.gettempdir(), "facespan-benchmarks")
    return Path(os.environ.get("FACESPAN_BENCHMARK_CACHE") or default)


def read_wider_labels() -> Labels:
    """Read the WIDER FACE boxes at the original size of each scene."""
    labels = defaultdict(list)
    with (datasets.get_data_directory() / "data/wider-boxes.tsv").open(encoding="utf-8") as file:
        for name, *box, invalid in list(csv.reader(file, delimiter="\t"))[1:]:
            labels[Path(name).stem].append((Box(*map(int, box)), invalid == "0"))
    return labels


def list_scenes(stride: int, offset: int = 0) -> list[Path]:
    """List every `stride`-th WIDER FACE scene, and a third as many photos without faces."""
    data = datasets.get_data_directory() / "data"
    scenes = sorted((data / "wider").iterdir())[offset::stride]
    return scenes + sorted((data / "no-faces").iterdir())[offset::stride][: len(scenes) // 3]


def generate_photos(scenes: list[Path], suffix: str) -> tuple[list[Path], Labels]:
    """Return 12-megapixel ".jpg" or ".heic" copies of `scenes`, and their scaled labels."""
    directory, labels = get_cache_directory() / "camera-photos", read_wider_labels()
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{scene.stem}{suffix}" for scene in scenes]
    missing = [pair for pair in zip(scenes, paths, strict=True) if not pair[1].exists()]
    list(parallel_map(lambda pair: _write_photo(*pair), missing))
    scales = {scene.stem: _compute_scale(scene) for scene in scenes}
    return paths, {
        stem: [(Box(*(round(v * scale) for v in box)), valid) for box, valid in labels[stem]]
        for stem, scale in scales.items()
    }


def score_detections(
    boxes_by_stem: dict[str, list[Box]], labels: Labels, min_height: int = 0
) -> tuple[int, int, int]:
    """Return the counts of found labels, of valid labels from `min_height`, and of false boxes."""
    found_count = label_count = false_count = 0
    for stem, file_labels in labels.items():
        boxes = boxes_by_stem.get(stem, [])
        valid = [box for box, is_valid in file_labels if is_valid and box.height >= min_height]
        label_count += len(valid)
        found_count += sum(any(label.overlap(box) > MIN_IOU for box in boxes) for label in valid)
        false_count += sum(
            all(label.overlap(box) <= MIN_IOU for label, _ in file_labels) for box in boxes
        )
    return found_count, label_count, false_count


def _compute_scale(scene: Path) -> float:
    with Image.open(scene) as image:
        return (PIXEL_COUNT / (image.width * image.height)) ** 0.5


def _write_photo(scene: Path, path: Path) -> None:
    """Enlarge `scene` and add luminance noise, whose entropy sets the decoding time."""
    scale = _compute_scale(scene)
    pixels = cv2.imread(str(scene), cv2.IMREAD_COLOR_RGB)
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    height, width = pixels.shape[:2]
    tile = np.random.default_rng(0).normal(0, _NOISE_SIGMA, (509, 509)).round().astype(np.int8)
    noise = np.pad(tile, ((0, height), (0, width)), "wrap")[:height, :width]
    image = Image.fromarray(cv2.add(pixels, cv2.merge([noise] * 3), dtype=cv2.CV_8U))
    partial_path = path.with_suffix(".part")
    if path.suffix == ".heic":
        pillow_heif.from_pillow(image).save(partial_path, **_HEIC_OPTIONS)
    else:
        image.save(partial_path, "JPEG", quality=_JPEG_QUALITY)
    partial_path.replace(path)
