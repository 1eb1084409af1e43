"""Imports dominate the start-up time, so identifying a photo must not import what it never uses."""

import subprocess
import sys
from fnmatch import fnmatchcase

import pytest

import facespan
from facespan import gallery, output, tracking
from facespan.gallery import operations

UNUSED_IMAGE_FORMATS = "camera_raw", "heif", "jpeg_xl", "pillow_formats", "png", "tiff"
UNUSED_MODULE_PATTERNS = [
    *("av", "faiss", "html", "huggingface_hub", "onnx", "pydantic", "scipy", "sklearn", "xml"),
    *("socket", "subprocess", "zipfile"),
    "facespan.adaptation",
    "facespan.cli.resume",
    "facespan.matching.clustering",
    "facespan.collection.clusters",
    "facespan.collection.indexing",
    "facespan.collection.records",
    "facespan.collection.search",
    "facespan.evaluation",
    "facespan.extraction.ray_executor",
    "facespan.extraction.worker_process",
    "facespan.enrollment*",
    "facespan.media.video.reader",
    "facespan.xmp",
    "facespan.redaction",
    "facespan.output.timeline",
    "facespan.server",
    "facespan.storage.backup",
    "facespan.tracking.track*",
    *operations.MODULE_PATHS.values(),
    *(f"facespan.media.image.formats.{name}" for name in UNUSED_IMAGE_FORMATS),
    "PIL.*Plugin",
    *(f"facespan.output.{name}" for name in output.__all__),
]
IDENTIFY_SCRIPT = """
import atexit, sys
from facespan.cli.app import main
atexit.register(lambda: print(*sys.modules))
main()
"""


@pytest.mark.real_data("YuNet")
def test_identify_imports_no_unused_module(enrolled_gallery_path, input_cases_directory):
    arguments = "identify", input_cases_directory / "clean.jpg", "--gallery", enrolled_gallery_path
    command = [sys.executable, "-c", IDENTIFY_SCRIPT, *arguments]
    stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    modules = stdout.splitlines()[-1].split()
    assert "facespan.detection.yunet" in modules
    assert not [
        module
        for module in modules
        if any(fnmatchcase(module, pattern) for pattern in UNUSED_MODULE_PATTERNS)
    ]


@pytest.mark.parametrize("module", [facespan, gallery, output, tracking])
def test_lazy_exports_resolve(module):
    assert all(hasattr(module, name) for name in module.__all__)
    assert not hasattr(module, "missing_name")
