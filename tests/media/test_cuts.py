from itertools import takewhile

import numpy as np
import pytest

from facespan.media.video.cuts import find_cuts, mark_cuts, measure_differences
from facespan.media.video.frames import Frame
from facespan.media.video.reader import read_video


def test_strict_cut_is_large_and_isolated_unlike_flash():
    assert find_cuts([0, 2, 2, 60, 2, 2], strict=True) == [3]
    assert find_cuts([0, 2, 60, 60, 2, 2], strict=True) == []
    assert find_cuts([0, 2, 2, 12, 2, 2], strict=True) == []


def test_cut_beside_jerk_is_found_and_sustained_motion_is_not():
    assert 5 in find_cuts([0, 1, 1, 7, 1, 9, 1, 1, 1])
    assert find_cuts([0, 1, 1, 9, 9, 9, 9, 1, 1]) == []


def test_mark_cuts_ignores_steady_motion_from_first_frame():
    levels = [*range(0, 40, 4), *range(200, 240, 4)]
    frames = (Frame.from_array(np.full((32, 32, 3), v, np.uint8), v, v + 1) for v in levels)
    assert [frame.time for frame in mark_cuts(frames) if frame.follows_cut] == [200]


@pytest.mark.real_data("edited footage")
def test_cuts_of_edited_footage_are_found_on_their_frames(datasets_directory):
    frames = read_video(datasets_directory / "footage/stage.mp4", decode_all_frames=True)
    pairs = measure_differences(takewhile(lambda frame: frame.time < 10, frames))
    assert find_cuts([difference for _, difference in pairs]) == [47, 159, 232, 275]
