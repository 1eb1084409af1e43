"""The quality check of enrollment."""

from facespan.errors import DataError
from facespan.templates import FaceQuality

MIN_FACE_SIZE_PIXELS = 32
MIN_SHARPNESS = 0.5  # below it, a face scores under about 0.6 against its unblurred original


def check_quality(quality: FaceQuality) -> DataError | None:
    """Check that a face is large and sharp enough to enroll.

    Parameters
    ----------
    quality : FaceQuality
        The measurements of the face.

    Returns
    -------
    DataError or None
        An error with the reason code `face_too_small` or `face_blurred`; None if the face passes.
    """
    if quality.size < MIN_FACE_SIZE_PIXELS:
        return DataError(
            f"the face is too small: {quality.size} pixels across,"
            f" and {MIN_FACE_SIZE_PIXELS} are required",
            reason_code="face_too_small",
        )
    if quality.sharpness < MIN_SHARPNESS:
        return DataError("the face is too blurred", reason_code="face_blurred")
    return None
