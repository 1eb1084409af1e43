"""The CPU time of `facespan identify` on real footage, beside OpenCV and beside decoding alone.

`python -m benchmarks.speed.footage_speed [NAME|FILE...]` measures the named footage or files.
`stage-1080p` is `stage` enlarged to 1920x1080 at 8 Mbit/s. Start-up is included.
"""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import av

from benchmarks import datasets, scenes
from benchmarks.accuracy import footage
from benchmarks.processes import run_facespan, time_process
from benchmarks.tables import format_table
from facespan import Gallery

_PEER_COMMAND = sys.executable, Path(__file__).with_name("video_peer.py")
_ENLARGED_NAME, _ENLARGED_SIZE = "stage-1080p", (1920, 1080)


class Comparison(NamedTuple):
    """The number of unknown people, and the CPU seconds of three whole commands."""

    person_count: int
    facespan_seconds: float
    opencv_seconds: float
    decoding_seconds: float


def write_enlarged_video(source: Path, path: Path) -> Path:
    width, height = _ENLARGED_SIZE
    with av.open(source) as container:
        frames = (
            frame.to_ndarray(format="rgb24", width=width, height=height)
            for frame in container.decode(video=0)
        )
        return scenes.encode_video(path, frames, _ENLARGED_SIZE, 30, b="8M")


def compare_commands(video_path: Path, gallery_path: Path, models_directory: Path) -> Comparison:
    result = run_facespan("identify", video_path, "--gallery", gallery_path, "--format", "jsonl")
    clusters = {json.loads(line)["cluster"] for line in result.stdout.splitlines()}
    return Comparison(
        len(clusters - {None}),
        result.cpu_seconds,
        time_process(*_PEER_COMMAND, video_path, models_directory).cpu_seconds,
        time_process(*_PEER_COMMAND, video_path).cpu_seconds,
    )


def main(names: Iterable[str]) -> None:
    """Print one row for each video, with five people who do not appear in it enrolled."""
    rows = []
    with TemporaryDirectory() as directory:
        gallery_path = Path(directory, "faces.db")
        with Gallery(gallery_path, "sface") as gallery:
            gallery.enroll_folder(datasets.get_data_directory() / "inputs" / "known")
        for name in names:
            path = footage.get_video_path(name) if name in footage.POSITIONS else Path(name)
            if name == _ENLARGED_NAME:
                source = footage.get_video_path("stage")
                path = write_enlarged_video(source, Path(directory, f"{name}.mp4"))
            result = compare_commands(path, gallery_path, Path(os.environ["FACESPAN_MODELS"]))
            speedup = result.opencv_seconds / result.facespan_seconds
            ratio = result.facespan_seconds / result.decoding_seconds
            rows.append((path.stem, *result, f"{speedup:.2f}", f"{ratio:.2f}"))
    header = ["Video", "Counted", "facespan, s", "OpenCV, s", "Decoding, s"]
    print(format_table([*header, "Speed-up on OpenCV", "Ratio to decoding"], rows))


if __name__ == "__main__":
    main(sys.argv[1:] or [*footage.POSITIONS, _ENLARGED_NAME])
