"""The revision counter and the log of changed people, from which readers update their caches."""

from collections.abc import Collection

from facespan.storage.ann_index_store import AnnIndexStore
from facespan.storage.backends.base import Database
from facespan.storage.sql_batching import Store

_ALL_PEOPLE_ID = 0  # a change log entry that invalidates every person
_MAX_LOGGED_CHANGES = 10_000  # above this many people, readers reload the whole gallery


class ChangeLog(Store):
    """Records each change to embeddings or scores."""

    def __init__(self, database: Database, ann_index: AnnIndexStore) -> None:
        super().__init__(database)
        self._ann_index = ann_index

    def get_revision(self) -> int:
        """Return the counter that `record_changes` increments."""
        return int(self._execute("SELECT revision FROM gallery")[0][0])

    def record_changes(self, person_ids: Collection[int] | None) -> None:
        """Increment the revision, log `person_ids` and update the ANN index.

        None means that any score may have changed. Call it in the transaction of the change.
        """
        [(revision,)] = self._execute(
            "UPDATE gallery SET revision = revision + 1 RETURNING revision"
        )
        was_rebuilt = self._ann_index.apply_changes(person_ids)
        if was_rebuilt or person_ids is None or len(person_ids) > _MAX_LOGGED_CHANGES:
            self._execute("DELETE FROM changes")
            person_ids = [_ALL_PEOPLE_ID]
        self._execute_many(
            "INSERT INTO changes VALUES (?, ?)"
            " ON CONFLICT (person) DO UPDATE SET revision = excluded.revision",
            ((person_id, revision) for person_id in person_ids),
        )

    def get_changes_since(self, revision: int) -> set[int] | None:
        """Return the people who changed after `revision`, or None if a full reload is required."""
        rows = self._execute("SELECT person FROM changes WHERE revision > ?", revision)
        return None if (_ALL_PEOPLE_ID,) in rows else {person_id for (person_id,) in rows}
