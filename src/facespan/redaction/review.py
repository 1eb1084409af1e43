"""The moments of a redacted file that a person should check."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from facespan.redaction.association import Track
from facespan.redaction.masks import HOLD_SECONDS, FrameMasks
from facespan.redaction.records import ReviewItem
from facespan.redaction.scanning import ScannedFace, ScannedFrame
from facespan.redaction.selection import PersonSelection

_MIN_SECONDS = 0.5  # shorter gaps and uncertainties are routine
_MERGE_SECONDS = 1.0
_MIN_OVERLAP_IOU = 0.2  # with an uncertain mask; weak responses often touch a face
_MIN_UNCERTAIN_SCORE = 0.3


def find_review_items(
    track: Track,
    frames: Sequence[ScannedFrame],
    shot: range,
    masks: Sequence[FrameMasks],
    selection: PersonSelection | None,
) -> Iterator[ReviewItem]:
    """Yield the uncertain parts of one track."""

    def create_item(reason_code: str, faces: Sequence[ScannedFace]) -> ReviewItem:
        start, end = frames[faces[0].frame_index].time, frames[faces[-1].frame_index].end_time
        return ReviewItem(reason_code, start, end, boxes=(faces[0].box,))

    def is_long(faces: Sequence[ScannedFace]) -> bool:
        start, end = frames[faces[0].frame_index], frames[faces[-1].frame_index]
        return end.end_time - start.time >= _MIN_SECONDS

    if not any(face.is_confident for face in track):
        if is_long(track) and any(face.confidence >= _MIN_UNCERTAIN_SCORE for face in track):
            yield create_item("uncertain_face", track)
        return
    if selection and all(f.state == "hidden" for f in track) and selection.is_uncertain(track):
        yield create_item("uncertain_identity", track)
    for face in track:
        frame_masks = masks[face.frame_index]
        if face.state != "hidden" and (
            any(map(face.box.overlap, frame_masks.certain))
            or max(map(face.box.overlap, frame_masks.uncertain), default=0) >= _MIN_OVERLAP_IOU
        ):
            yield create_item("faces_overlap", [face])
    for state, run in groupby(track, lambda face: face.state):
        if state == "unmasked" and selection and selection.is_exempt and is_long(faces := [*run]):
            yield create_item("unverified_face", faces)
    for start, end, face in _find_gaps(track, frames, shot):
        if face.state == "hidden" and end - start >= _MIN_SECONDS:
            yield ReviewItem("face_lost", start, end, boxes=(face.box,))


def merge_review_items(items: Iterable[ReviewItem]) -> list[ReviewItem]:
    """Merge the items of one reason that overlap or nearly touch in time."""
    merged: list[ReviewItem] = []
    for item in sorted(items, key=lambda item: (item.reason_code, item.start or 0)):
        item = replace(item, start=round(item.start or 0, 3), end=round(item.end or 0, 3))
        if (
            merged
            and (last := merged[-1]).reason_code == item.reason_code
            and (item.start or 0) <= (last.end or 0) + _MERGE_SECONDS
        ):
            boxes = last.boxes + (item.boxes if item.start == last.start else ())
            merged[-1] = replace(last, end=max(last.end or 0, item.end or 0), boxes=boxes)
        else:
            merged.append(item)
    return sorted(merged, key=lambda item: item.start or 0)


def _find_gaps(
    track: Track, frames: Sequence[ScannedFrame], shot: range
) -> Iterator[tuple[float, float, ScannedFace]]:
    """Yield the spans without a detection, except after an exit or before an entry at the edge."""
    for first, second in pairwise(track):
        yield frames[first.frame_index].end_time, frames[second.frame_index].time, first
    first, last = track[0], track[-1]
    start, end = frames[first.frame_index].time, frames[last.frame_index].end_time
    if not _is_at_edge(first, frames):
        yield max(start - 2 * HOLD_SECONDS, frames[shot[0]].time), start, first
    if not _is_at_edge(last, frames):
        yield end, min(end + 2 * HOLD_SECONDS, frames[shot[-1]].end_time), last


def _is_at_edge(face: ScannedFace, frames: Sequence[ScannedFrame]) -> bool:
    (x, y, width, height), size = face.box, frames[face.frame_index].size
    return min(x, y, size[0] - x - width, size[1] - y - height) < min(width, height) / 4
