"""YuNet's candidate faces, the meaning of their scores, and non-maximum suppression."""

import cmath
import math
from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from facespan.detection.base import MAX_AMBIGUOUS_CONFIDENCE
from facespan.detection.rotation import count_quarter_turns
from facespan.records import Box, FaceDetection

HINT_SCORE = 0.1  # the possible position of a rotated face
CANDIDATE_SCORE = 0.45  # worth a second pass
DETECTION_SCORE = 0.75  # a face, after that pass
ROTATED_DETECTION_SCORE = 0.87  # a face that only the roll search finds
CONFIDENT_SCORE = 0.88  # one pass gives reliable landmarks
CERTAIN_ROLL_SCORE = 0.915  # an upside-down face stays below it

_MIN_FRONTAL_EYE_RATIO = 0.65  # of the eye distance to the eye-to-mouth distance
_MAX_OVERLAP = 0.5  # the intersection of two faces over the smaller area


@dataclass(slots=True)
class Candidate:
    """A possible face. Points are ``x + 1j * y``, so multiplication rotates and scales them.

    `width` and `height` are along the image axes. `size` is the longer side along the axes of the
    network input, in image pixels, and `input_size` is that side in input pixels. `input_roll` is
    the rotation of the input in the image. All angles are in radians.
    """

    score: float
    center: complex
    width: float
    height: float
    landmarks: list[complex]
    input_size: float
    size: float
    input_roll: float = 0.0
    is_roll_ambiguous: bool = False

    @property
    def roll(self) -> float:
        """The angle of the eye-to-mouth axis. The eye line would degenerate in profile."""
        return cmath.phase(self._get_vertical_axis() / 1j)

    @property
    def is_confident(self) -> bool:
        """Whether a single pass gives reliable landmarks, which it never does in profile."""
        eye_distance = abs(self.landmarks[1] - self.landmarks[0])
        is_frontal = eye_distance > _MIN_FRONTAL_EYE_RATIO * abs(self._get_vertical_axis())
        return self.score >= CONFIDENT_SCORE and is_frontal

    def map_to_image(self, origin: complex, step: complex, mirrored: bool = False) -> "Candidate":
        """Undo a horizontal flip if `mirrored`, then map points by ``z -> origin + step * z``."""
        points = [self.center, *self.landmarks]
        if mirrored:
            points = [-points[i].conjugate() for i in (0, 2, 1, 3, 5, 4)]
        center, *landmarks = [origin + step * z for z in points]
        # The box encloses the rotated ellipse of the face, so it does not grow at 45 degrees.
        width = math.hypot(self.width * step.real, self.height * step.imag)
        height = math.hypot(self.width * step.imag, self.height * step.real)
        size, roll = self.size * abs(step), cmath.phase(step)
        return Candidate(self.score, center, width, height, landmarks, self.input_size, size, roll)

    def is_duplicate(self, other: "Candidate") -> bool:
        """Return whether the two boxes overlap enough to be the same face."""
        offset = self.center - other.center
        overlap_width = (self.width + other.width) / 2 - abs(offset.real)
        if overlap_width <= 0:  # most pairs, if there are many faces
            return False
        overlap_height = (self.height + other.height) / 2 - abs(offset.imag)
        intersection = min(overlap_width, self.width, other.width)
        intersection *= min(overlap_height, self.height, other.height)
        min_area = min(self.width * self.height, other.width * other.height)
        return intersection > _MAX_OVERLAP * min_area

    def to_detection(self, box: Box) -> FaceDetection:
        """Return a detection at `box`. An ambiguous roll lowers its confidence."""
        landmarks = np.array([(z.real, z.imag) for z in self.landmarks])
        scale = MAX_AMBIGUOUS_CONFIDENCE if self.is_roll_ambiguous else 1
        return FaceDetection(box, landmarks, self.score * scale)

    def _get_vertical_axis(self) -> complex:
        left_eye, right_eye, _, left_corner, right_corner = self.landmarks
        return (left_corner + right_corner - left_eye - right_eye) / 2


def apply_nms(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Return the best candidate of each face, by descending score."""
    retained: list[Candidate] = []  # by the x of the center, for a binary search
    positions: list[float] = []
    max_width = 0.0
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        x, radius = candidate.center.real, (candidate.width + max_width) / 2
        neighbors = retained[bisect(positions, x - radius) : bisect(positions, x + radius)]
        if not any(map(candidate.is_duplicate, neighbors)):
            retained.insert(index := bisect(positions, x), candidate)
            positions.insert(index, x)
            max_width = max(max_width, candidate.width)
    return sorted(retained, key=lambda candidate: -candidate.score)


def find_majority_turns(rolls: Iterable[float]) -> int:
    """Return the most frequent quarter turn among `rolls`, from 0 to 3. Upright wins a tie."""
    votes = Counter(map(count_quarter_turns, rolls))
    return max(range(4), key=votes.__getitem__)
