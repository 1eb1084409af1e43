"""Merges of people, each with a record from which it can be undone.

A record belongs to the person who remains, and is erased with them. Every function requires the
caller's write transaction.
"""

import hashlib
import json
from collections.abc import Collection
from typing import Any

from facespan.errors import ConflictError, NotFoundError, UsageError
from facespan.person_names import compute_name_key
from facespan.storage.backends.base import Database
from facespan.storage.label_store import LabelStore
from facespan.storage.people import find_people, insert_people, load_metadata, save_metadata
from facespan.storage.sql_batching import execute_in_batches
from facespan.storage.xmp_store import hash_name

# The rows of a person, each with the columns that identify its face in a file.
_SELECT_FACES_BY_TABLE = {
    "samples": "SELECT id, digest, time, poise FROM samples WHERE person = ?",
    "labeled_faces": "SELECT id, digest, x, y, page, start FROM labeled_faces"
    " JOIN label_regions ON labeled_face = id WHERE person = ?",
}
_ID_TABLES = "merges", "attendance", "camera_events"  # whose rows return by their IDs
_SAMPLE_COLUMNS = "digest, file, time, cropped, poise, quality"
_CROP_COLUMNS = "x, y, width, height, jpeg"


def merge_people(database: Database, source_id: int, name: str, target_id: int) -> None:
    """Transfer everything of `source_id`, whose name is `name`, to `target_id`."""
    execute = database.execute
    metadata, target_metadata = (load_metadata(database, key) for key in (source_id, target_id))
    try:
        save_metadata(database, target_id, metadata | target_metadata)
    except UsageError as error:
        raise ConflictError(f"cannot merge the two people: their combined {error}") from error
    [(merge_id,)] = execute("SELECT coalesce(max(id), 0) + 1 FROM merges")
    execute("INSERT INTO merges VALUES (?, ?, ?, '')", merge_id, target_id, name)
    _move_duplicates(database, merge_id, source_id, target_id)
    former_names = _list_keys(database, "name_hash", "former_names", source_id)
    record = {
        "id": source_id,
        "metadata": metadata,
        "added_keys": [*metadata.keys() - target_metadata.keys()],
        "former_names": [*former_names, hash_name(compute_name_key(name))],
        **{table: _list_keys(database, "id", table, source_id) for table in _ID_TABLES},
        "rejections": _list_keys(database, "labeled_face", "rejections", source_id),
        "target_rejections": _list_keys(database, "labeled_face", "rejections", target_id),
    } | {table: _list_faces(database, table, source_id) for table in _SELECT_FACES_BY_TABLE}
    execute("UPDATE merges SET record = ? WHERE id = ?", json.dumps(record), merge_id)
    for table in "samples", "former_names", *_ID_TABLES:
        execute(f"UPDATE {table} SET person = ? WHERE person = ?", target_id, source_id)
    LabelStore(database).merge_people(source_id, target_id)
    execute("DELETE FROM people WHERE id = ?", source_id)


def undo_merge(database: Database, name: str, target_id: int, target_name: str) -> int:
    """Separate `name` from `target_id` again, and return the ID that `name` had and has."""
    merge_id, name, record = _load_last_merge(database, name, target_id, target_name)
    if other := find_people(database, [name]).get(name):
        raise ConflictError(f"the name {other[1]!r} is in use again; rename that person first")
    source_id: int = record["id"]
    insert_people(database, [source_id], [name])
    save_metadata(database, source_id, metadata := record["metadata"])
    kept_metadata = {
        key: value
        for key, value in load_metadata(database, target_id).items()
        if key not in record["added_keys"] or value != metadata[key]
    }
    save_metadata(database, target_id, kept_metadata)

    # A rejection returns unless the face was since cleared, or given to a third person.
    decided_ids = {
        *_list_keys(database, "id", "labeled_faces", target_id),
        *_list_keys(database, "labeled_face", "rejections", target_id),
    }
    statement = "DELETE FROM rejections WHERE person = ? AND labeled_face IN ({})"
    execute_in_batches(
        database, statement, record["rejections"] + record["target_rejections"], target_id
    )
    for key, person_id in ("rejections", source_id), ("target_rejections", target_id):
        rows = [(face_id, person_id) for face_id in record[key] if face_id in decided_ids]
        database.execute_many("INSERT INTO rejections VALUES (?, ?)", rows)

    def return_rows(table: str, column: str, keys: Collection[int]) -> None:
        statement = f"UPDATE {table} SET person = ? WHERE person = ? AND {column} IN ({{}})"
        execute_in_batches(database, statement, keys, source_id, target_id)

    _restore_duplicates(database, merge_id, source_id)
    for table in _SELECT_FACES_BY_TABLE:
        current = _list_faces(database, table, target_id)
        return_rows(table, "id", _match_faces(record[table], current))
    return_rows("former_names", "name_hash", record["former_names"])
    for table in _ID_TABLES:
        return_rows(table, "id", record[table])
    database.execute("DELETE FROM merges WHERE id = ?", merge_id)
    return source_id


