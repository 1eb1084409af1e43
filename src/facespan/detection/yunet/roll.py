"""The roll of faces: correction of a tilt, and the search at other angles.

YuNet responds to a face at any roll, but predicts nearly upright landmarks, also for an upside-down
face. Only its score, which peaks where the window is aligned with the face, reveals the roll.
"""

import cmath
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from facespan.array_types import RGBImage
from facespan.detection.rotation import QUARTER_TURN
from facespan.detection.yunet.candidates import (
    CANDIDATE_SCORE,
    CERTAIN_ROLL_SCORE,
    CONFIDENT_SCORE,
    ROTATED_DETECTION_SCORE,
    Candidate,
)
from facespan.detection.yunet.scanner import FacePrior, InputScale, Scanner

MAX_HINT_COUNT = 3

_CORRECTION_SCALE = InputScale(160, 180)  # the landmarks of a smaller face stay nearly upright
_MIN_TILT = math.radians(1.5)  # YuNet reports only about a seventh of the true roll
_CORRECTION_TOLERANCE, _MAX_CORRECTION_COUNT = math.radians(7), 4
_PROBE_SCALE = InputScale(64, 48)  # the smallest input that separates the rolls
_PROBE_TOLERANCE = 0.075  # the most that refinement is expected to add to the score of a probe
_MIN_HINT_RESPONSE = 0.62  # most faces exceed it in a window that is 45 degrees off
_MAX_DIAGONAL_SCORE = 0.9  # of a face that is 135 degrees from the roll of its window
_MIN_SCORE_MARGIN = 0.02  # by which another roll must exceed the expected one
# A background face has the roll of the scene. Both are relative to the largest certain face.
_MIN_VERIFIED_SIZE, _MIN_HINT_EVIDENCE = 0.6, 0.15
_MIN_CONSENSUS_COUNT = 3  # the verified faces that establish the roll of an image


@dataclass(frozen=True)
class RollSearch:
    """Finds the roll of the faces of one image."""

    scanner: Scanner
    image: RGBImage

    def correct_tilt(self, face: Candidate) -> Candidate:
        """Correct the landmarks of a face within about 45 degrees of its `input_roll`."""
        roll, eye_slope = face.input_roll, cmath.phase(face.landmarks[1] - face.landmarks[0])
        if _compute_angle_distance(eye_slope, roll) <= _MIN_TILT:
            return face
        for _ in range(_MAX_CORRECTION_COUNT):
            prior = FacePrior(face.center, face.size, roll)
            [rotated] = self.scanner.detect_in_windows(self.image, [prior], _CORRECTION_SCALE)
            if not rotated:
                break
            face = replace(face, landmarks=rotated.landmarks)
            if _compute_angle_distance(rotated.roll, roll) < _CORRECTION_TOLERANCE:
                break
            roll = rotated.roll
        return face

    def verify_faces(self, faces: Sequence[Candidate]) -> list[Candidate]:
        """Apply `verify_face` to each face, except to small ones beside certain ones."""
        min_size = _MIN_VERIFIED_SIZE * _find_largest_certain_size(faces)
        verified, confirmed_count = list(faces), 0
        for index, face in sorted(enumerate(faces), key=lambda item: -item[1].size):
            has_consensus = confirmed_count >= _MIN_CONSENSUS_COUNT
            if face.size < min_size or (has_consensus and face.size < _PROBE_SCALE.face_size):
                break
            verified[index] = self.verify_face(face)
            distance = _compute_angle_distance(verified[index].roll, face.roll)
            confirmed_count += distance < QUARTER_TURN / 2
        return verified

    def verify_face(self, face: Candidate) -> Candidate:
        """Return `face` at a clearly better roll, or mark it if another one scores as high."""
        if face.score >= CERTAIN_ROLL_SCORE:
            return face
        # A face that scores high at a wrong roll is upside down, so a quarter turn responds
        # strongly. A diagonal face may respond to none, which is worth more passes if it is large.
        may_be_diagonal = face.score < _MAX_DIAGONAL_SCORE and face.size >= _PROBE_SCALE.face_size
        prior = FacePrior(face.center, face.size, face.input_roll)
        min_response = 0 if may_be_diagonal else 2 * face.score - 1
        if not (competitor := self.find_rotated_face(prior, face.score, min_response)):
            return face
        if competitor.score >= max(face.score + _MIN_SCORE_MARGIN, ROTATED_DETECTION_SCORE):
            return competitor
        distance = _compute_angle_distance(competitor.roll, face.roll)
        return replace(face, is_roll_ambiguous=distance > 0.75 * QUARTER_TURN)

    def find_hinted_faces(
        self, hints: Sequence[Candidate], faces: Sequence[Candidate]
    ) -> list[Candidate]:
        """Search for rotated faces at the largest and strongest `hints` outside `faces`."""
        known, failure_count = list(faces), 0
        min_evidence = _MIN_HINT_EVIDENCE * _find_largest_certain_size(faces)
        for hint in sorted(hints, key=lambda hint: -hint.score * hint.size):
            if failure_count == MAX_HINT_COUNT or hint.score * hint.size < min_evidence:
                break
            if any(map(hint.is_duplicate, known)):
                continue
            min_response = 0 if not faces and hint.score > CANDIDATE_SCORE else _MIN_HINT_RESPONSE
            prior = FacePrior(hint.center, hint.size, 0)
            face = self.find_rotated_face(prior, min_response=min_response)
            if face and not any(map(face.is_duplicate, known)):
                known.append(face)
            else:
                failure_count += 1
        return known[len(faces) :]

    def find_rotated_face(
        self,
        prior: FacePrior,
        min_score: float = ROTATED_DETECTION_SCORE,
        min_response: float = _MIN_HINT_RESPONSE,
    ) -> Candidate | None:
        """Search the other rolls than that of `prior`, if a quarter turn reaches `min_response`."""
        best = self._probe_rolls(prior, (90, 180, 270))
        if (best.score if best else 0) < min_response:
            return None
        if best is None:
            best = self._probe_rolls(prior, (45, 135, 225, 315))
        elif best.score < CONFIDENT_SCORE:
            # A diagonal face can respond most to a window in which it is nearly upside down, and
            # the first response gives a better position than the hint.
            angles = 45, 135, 225, 315, math.degrees(best.input_roll - prior.roll)
            second = self._probe_rolls(FacePrior(best.center, best.size, prior.roll), angles)
            best = second if second and second.score > best.score else best
        if best is None or best.score < min_score - _PROBE_TOLERANCE:
            return None
        prior = FacePrior(best.center, best.size, best.input_roll)
        face = self.scanner.refine_face(self.image, prior)
        return self.correct_tilt(face) if face and face.score >= min_score else None

    def _probe_rolls(self, prior: FacePrior, degrees: Iterable[float]) -> Candidate | None:
        priors = [prior._replace(roll=prior.roll + math.radians(angle)) for angle in degrees]
        probes = self.scanner.detect_in_windows(self.image, priors, _PROBE_SCALE)
        return max(filter(None, probes), key=lambda probe: probe.score, default=None)


def _find_largest_certain_size(faces: Sequence[Candidate]) -> float:
    return max((face.size for face in faces if face.score >= CERTAIN_ROLL_SCORE), default=0)


def _compute_angle_distance(a: float, b: float) -> float:
    return abs(math.remainder(a - b, math.tau))
