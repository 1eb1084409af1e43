"""The quality check of enrollment."""

from facespan.errors import DataError
from facespan.templates import FaceQuality

MIN_FACE_SIZE_PIXELS = 32
MIN_SHARPNESS = 0.5  # below it, a face scores under about 0.6 against its unblurred original


def check_quality(quality: FaceQuality) -> DataError | None:
    """Return the error for a face that is too small or too blurred to enroll, if it is."""
    if quality.size < MIN_FACE_SIZE_PIXELS:
        return DataError(
            f"the face is too small: {quality.size} pixels across,"
            f" and {MIN_FACE_SIZE_PIXELS} are required",
            reason_code="face_too_small",
        )
    if quality.sharpness < MIN_SHARPNESS:
        return DataError("the face is too blurred", reason_code="face_blurred")
    return None
