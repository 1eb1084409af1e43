"""Install the project from a wheel, an sdist and git, and use each outside the checkout.

Needs uv. The git URL refers to the last commit.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import numpy as np

from benchmarks import datasets
from benchmarks.code_blocks import read_script
from benchmarks.tables import format_table

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs" / "tutorial.md"
COMMANDS_BY_EXTRA = {
    "demo": "facespan demo",
    "jxl": "facespan identify photo.jxl",
    "postgres": 'facespan people --gallery "postgresql:///faces?host=$PWD"',
    "raw": "facespan identify photo.dng",
    "ray": "facespan identify ada.jpg --ray auto",
    "report": "facespan evaluate people --report report.html",
    "server": "facespan serve --port 0",
    "timeline": "facespan identify party.mp4 --format otio",
}


def build_distributions(directory):
    """Build the sdist and the wheel in `directory`, and return their paths."""
    command = sys.executable, "-m", "hatchling", "build", "--directory", directory
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    return next(directory.glob("*.tar.gz")), next(directory.glob("*.whl"))


def write_example_files(directory):
    """Write the files that the tutorial and `COMMANDS_BY_EXTRA` refer to."""
    data_directory = datasets.get_data_directory()
    sources = {
        "ada.jpg": "inputs/known/person03/one.jpg",
        "party.jpg": "inputs/cases/group.jpg",
        "party.mp4": "inputs/cases/hard_cut.mp4",
        "photo.dng": "data/camera-raw/canon_eos_6d.dng",
    }
    for name, source in sources.items():
        shutil.copyfile(data_directory / source, directory / name)
    (directory / "people").symlink_to(data_directory / "inputs" / "known")
    (directory / "photo.jxl").write_bytes(imagecodecs.jpegxl_encode(np.zeros((64, 64), np.uint8)))


def check_installation(url):
    """Install from `url` into a new environment, and return one row of results."""
    with TemporaryDirectory() as directory:
        environment = os.environ | {
            "PATH": f"{directory}/venv/bin{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": "",
            "VIRTUAL_ENV": f"{directory}/venv",
            "FACESPAN_ENGINE": datasets.get_engine_reference(),
        }

        def run_command(*command):
            options = {"cwd": directory, "env": environment, "text": True, "timeout": 900}
            return subprocess.run(command, capture_output=True, **options)

        def check_command(*command):
            if (process := run_command(*command)).returncode:
                print(process.stderr, file=sys.stderr)
            return process.returncode == 0

        write_example_files(Path(directory))
        check_command("uv", "venv", "--python", sys.executable, "venv")
        check_command("uv", "pip", "install", f"facespan @ {url}")
        results = [
            check_command("bash", "-ec", read_script(TUTORIAL, "sh")),
            check_command("python", "-c", read_script(TUTORIAL, "python")),
        ]
        unnamed_extras = [
            extra
            for extra, command in COMMANDS_BY_EXTRA.items()
            if f'the "{extra}" extra' not in run_command("bash", "-c", f"{command} 2>&1").stdout
        ]
        check_command("uv", "pip", "install", f"facespan[demo] @ {url}")
        return *results, check_command("facespan", "demo"), ", ".join(unnamed_extras) or "none"


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        sdist, wheel = build_distributions(Path(temporary_directory))
        urls = {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{ROOT.as_uri()}"}
        header = "From", "Tutorial (sh)", "Tutorial (Python)", "Demo", "Missing extras not named"
        rows = [(name, *check_installation(urls[name])) for name in sys.argv[1:] or urls]
        print(format_table(header, rows))
