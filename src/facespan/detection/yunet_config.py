"""Parameters of the YuNet detector."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class YuNetConfig:
    """Parameters of `YuNetDetector`.

    Attributes
    ----------
    candidate_threshold : float
        Score above which a network output becomes a candidate.
    detection_threshold : float
        Minimum score of a detection after refinement.
    cropped_threshold : float
        Score above which landmarks are accepted in an image that is known to be a face.
    confident_threshold : float
        Score below which a face, often an underexposed one, gets additional passes.
    nms_overlap_threshold : float
        Intersection over minimum area above which two candidates are duplicates.
    min_frontal_eye_ratio : float
        Ratio of eye distance to eye-to-mouth distance below which a face is in profile.
    reliable_size_range : tuple of int
        Face sizes in the network input, in pixels, at which refinement does not improve the
        landmarks.
    max_search_pixels : int
        Maximum area of the image at the scale of the tiles around small responses.
    max_level_pixels : int
        Maximum area of the largest level that is searched whole, unless `min_face_size` is given.
    max_requested_pixels : int
        Maximum area of that level if `min_face_size` is given, which bounds time and memory.
    small_face_size : int
        Size in the largest level, in pixels, below which a response starts a finer search near it.
    small_hint_threshold, max_small_hints : float, int
        Replace `hint_threshold` and `max_hints` for the responses that start such a search.
    min_tilt_radians : float
        Slope of the eye line above which roll is corrected. YuNet reports only about a seventh of
        the true roll.
    roll_tolerance_radians : float
        Roll correction stops when the estimate changes by less than this.
    max_roll_iterations : int
        Maximum number of roll correction passes.
    certain_roll_threshold : float
        Score from which a face is not tested at other rolls. An upside-down face stays below it.
    rotated_threshold : float
        Minimum score of a face that only the roll search detects.
    min_roll_margin : float
        Score by which another roll must exceed the expected one to replace it.
    hint_threshold : float
        Score above which a network output is a hint: the possible position of a rotated face.
    rotated_hint_threshold : float
        Replaces `hint_threshold` in a rotated level, which may be too small for stronger responses.
    max_hints : int
        Maximum number of hints per search that are tested at other rolls.
    min_rotated_ratio : float
        Minimum size of such a face, relative to the largest face whose roll is certain.
    min_hint_evidence : float
        Minimum product of the score of a hint and its size relative to that largest face.
    """

    candidate_threshold: float = 0.45
    detection_threshold: float = 0.75
    cropped_threshold: float = 0.6
    confident_threshold: float = 0.88
    nms_overlap_threshold: float = 0.5
    min_frontal_eye_ratio: float = 0.65
    reliable_size_range: tuple[int, int] = (48, 128)
    max_search_pixels: int = 1_500_000
    max_level_pixels: int = 768 * 576
    max_requested_pixels: int = 3_200_000
    small_face_size: int = 24
    small_hint_threshold: float = 0.03
    max_small_hints: int = 5
    min_tilt_radians: float = math.radians(1.5)
    roll_tolerance_radians: float = math.radians(7)
    max_roll_iterations: int = 4
    certain_roll_threshold: float = 0.915
    rotated_threshold: float = 0.87
    min_roll_margin: float = 0.02
    hint_threshold: float = 0.1
    rotated_hint_threshold: float = 0.04
    max_hints: int = 3
    min_rotated_ratio: float = 0.6
    min_hint_evidence: float = 0.15
