import subprocess
import sys

import cv2
import numpy as np


def test_opencv_without_cascade_classifier_gives_engine_error(tmp_path):
    script = "import cv2; del cv2.CascadeClassifier; from facespan.cli import main; main()"
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((64, 64, 3), np.uint8))
    command = [sys.executable, "-c", script, "verify", "a.png", "a.png", "--engine", "classic"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("facespan: the cascade detector requires Haar cascades")
