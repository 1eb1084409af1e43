"""Masks: the one representation between finding faces and rendering a copy."""

from bisect import bisect_left
from itertools import pairwise
from math import ceil, floor
from operator import attrgetter
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from facespan.records import Box
from facespan.tracking.geometry import enclose_boxes, interpolate_box

ROUNDING_SECONDS = 0.001  # a rounded time this far before a frame still means that frame
_MAX_COORDINATE = 10**7


def _parse_box(value: object) -> Box:
    """Convert four numbers to the whole pixels that they touch."""
    if not (
        isinstance(value, list | tuple)
        and len(value) == len(Box._fields)
        and all(type(each) in (int, float) and abs(each) < _MAX_COORDINATE for each in value)
        and min(value[2:]) >= 1
    ):
        raise ValueError("must be [x, y, width, height] in pixels, with a size of at least 1")
    x, y, width, height = value
    return Box(floor(x), floor(y), ceil(x + width) - floor(x), ceil(y + height) - floor(y))


class StrictModel(BaseModel):
    """An immutable object of a mask file, which refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Keyframe(StrictModel):
    """The box of a mask, in upright pixels, at `time` seconds. An image needs no `time`."""

    time: Annotated[float, Field(ge=0, strict=True)] | None = None
    box: Annotated[Box, BeforeValidator(_parse_box)]


class Mask(StrictModel):
    """A region that is filled if `hidden`. A mask that is not hidden has no effect on any pixel.

    `id` and `name` only describe it. `page`, from 1, is required in a multi-page image.
    """

    id: Annotated[int, Field(strict=True)] | None = None
    name: str | None = None
    hidden: StrictBool = True
    page: Annotated[int, Field(ge=1, strict=True)] | None = None
    keyframes: tuple[Keyframe, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        times = [each.time for each in self.keyframes if each.time is not None]
        for earlier, later in pairwise(times):
            if later < earlier:
                raise ValueError(f"has the keyframe at {later:g} s after the one at {earlier:g} s")
        return self

    def get_box(self, start: float, end: float) -> Box | None:
        """Return the box in the video frame from `start` to `end` seconds, if the mask has one."""
        first, stop = (
            bisect_left(self.keyframes, time, key=attrgetter("time"))
            for time in (start - ROUNDING_SECONDS, get_frame_limit(start, end))
        )
        if first < stop:  # a long frame can have several keyframes
            return enclose_boxes([each.box for each in self.keyframes[first:stop]])
        if not 0 < first < len(self.keyframes):
            return None
        before, after = self.keyframes[first - 1 : first + 1]
        assert before.time is not None and after.time is not None
        fraction = (start - before.time) / (after.time - before.time)
        return interpolate_box(before.box, after.box, fraction)


class FileMasks(StrictModel):
    """The masks of one image or video. `sha256` identifies its content; without it, `file` does."""

    file: str = Field(min_length=1)
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    masks: tuple[Mask, ...]


def get_frame_limit(start: float, end: float) -> float:
    """Return the time below which a keyframe belongs to the frame from `start` to `end`."""
    return max(end - ROUNDING_SECONDS, start + 1e-6)


def create_keyframe(start: float, end: float, box: Box) -> Keyframe:
    """Create the keyframe of the video frame from `start` to `end` seconds."""
    return Keyframe(time=round(start, 3 if end - start > 2 * ROUNDING_SECONDS else 6), box=box)