def _load_last_merge(
    database: Database, name: str, target_id: int, target_name: str
) -> tuple[int, str, dict[str, Any]]:
    """Return the ID, the stored spelling of `name` and the record of its merge."""
    query = "SELECT id, name FROM merges WHERE person = ? ORDER BY id DESC"
    rows = database.execute(query, target_id)
    keys = [compute_name_key(merged_name) for _, merged_name in rows]
    if compute_name_key(name) not in keys:
        raise NotFoundError(f"there is no merge of {name!r} into {target_name!r} to undo")
    merge_id, last_name = rows[0]
    if compute_name_key(name) != keys[0]:
        raise ConflictError(
            f"{last_name!r} was merged into {target_name!r} later; undo that merge first"
        )
    [(text,)] = database.execute("SELECT record FROM merges WHERE id = ?", merge_id)
    return merge_id, last_name, json.loads(text)


def _list_keys(database: Database, column: str, table: str, person_id: int) -> list[int]:
    rows = database.execute(f"SELECT {column} FROM {table} WHERE person = ?", person_id)
    return [key for (key,) in rows]


def _list_faces(database: Database, table: str, person_id: int) -> list[tuple[int, str]]:
    """Return the ID of each row of a person in `table`, with a hash that identifies its face."""
    return [
        (key, hashlib.sha256(repr(columns if columns[0] else key).encode()).hexdigest()[:16])
        for key, *columns in database.execute(_SELECT_FACES_BY_TABLE[table], person_id)
    ]


def _match_faces(
    recorded: Collection[tuple[int, str]], current: Collection[tuple[int, str]]
) -> set[int]:
    """Return the IDs in `current` of the `recorded` faces. An undone deletion gives a new ID."""
    current_ids = {key for key, _ in current}
    deleted = {face_hash for key, face_hash in recorded if key not in current_ids}
    restored_ids = {key for key, face_hash in current if face_hash in deleted}
    return {key for key, _ in recorded} | restored_ids


def _move_duplicates(database: Database, merge_id: int, source_id: int, target_id: int) -> None:
    """Move the samples that the target also has to `merged_samples`, tied to the target's."""
    query = "SELECT descriptor, id FROM samples WHERE person = ?"
    target_ids = dict(database.execute(query, target_id))
    rows = database.execute(query, source_id)
    pairs = [(target_ids[packed], key) for packed, key in rows if packed in target_ids]
    database.execute_many(
        f"INSERT INTO merged_samples SELECT id, {merge_id}, ?, {_SAMPLE_COLUMNS}, {_CROP_COLUMNS}"
        " FROM samples LEFT JOIN crops ON sample = id WHERE id = ?",
        pairs,
    )
    database.execute_many("UPDATE merged_samples SET original = ? WHERE original = ?", pairs)
    database.execute_many("DELETE FROM samples WHERE id = ?", [(key,) for _, key in pairs])


def _restore_duplicates(database: Database, merge_id: int, source_id: int) -> None:
    database.execute(
        f"INSERT INTO samples (id, person, descriptor, {_SAMPLE_COLUMNS})"
        " SELECT id, ?, (SELECT descriptor FROM samples WHERE id = original),"
        f" {_SAMPLE_COLUMNS} FROM merged_samples WHERE merge_id = ?",
        *(source_id, merge_id),
    )
    database.execute(
        f"INSERT INTO crops SELECT id, {_CROP_COLUMNS} FROM merged_samples"
        " WHERE merge_id = ? AND jpeg IS NOT NULL",
        merge_id,
    )
