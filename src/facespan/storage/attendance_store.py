"""Storage of attendance: the person and the wall-clock interval of each finished live track."""

from collections.abc import Mapping
from datetime import datetime

from facespan.records import Sighting
from facespan.storage.sql_batching import Store, reserve_ids

# The person or the face of a result can be erased before the result is stored.
EXISTING_PERSON = "(SELECT id FROM people WHERE id = ?)"
_EXISTING_FACE = "(SELECT id FROM kept_faces WHERE id = ?)"


class AttendanceStore(Store):
    """Access to attendance. A row needs a person, or a stored face that can get a name later."""

    def add_sighting(self, sighting: Sighting) -> None:
        """Record the final result of a live track, once for each stored face."""
        if sighting.person_id or sighting.face_id:
            with self._database.write_transaction():
                self._execute(
                    f"INSERT INTO attendance VALUES (?, {EXISTING_PERSON}, {_EXISTING_FACE}, ?, ?)"
                    " ON CONFLICT (face) DO NOTHING",
                    *reserve_ids(self._database, "attendance", 1),
                    *(sighting.person_id, sighting.face_id, *compute_interval(sighting)),
                )

    def list_intervals(self, start: float, end: float) -> list[tuple[int, int, float, float]]:
        """Return the person, face, start and end of the rows that overlap a range of Unix times."""
        query = "SELECT person, face, start, finish FROM attendance WHERE finish >= ? AND start < ?"
        return self._execute(query, start, end)

    def set_people(self, person_ids: Mapping[int, int | None]) -> None:
        """Set the person of the row of each face ID."""
        with self._database.write_transaction():
            self._execute_many(
                f"UPDATE attendance SET person = {EXISTING_PERSON} WHERE face = ?",
                ((person_id, face_id) for face_id, person_id in person_ids.items()),
            )

    def delete_anonymous_rows(self) -> None:
        """Delete the rows that have lost both their person and their face."""
        with self._database.write_transaction():
            self._execute("DELETE FROM attendance WHERE person IS NULL AND face IS NULL")


def compute_interval(sighting: Sighting) -> tuple[float, float]:
    """Return the Unix times of the start and the end of a live track."""
    start = datetime.fromisoformat(sighting.timestamp or "").timestamp()
    return start, start + (sighting.end or 0) - (sighting.start or 0)
