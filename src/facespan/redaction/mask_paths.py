"""The masks of a track: its detections, held, smoothed and reduced to few keyframes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from facespan.array_types import FloatArray
from facespan.records import Box
from facespan.redaction.association import Track
from facespan.redaction.masks import Keyframe, Mask, create_keyframe
from facespan.redaction.scanning import ScannedFrame

HOLD_SECONDS = 0.4
"""How long the mask of a confident detection outlasts it, in both directions."""

_WEAK_HOLD_SECONDS = 0.1
_VELOCITY_SECONDS = 0.25
_MARGIN_FRACTION, _MARGIN_PIXELS = 0.05, 4  # the pixels cover the error of small boxes
_SMOOTHING_SECONDS = 0.15
_MAX_TRIMMED_FRACTION = 0.15  # of a box, that trimming may uncover beside a visible face
_OUTWARD = np.array([-1, -1, 1, 1])  # the direction of the left, top, right and bottom edges


def create_image_mask(track: Track) -> Mask:
    """Create the mask of a face in an image. One on the seam of a panorama has two boxes."""
    [face] = track
    boxes = _add_margins(_convert_to_edges([*filter(None, (face.box, face.wrapped_box))]))
    keyframes = tuple(Keyframe(box=_convert_to_box(edges)) for edges in boxes)
    return Mask(hidden=face.state == "hidden", keyframes=keyframes)


def create_video_masks(
    track: Track, frames: Sequence[ScannedFrame], shot: range, verified: Mapping[int, list[Box]]
) -> Iterator[Mask]:
    """Yield a mask for each run of frames in which a track is hidden, or is visible.

    Where its face was not confidently detected, it avoids the `verified` boxes of each frame index.
    """
    indices, edges = _trace_edges(track, frames, shot)
    times = np.array([frames[index].time for index in indices])
    edges = _smooth_edges(edges, times)
    # The frames between a hidden and a visible detection are hidden.
    flags = [face.state == "hidden" for face in track]
    is_hidden = np.interp(indices, [face.frame_index for face in track], flags) > 0
    confident_indices = {face.frame_index for face in track if face.is_confident}
    for row, index in enumerate(indices):
        if is_hidden[row] and index not in confident_indices:
            for box in verified.get(index, ()):
                edges[row] = _trim_edges(edges[row], _add_margins(_convert_to_edges([box]))[0])
    size = np.tile(frames[shot.start].size, 2)
    edges = edges.clip(0, size)
    is_present = (edges[:, 2:] - edges[:, :2] >= 2).all(axis=1)
    for (present, hidden), run in groupby(
        range(len(indices)), lambda r: (is_present[r], is_hidden[r])
    ):
        if present:
            rows = [*run]
            spans, boxes = (
                [frames[indices[r]].span for r in rows],
                [*map(_convert_to_box, edges[rows])],
            )
            yield Mask(hidden=bool(hidden), keyframes=reduce_to_keyframes(spans, boxes))
    for face in track:
        if face.wrapped_box:
            box = _convert_to_box(_add_margins(_convert_to_edges([face.wrapped_box]))[0])
            keyframe = create_keyframe(*frames[face.frame_index].span, box)
            yield Mask(hidden=face.state == "hidden", keyframes=(keyframe,))


def reduce_to_keyframes(
    spans: Sequence[tuple[float, float]], boxes: Sequence[Box]
) -> tuple[Keyframe, ...]:
    """Return few keyframes for the `boxes` of consecutive frames, which last for `spans`."""
    rows = _select_keyframes(_convert_to_edges(boxes), np.array(spans)[:, 0])
    return tuple(create_keyframe(*spans[row], boxes[row]) for row in rows)


def _trace_edges(
    track: Track, frames: Sequence[ScannedFrame], shot: range
) -> tuple[range, FloatArray]:
    """Return the frames of a track with its holds, and the edges of its box in each."""
    # A weak box may cover only part of the face, so it does not replace a confident one.
    layers = [
        _hold_edges(faces, frames, shot, seconds)
        for faces, seconds in (
            (track, _WEAK_HOLD_SECONDS),
            ([face for face in track if face.is_confident], HOLD_SECONDS),
        )
        if faces
    ]
    indices = range(min(r.start for r, _ in layers), max(r.stop for r, _ in layers))
    outward = np.full((len(indices), 4), -np.inf)
    for layer_indices, edges in layers:
        rows = outward[layer_indices.start - indices.start :][: len(edges)]
        np.maximum(rows, edges * _OUTWARD, out=rows)
    return indices, outward * _OUTWARD


def _hold_edges(
    faces: Track, frames: Sequence[ScannedFrame], shot: range, seconds: float
) -> tuple[range, FloatArray]:
    """Interpolate the edges of `faces`, and extend them by `seconds` within `shot`."""
    face_times = np.array([frames[face.frame_index].time for face in faces])
    face_edges = _convert_to_edges([face.box for face in faces])
    start, stop = faces[0].frame_index, faces[-1].frame_index + 1
    while start > shot.start and frames[start - 1].end_time > face_times[0] - seconds:
        start -= 1
    while stop < shot.stop and frames[stop].time < frames[faces[-1].frame_index].end_time + seconds:
        stop += 1

    def interpolate_edges(times: FloatArray) -> FloatArray:
        return np.column_stack([np.interp(times, face_times, each) for each in face_edges.T])

    times = np.array([frame.time for frame in frames[start:stop]])
    edges, nearest = interpolate_edges(times), times.clip(face_times[0], face_times[-1])
    earlier = interpolate_edges(nearest - np.sign(times - nearest) * _VELOCITY_SECONDS)
    steps = ((edges - earlier)[:, :2] + (edges - earlier)[:, 2:]) / 2
    offsets = np.tile(steps * abs(times - nearest).clip(0, seconds)[:, None] / _VELOCITY_SECONDS, 2)
    # The face may have stopped or may have moved on, so both positions are masked.
    return range(start, stop), edges + (offsets * _OUTWARD).clip(0) * _OUTWARD


def _smooth_edges(edges: FloatArray, times: FloatArray) -> FloatArray:
    """Remove the jitter of a path and add its margins, without uncovering any of its boxes."""
    radius = round(_SMOOTHING_SECONDS * (len(times) - 1) / max(np.ptp(times), _SMOOTHING_SECONDS))
    padded = np.pad(edges, ((radius, radius), (0, 0)), "reflect", reflect_type="odd")
    smoothed = sliding_window_view(padded, 2 * radius + 1, axis=0).mean(axis=2)
    required = edges * _OUTWARD + _compute_margins(edges) / 2
    return np.maximum(_add_margins(smoothed) * _OUTWARD, required) * _OUTWARD


def _trim_edges(edges: FloatArray, face: FloatArray) -> FloatArray:
    """Cut `face` off a box, unless that uncovers much else. The result can be empty."""
    overlap = np.minimum(edges * _OUTWARD, face * _OUTWARD) * _OUTWARD
    if not _compute_area(overlap):
        return edges
    sides = np.where(np.eye(4, dtype=bool), np.roll(overlap, 2), edges)
    largest = max(sides, key=_compute_area)
    uncovered = _compute_area(edges) - _compute_area(overlap) - _compute_area(largest)
    return largest if uncovered <= _MAX_TRIMMED_FRACTION * _compute_area(edges) else edges


def _select_keyframes(edges: FloatArray, times: FloatArray) -> list[int]:
    """Return the rows from which interpolation stays within the margins (Douglas-Peucker)."""
    margins, selected = _compute_margins(edges), {0, len(edges) - 1}
    pending = [(0, len(edges) - 1)]
    while pending:
        first, last = pending.pop()
        if last - first > 1:
            rows = np.s_[first + 1 : last]
            fractions = (times[rows] - times[first]) / max(times[last] - times[first], 1e-6)
            line = edges[first] + fractions[:, None] * (edges[last] - edges[first])
            # A box may be too large by more than it may be too small.
            deficits = (edges[rows] - line) * _OUTWARD / margins[rows]
            errors = np.maximum(deficits, -deficits / 2).max(axis=1)
            if errors.max() > 1:
                selected.add(middle := first + 1 + int(errors.argmax()))
                pending += pairwise((first, middle, last))
    return sorted(selected)


def _compute_margins(edges: FloatArray) -> FloatArray:
    return np.tile((edges[:, 2:] - edges[:, :2]).clip(0) * _MARGIN_FRACTION + _MARGIN_PIXELS, 2)


def _add_margins(edges: FloatArray) -> FloatArray:
    return edges + _compute_margins(edges) * _OUTWARD


def _compute_area(edges: FloatArray) -> float:
    return float((edges[2:] - edges[:2]).clip(0).prod())


def _convert_to_edges(boxes: Sequence[Box]) -> FloatArray:
    return np.array([(x, y, x + width, y + height) for x, y, width, height in boxes], float)


def _convert_to_box(edges: FloatArray) -> Box:
    left, top, right, bottom = map(round, edges.tolist())
    return Box(left, top, right - left, bottom - top)
