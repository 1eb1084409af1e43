"""Listings of the public face datasets under FACESPAN_DATA, as sorted {person: [paths]}."""

import math
import os
import re
from pathlib import Path

People = dict[str, list[Path]]
YUNET_FILE = "face_detection_yunet_2023mar.onnx"
SFACE_FILE = "face_recognition_sface_2021dec.onnx"
ENGINE_NAMES = "sface", "mobilefacenet"
"""The default engine, and a second one that reveals results fitted to one network."""


def get_data_directory() -> Path:
    """Return the directory in FACESPAN_DATA, or exit if the variable is unset."""
    if not os.environ.get("FACESPAN_DATA"):
        raise SystemExit("Set FACESPAN_DATA to the test data directory.")
    return Path(os.environ["FACESPAN_DATA"]).resolve()


def get_engine_reference(name: str | None = None) -> str:
    """Return the reference of a neural engine, and point FACESPAN_MODELS at its model files.

    `name` defaults to FACESPAN_BENCHMARK_ENGINE, and then to the built-in `sface`.
    """
    name = name or os.environ.get("FACESPAN_BENCHMARK_ENGINE") or ENGINE_NAMES[0]
    os.environ["FACESPAN_MODELS"] = models_directory = str(get_data_directory() / "models")
    engine_file = Path(models_directory, f"{name}.toml")
    return str(engine_file) if engine_file.is_file() else name


def list_dataset(name: str) -> People:
    """List the files of dataset `name`: orl, yaleb, pointing04, lfw, cfp or clips."""
    directories = sorted(
        path for path in (get_data_directory() / "data" / name).iterdir() if path.is_dir()
    )
    return {directory.name: sorted(directory.iterdir()) for directory in directories}


def list_orl() -> People:
    """List each ORL person's images in numeric order."""
    return {
        name: sorted(paths, key=lambda p: int(p.stem))
        for name, paths in list_dataset("orl").items()
    }


def list_yale_b() -> People:
    """List each Yale B person's images by increasing light angle."""
    return {
        name: sorted(paths, key=parse_light_angle) for name, paths in list_dataset("yaleb").items()
    }


def parse_light_angle(path: Path) -> float:
    """Parse the angle between light and camera axis, in degrees, from a Yale B file name."""
    azimuth, elevation = (math.radians(int(n)) for n in re.findall(r"[AE]([+-]\d+)", path.stem))
    return math.degrees(math.acos(math.cos(azimuth) * math.cos(elevation)))


def parse_pose(path: Path) -> tuple[int, int, int]:
    """Parse the series, tilt and pan from a Pointing'04 file name."""
    tilt, pan = (int(n) for n in re.findall(r"[+-]\d+", path.stem))
    return int(path.stem[8]), tilt, pan


def list_pointing(series: int, *, tilt: int = 15, pan: int = 15) -> People:
    """List one Pointing'04 series within `tilt` and `pan` degrees, most frontal image first."""
    selected = {}
    for name, paths in list_dataset("pointing04").items():
        poses = {path: parse_pose(path) for path in paths}
        matching = [
            path
            for path, (image_series, image_tilt, image_pan) in poses.items()
            if image_series == series and abs(image_tilt) <= tilt and abs(image_pan) <= pan
        ]
        selected[name] = sorted(matching, key=lambda path: math.hypot(*parse_pose(path)[1:]))
    return selected
