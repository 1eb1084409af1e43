"""Storage of the cluster assignments of indexed faces."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from facespan.storage.sql_batching import Store, reserve_ids

_ASSIGN_FACE = (
    "UPDATE kept_faces SET cluster = ?, cluster_revision = ?, unlisted = ?, former_cluster = ?"
    " WHERE id = ?"
)


class ClusterMembership(NamedTuple):
    """The assignment of a face to a cluster. `revision` is the clustering run that made it.

    The last listing of the cluster omitted a face that `is_unlisted`. `former_cluster_id` is the
    cluster that was labeled without the face.
    """

    cluster_id: int
    revision: int
    is_unlisted: bool = False
    former_cluster_id: int | None = None


class ClusterStore(Store):
    """Access to clusters. Writes require the caller's write transaction.

    A face keeps its cluster when it is labeled, so that clearing the label returns it there.
    """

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
        sizes = Counter(dict(self._execute(query.format("cluster IS NOT NULL"))))
        return sizes - Counter(dict(self._execute(query.format(is_excluded), time.time())))

    def get_max_id(self) -> int:
        """Return the highest ID that any cluster has had, or 0."""
        return self._get_last_id("clusters")

    def list_members(self, cluster_ids: Collection[int]) -> dict[int, ClusterMembership]:
        query = (
            "SELECT id, cluster, cluster_revision, unlisted, former_cluster FROM kept_faces"
            " WHERE cluster IN ({})"
        )
        rows = self._execute_in_batches(query, cluster_ids)
        return {
            face_id: ClusterMembership(cluster_id, revision, bool(unlisted), former_id)
            for face_id, cluster_id, revision, unlisted, former_id in rows
        }

    def list_file_ids(self) -> set[int]:
        """Return the files that have a face in a cluster."""
        rows = self._execute("SELECT kept_file FROM kept_faces WHERE cluster IS NOT NULL")
        return {file_id for (file_id,) in rows}

    def filter_existing_clusters(self, cluster_ids: Collection[int]) -> set[int]:
        query = "SELECT id FROM clusters WHERE id IN ({})"
        return {key for (key,) in self._execute_in_batches(query, cluster_ids)}

    def create_clusters(self, count: int) -> range:
        """Create `count` empty clusters, and return their IDs, which were never used before."""
        cluster_ids = reserve_ids(self._database, "clusters", count)
        self._execute_many("INSERT INTO clusters VALUES (?)", zip(cluster_ids))
        return cluster_ids

    def assign_faces(self, cluster_ids: Mapping[int, int | None]) -> None:
        """Write `cluster_ids`, by face ID, under a new revision, and delete empty clusters."""
        [revision] = reserve_ids(self._database, "cluster_revisions", 1)
        rows = ((value, revision, False, None, key) for key, value in cluster_ids.items())
        self._execute_many(_ASSIGN_FACE, rows)
        self._execute(
            "DELETE FROM clusters"
            " WHERE NOT EXISTS (SELECT 1 FROM kept_faces WHERE cluster = clusters.id)"
        )

    def restore_members(self, members: Mapping[int, ClusterMembership]) -> None:
        """Write `members`, which derive from `list_members` in the same transaction."""
        self._execute_many(_ASSIGN_FACE, ((*member, key) for key, member in members.items()))

    def mark_unlisted(self, flags: Mapping[int, bool]) -> None:
        """Record, by face ID, whether the last listing of its cluster omitted the face."""
        statement = "UPDATE kept_faces SET unlisted = ? WHERE id = ?"
        self._execute_many(statement, ((flag, key) for key, flag in flags.items()))

    def rejoin_faces(self, unlabeled_face_ids: Collection[int]) -> None:
        """Undo the split of each cluster of these faces, once most of its faces are open again.

        A returning face that has labels of its own counts as unlisted until the next listing.
        """
        execute = self._execute_in_batches
        rows = execute(
            "SELECT DISTINCT cluster FROM kept_faces AS member WHERE EXISTS"
            " (SELECT 1 FROM kept_faces WHERE former_cluster = member.cluster) AND id IN ({})",
            unlabeled_face_ids,
        )
        rows = execute(
            "SELECT cluster FROM kept_faces LEFT JOIN labeled_faces"
            " ON labeled_faces.id = labeled_face WHERE cluster IN ({}) GROUP BY cluster"
            " HAVING 2 * count(CASE WHEN person IS NOT NULL OR ignored THEN 1 END) < count(*)",
            {key for (key,) in rows},
        )
        execute(
            "UPDATE kept_faces SET cluster = former_cluster, former_cluster = NULL,"
            " unlisted = labeled_face IS NOT NULL WHERE former_cluster IN ({})",
            [key for (key,) in rows],
        )
