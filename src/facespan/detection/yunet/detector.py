"""The YuNet detector: the search of a whole image, of a region and of a cropped face."""

import math
from collections.abc import Iterable

import numpy as np

from facespan.alignment import REFERENCE_LANDMARKS
from facespan.array_types import RGBImage
from facespan.detection.rotation import QUARTER_TURN
from facespan.detection.yunet.candidates import (
    CANDIDATE_SCORE,
    CONFIDENT_SCORE,
    DETECTION_SCORE,
    HINT_SCORE,
    ROTATED_DETECTION_SCORE,
    Candidate,
    apply_nms,
    find_majority_turns,
)
from facespan.detection.yunet.exhaustive import scan_exhaustively
from facespan.detection.yunet.pyramid import ImagePyramid
from facespan.detection.yunet.roll import MAX_HINT_COUNT, RollSearch
from facespan.detection.yunet.scanner import CANDIDATES_ONLY, FacePrior, Scanner, Threshold
from facespan.inference.model_files import ResolvedModel
from facespan.inference.session import Network
from facespan.records import Box, FaceDetection

_UPRIGHT_HINTS = Threshold(HINT_SCORE, MAX_HINT_COUNT)
_ROTATED_HINTS = Threshold(0.04, MAX_HINT_COUNT)  # a rotated level may be too small for more
_SMALL_FACE_HINTS = Threshold(0.03, 5)
_MAX_TILED_FACE_SIZE = 24  # in the largest level; a smaller response starts a finer search
_RELIABLE_INPUT_SIZES = 48, 128  # at which refinement does not improve confident landmarks
_MIN_PROPOSAL_RATIO = 0.7  # the lowest expected ratio of the proposed size to the refined size
_MIN_CROPPED_SCORE = 0.6  # in an image that is known to be a face


