"""Storage of the linkage clusters, which partition the collection and can be recomputed.

They hold only IDs, so erasing a face leaves nothing of it here.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from facespan.array_types import IntArray
from facespan.batching import group_values
from facespan.storage.collection_store import EmbeddingRow
from facespan.storage.sql_batching import Store

REPRESENTATIVE_COUNT = 16  # the faces that stand for a larger cluster

_CLUSTER_ID = "COALESCE(linkage_cluster, -kept_faces.id)"
_JOIN_LINKAGE = "LEFT JOIN face_linkage ON face_linkage.face = kept_faces.id"


class LinkageTable(NamedTuple):
    """One element for each face of a permanent file, in file order.

    `parent_ids` has the most similar cluster that is larger than the face's own, or 0 if none is
    similar. `is_representative` is 0 or 1.
    """

    face_ids: IntArray
    file_ids: IntArray
    cluster_ids: IntArray
    parent_ids: IntArray
    is_representative: IntArray


class LinkageStore(Store):
    """Access to the linkage clusters.

    A face that is drawn or not linked yet, or whose file is temporary, is a cluster of its own,
    whose ID is the negated face ID.
    """

    def __bool__(self) -> bool:
        return bool(self._execute("SELECT 1 FROM face_linkage LIMIT 1"))

    def load_table(self) -> LinkageTable:
        """Return the rows of all permanent faces."""
        rows = self._execute(
            f"SELECT kept_faces.id, kept_file, {_CLUSTER_ID}, COALESCE(parent_cluster, 0),"
            " COALESCE(representative, FALSE)"
            f" FROM kept_faces JOIN kept_files ON kept_files.id = kept_file {_JOIN_LINKAGE}"
            " WHERE expires IS NULL AND NOT drawn ORDER BY kept_file, 1"
        )
        return LinkageTable(*np.array(rows, np.int64).reshape(-1, len(LinkageTable._fields)).T)

    def save_changes(self, old: LinkageTable, new: LinkageTable) -> None:
        """Store the rows of `new` that differ from `old`, if their faces still exist."""
        if not len(rows := np.transpose(new)[np.not_equal(old, new).any(axis=0)]):
            return
        with self._database.write_transaction():
            self._execute_many(
                "INSERT INTO face_linkage SELECT id, ?, ?, ? FROM kept_faces WHERE id = ?"
                " ON CONFLICT (face) DO UPDATE SET linkage_cluster = excluded.linkage_cluster,"
                " parent_cluster = excluded.parent_cluster,"
                " representative = excluded.representative",
                (
                    (cluster_id, parent_id or None, bool(flag), face_id)
                    for face_id, _, cluster_id, parent_id, flag in rows.tolist()
                ),
            )

    def get_cluster_ids(self, face_ids: Collection[int]) -> dict[int, int]:
        query = "SELECT face, linkage_cluster FROM face_linkage WHERE face IN ({})"
        linked = dict(self._execute_in_batches(query, face_ids))
        return {key: linked.get(key, -key) for key in face_ids}

    def get_parent_ids(self, cluster_ids: Collection[int]) -> dict[int, int]:
        query = (
            "SELECT DISTINCT linkage_cluster, parent_cluster FROM face_linkage"
            " WHERE linkage_cluster IN ({}) AND representative = TRUE AND parent_cluster > 0"
        )
        return dict(self._execute_in_batches(query, cluster_ids))

    def count_faces(self) -> dict[int, int]:
        """Return the size of each cluster of several faces."""
        query = "SELECT linkage_cluster, COUNT(*) FROM face_linkage GROUP BY 1 HAVING COUNT(*) > 1"
        return dict(self._execute(query))

    def list_first_face_ids(self) -> list[int]:
        """Return one face of each cluster of linked faces."""
        query = "SELECT MIN(face) FROM face_linkage GROUP BY linkage_cluster ORDER BY 1"
        return [key for (key,) in self._execute(query)]

    def list_face_ids(self, cluster_ids: Collection[int]) -> list[int]:
        query = "SELECT face FROM face_linkage WHERE linkage_cluster IN ({})"
        rows = self._execute_in_batches(query, cluster_ids)
        return [key for (key,) in rows] + [-key for key in cluster_ids if key < 0]

    def list_representatives(self, cluster_ids: Collection[int]) -> dict[int, list[int]]:
        """Return the face IDs that represent each of `cluster_ids` that has any."""
        query = (
            "SELECT linkage_cluster, face FROM face_linkage"
            " WHERE linkage_cluster IN ({}) AND representative = TRUE"
        )
        members = group_values(self._execute_in_batches(query, cluster_ids))
        return {key: [-key] for key in cluster_ids if key < 0} | members

    def load_context_embeddings(self, file_ids: Collection[int]) -> list[EmbeddingRow]:
        """Return the representatives of the clusters in `file_ids`, and of their parents."""
        query = (
            "SELECT DISTINCT linkage_cluster, parent_cluster FROM kept_faces"
            " JOIN face_linkage ON face = id WHERE kept_file IN ({})"
        )
        rows = self._execute_in_batches(query, file_ids)
        query = (
            "SELECT id, kept_file, descriptors FROM face_linkage JOIN kept_faces ON id = face"
            " WHERE linkage_cluster IN ({}) AND representative = TRUE"
        )
        return self._execute_in_batches(query, {key for row in rows for key in row if key})

    def list_file_ids(self, cluster_ids: Collection[int]) -> set[int]:
        """Return the files that have a face in the linked `cluster_ids` or their children."""
        query = "SELECT kept_file FROM face_linkage JOIN kept_faces ON id = face WHERE "
        rows = self._execute_in_batches(query + "linkage_cluster IN ({})", cluster_ids)
        rows += self._execute_in_batches(query + "parent_cluster IN ({})", cluster_ids)
        return {file_id for (file_id,) in rows}

    def list_labeled_faces(self) -> list[tuple[int, int, int]]:
        """Return the cluster ID, the person ID and the face ID of each face labeled with a name."""
        return self._execute(
            f"SELECT {_CLUSTER_ID}, person, kept_faces.id FROM labeled_faces"
            f" JOIN kept_faces ON labeled_face = labeled_faces.id {_JOIN_LINKAGE}"
            " WHERE person IS NOT NULL AND NOT drawn ORDER BY labeled_faces.id"
        )

    def list_rejected_faces(self) -> list[tuple[int, int, int]]:
        """Return the cluster ID, the person ID and the face ID of each rejection."""
        return self._execute(
            f"SELECT {_CLUSTER_ID}, person, kept_faces.id FROM rejections"
            f" JOIN kept_faces ON kept_faces.labeled_face = rejections.labeled_face {_JOIN_LINKAGE}"
        )
