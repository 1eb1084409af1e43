import cv2
import numpy as np
import pytest

from benchmarks import scenes
from benchmarks.accuracy import redaction as benchmark
from facespan.errors import UsageError
from facespan.media.video.reader import read_video
from facespan.records import Box
from facespan.redaction.following import follow_box
from facespan.redaction.masks import Mask

SIZE, FRAME_RATE = (240, 120), 10


def create_texture(seed, size):
    noise = np.random.default_rng(seed).integers(0, 255, (size[1] // 5, size[0] // 5, 3), np.uint8)
    return cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)


def get_subject_box(index):
    return Box(20 + 4 * index, 40, 30, 30)


def render_shot(frame_count, occluder=None, hidden_indices=()):
    """Yield frames in which a texture, which is no face, moves behind the columns `occluder`."""
    background = create_texture(0, SIZE) // 4 + 96
    for index in range(frame_count):
        frame, (x, y, width, height) = background.copy(), get_subject_box(index)
        if index not in hidden_indices:
            frame[y : y + height, x : x + width] = create_texture(1, (width, height))
        if occluder:
            frame[:, occluder] = background[:, occluder]
        yield frame


def follow_subject(path, frames, time, box, **options):
    """Return the masked pixels of each frame, the keyframes and the lost spans."""
    scenes.encode_video(path, frames, SIZE, FRAME_RATE)
    keyframes, spans = follow_box(path, time, box, lambda _: None, **options)
    decoded_frames = read_video(path, decode_all_frames=True)
    masks = benchmark.rasterize_video_masks([Mask(keyframes=keyframes)], decoded_frames)
    return [*masks], keyframes, spans


def test_box_is_followed_in_both_directions_to_the_cuts(tmp_path):
    other_shot = [create_texture(2, SIZE) // 4] * 7
    frames = [*other_shot, *render_shot(26), *other_shot]
    masks, keyframes, spans = follow_subject(tmp_path / "a.mp4", frames, 3.0, get_subject_box(23))
    assert [mask.any() for mask in masks] == [False] * 7 + [True] * 26 + [False] * 7
    assert all(benchmark.is_covered(masks[7 + i], get_subject_box(i)) for i in range(26))
    assert max(mask.sum() for mask in masks) < 2.5 * 30 * 30
    assert len(keyframes) <= 6 and spans == []


def test_subject_is_covered_before_and_after_an_occlusion(tmp_path):
    frames = render_shot(34, occluder=np.s_[70:110])
    masks, _, spans = follow_subject(tmp_path / "a.mp4", frames, 0, get_subject_box(0))
    assert all(benchmark.is_covered(mask, get_subject_box(i)) for i, mask in enumerate(masks))
    [(start, end)] = spans
    assert 0.4 < start < end < 2.5


def test_lost_subject_stays_masked_to_the_end_of_the_shot(tmp_path):
    frames = render_shot(14, hidden_indices=range(6, 14))
    box = get_subject_box(2)
    masks, _, spans = follow_subject(tmp_path / "a.mp4", frames, 0.2, box, backward=False)
    assert [mask.any() for mask in masks] == [False] * 2 + [True] * 12
    assert benchmark.is_covered(masks[-1], get_subject_box(5))
    assert spans == [pytest.approx((0.6, 1.3))]


@pytest.mark.parametrize("box", [Box(5, 5, 1, 1), Box(-20, -20, 40, 40), Box(0, 0, *SIZE)])
def test_extreme_box_on_a_flat_picture_is_kept(tmp_path, box):
    frames = [np.full((*SIZE[::-1], 3), 99, np.uint8)] * 4
    masks, _, _ = follow_subject(tmp_path / "a.mp4", frames, 0.1, box)
    assert all(benchmark.is_covered(mask, box) for mask in masks)
    with pytest.raises(UsageError, match="outside the frame"):
        follow_box(tmp_path / "a.mp4", 0, Box(500, 0, 9, 9), lambda _: None)
