"""The first and last time of each person on each local day."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta

from facespan.collection.queries import DateBound, Names, create_search, parse_date_range
from facespan.errors import GalleryError
from facespan.identification.resources import GalleryResources
from facespan.records import Attendance, Sighting
from facespan.timestamps import format_timestamp

_TIME_RESOLUTION = 0.001  # seconds
_MIN_DAY, _MAX_DAY = "1971-01-01", "2999-01-01"  # every platform converts these


def find_attendance(
    resources: GalleryResources, since: DateBound, until: DateBound, people: Names
) -> list[Attendance]:
    """Implement `Gallery.find_attendance`."""
    selected_ids = resources.get_person_ids(people)
    since, until = parse_date_range(since, until) or (None, None)
    since, until = since or _MIN_DAY, until or _MAX_DAY
    # `until` stands for a day, a month or a year, and this many days cover each.
    start, end = _get_midnight(since), _get_midnight(until, {4: 366, 7: 31}.get(len(until), 1))
    intervals: dict[tuple[str, int], list[tuple[float, float]]] = {}
    for person_id, first, last in update_attendance(resources, start, end):
        if person_id in selected_ids or not selected_ids:
            for day, interval in _split_by_day(max(first, start), last):
                if day[: len(until)] <= until:
                    intervals.setdefault((day, person_id), []).append(interval)
    names = resources.store.get_names({person_id for _, person_id in intervals})
    rows = [
        Attendance(
            *(day, names[person_id], person_id),
            format_timestamp(min(first for first, _ in group)),
            format_timestamp(max(last for _, last in group)),
            len(group),
        )
        for (day, person_id), group in intervals.items()
        if person_id in names
    ]
    return sorted(rows, key=lambda row: (row.day, row.name.casefold()))


def update_attendance(
    resources: GalleryResources, start: float = -math.inf, end: float = math.inf
) -> list[tuple[int, float, float]]:
    """Give the rows with a stored face its current name; return the named rows of the range."""
    rows = resources.store.attendance.list_intervals(start, end)
    stored_ids = {face_id: person_id for person_id, face_id, _, _ in rows if face_id}
    changes = {
        face_id: sighting.person_id
        for face_id, sighting in identify_faces(resources, stored_ids).items()
        if sighting.person_id != stored_ids[face_id]
    }
    if changes:
        with suppress(GalleryError):  # the gallery may be read-only
            resources.store.attendance.set_people(changes)
    return [
        (current_id, first, last)
        for person_id, face_id, first, last in rows
        if (current_id := changes.get(face_id, person_id))
    ]


def identify_faces(resources: GalleryResources, face_ids: Collection[int]) -> dict[int, Sighting]:
    """Return the current result of each of `face_ids` that still exists."""
    faces = resources.store.collection.find_faces(face_ids)
    matches = create_search(resources).match_faces(faces) if faces else []
    return {face.record.id: face.sighting for face in matches}


def _split_by_day(first: float, last: float) -> Iterator[tuple[str, tuple[float, float]]]:
    while first <= last:
        day = date.fromtimestamp(first).isoformat()
        midnight = _get_midnight(day, 1)
        yield day, (first, min(last, midnight - _TIME_RESOLUTION))
        first = midnight


def _get_midnight(period: str, day_offset: int = 0) -> float:
    """Return the Unix time `day_offset` local days after the start of a year, month or day."""
    day = min(max(f"{period}-01-01"[:10], _MIN_DAY), _MAX_DAY)
    return (datetime.fromisoformat(day) + timedelta(day_offset)).timestamp()
