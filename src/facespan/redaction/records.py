"""The results of redaction."""

from dataclasses import dataclass
from pathlib import Path

from facespan.records import Box

_REASONS = {
    "no_face": "no face was detected",
    "uncertain_face": "this may be a face; check that it is masked if it is one",
    "face_lost": "a hidden face was not detected for a while; check that it stays masked",
    "faces_overlap": "a visible face overlaps a hidden one",
    "unverified_face": "a face stays visible although its identity is not certain",
    "label_conflict": "a face is hidden because it does not resemble the person of its label",
    "uncertain_identity": "a face is hidden because its identity is uncertain",
    "streams_dropped": "a copy has one video stream and one audio stream; others were dropped",
    "audio_lost": "some or all of the audio cannot be decoded, and is silent in the copy",
    "weak_detector": "this engine misses profiles and small faces; check everything",
}


@dataclass(frozen=True)
class ReviewItem:
    """A part of a redacted file that a person should check.

    Attributes
    ----------
    reason_code : str
        `no_face`, `uncertain_face`, `face_lost`, `faces_overlap`, `unverified_face`,
        `label_conflict`, `uncertain_identity`, `streams_dropped`, `audio_lost` or `weak_detector`.
    start, end : float or None
        The time span in seconds; None for an image or a whole video.
    page : int or None
        The page of a multi-page image, counted from 1.
    boxes : tuple of Box
        The faces concerned.
    """

    reason_code: str
    start: float | None = None
    end: float | None = None
    page: int | None = None
    boxes: tuple[Box, ...] = ()

    @property
    def reason(self) -> str:
        """A human-readable form of `reason_code`."""
        return _REASONS[self.reason_code]


@dataclass(frozen=True)
class RedactionResult:
    """The outcome of redacting one input.

    Attributes
    ----------
    file : str or None
        The path of the input; None for an in-memory input.
    output : Path or None
        The redacted copy; None if `error` is set.
    hidden_count, visible_count : int
        The number of confidently detected faces, or tracks in a video, that are masked throughout,
        and of the others.
    review_items : tuple of ReviewItem
        What a person should check, the most important first.
    error : str or None
        Why no copy was written.
    """

    file: str | None
    output: Path | None = None
    hidden_count: int = 0
    visible_count: int = 0
    review_items: tuple[ReviewItem, ...] = ()
    error: str | None = None
