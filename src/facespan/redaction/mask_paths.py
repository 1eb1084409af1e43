"""The masks of a track: its detections, held, smoothed and reduced to few keyframes."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from facespan.array_types import FloatArray
from facespan.records import Box
from facespan.redaction.association import Track
from facespan.redaction.masks import Keyframe, Mask, create_keyframe
from facespan.redaction.scanning import Scan, ScannedFrame

_MIN_HOLD_SECONDS, _MAX_HOLD_SECONDS = 0.2, 1.0  # for which a mask outlasts its detections
_MAX_TRAVEL_FRACTION, _MAX_TRAVEL_PIXELS = 0.5, 30  # of a held face; the sum ends its hold
_VELOCITY_SECONDS = 0.25
_MARGIN_FRACTION, _MARGIN_PIXELS = 0.05, 4  # the pixels cover the error of small boxes
_SMOOTHING_SECONDS = 0.15
_MIN_SIDE = 1.5  # pixels, which rounding cannot reduce to none
_MAX_TRIMMED_FRACTION = 0.15  # of a box, that trimming may uncover beside a visible face
_OUTWARD = np.array([-1, -1, 1, 1])  # the direction of the left, top, right and bottom edges


def create_masks(track: Track, scan: Scan) -> Iterator[Mask]:
    """Yield a mask for each run of frames in which a track is hidden, or is visible.

    Where its face was not confidently detected, it avoids the verified faces of each frame.
    """
    frames, shot = scan.frames, scan.find_shot(track[0])

    def create_mask(indices: Sequence[int], edges: FloatArray, is_hidden: bool) -> Mask:
        boxes = [*map(_convert_to_box, edges)]
        if not scan.is_video:
            return Mask(hidden=is_hidden, keyframes=(Keyframe(box=boxes[0]),))
        spans = [frames[index].span for index in indices]
        return Mask(hidden=is_hidden, keyframes=reduce_to_keyframes(spans, boxes))

    indices, edges = _trace_edges(track, frames, shot)
    edges = _smooth_edges(edges, np.array([frames[index].time for index in indices]))
    # The frames between a hidden and a visible detection are hidden.
    flags = [face.state == "hidden" for face in track]
    is_hidden = np.asarray(np.interp(indices, [face.frame_index for face in track], flags) > 0)
    confident_indices = {face.frame_index for face in track if face.is_confident}
    # A verified face that is fading can already show the person of this track.
    is_stranger = any(face.is_reliable and face.state == "hidden" for face in track)
    for row, index in enumerate(indices):
        is_trimmed = is_hidden[row] and index not in confident_indices
        for face in frames[index].faces if is_trimmed else ():
            if face.state == "verified" and not (face.is_fading and is_stranger):
                edges[row] = _trim_edges(edges[row], _add_margins(_convert_to_edges([face.box]))[0])
    edges = edges.clip(0, np.tile(frames[shot.start].size, 2))
    is_present = np.min(edges[:, 2:] - edges[:, :2], axis=1) >= _MIN_SIDE
    for (present, hidden), run in groupby(
        range(len(indices)), lambda row: (is_present[row], bool(is_hidden[row]))
    ):
        if present and (rows := [*run]):
            yield create_mask([indices[row] for row in rows], edges[rows], hidden)
    for face in track:
        if face.wrapped_box:
            edges = _add_margins(_convert_to_edges([face.wrapped_box]))
            yield create_mask([face.frame_index], edges, face.state == "hidden")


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
    layers = [_hold_edges(track, frames, shot, _MIN_HOLD_SECONDS)]
    if confident := [face for face in track if face.is_confident]:
        layers.append(_hold_edges(confident, frames, shot, _MAX_HOLD_SECONDS))
    indices = range(min(r.start for r, _ in layers), max(r.stop for r, _ in layers))
    outward = np.full((len(indices), 4), -np.inf)
    for layer_indices, edges in layers:
        rows = outward[layer_indices.start - indices.start :][: len(edges)]
        np.maximum(rows, edges * _OUTWARD, out=rows)
    return indices, outward * _OUTWARD


def _hold_edges(
    faces: Track, frames: Sequence[ScannedFrame], shot: range, max_seconds: float
) -> tuple[range, FloatArray]:
    """Interpolate the edges of `faces`, and extend them in both directions within `shot`."""
    face_times = np.array([frames[face.frame_index].time for face in faces])
    face_edges = _convert_to_edges([face.box for face in faces])
    # A face that was seen only briefly is often not one.
    max_seconds = min(max_seconds, max(np.ptp(face_times), _MIN_HOLD_SECONDS))

    def interpolate_edges(times: FloatArray) -> FloatArray:
        return np.column_stack([np.interp(times, face_times, each) for each in face_edges.T])

    def extend_edges(row: int, step: int) -> FloatArray:
        """Hold the face `row` until it would have left its box, frame by frame in `step`."""
        face, time, edges = faces[row], face_times[row], face_edges[row]
        [earlier] = interpolate_edges(np.array([time - step * _VELOCITY_SECONDS]))
        velocity = (edges - earlier).reshape(2, 2).mean(axis=0) / _VELOCITY_SECONDS
        distance = _MAX_TRAVEL_FRACTION * max(face.box[2:]) + _MAX_TRAVEL_PIXELS
        seconds = min(max(distance / max(np.hypot(*velocity), 1), _MIN_HOLD_SECONDS), max_seconds)
        index, offsets = face.frame_index + step, []
        while index in shot and abs(frames[index - step].time - time) < seconds - 1e-6:
            offsets.append(np.tile(velocity * min(abs(frames[index].time - time), seconds), 2))
            index += step
        # The face may have stopped or may have moved on, so both positions are masked.
        return np.asarray(edges + (np.reshape(offsets, (-1, 4)) * _OUTWARD).clip(0) * _OUTWARD)

    start, stop = faces[0].frame_index, faces[-1].frame_index + 1
    before, after = extend_edges(0, -1)[::-1], extend_edges(-1, 1)
    within = interpolate_edges(np.array([frame.time for frame in frames[start:stop]]))
    return range(start - len(before), stop + len(after)), np.concatenate([before, within, after])


def _smooth_edges(edges: FloatArray, times: FloatArray) -> FloatArray:
    """Remove the jitter of a path and add its margins, without uncovering any of its boxes."""
    seconds = max(float(np.ptp(times)), _SMOOTHING_SECONDS)
    radius = round(_SMOOTHING_SECONDS * (len(times) - 1) / seconds)
    padded = np.pad(edges, ((radius, radius), (0, 0)), "reflect", reflect_type="odd")
    smoothed = sliding_window_view(padded, 2 * radius + 1, axis=0).mean(axis=2)
    required = edges * _OUTWARD + _compute_margins(edges) / 2
    return np.asarray(np.maximum(_add_margins(smoothed) * _OUTWARD, required) * _OUTWARD)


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
    return np.asarray(edges + _compute_margins(edges) * _OUTWARD)


def _compute_area(edges: FloatArray) -> float:
    return float((edges[2:] - edges[:2]).clip(0).prod())


def _convert_to_edges(boxes: Sequence[Box]) -> FloatArray:
    return np.array([(x, y, x + width, y + height) for x, y, width, height in boxes], float)


def _convert_to_box(edges: FloatArray) -> Box:
    left, top, right, bottom = map(round, edges.tolist())
    return Box(left, top, right - left, bottom - top)
