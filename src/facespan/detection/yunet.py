"""Coarse-to-fine face detection with YuNet.

A search over a downscaled image pyramid proposes candidates. In a large image, a finer scale is
searched only around small responses. Uncertain candidates are refined in a window at the scale that
suits YuNet. The landmarks of tilted faces are then corrected in an enlarged, rotated window.

A rotated face leaves a weak response in the upright search, so other rolls are tested only in small
windows around such hints and around uncertain faces. The whole pyramid is searched again only if
most of the faces are rotated.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from facespan.alignment import REFERENCE_LANDMARKS
from facespan.array_types import RGBImage
from facespan.detection.rotation import QUARTER_TURN, count_quarter_turns
from facespan.detection.yunet_candidates import CandidateDetection, apply_nms
from facespan.detection.yunet_config import YuNetConfig
from facespan.detection.yunet_exhaustive import scan_exhaustively
from facespan.detection.yunet_pyramid import ImagePyramid
from facespan.detection.yunet_roll import (
    compute_reference_size,
    find_rotated_face,
    verify_roll,
    verify_rolls,
)
from facespan.detection.yunet_scanner import YuNetScanner
from facespan.inference.model_files import ResolvedModel
from facespan.inference.session import Network
from facespan.records import Box, FaceDetection

_MIN_HINT_RESPONSE = 0.62  # most faces exceed it in a window that is 45 degrees off
_MIN_PROPOSAL_RATIO = 0.7  # the lowest expected ratio of the proposed size to the refined size


class YuNetDetector:
    """Detects faces and five landmarks with the YuNet network.

    Parameters
    ----------
    model : ResolvedModel
        The YuNet (2023mar) model.
    provider : str
        Full name of the execution provider.
    config : YuNetConfig, optional
        Detection parameters.

    Raises
    ------
    EngineError
        If the model is not YuNet.
    """

    def __init__(self, model: ResolvedModel, provider: str, config: YuNetConfig | None = None):
        def optimize_graph() -> bytes:
            from facespan.inference.optimization.yunet_graph import optimize_yunet_graph

            return optimize_yunet_graph(model.path)

        self.config = config or YuNetConfig()
        network = Network(model, "yunet", optimize_graph, provider)
        self._scanner = YuNetScanner(network, self.config)
        sensitive_config = replace(
            self.config,
            hint_threshold=self.config.small_hint_threshold,
            max_hints=self.config.max_small_hints,
        )
        self._sensitive_scanner = replace(self._scanner, config=sensitive_config)

    def detect_faces(
        self,
        image: RGBImage,
        region: Box | None = None,
        roll: float | None = None,
        *,
        min_face_size: float = 0,
        reduction: int = 1,
    ) -> list[FaceDetection]:
        """Detect the faces in an image.

        Parameters
        ----------
        image : ndarray of shape (height, width, 3)
            RGB image, uint8.
        region : Box, optional
            Box of a face in a recent video frame. Restricts the search to faces near that box and
            of a similar size, which is much faster.
        roll : float, optional
            Roll of the face in `region`, in radians. By default every roll is searched.
        min_face_size : float, default 0
            Size of the smallest face that the caller needs, in pixels of the original image. The
            result may still hold smaller faces. With 0, the detector chooses the scales.
        reduction : int, default 1
            Factor by which `image` is smaller than the original image.

        Returns
        -------
        list of FaceDetection
            One detection per face, in image coordinates.
        """
        image = np.ascontiguousarray(image)
        if region is None:
            candidates = self._search_image(
                ImagePyramid.from_image(image, self.config, min_face_size, reduction)
            )
        else:
            center = complex(region.x + region.width / 2, region.y + region.height / 2)
            size = max(region.width, region.height, 1)
            candidates = self._search_region(image, center, size, roll)
        faces = [candidate.to_detection(candidate.clip_to_image(image)) for candidate in candidates]
        return [face for face in faces if min(face.box[2:]) > 0]

    def detect_all_faces(self, image: RGBImage) -> list[FaceDetection]:
        """Detect everything that may be a face, at any roll, accepting false positives.

        Parameters
        ----------
        image : ndarray of shape (height, width, 3)
            RGB image, uint8.

        Returns
        -------
        list of FaceDetection
            The detections. Their landmarks may be too coarse for recognition.
        """
        image = np.ascontiguousarray(image)
        candidates = scan_exhaustively(self._scanner, image)
        faces = [candidate.to_detection(candidate.clip_to_image(image)) for candidate in candidates]
        return [face for face in faces if min(face.box[2:]) > 0]

    def estimate_landmarks(self, image: RGBImage) -> FaceDetection:
        """Estimate the landmarks of an image that is already cropped to a face.

        Parameters
        ----------
        image : ndarray of shape (height, width, 3)
            RGB image, uint8.

        Returns
        -------
        FaceDetection
            A detection whose box is the whole image. Its confidence is 0 if the landmarks are
            default positions.
        """
        height, width = image.shape[:2]
        image_box, (center, size) = Box(0, 0, width, height), _get_full_image_prior(image)
        refined = [self._scanner.refine_detection(image, center, size, 0)]
        if not refined[0] or refined[0].score < self.config.confident_threshold:
            brightened = _apply_gamma_correction(image)  # the face may be underexposed
            refined.append(self._scanner.refine_detection(brightened, center, size, 0))
        best = max(filter(None, refined), key=lambda candidate: candidate.score, default=None)
        if best and best.score > self.config.cropped_threshold:
            face = verify_roll(self._scanner, image, self._scanner.correct_roll(image, best))
            return face.to_detection(image_box)
        if rotated := self._find_rotated_face(image, center, size):
            return rotated.to_detection(image_box)
        scale = math.sqrt(width * height) / 80
        return FaceDetection(
            image_box,
            (REFERENCE_LANDMARKS - REFERENCE_LANDMARKS[2]) * scale + (width / 2, height / 2),
            0.0,
        )

    def _search_image(self, pyramid: ImagePyramid) -> list[CandidateDetection]:
        """Search the upright pyramid, and a rotated one if there is evidence for it."""
        faces = self._search_pyramid(pyramid, 0)
        if not self._select_confident(faces):
            # A sideways face gives the weakest hints. One quarter turn makes it upright or upside
            # down, and both respond well.
            level = pyramid.build_sideways_level()
            proposals = self._scanner.scan_level(level, pyramid.compute_step(level), 1)
            rotated = self._test_hints(pyramid.image, self._apply_nms(proposals), faces)
            faces = self._apply_nms(faces + rotated)
        confident = self._select_confident(faces)
        votes = Counter(count_quarter_turns(face.roll) for face in confident)
        if quarter_turns := max(range(4), key=lambda turns: votes[turns]):
            return self._apply_nms(self._search_pyramid(pyramid, quarter_turns) + confident)
        return faces

    def _search_pyramid(
        self, pyramid: ImagePyramid, quarter_turns: int
    ) -> list[CandidateDetection]:
        """Detect the faces at a roll of `quarter_turns`, and the others that leave a hint."""
        image, roll = pyramid.image, quarter_turns * QUARTER_TURN
        proposals = self._propose_candidates(pyramid, quarter_turns)
        candidates = [c for c in proposals if c.score > self.config.candidate_threshold]
        priors = [(c.center, c.size) for c in candidates if c.needs_refinement(self.config)]
        refined = self._scanner.refine_detections(image, priors, roll)
        refined += [c for c in candidates if not c.needs_refinement(self.config)]
        if not refined:  # the pyramid search can miss a tightly cropped profile
            refined = [self._scanner.refine_detection(image, *_get_full_image_prior(image), roll)]
        accepted = [c for c in refined if c and c.score >= self.config.detection_threshold]
        faces = [self._scanner.correct_roll(image, face) for face in self._apply_nms(accepted)]
        faces = verify_rolls(self._scanner, image, faces)
        return faces + self._test_hints(image, proposals, faces)

    def _search_region(
        self, image: RGBImage, center: complex, size: float, roll: float | None
    ) -> list[CandidateDetection]:
        """Detect one face near `center`, at any roll if `roll` is None."""
        # Multiples of 45 degrees keep the window of a slightly tilted face aligned with the image.
        window_roll = (roll or 0) - math.remainder(roll or 0, QUARTER_TURN / 2)
        face = self._scanner.refine_detection(image, center, size, window_roll)
        if face and face.score >= self.config.detection_threshold:
            face = self._scanner.correct_roll(image, face)
            return [verify_roll(self._scanner, image, face) if roll is None else face]
        rotated = self._find_rotated_face(image, center, size) if roll is None else None
        return [rotated] if rotated else []

    def _propose_candidates(
        self, pyramid: ImagePyramid, quarter_turns: int
    ) -> list[CandidateDetection]:
        """Propose candidates and hints from every scale, in image coordinates."""
        largest, *smaller = pyramid.levels
        if pyramid.has_fine_scale:
            proposals = self._scan_coarse_to_fine(pyramid, quarter_turns)
        else:
            proposals = self._scanner.scan_level(
                largest, pyramid.compute_step(largest), quarter_turns
            )
        for level in smaller:
            proposals += self._scanner.scan_level(level, pyramid.compute_step(level), quarter_turns)
        min_size = _MIN_PROPOSAL_RATIO * pyramid.min_size
        return self._apply_nms([proposal for proposal in proposals if proposal.size >= min_size])

    def _scan_coarse_to_fine(
        self, pyramid: ImagePyramid, quarter_turns: int
    ) -> list[CandidateDetection]:
        """Scan the largest level, and tiles at the fine scale around its small responses."""
        config, step = self.config, pyramid.compute_step(pyramid.levels[0])
        responses = self._sensitive_scanner.scan_level(pyramid.levels[0], step, quarter_turns)
        min_size, max_size = _MIN_PROPOSAL_RATIO * pyramid.min_size, config.small_face_size * step
        tiles = pyramid.build_tiles(r.center for r in responses if min_size <= r.size < max_size)
        return [response for response in responses if response.score > config.hint_threshold] + [
            candidate
            for tile, tile_step, corner in tiles
            for candidate in self._scanner.scan_level(tile, tile_step, quarter_turns, corner)
            # The edge of a tile may cut a larger face.
            if candidate.score > config.candidate_threshold and candidate.size < max_size
        ]

    def _test_hints(
        self,
        image: RGBImage,
        proposals: Sequence[CandidateDetection],
        faces: Sequence[CandidateDetection],
    ) -> list[CandidateDetection]:
        """Search the most promising proposals outside `faces` for rotated faces."""

        def is_new(candidate: CandidateDetection) -> bool:
            threshold = self.config.nms_overlap_threshold
            return not any(candidate.is_duplicate(face, threshold) for face in (*faces, *rotated))

        rotated: list[CandidateDetection] = []
        failure_count = 0
        # Beside a detected face, a smaller hint needs a proportionally higher score.
        reference_size = compute_reference_size(faces, self.config)
        min_evidence = self.config.min_hint_evidence * reference_size
        for hint in sorted(proposals, key=lambda hint: -hint.score * hint.size):
            if failure_count == self.config.max_hints or hint.score * hint.size < min_evidence:
                break
            if not is_new(hint):
                continue
            is_thorough = not faces and hint.score > self.config.candidate_threshold
            face = self._find_rotated_face(image, hint.center, hint.size, is_thorough)
            if face and is_new(face):
                rotated.append(face)
            else:
                failure_count += 1
        return rotated

    def _find_rotated_face(
        self, image: RGBImage, center: complex, size: float, is_thorough: bool = False
    ) -> CandidateDetection | None:
        """Search the rolls other than 0; with `is_thorough`, even if no quarter turn responds."""
        min_score = max(self.config.rotated_threshold, self.config.detection_threshold)
        min_response = 0 if is_thorough else _MIN_HINT_RESPONSE
        return find_rotated_face(self._scanner, image, center, size, 0, min_score, min_response)

    def _select_confident(self, faces: Sequence[CandidateDetection]) -> list[CandidateDetection]:
        threshold = self.config.rotated_threshold
        return [face for face in faces if face.score >= threshold and not face.is_roll_ambiguous]

    def _apply_nms(self, candidates: list[CandidateDetection]) -> list[CandidateDetection]:
        return apply_nms(candidates, self.config.nms_overlap_threshold)


def _get_full_image_prior(image: RGBImage) -> tuple[complex, float]:
    """Return the center and size of a face that fills the image."""
    height, width = image.shape[:2]
    return complex(width, height) / 2, 0.9 * max(width, height)


def _apply_gamma_correction(image: RGBImage) -> RGBImage:
    lookup_table = np.minimum(np.arange(256) / max(int(image.max()), 1), 1) ** 0.4
    return (255 * lookup_table).astype(np.uint8)[image]
