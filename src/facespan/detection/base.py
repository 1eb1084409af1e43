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
