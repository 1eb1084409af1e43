"""Storage of the frames of live tracks, and their expiry.

A stored sighting is an indexed file that has one face, no path and a row in `kept_frames`. That row
has the expiry time, which the file has too unless its face is labeled with a name.
"""

import time
from collections.abc import Collection

from facespan.storage.sql_batching import Store

IS_SIGHTING = "kept_files.id IN (SELECT kept_file FROM kept_frames)"

_UPDATE_EXPIRY = (
    "UPDATE kept_files SET expires = (SELECT expires FROM kept_frames"
    " WHERE kept_file = kept_files.id AND NOT EXISTS (SELECT 1 FROM kept_faces"
    " JOIN labeled_faces ON labeled_faces.id = labeled_face"
    f" WHERE kept_faces.kept_file = kept_files.id AND person IS NOT NULL)) WHERE {IS_SIGHTING}"
)
# Rewriting a gallery blocks its readers, so a large one is rewritten for many sightings at once.
_MAX_IMMEDIATE_SCRUB_ROWS, _SCRUB_DELAY_SECONDS_PER_ROW, _MAX_SCRUB_DELAY_SECONDS = 2000, 0.1, 86400


class SightingStore(Store):
    """Access to stored sightings. Writes require the caller's write transaction."""

    def insert_frame(self, file_id: int, expires: float, jpeg: bytes) -> None:
        """Make the file `file_id` a sighting that expires at the Unix time `expires`."""
        self._execute("INSERT INTO kept_frames VALUES (?, ?, ?)", file_id, expires, jpeg)

    def find_frame(self, file_id: int) -> bytes | None:
        """Return the JPEG frame of `file_id`, or None if that is not a sighting."""
        rows = self._execute("SELECT jpeg FROM kept_frames WHERE kept_file = ?", file_id)
        return rows[0][0] if rows else None

    def list_file_ids(self, candidate_ids: Collection[int] | None = None) -> set[int]:
        query = "SELECT kept_file FROM kept_frames WHERE 1 = 1"
        return {key for (key,) in self._execute_for_keys(query, "kept_file", candidate_ids)}

    def update_expiry(self, labeled_face_ids: Collection[int] | None = None) -> None:
        """Apply the changed labels `labeled_face_ids`, or the deletion of any, to the sightings."""
        if labeled_face_ids is None:
            self._execute(f"{_UPDATE_EXPIRY} AND expires IS NULL")
        else:
            selection = "id IN (SELECT kept_file FROM kept_faces WHERE labeled_face IN ({}))"
            statement = f"{_UPDATE_EXPIRY} AND {selection}"
            self._execute_in_batches(statement, labeled_face_ids)

    def delete_expired(self, now: float) -> None:
        """Delete the sightings that expired by `now` with their labels, and schedule a scrub."""
        expired = f"expires <= ? AND {IS_SIGHTING}"
        if not self._execute(f"SELECT 1 FROM kept_files WHERE {expired} LIMIT 1", now):
            return
        self._execute(
            "DELETE FROM labeled_faces WHERE id IN (SELECT labeled_face FROM kept_faces"
            f" JOIN kept_files ON kept_files.id = kept_file WHERE {expired})",
            now,
        )
        self._execute(f"DELETE FROM kept_files WHERE {expired}", now)
        if self._execute("SELECT 1 FROM gallery WHERE scrub_due IS NULL"):
            [(row_count,)] = self._execute(
                "SELECT (SELECT count(*) FROM kept_crops) + (SELECT count(*) FROM samples)"
            )
            delay = min(_SCRUB_DELAY_SECONDS_PER_ROW * row_count, _MAX_SCRUB_DELAY_SECONDS)
            is_small = row_count <= _MAX_IMMEDIATE_SCRUB_ROWS
            self._execute("UPDATE gallery SET scrub_due = ?", now if is_small else now + delay)

    def request_due_scrub(self) -> bool:
        """Mark a scheduled scrub as pending if it is due, in a transaction of its own."""
        now = time.time()
        if not self._execute("SELECT 1 FROM gallery WHERE scrub_due <= ?", now):
            return False
        with self._database.write_transaction():
            statement = "UPDATE gallery SET scrub_due = NULL, unscrubbed = unscrubbed + 1"
            return bool(self._execute(f"{statement} WHERE scrub_due <= ? RETURNING 1", now))
