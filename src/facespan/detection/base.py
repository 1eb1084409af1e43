"""The interface of face detectors."""

from typing import Protocol

from facespan.array_types import RGBImage
from facespan.records import Box, FaceDetection

MAX_AMBIGUOUS_CONFIDENCE = 0.5
"""A detected face has at most this confidence if, and only if, its roll is ambiguous."""


class Detector(Protocol):
    """A face detector with five landmarks per face. Implementations are thread-safe."""

    def detect_faces(
        self,
        image: RGBImage,
        region: Box | None = None,
        roll: float | None = None,
        *,
        min_face_size: float = 0,
        reduction: int = 1,
    ) -> list[FaceDetection]:
        """Return one detection per face, in the coordinates of `image`.

        `region`, such as the box of a face in a recent frame, restricts the search to nearby faces
        of a similar size, which is much faster. `roll` is that face's roll in radians, if it is
        known.

        `image` is `reduction` times smaller than the original. `min_face_size`, in pixels of the
        original, selects the scales, and the result may still hold smaller faces. With 0, the
        detector chooses the scales.
        """

    def detect_all_faces(self, image: RGBImage) -> list[FaceDetection]:
        """Detect everything that may be a face, at any roll, accepting false positives.

        The landmarks may be too coarse for recognition.
        """

    def estimate_landmarks(self, image: RGBImage) -> FaceDetection:
        """Estimate the landmarks of an image that is already cropped to a face.

        The box is the whole image. The confidence is 0 if the landmarks are default positions.
        """
