"""The event log of supervised cameras, their states, and each receiver's position in the log."""

import time
from typing import Any, Literal

from facespan.records import CameraEvent, Sighting
from facespan.storage.attendance_store import EXISTING_PERSON, compute_interval
from facespan.storage.sql_batching import Store, reserve_ids
from facespan.timestamps import format_timestamp

CameraState = Literal["connecting", "online", "offline"]

MAX_EVENT_COUNT, RETENTION_SECONDS = 100_000, 7 * 86_400
_SELECT_EVENTS = (
    "SELECT camera_events.id, type, camera, start, finish, sighting, name, person, score, face,"
    " error FROM camera_events LEFT JOIN people ON people.id = person WHERE "
)


class EventStore(Store):
    """Access to camera events. Writes are serialized, so the IDs are committed in order."""

    def add_sighting(self, camera: str, sighting: Sighting, sighting_id: int | None) -> int:
        """Append the event of a result and return its ID, which is the default `sighting_id`."""
        with self._database.write_transaction():
            [event_id] = reserve_ids(self._database, "camera_events", 1)
            self._execute(
                "INSERT INTO camera_events (id, type, camera, start, finish, sighting, score,"
                f" person, face) VALUES (?, ?, ?, ?, ?, ?, ?, {EXISTING_PERSON}, ?)",
                *(event_id, "sighting" if sighting.final else "provisional", camera),
                *(*compute_interval(sighting), sighting_id or event_id, sighting.score),
                *(sighting.person_id, sighting.face_id),
            )
        return event_id

    def set_state(
        self, camera: str, state: Literal["online", "offline"], error: str | None = None
    ) -> None:
        """Store the state of `camera`, and append an event if it has changed."""
        with self._database.write_transaction():
            row = camera, state, time.time(), error
            if self.get_state(camera)[0] == state:
                self._execute("UPDATE cameras SET error = ? WHERE name = ?", error, camera)
                return
            self._execute("DELETE FROM cameras WHERE name = ?", camera)
            self._execute("INSERT INTO cameras VALUES (?, ?, ?, ?)", *row)
            self._execute(
                "INSERT INTO camera_events (camera, type, start, error, id) VALUES (?, ?, ?, ?, ?)",
                *(*row, *reserve_ids(self._database, "camera_events", 1)),
            )

    def get_state(self, camera: str) -> tuple[CameraState, str | None, str | None]:
        """Return the state of `camera`, the time when it began and the cause of an outage."""
        query = "SELECT state, start, error FROM cameras WHERE name = ?"
        for state, start, error in self._execute(query, camera):
            return state, format_timestamp(start), error
        return "connecting", None, None

    def get_last_id(self) -> int:
        """Return the ID of the newest event that was ever appended, or 0."""
        return self._get_last_id("camera_events")

    def list_events(self, after_id: int, limit: int) -> list[CameraEvent]:
        return self._select_events("camera_events.id > ? ORDER BY 1 LIMIT ?", after_id, limit)

    def list_sightings(self, camera: str, limit: int) -> list[CameraEvent]:
        """Return the last `limit` final results of `camera`, the newest first."""
        condition = "camera = ? AND type = 'sighting' ORDER BY 1 DESC LIMIT ?"
        return self._select_events(condition, camera, limit)

    def register_receiver(self, receiver: str) -> None:
        """Start a new `receiver` at the end of the log."""
        with self._database.write_transaction():
            statement = "INSERT INTO event_receivers VALUES (?, ?) ON CONFLICT DO NOTHING"
            self._execute(statement, receiver, self.get_last_id())

    def get_delivered_id(self, receiver: str) -> int:
        """Return the ID of the last event that `receiver` has acknowledged."""
        query = "SELECT event FROM event_receivers WHERE name = ?"
        return int(self._execute(query, receiver)[0][0])

    def set_delivered_id(self, receiver: str, event_id: int) -> None:
        with self._database.write_transaction():
            statement = "UPDATE event_receivers SET event = ? WHERE name = ?"
            self._execute(statement, event_id, receiver)

    def delete_old_events(self) -> None:
        """Enforce `MAX_EVENT_COUNT` and `RETENTION_SECONDS`, also on undelivered events."""
        with self._database.write_transaction():
            self._execute(
                "DELETE FROM camera_events WHERE id <= ? OR coalesce(finish, start) < ?",
                *(self.get_last_id() - MAX_EVENT_COUNT, time.time() - RETENTION_SECONDS),
            )

    def _select_events(self, condition: str, *parameters: object) -> list[CameraEvent]:
        rows = self._execute(_SELECT_EVENTS + condition, *parameters)
        return [_parse_event_row(*row) for row in rows]


def _parse_event_row(*row: Any) -> CameraEvent:
    event_id, event_type, camera, start, end, *fields = row
    duration = end and round(end - start, 3)
    return CameraEvent(event_id, event_type, camera, format_timestamp(start), duration, *fields)
