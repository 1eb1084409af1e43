import cv2
import numpy as np
import pytest

from facespan import FaceAnalyzer
from facespan.engines import Engine
from facespan.media.image.decoding import read_image
from facespan.media.video.frames import Frame
from facespan.tracking import track_faces

FRAME_RATE, FRAME_COUNT = 4, 40
BACKGROUND = np.tile(np.linspace(50, 200, 640, dtype=np.uint8)[:, None], (360, 1, 3))


def add_noise(pixels, index):
    return pixels + np.random.default_rng(index % 4).normal(0, 8, (360, 640, 1))


def add_clock(pixels, index):
    return cv2.putText(pixels, f"09:26:5{index // FRAME_RATE}", (9, 25), 0, 0.7, (255,) * 3, 2)


def add_key_frame_artifacts(pixels, index):
    quality = cv2.IMWRITE_JPEG_QUALITY, 90 if index % FRAME_RATE else 30
    return cv2.imdecode(cv2.imencode(".jpg", pixels, quality)[1], cv2.IMREAD_COLOR)


def raise_brightness(pixels, index):
    return pixels * (1 + index / 400)


@pytest.fixture
def track_scene(sface_engine, monkeypatch):
    """Return a function that gives the final tracks and the count of full detections."""
    regions, detect_faces = [], Engine.detect_faces

    def record_region(engine, image, region=None, roll=None):
        regions.append(region)
        return detect_faces(engine, image, region, roll)

    def track_rendered_frames(render_frame):
        images = (
            render_frame(BACKGROUND.copy(), index).clip(0, 255) for index in range(FRAME_COUNT)
        )
        frames = (
            Frame.from_array(pixels.astype(np.uint8), i / FRAME_RATE, (i + 1.1) / FRAME_RATE)
            for i, pixels in enumerate(images)
        )
        tracks = [t for t in track_faces(FaceAnalyzer(sface_engine), frames, live=True) if t.final]
        return tracks, regions.count(None)

    monkeypatch.setattr(Engine, "detect_faces", record_region)
    return track_rendered_frames


@pytest.mark.parametrize(
    "render_frame", [add_noise, add_clock, add_key_frame_artifacts, raise_brightness]
)
def test_still_picture_is_rarely_searched(track_scene, render_frame):
    tracks, detection_count = track_scene(render_frame)
    assert not tracks and detection_count <= 3


@pytest.mark.parametrize("fade_frame_count", [1, 25])
def test_distant_person_who_stands_still_is_tracked(
    track_scene, input_cases_directory, fade_frame_count
):
    photo = cv2.resize(read_image(input_cases_directory / "clean.jpg"), (96, 72), interpolation=3)

    def render_frame(pixels, index):
        opacity = np.clip((index - 7) / fade_frame_count, 0, 1)
        pixels[200:272, 300:360] = opacity * photo[:, 18:78] + (1 - opacity) * pixels[:72, 300:360]
        return add_clock(pixels, index)

    [track], _ = track_scene(render_frame)
    assert track.start <= (7 + fade_frame_count) / FRAME_RATE
    assert track.end >= FRAME_COUNT / FRAME_RATE
