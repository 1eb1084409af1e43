"""The options of an identification run. `Gallery.stream` documents them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from threading import Event
from typing import TypedDict

from facespan.engines.settings import PathLike
from facespan.errors import UsageError
from facespan.extraction.extractor import ProgressCallback
from facespan.media.pixels import ChannelOrder
from facespan.media.sources.exclusion import Globs
from facespan.records import SourceStatus

DEFAULT_KEEP_DAYS, _MAX_KEEP_DAYS = 7, 36_500


@dataclass(frozen=True, kw_only=True)
class IdentifyOptions:
    """The options, under their public names and with their defaults."""

    cropped: bool = False
    stranger_rate: float = 0.01
    person: str | Iterable[str] | None = None
    keep: bool | timedelta = False
    annotate: PathLike | None = None
    snapshots: PathLike | None = None
    ray: str | None = None
    progress: ProgressCallback | None = None
    stop: Event | None = None
    exclude: Globs = ()
    channel_order: ChannelOrder = "rgb"
    top_k: int | None = None
    prefetch: bool = True
    first_cluster: int = 1
    min_face_size: int = 0
    wait: bool = False
    keep_days: float = DEFAULT_KEEP_DAYS
    on_status: Callable[[SourceStatus], object] | None = None

    def __post_init__(self) -> None:
        if self.min_face_size and self.keep:  # the collection would lack the omitted faces
            raise UsageError("min_face_size cannot be combined with keep")
        if not 0 < self.keep_days <= _MAX_KEEP_DAYS:
            raise UsageError(f"keep_days must be in (0, {_MAX_KEEP_DAYS}], got {self.keep_days}")


class SetKeywords(TypedDict, total=False):
    """The options that also apply to `Gallery.identify_set`."""

    cropped: bool
    stranger_rate: float
    progress: ProgressCallback | None
    exclude: Globs
    channel_order: ChannelOrder
    top_k: int | None


class IdentifyKeywords(SetKeywords, total=False):
    """The fields of `IdentifyOptions`, by which type checkers validate keyword arguments."""

    person: str | Iterable[str] | None
    keep: bool | timedelta
    annotate: PathLike | None
    snapshots: PathLike | None
    ray: str | None
    stop: Event | None
    prefetch: bool
    first_cluster: int
    min_face_size: int
    wait: bool
    keep_days: float
    on_status: Callable[[SourceStatus], object] | None
