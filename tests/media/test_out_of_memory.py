import subprocess
import sys
from unittest import mock

import cv2
import imagecodecs
import numpy as np
import onnxruntime
import pytest
from PIL import Image

from benchmarks.robustness.image_fuzzing import encode_dng, encode_image
from facespan import Gallery

# Decodes each file with several limits on the address space.
DECODING_PROGRAM = """
import resource, sys
from pathlib import Path
import imagecodecs, pillow_heif, rawpy
from facespan import MediaError
from facespan.media.image.decoding import read_image
from facespan.media.video.reader import read_video

def decode_file(path):
    if path.suffix == ".mp4":
        return [frame.pixels.size for frame in read_video(path)]
    return read_image(path)

_, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
for path in map(Path, sys.argv[1:]):
    decode_file(path)
    for megabytes in (2, 6, 12, 24):
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (megabytes << 20), hard_limit))
        try:
            decode_file(path)
        except MediaError as error:
            print(path.name, error.reason_code)
        resource.setrlimit(resource.RLIMIT_AS, (hard_limit, hard_limit))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_no_decoder_reports_a_failed_allocation_as_damage(tmp_path, ffmpeg, monkeypatch):
    image = Image.linear_gradient("L").resize((1920, 1080)).convert("RGB")
    contents = {
        "baseline.jpg": encode_image(image, "JPEG"),
        "progressive.jpg": encode_image(image, "JPEG", progressive=True),
        "a.png": encode_image(image, "PNG", compress_level=1),
        "a.webp": encode_image(image, "WEBP", method=0),
        "a.avif": encode_image(image, "AVIF", speed=10),
        "a.tif": encode_image(image, "TIFF", compression="tiff_lzw"),
        "a.jxl": bytes(imagecodecs.jpegxl_encode(np.asarray(image), effort=1)),
        "a.dng": encode_dng(np.asarray(image)),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    video = ffmpeg("a.mp4", "-i", tmp_path / "a.png", "-preset", "ultrafast")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")  # so that freed memory is not reused
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    command = [sys.executable, "-c", DECODING_PROGRAM, video, *map(tmp_path.joinpath, contents)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert set(lines) == {f"{name} out_of_memory" for name in (*contents, "a.mp4")}


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (cv2, "cvtColor", MemoryError()),
        (cv2, "warpAffine", cv2.error("(-4:Insufficient memory) Failed to allocate 9 bytes")),
        (onnxruntime.InferenceSession, "run", RuntimeError("Status Message: std::bad_alloc")),
    ],
)
def test_index_keeps_the_faces_of_a_file_until_there_is_memory(
    enrolled_gallery_path, input_cases_directory, tmp_path, monkeypatch, owner, name, error
):
    content = (input_cases_directory / "clean.jpg").read_bytes()
    (path := tmp_path / "a.jpg").write_bytes(content)
    with Gallery(enrolled_gallery_path) as gallery:
        gallery.index_files(path)
        path.write_bytes(content + b"edited")
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, mock.Mock(side_effect=error))
            [failure] = gallery.index_files(path).failures
        assert failure.reason_code == "out_of_memory"
        assert len(list(gallery.find_faces())) == 1
        assert gallery.index_files(path).updated == 1
