"""The moments of a redacted file that a person should check."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from facespan.records import Box
from facespan.redaction.association import Track
from facespan.redaction.mask_paths import HOLD_SECONDS
from facespan.redaction.records import ReviewItem
from facespan.redaction.scanning import Scan, ScannedFace, ScannedFrame
from facespan.redaction.selection import PersonSelection

_MIN_SECONDS = 0.5  # shorter gaps and uncertainties are routine
_MERGE_SECONDS = 1.0
_MIN_UNCERTAIN_SCORE = 0.3


class Moment(NamedTuple):
    """A span in seconds that a person should check, with the boxes at its start."""

    reason_code: str
    start: float
    end: float
    boxes: tuple[Box, ...]


def find_moments(
    tracks: Sequence[Track], scan: Scan, selection: PersonSelection | None
) -> list[ReviewItem]:
    """Return what a person should check in a video or a page."""
    items = _merge_moments(
        moment
        for track in tracks
        for moment in _find_track_moments(track, scan.frames, scan.find_shot(track[0]), selection)
    )
    if not any(face.is_confident for track in tracks for face in track):
        items.insert(0, ReviewItem("no_face"))
    if scan.is_video:
        return items
    return [replace(item, start=None, end=None, page=scan.page) for item in items]


def _find_track_moments(
    track: Track,
    frames: Sequence[ScannedFrame],
    shot: range,
    selection: PersonSelection | None,
) -> Iterator[Moment]:
    """Yield the uncertain parts of one track."""

    def create_moment(reason_code: str, faces: Sequence[ScannedFace]) -> Moment:
        start, end = frames[faces[0].frame_index].time, frames[faces[-1].frame_index].end_time
        return Moment(reason_code, start, end, (faces[0].box,))

    def is_long(faces: Sequence[ScannedFace]) -> bool:
        start, end = frames[faces[0].frame_index], frames[faces[-1].frame_index]
        return end.end_time - start.time >= _MIN_SECONDS

    if not any(face.is_confident for face in track):
        if is_long(track) and any(face.confidence >= _MIN_UNCERTAIN_SCORE for face in track):
            yield create_moment("uncertain_face", track)
        return
    if selection and all(f.state == "hidden" for f in track) and selection.is_uncertain(track):
        yield create_moment("uncertain_identity", track)
    for face in track:
        if face.state != "hidden" and any(
            other.state == "hidden" and other.is_confident and other.box.overlap(face.box)
            for other in frames[face.frame_index].faces
        ):
            yield create_moment("faces_overlap", [face])
    for state, run in groupby(track, lambda face: face.state):
        if state == "unmasked" and selection and selection.is_exempt and is_long(faces := [*run]):
            yield create_moment("unverified_face", faces)
    for start, end, face in _find_gaps(track, frames, shot):
        if face.state == "hidden" and end - start >= _MIN_SECONDS:
            yield Moment("face_lost", start, end, (face.box,))


def _merge_moments(moments: Iterable[Moment]) -> list[ReviewItem]:
    """Merge the moments of one reason that overlap or nearly touch. Return them in time order."""
    merged: list[Moment] = []
    for reason_code, start, end, boxes in sorted(moments, key=lambda moment: moment[:2]):
        last = merged[-1] if merged else None
        if last and last.reason_code == reason_code and start <= last.end + _MERGE_SECONDS:
            boxes = last.boxes + (boxes if start == last.start else ())
            merged[-1] = last._replace(end=max(last.end, end), boxes=boxes)
        else:
            merged.append(Moment(reason_code, start, end, boxes))
    return [
        ReviewItem(reason_code, round(start, 3), round(end, 3), boxes=boxes)
        for reason_code, start, end, boxes in sorted(merged, key=lambda moment: moment.start)
    ]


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
