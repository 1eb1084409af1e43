"""The `people` table: metadata, and names regardless of letter case and invisible characters.

`people.name_key` is NULL where the key equals the name, which keeps its index small.
"""

from collections.abc import Collection, Iterable

from facespan.batching import group_values
from facespan.errors import UsageError
from facespan.person_metadata import Metadata, decode_metadata, encode_metadata
from facespan.person_names import compute_name_key, validate_new_name
from facespan.storage.backends.base import Database
from facespan.storage.sql_batching import execute_in_batches, reserve_ids


def find_people(database: Database, names: Collection[str]) -> dict[str, tuple[int, str]]:
    """Return the ID and the stored spelling of each of the normalized `names` that is enrolled.

    An exact match wins. Otherwise a name that matches several people raises `UsageError`.
    """
    query = "SELECT id, name FROM people WHERE {} IN ({{}})"
    people = {row[1]: row for row in execute_in_batches(database, query.format("name"), names)}
    keys = {name: compute_name_key(name) for name in names if name not in people}
    differing_keys = [key for name, key in keys.items() if key != name]
    rows = execute_in_batches(database, query.format("name"), differing_keys)
    rows += execute_in_batches(database, query.format("name_key"), keys.values())
    candidates = sorted({*rows, *people.values()})
    variants = group_values((compute_name_key(row[1]), row) for row in candidates)
    for name, key in keys.items():
        if len(matches := variants.get(key, [])) > 1:
            spellings = " and ".join(repr(stored_name) for _, stored_name in matches)
            raise UsageError(
                f"the name {name!r} is ambiguous, because {spellings} are enrolled;"
                " use the exact spelling",
                reason_code="ambiguous_name",
            )
        if matches:
            people[name] = matches[0]
    return people


def find_or_create_people(database: Database, names: Iterable[str]) -> dict[str, int]:
    """Return the ID of each of `names`, and create the missing people with their first spelling."""
    unique_names = dict.fromkeys(names)
    ids = {name: row[0] for name, row in find_people(database, unique_names).items()}
    keys = {name: compute_name_key(name) for name in unique_names if name not in ids}
    new_names: dict[str, str] = {}
    for name, key in keys.items():
        validate_new_name(new_names.setdefault(key, name))
    new_ids = dict(zip(new_names, reserve_ids(database, "people", len(new_names)), strict=True))
    insert_people(database, new_ids.values(), new_names.values())
    return ids | {name: new_ids[key] for name, key in keys.items()}


def insert_people(database: Database, ids: Iterable[int], names: Iterable[str]) -> None:
    """Insert into `database` a person for each pair of `ids` and `names`, without checks."""
    rows = ((key, name, _compute_stored_key(name)) for key, name in zip(ids, names, strict=True))
    database.bulk_insert("people", "id, name, name_key", rows)


def set_person_name(database: Database, person_id: int, name: str) -> None:
    """Set the name of `person_id` in `database` to `name`, which no other person may have."""
    statement = "UPDATE people SET name = ?, name_key = ? WHERE id = ?"
    database.execute(statement, name, _compute_stored_key(name), person_id)


def load_metadata(database: Database, person_id: int) -> Metadata:
    [(text,)] = database.execute("SELECT metadata FROM people WHERE id = ?", person_id)
    return decode_metadata(text)


def save_metadata(database: Database, person_id: int, metadata: Metadata) -> None:
    """Replace the metadata of `person_id`; raise `UsageError` if it is invalid."""
    text = encode_metadata(metadata)
    database.execute("UPDATE people SET metadata = ? WHERE id = ?", text, person_id)


def fill_name_keys(database: Database) -> None:
    """Compute the key of every name in `database`, as a step of the migration to format 2."""
    rows = database.execute("SELECT id, name FROM people")
    database.execute_many(
        "UPDATE people SET name_key = ? WHERE id = ?",
        ((key, person_id) for person_id, name in rows if (key := _compute_stored_key(name))),
    )


def _compute_stored_key(name: str) -> str | None:
    return None if (key := compute_name_key(name)) == name else key
