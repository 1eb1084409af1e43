"""The moments of a redacted file that a person should check: few, ranked and positioned."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from math import sqrt
from typing import NamedTuple

from facespan.redaction.association import Track, compute_evidence, is_confirmed
from facespan.redaction.records import ReviewItem
from facespan.redaction.scanning import Scan, ScannedFace
from facespan.redaction.selection import PersonSelection

# By descending risk of a visible face. Moments of the first two kinds are never omitted.
_RANKS = {
    "unverified_face": 0,
    "label_conflict": 1,
    "face_lost": 2,
    "uncertain_face": 2,
    "faces_overlap": 3,
    "uncertain_identity": 3,
}
_MAX_REQUIRED_RANK = 1
_BASE_COUNT, _SECONDS_PER_MOMENT = 3, 15  # limit the other moments of a video
_MIN_SECONDS, _MAX_SECONDS = 0.5, 1.0  # shorter gaps and uncertainties are routine
_MIN_EVIDENCE = 0.3


class _Moment(NamedTuple):
    """A span in seconds, with the face at its start. `weight` ranks it within its kind."""

    reason_code: str
    start: float
    end: float
    face: ScannedFace
    weight: float


def find_moments(
    tracks: Sequence[Track], scan: Scan, selection: PersonSelection | None
) -> list[ReviewItem]:
    """Return what a person should check in a video or a page, the most important first."""
    moments = [moment for track in tracks for moment in _list_moments(track, scan, selection)]
    moments.sort(key=lambda moment: (_RANKS[moment.reason_code], -moment.weight))
    items = _merge_moments(moments, _BASE_COUNT + int(scan.frames[-1].time / _SECONDS_PER_MOMENT))
    if not any(
        face.is_confident for track in tracks if is_confirmed(track, scan) for face in track
    ):
        items.insert(0, ReviewItem("no_face"))
    if scan.is_video:
        return items
    return [replace(item, start=None, end=None, page=scan.page) for item in items]


def _list_moments(track: Track, scan: Scan, selection: PersonSelection | None) -> Iterator[_Moment]:
    frames = scan.frames

    def create_moment(reason_code: str, faces: Track, weight: float = 1) -> _Moment:
        start, end = frames[faces[0].frame_index].time, frames[faces[-1].frame_index].end_time
        if _RANKS[reason_code] > _MAX_REQUIRED_RANK:
            end = min(end, start + _MAX_SECONDS)
        return _Moment(reason_code, start, end, faces[0], weight * sqrt(max(faces[0].box[2:])))

    if not (is_confirmed(track, scan) and any(face.is_confident for face in track)):
        if (evidence := compute_evidence(track, scan)) >= _MIN_EVIDENCE:
            best = max(range(len(track)), key=lambda index: track[index].confidence)
            yield create_moment("uncertain_face", track[best:], evidence)
        return
    for start, end, face in _find_gaps(track, scan):
        if face.state == "hidden" and end - start >= _MIN_SECONDS:
            moment = create_moment("face_lost", [face], compute_evidence(track, scan))
            yield moment._replace(start=start, end=min(end, start + _MAX_SECONDS))
    if not selection:
        return
    if contradicted := [face for face in track if face.is_contradicted]:
        yield create_moment("label_conflict", contradicted)
    elif all(face.state == "hidden" for face in track) and selection.is_uncertain(track):
        yield create_moment("uncertain_identity", track)
    for faces in selection.list_unverified_runs(track):
        moment = create_moment("unverified_face", faces)
        if not selection.is_exempt or moment.end - moment.start >= _MIN_SECONDS:
            yield moment
    for is_overlapped, run in groupby(track, lambda face: _is_overlapped(face, scan)):
        if is_overlapped:
            yield create_moment("faces_overlap", [*run])


def _merge_moments(ranked: Iterable[_Moment], max_optional_count: int) -> list[ReviewItem]:
    """Add the box of a moment to a better one of its kind that starts at about the same time."""
    items: list[ReviewItem] = []
    for reason_code, start, end, face, _ in ranked:
        for index, item in enumerate(items):
            if item.reason_code == reason_code and abs(start - (item.start or 0)) <= _MIN_SECONDS:
                span = min(item.start or 0, start), max(item.end or 0, end)
                items[index] = ReviewItem(reason_code, *span, boxes=(*item.boxes, face.box))
                break
        else:
            is_optional = _RANKS[reason_code] > _MAX_REQUIRED_RANK
            if is_optional and (max_optional_count := max_optional_count - 1) < 0:
                continue
            items.append(ReviewItem(reason_code, start, end, boxes=(face.box,)))
    return [replace(i, start=round(i.start or 0, 3), end=round(i.end or 0, 3)) for i in items]


def _is_overlapped(face: ScannedFace, scan: Scan) -> bool:
    return face.state != "hidden" and any(
        other.state == "hidden" and other.is_confident and other.box.overlap(face.box)
        for other in scan.frames[face.frame_index].faces
    )


def _find_gaps(track: Track, scan: Scan) -> Iterator[tuple[float, float, ScannedFace]]:
    """Yield the spans without a detection, except after an exit or before an entry at the edge."""
    frames, shot, first, last = scan.frames, scan.find_shot(track[0]), track[0], track[-1]
    for before, after in pairwise(track):
        yield frames[before.frame_index].end_time, frames[after.frame_index].time, before
    start, end = frames[first.frame_index].time, frames[last.frame_index].end_time
    if not _is_at_edge(first, scan):
        yield max(start - _MAX_SECONDS, frames[shot[0]].time), start, first
    if not _is_at_edge(last, scan):
        yield end, frames[shot[-1]].end_time, last


def _is_at_edge(face: ScannedFace, scan: Scan) -> bool:
    (x, y, width, height), size = face.box, scan.frames[face.frame_index].size
    return min(x, y, size[0] - x - width, size[1] - y - height) < min(width, height) / 4
