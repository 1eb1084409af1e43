"""The exception hierarchy for failures that a user can cause or correct."""


class FacespanError(Exception):
    """The base class of all facespan errors.

    Parameters
    ----------
    message : str
        A human-readable description of the cause.
    reason_code : str, optional
        Overrides the default reason code of the class.

    Attributes
    ----------
    reason_code : str
        A machine-readable cause. Branch on it rather than on the message.
    """

    reason_code = "error"

    def __init__(self, message: str = "", *, reason_code: str | None = None) -> None:
        super().__init__(message)
        if reason_code is not None:
            self.reason_code = reason_code


class UsageError(FacespanError, ValueError):
    """An argument is invalid, such as an empty name or a rate outside (0, 1)."""

    reason_code = "invalid_argument"


class MediaError(FacespanError):
    """An image, video or stream cannot be read or decoded."""

    reason_code = "unreadable_media"


class LimitError(MediaError):
    """An input exceeds a documented limit."""

    reason_code = "limit_exceeded"


class OutOfMemoryError(MediaError, MemoryError):
    """An input could not be processed in the available memory. It may be intact."""

    reason_code = "out_of_memory"


class EngineError(FacespanError):
    """An engine file or a model file is missing or invalid."""

    reason_code = "engine_error"


class GalleryError(FacespanError):
    """A gallery cannot be opened, read or changed."""

    reason_code = "gallery_error"


class NotFoundError(GalleryError):
    """The requested person, sample, indexed face or cluster does not exist."""

    reason_code = "not_found"


class ConflictError(GalleryError):
    """An operation conflicts with the current contents of the gallery."""

    reason_code = "conflict"


class DataError(FacespanError, ValueError):
    """Input data is malformed or insufficient for the operation."""

    reason_code = "invalid_data"


def create_missing_extra_error(extra: str) -> FacespanError:
    """Return an error with the install command of the optional dependency group `extra`."""
    return FacespanError(
        f'this needs the "{extra}" extra; run pip install ".[{extra}]" in a checkout of facespan,'
        f' pip install "facespan[{extra}] @ git+URL" with its repository URL,'
        f' or pip install "FILE.whl[{extra}]" with its wheel'
    )


def prefix_error(error: FacespanError, input_name: str | None) -> FacespanError:
    """Return `error` with `input_name`, unless it is None, before the message."""
    if input_name is None:
        return error
    prefixed = type(error)(f"{input_name:.1000}: {error}", reason_code=error.reason_code)
    prefixed.__cause__ = error
    return prefixed
