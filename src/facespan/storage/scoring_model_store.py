"""Storage of the stack of scoring models, with the people that each was trained on."""

from collections.abc import Iterable

from facespan.errors import NotFoundError
from facespan.person_names import compute_name_key
from facespan.storage.backends.base import Database
from facespan.storage.change_log import ChangeLog
from facespan.storage.sql_batching import Store, insert_row


class ScoringModelStore(Store):
    """Access to the serialized scoring models, of which the newest is active."""

    def __init__(self, database: Database, change_log: ChangeLog) -> None:
        super().__init__(database)
        self._change_log = change_log

    def load_model_bytes(self) -> bytes | None:
        """Return the serialized active scoring model, or None if the gallery is not adapted."""
        rows = self._execute("SELECT arrays FROM spaces ORDER BY id DESC LIMIT 1")
        return rows[0][0] if rows else None

    def get_method(self) -> str:
        """Return the method of the active scoring model, or `none` if there is no model."""
        rows = self._execute("SELECT method FROM spaces ORDER BY id DESC LIMIT 1")
        return rows[0][0] if rows else "none"

    def get_training_names(self) -> set[str]:
        query = "SELECT name FROM space_people WHERE space = (SELECT max(id) FROM spaces)"
        return {name for (name,) in self._execute(query)}

    def push_model(self, method: str, model_bytes: bytes, training_names: Iterable[str]) -> None:
        """Activate a model, which deleting any of `training_names` deletes. Earlier ones stay."""
        with self._database.write_transaction():
            model_id = insert_row(self._database, "spaces", method=method, arrays=model_bytes)
            rows = ((model_id, name) for name in training_names)
            self._execute_many("INSERT INTO space_people VALUES (?, ?)", rows)
            self._change_log.record_changes(None)

    def pop_model(self) -> None:
        """Delete the active scoring model and reactivate the previous one."""
        with self._database.write_transaction():
            if not self._delete_models("id = (SELECT max(id) FROM spaces)"):
                raise NotFoundError("the gallery is not adapted, so there is nothing to undo")

    def delete_all(self) -> None:
        """Delete every scoring model, inside the caller's write transaction."""
        self._delete_models("TRUE")

    def delete_trained_on(self, name: str) -> None:
        """Delete the models that were trained on `name`, inside the caller's write transaction."""
        for spelling in self._list_spellings(name):
            self._delete_models("id IN (SELECT space FROM space_people WHERE name = ?)", spelling)

    def rename_person(self, old_name: str, new_name: str) -> None:
        self._execute_many(
            "UPDATE space_people SET name = ? WHERE name = ?",
            [(new_name, spelling) for spelling in self._list_spellings(old_name)],
        )

    def record_transfers(self, transfers: Iterable[tuple[int, int]]) -> None:
        """Record (old, new) owners of samples, so that deleting the new one deletes the models."""
        self._execute_many(
            "INSERT INTO space_people SELECT DISTINCT space, target.name"
            " FROM space_people, people AS source, people AS target"
            " WHERE space_people.name = source.name AND source.id = ? AND target.id = ?",
            transfers,
        )

    def _list_spellings(self, name: str) -> set[str]:
        """Return `name` and its variants among the names of training directories."""
        rows = self._execute(
            "SELECT DISTINCT name FROM space_people"
            " WHERE NOT EXISTS (SELECT 1 FROM people WHERE people.name = space_people.name)"
        )
        key = compute_name_key(name)
        return {name, *(other for (other,) in rows if compute_name_key(other) == key)}

    def _delete_models(self, condition: str, *parameters: object) -> bool:
        statement = f"DELETE FROM spaces WHERE {condition} RETURNING id"
        if deleted_rows := self._execute(statement, *parameters):
            self._change_log.record_changes(None)
        return bool(deleted_rows)
