"""Analysis of stored crops, for a new engine or for a missing quality."""

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.engines import Engine
from facespan.media.image.decoding import read_image
from facespan.records import Box, FaceDetection
from facespan.templates import FaceCrop, FaceObservation

_MIN_BOX_IOU = 0.3


def analyze_crop(engine: Engine, crop: FaceCrop, cropped: bool) -> FaceObservation | None:
    """Detect, embed and assess the face of a stored crop; None if none is detected at its box."""
    image = read_image(crop.jpeg)
    # The margin can contain another face, so a detection must overlap the stored box.
    face = (
        (engine.detector.estimate_landmarks(image) if cropped else None)
        or _find_overlapping_face(crop.box, engine.detect_faces(image))
        or _find_overlapping_face(crop.box, engine.detect_faces(image, crop.box))
    )
    return FaceAnalyzer(engine).embed_faces([(image, face)])[0] if face else None


def _find_overlapping_face(box: Box, faces: list[FaceDetection]) -> FaceDetection | None:
    return max(
        (face for face in faces if face.box.overlap(box) > _MIN_BOX_IOU),
        key=lambda face: face.box.overlap(box),
        default=None,
    )