class YuNetDetector:
    """A `Detector` with the YuNet (2023mar) network. Another `model` raises `EngineError`."""

    def __init__(self, model: ResolvedModel, provider: str) -> None:
        def optimize_graph() -> bytes:
            from facespan.inference.optimization.yunet_graph import optimize_yunet_graph

            return optimize_yunet_graph(model.path)

        self._scanner = Scanner(Network(model, "yunet", optimize_graph, provider))

    def detect_faces(
        self,
        image: RGBImage,
        region: Box | None = None,
        roll: float | None = None,
        *,
        min_face_size: float = 0,
        reduction: int = 1,
    ) -> list[FaceDetection]:
        """Implement `Detector.detect_faces`. Without `roll`, every roll is searched."""
        image = np.ascontiguousarray(image)
        if region is None:
            faces = self._search_image(ImagePyramid.from_image(image, min_face_size, reduction))
        else:
            face = self._search_region(image, region, roll)
            faces = [face] if face else []
        return _clip_to_image(faces, image)

    def detect_all_faces(self, image: RGBImage) -> list[FaceDetection]:
        """Detect everything that may be a face, at any roll, accepting false positives."""
        image = np.ascontiguousarray(image)
        return _clip_to_image(scan_exhaustively(self._scanner, image), image)

    def estimate_landmarks(self, image: RGBImage) -> FaceDetection:
        """Estimate the landmarks of an image that is already cropped to a face."""
        height, width = image.shape[:2]
        box, prior = Box(0, 0, width, height), _get_full_image_prior(image, 0)
        attempts = [first := self._scanner.refine_face(image, prior)]
        if not first or first.score < CONFIDENT_SCORE:  # the face may be underexposed
            attempts.append(self._scanner.refine_face(_apply_gamma_correction(image), prior))
        best = max(filter(None, attempts), key=lambda face: face.score, default=None)
        rolls = RollSearch(self._scanner, image)
        if best and best.score > _MIN_CROPPED_SCORE:
            return rolls.verify_face(rolls.correct_tilt(best)).to_detection(box)
        if rotated := rolls.find_rotated_face(prior):
            return rotated.to_detection(box)
        offsets = (REFERENCE_LANDMARKS - REFERENCE_LANDMARKS[2]) * math.sqrt(width * height) / 80
        return FaceDetection(box, offsets + np.array([width, height]) / 2, 0.0)

    def _search_image(self, pyramid: ImagePyramid) -> list[Candidate]:
        """Search the upright pyramid, and a rotated one if most faces are rotated."""
        faces = self._search_pyramid(pyramid, 0)
        if not _select_oriented(faces):
            # A sideways face gives the weakest hints. One quarter turn makes it upright or upside
            # down, and both respond well.
            level = pyramid.build_sideways_level()
            hints = self._scanner.scan_level(level, pyramid.compute_step(level), 1, _ROTATED_HINTS)
            rolls = RollSearch(self._scanner, pyramid.image)
            faces = apply_nms(faces + rolls.find_hinted_faces(apply_nms(hints), faces))
        oriented = _select_oriented(faces)
        if quarter_turns := find_majority_turns(face.roll for face in oriented):
            return apply_nms(self._search_pyramid(pyramid, quarter_turns) + oriented)
        return faces

    def _search_pyramid(self, pyramid: ImagePyramid, quarter_turns: int) -> list[Candidate]:
        """Detect the faces at a roll of `quarter_turns`, and the others that leave a hint."""
        image, roll = pyramid.image, quarter_turns * QUARTER_TURN
        proposals = self._propose_candidates(pyramid, quarter_turns)
        candidates = [each for each in proposals if each.score > CANDIDATE_SCORE]
        priors = [FacePrior(c.center, c.size, roll) for c in candidates if not _is_reliable(c)]
        if not candidates:  # the pyramid can miss a tightly cropped profile
            priors = [_get_full_image_prior(image, roll)]
        refined = [*self._scanner.refine_faces(image, priors), *filter(_is_reliable, candidates)]
        accepted = apply_nms(face for face in refined if face.score >= DETECTION_SCORE)
        rolls = RollSearch(self._scanner, image)
        faces = rolls.verify_faces([rolls.correct_tilt(face) for face in accepted])
        return faces + rolls.find_hinted_faces(proposals, faces)

    def _search_region(self, image: RGBImage, region: Box, roll: float | None) -> Candidate | None:
        center = complex(region.x + region.width / 2, region.y + region.height / 2)
        # Multiples of 45 degrees keep the window of a slightly tilted face aligned with the image.
        window_roll = 0 if roll is None else roll - math.remainder(roll, QUARTER_TURN / 2)
        prior = FacePrior(center, max(region.width, region.height, 1), window_roll)
        face, rolls = self._scanner.refine_face(image, prior), RollSearch(self._scanner, image)
        if face and face.score >= DETECTION_SCORE:
            face = rolls.correct_tilt(face)
            return rolls.verify_face(face) if roll is None else face
        return rolls.find_rotated_face(prior) if roll is None else None

    def _propose_candidates(self, pyramid: ImagePyramid, quarter_turns: int) -> list[Candidate]:
        """Propose candidates and hints from every level, and from tiles around small responses."""
        min_size, levels, proposals = _MIN_PROPOSAL_RATIO * pyramid.min_size, pyramid.levels, []
        if pyramid.has_fine_scale:
            proposals = self._scan_coarse_to_fine(pyramid, quarter_turns, min_size)
            levels = levels[1:]
        threshold = _ROTATED_HINTS if quarter_turns else _UPRIGHT_HINTS
        for level in levels:
            step = pyramid.compute_step(level)
            proposals += self._scanner.scan_level(level, step, quarter_turns, threshold)
        return apply_nms(proposal for proposal in proposals if proposal.size >= min_size)

    def _scan_coarse_to_fine(
        self, pyramid: ImagePyramid, quarter_turns: int, min_size: float
    ) -> list[Candidate]:
        level, scan_level = pyramid.levels[0], self._scanner.scan_level
        responses = scan_level(level, pyramid.compute_step(level), quarter_turns, _SMALL_FACE_HINTS)
        max_size = _MAX_TILED_FACE_SIZE * pyramid.compute_step(level)
        tiles = pyramid.build_tiles(r.center for r in responses if min_size <= r.size < max_size)
        return [response for response in responses if response.score > HINT_SCORE] + [
            candidate
            for tile, step, corner in tiles
            for candidate in scan_level(tile, step, quarter_turns, CANDIDATES_ONLY, corner)
            if candidate.size < max_size  # the edge of a tile may cut a larger face
        ]


def _is_reliable(candidate: Candidate) -> bool:
    min_size, max_size = _RELIABLE_INPUT_SIZES
    return candidate.is_confident and min_size <= candidate.input_size <= max_size


def _select_oriented(faces: Iterable[Candidate]) -> list[Candidate]:
    """Return the faces whose roll is evidence for that of the image."""
    return [f for f in faces if f.score >= ROTATED_DETECTION_SCORE and not f.is_roll_ambiguous]


def _clip_to_image(faces: Iterable[Candidate], image: RGBImage) -> list[FaceDetection]:
    detections = []
    for face in faces:
        x, y = face.center.real, face.center.imag
        left, top = max(round(x - face.width / 2), 0), max(round(y - face.height / 2), 0)
        right = min(round(x + face.width / 2), image.shape[1])
        bottom = min(round(y + face.height / 2), image.shape[0])
        if left < right and top < bottom:
            detections.append(face.to_detection(Box(left, top, right - left, bottom - top)))
    return detections


def _get_full_image_prior(image: RGBImage, roll: float) -> FacePrior:
    height, width = image.shape[:2]
    return FacePrior(complex(width, height) / 2, 0.9 * max(width, height), roll)


def _apply_gamma_correction(image: RGBImage) -> RGBImage:
    lookup_table = np.minimum(np.arange(256) / max(int(image.max()), 1), 1) ** 0.4
    return (255 * lookup_table).astype(np.uint8)[image]
