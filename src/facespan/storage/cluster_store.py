"""Storage of the cluster assignments of indexed faces."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from facespan.storage.backends.base import Database
from facespan.storage.sql_batching import execute_in_batches, reserve_ids


class ClusterMembership(NamedTuple):
    """The assignment of a face to a cluster. `revision` is the clustering run that made it."""

    cluster_id: int
    revision: int


class ClusterStore:
    """Access to clusters. Writes require the caller's write transaction.

    A face keeps its cluster when it is labeled, so that clearing the label returns it there.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def list_cluster_ids(self) -> list[int]:
        """Return the clusters by descending count of faces that are neither named nor ignored."""
        sizes = self.count_faces()
        return sorted(sizes, key=lambda cluster_id: (-sizes[cluster_id], cluster_id))

    def count_faces(self) -> Counter[int]:
        """Count the faces that are neither named nor ignored, for each cluster that has any."""
        # The total needs only an index. A join would read every face, and few are excluded.
        query = "SELECT cluster, count(*) FROM kept_faces WHERE {} GROUP BY cluster"
        is_excluded = (
            "id IN (SELECT id FROM kept_faces WHERE labeled_face IN"
            " (SELECT id FROM labeled_faces WHERE person IS NOT NULL OR ignored)"
            " UNION SELECT id FROM kept_faces WHERE kept_file IN"
            " (SELECT id FROM kept_files WHERE expires <= ?))"
        )
        sizes = Counter(dict(self._database.execute(query.format("cluster IS NOT NULL"))))
        return sizes - Counter(dict(self._database.execute(query.format(is_excluded), time.time())))

    def get_max_id(self) -> int:
        """Return the highest ID that any cluster has had, or 0."""
        [(last_id,)] = self._database.execute("SELECT last FROM counters WHERE name = 'clusters'")
        return int(last_id)

    def list_members(self, cluster_ids: Collection[int]) -> dict[int, ClusterMembership]:
        """Return the assignments of all faces in `cluster_ids`, by face ID."""
        query = "SELECT id, cluster, cluster_revision FROM kept_faces WHERE cluster IN ({})"
        rows = execute_in_batches(self._database, query, cluster_ids)
        return {face_id: ClusterMembership(*fields) for face_id, *fields in rows}

    def list_file_ids(self) -> set[int]:
        """Return the files that have a face in a cluster."""
        rows = self._database.execute("SELECT kept_file FROM kept_faces WHERE cluster IS NOT NULL")
        return {file_id for (file_id,) in rows}

    def filter_existing_clusters(self, cluster_ids: Collection[int]) -> set[int]:
        """Return the subset of `cluster_ids` that exists."""
        query = "SELECT id FROM clusters WHERE id IN ({})"
        return {key for (key,) in execute_in_batches(self._database, query, cluster_ids)}

    def create_clusters(self, count: int) -> range:
        """Create `count` empty clusters, and return their IDs, which were never used before."""
        cluster_ids = reserve_ids(self._database, "clusters", count)
        self._database.execute_many("INSERT INTO clusters VALUES (?)", zip(cluster_ids))
        return cluster_ids

    def assign_faces(self, cluster_ids: Mapping[int, int | None]) -> None:
        """Write `cluster_ids`, by face ID, under a new revision, and delete empty clusters."""
        [revision] = reserve_ids(self._database, "cluster_revisions", 1)
        self._write_assignments((key, value, revision) for key, value in cluster_ids.items())
        self._database.execute(
            "DELETE FROM clusters"
            " WHERE NOT EXISTS (SELECT 1 FROM kept_faces WHERE cluster = clusters.id)"
        )

    def restore_members(self, members: Mapping[int, ClusterMembership]) -> None:
        """Write `members`, which `list_members` returned in the same transaction."""
        self._write_assignments((face_id, *member) for face_id, member in members.items())

    def _write_assignments(self, rows: Iterable[tuple[int, int | None, int]]) -> None:
        self._database.execute_many(
            "UPDATE kept_faces SET cluster = ?, cluster_revision = ? WHERE id = ?",
            ((cluster_id, revision, face_id) for face_id, cluster_id, revision in rows),
        )
