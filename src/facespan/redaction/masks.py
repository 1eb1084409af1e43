"""The masks of each frame: detections, held backward and forward within their shot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from facespan.records import Box
from facespan.redaction.association import Track
from facespan.redaction.scanning import ScannedFace, ScannedFrame
from facespan.tracking.geometry import compute_center_offset, interpolate_box

HOLD_SECONDS = 1.0
"""How long the mask of a confident detection outlasts it, in both directions."""

_WEAK_HOLD_SECONDS = 0.2
_MASK_SCALE, _MASK_PADDING = 1.1, 8  # the padding, in pixels, covers the error of small boxes
_VELOCITY_SPAN = 6  # detections
_MIN_OCCLUSION_IOU = 0.6


@dataclass(slots=True)
class FrameMasks:
    """The regions to draw in one frame.

    `certain` masks, of confident detections, are drawn over everything. `uncertain` ones, held or
    of weak detections, spare the `verified` faces, which this frame shows to be visible people.
    """

    certain: list[Box] = field(default_factory=list)
    uncertain: list[Box] = field(default_factory=list)
    verified: list[Box] = field(default_factory=list)


def plan_masks(
    tracks: Sequence[Track], frames: Sequence[ScannedFrame], shot: range
) -> list[FrameMasks]:
    """Compute the masks of each frame in `shot`, a range of indices into `frames`."""
    masks = {index: FrameMasks() for index in shot}
    for face in (face for track in tracks for face in track if face.state == "verified"):
        masks[face.frame_index].verified.append(face.box)
    for track in tracks:
        hidden = [face for face in track if face.state == "hidden"]
        for face in hidden:
            frame_masks = masks[face.frame_index]
            boxes = frame_masks.certain if face.is_confident else frame_masks.uncertain
            boxes += [_enlarge_box(box) for box in (face.box, face.wrapped_box) if box]
        # A weak box may cover only part of the face, so it does not interrupt a confident hold.
        confident = [face for face in hidden if face.is_confident]
        held = {*_hold_boxes(confident, frames, shot, HOLD_SECONDS)}
        held.update(_hold_boxes(hidden, frames, shot, _WEAK_HOLD_SECONDS))
        for index, box in sorted(held):
            if all(box.overlap(other) < _MIN_OCCLUSION_IOU for other in masks[index].verified):
                masks[index].uncertain.append(_enlarge_box(box))
    return list(masks.values())


def _hold_boxes(
    faces: Sequence[ScannedFace], frames: Sequence[ScannedFrame], shot: range, seconds: float
) -> Iterator[tuple[int, Box]]:
    """Yield the frame index and the predicted boxes of each frame in which `faces` has a gap."""
    for first, second in pairwise(faces):
        start, end = frames[first.frame_index].time, frames[second.frame_index].time
        for index in range(first.frame_index + 1, second.frame_index):
            weight = (frames[index].time - start) / max(end - start, 1e-6)
            yield index, interpolate_box(first.box, second.box, weight)
    for ordered, step, limit in (faces, 1, shot.stop), (faces[::-1], -1, shot.start - 1):
        for position, face in enumerate(ordered):
            stop = ordered[position + 1].frame_index if position + 1 < len(ordered) else limit
            earlier = ordered[max(position - _VELOCITY_SPAN, 0)]
            time = frames[face.frame_index].time
            span = time - frames[earlier.frame_index].time
            dx, dy = compute_center_offset(earlier.box, face.box)
            x, y, width, height = face.box
            for index in range(face.frame_index + step, stop, step):
                elapsed = frames[index].time - time
                if abs(elapsed) > seconds:
                    break
                # The face may have stopped or may have moved on, so both positions are masked.
                ratio = elapsed / span if span else 0
                yield index, face.box
                yield index, Box(round(x + ratio * dx), round(y + ratio * dy), width, height)


def _enlarge_box(box: Box) -> Box:
    x_margin, y_margin = (round((side * (_MASK_SCALE - 1) + _MASK_PADDING) / 2) for side in box[2:])
    return Box(
        box.x - x_margin, box.y - y_margin, box.width + 2 * x_margin, box.height + 2 * y_margin
    )
