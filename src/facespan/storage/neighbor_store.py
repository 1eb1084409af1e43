"""Storage of each indexed face's nearest neighbors, which can always be recomputed."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from facespan.array_types import IntArray
from facespan.storage.backends.base import Database
from facespan.storage.sql_batching import execute_in_batches

_ID_DTYPE = np.dtype("<i8")
_FROM_PERMANENT_FACES = (
    "FROM kept_faces JOIN kept_files ON kept_files.id = kept_file"
    " LEFT JOIN face_neighbors ON face = kept_faces.id WHERE expires IS NULL"
)


class NeighborTable(NamedTuple):
    """The stored neighbors of the faces of all permanent files, in face ID order."""

    face_ids: IntArray
    file_ids: IntArray
    packed_lists: list[bytes | None]


class NeighborStore:
    """Access to neighbor lists. A list may refer to deleted faces, whose IDs no other face gets."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def load_lists(self, face_ids: Collection[int]) -> dict[int, list[int]]:
        """Return the neighbor IDs of those of `face_ids` that have a list, the nearest first."""
        query = "SELECT face, neighbors FROM face_neighbors WHERE face IN ({})"
        return {
            face_id: np.frombuffer(packed, _ID_DTYPE).tolist()
            for face_id, packed in execute_in_batches(self._database, query, face_ids)
        }

    def load_table(self) -> NeighborTable:
        """Return the lists of the faces of all permanent files."""
        rows = self._database.execute(
            f"SELECT kept_faces.id, kept_file, neighbors {_FROM_PERMANENT_FACES} ORDER BY 1"
        )
        face_ids, file_ids = (np.array([row[column] for row in rows], int) for column in (0, 1))
        return NeighborTable(face_ids, file_ids, [row[2] for row in rows])

    def save_lists(self, face_ids: IntArray, neighbor_ids: IntArray) -> None:
        """Store the positive `neighbor_ids` of each of `face_ids` that still exists."""
        self._database.execute_many(
            "INSERT INTO face_neighbors SELECT id, ? FROM kept_faces WHERE id = ?"
            " ON CONFLICT (face) DO UPDATE SET neighbors = excluded.neighbors",
            (
                (row[row > 0].tobytes(), face_id)
                for face_id, row in zip(
                    face_ids.tolist(), neighbor_ids.astype(_ID_DTYPE), strict=True
                )
            ),
        )

    def find_neighbors(self, face_ids: Collection[int]) -> dict[int, int]:
        """Return the file ID, by face ID, of the neighbors of `face_ids` outside `face_ids`."""
        rows = execute_in_batches(
            self._database, "SELECT neighbors FROM face_neighbors WHERE face IN ({})", face_ids
        )
        listed_ids = np.frombuffer(b"".join(packed for (packed,) in rows), _ID_DTYPE)
        neighbor_ids = set(listed_ids.tolist()).difference(face_ids)
        query = "SELECT id, kept_file FROM kept_faces WHERE id IN ({})"
        return dict(execute_in_batches(self._database, query, neighbor_ids))

    def list_anchor_ids(self, person_id: int, file_ids: Collection[int]) -> set[int]:
        """Return the faces labeled as `person_id`, and all faces of the others of `file_ids`."""
        query = (
            "SELECT kept_faces.id, kept_file, person = ? FROM kept_faces"
            " LEFT JOIN labeled_faces ON labeled_faces.id = labeled_face WHERE kept_file IN ({})"
        )
        rows = execute_in_batches(self._database, query, file_ids, person_id)
        labeled_ids = {file_id for _, file_id, is_labeled in rows if is_labeled}
        return {
            key for key, file_id, is_labeled in rows if is_labeled or file_id not in labeled_ids
        }


def unpack_neighbor_ids(packed_lists: list[bytes | None], width: int) -> IntArray:
    """Return `NeighborTable.packed_lists` as an array of `width` columns, padded with 0."""
    size = width * _ID_DTYPE.itemsize
    padded = b"".join((packed or b"")[:size].ljust(size, b"\0") for packed in packed_lists)
    return np.frombuffer(padded, _ID_DTYPE).reshape(-1, width)
