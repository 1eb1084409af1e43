"""The search for the roll of one face.

YuNet responds to a face at any roll, but predicts nearly upright landmarks, also for an upside-down
face. Only its score, which peaks where the window is aligned with the face, reveals the roll.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from facespan.array_types import RGBImage
from facespan.detection.rotation import QUARTER_TURN
from facespan.detection.yunet_candidates import CandidateDetection, compute_angle_distance
from facespan.detection.yunet_config import YuNetConfig
from facespan.detection.yunet_scanner import Window, WindowRequest, YuNetScanner

_PROBE_WINDOW = Window(64, 48)
"""The smallest input that separates the rolls. A pass costs a third of a refinement."""

_PROBE_TOLERANCE = 0.075
"""The most that refinement at the exact roll is expected to add to the score of a probe."""

_MAX_DIAGONAL_SCORE = 0.9
"""The highest score expected of a face that is 135 degrees from the roll of its window."""

_MIN_CONSENSUS_COUNT = 3
"""The number of verified or high-scoring faces that establish the roll of an image."""


def find_rotated_face(
    scanner: YuNetScanner,
    image: RGBImage,
    center: complex,
    size: float,
    searched_roll: float,
    min_score: float,
    min_response: float,
) -> CandidateDetection | None:
    """Search for a face at the rolls that a search has not covered.

    Parameters
    ----------
    scanner : YuNetScanner
        Runs the network.
    image : ndarray of shape (height, width, 3)
        RGB image, uint8.
    center : complex
        Approximate center of the face.
    size : float
        Approximate size of the face, in pixels.
    searched_roll : float
        The roll that was already searched, in radians.
    min_score : float
        Minimum score of the result.
    min_response : float
        Score that one of the three other quarter turns must reach for the search to continue.

    Returns
    -------
    CandidateDetection or None
        The face with corrected landmarks, or None if no roll reaches `min_score`.
    """

    def probe_rolls(
        center: complex, size: float, degrees: Iterable[float]
    ) -> CandidateDetection | None:
        rolls = [searched_roll + math.radians(angle) for angle in degrees]
        requests = [WindowRequest(center, size, _PROBE_WINDOW, roll) for roll in rolls]
        probes = scanner.detect_in_windows(image, requests)
        return max(filter(None, probes), key=lambda probe: probe.score, default=None)

    best = probe_rolls(center, size, (90, 180, 270))
    if (best.score if best else 0) < min_response:
        return None
    if best is None:
        best = probe_rolls(center, size, (45, 135, 225, 315))
    elif best.score < scanner.config.confident_threshold:
        # A diagonal face can respond most to a window in which it is nearly upside down, and the
        # first response gives a better position than the hint.
        best_degrees = math.degrees(best.input_roll - searched_roll)
        second = probe_rolls(best.center, best.size, (45, 135, 225, 315, best_degrees))
        best = second if second and second.score > best.score else best
    if best is None or best.score < min_score - _PROBE_TOLERANCE:
        return None
    face = scanner.refine_detection(image, best.center, best.size, best.input_roll)
    return scanner.correct_roll(image, face) if face and face.score >= min_score else None


def compute_reference_size(faces: Sequence[CandidateDetection], config: YuNetConfig) -> float:
    """Return the size of the largest of `faces` that fixes the image's roll by `config`, or 0."""
    return max((f.size for f in faces if f.score >= config.certain_roll_threshold), default=0)


def verify_rolls(
    scanner: YuNetScanner, image: RGBImage, faces: Sequence[CandidateDetection]
) -> list[CandidateDetection]:
    """Apply `verify_roll` to the faces of one image, except to small faces beside certain ones.

    Parameters
    ----------
    scanner : YuNetScanner
        Runs the network.
    image : ndarray of shape (height, width, 3)
        RGB image, uint8.
    faces : sequence of CandidateDetection
        The faces, as detected at the expected roll, with corrected landmarks.

    Returns
    -------
    list of CandidateDetection
        One face for each of `faces`.
    """
    config = scanner.config
    reference_size = compute_reference_size(faces, config)
    min_size = config.min_rotated_ratio * reference_size  # a background face has the scene's roll
    verified, confirmed_count = list(faces), 0
    for index, face in sorted(enumerate(faces), key=lambda item: -item[1].size):
        follows_consensus = (
            confirmed_count >= _MIN_CONSENSUS_COUNT and face.size < _PROBE_WINDOW.face_size
        )
        if face.size < min_size or follows_consensus:
            break
        verified[index] = verify_roll(scanner, image, face)
        confirmed_count += (
            compute_angle_distance(verified[index].roll, face.roll) < QUARTER_TURN / 2
        )
    return verified


def verify_roll(
    scanner: YuNetScanner, image: RGBImage, face: CandidateDetection
) -> CandidateDetection:
    """Test a detected face at the other rolls, unless its score is high.

    Parameters
    ----------
    scanner : YuNetScanner
        Runs the network.
    image : ndarray of shape (height, width, 3)
        RGB image, uint8.
    face : CandidateDetection
        The face, as detected at the expected roll, with corrected landmarks.

    Returns
    -------
    CandidateDetection
        The face at a clearly better roll if there is one. Otherwise the face at the expected roll,
        marked as ambiguous if another roll scores as high.
    """
    config = scanner.config
    if face.score >= config.certain_roll_threshold:
        return face
    # A face that scores high at a wrong roll is upside down, so a quarter turn responds strongly.
    # A diagonal face may respond to none, which is worth more passes if it is large.
    is_thorough = face.score < _MAX_DIAGONAL_SCORE and face.size >= _PROBE_WINDOW.face_size
    min_response = 0 if is_thorough else 2 * face.score - 1
    competitor = find_rotated_face(
        scanner, image, face.center, face.size, face.input_roll, face.score, min_response
    )
    if competitor is None:
        return face
    distance = compute_angle_distance(competitor.roll, face.roll)
    winning_score = max(face.score + config.min_roll_margin, config.rotated_threshold)
    if competitor.score >= winning_score:
        return competitor
    return replace(face, is_roll_ambiguous=distance > 0.75 * QUARTER_TURN)
