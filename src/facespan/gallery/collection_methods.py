"""The methods of `Gallery` that index, search and label the collection."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from operator import index
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Unpack

from facespan.errors import UsageError
from facespan.extraction.extractor import ProgressCallback
from facespan.gallery import operations
from facespan.identification.resources import GalleryResources
from facespan.media.sources.exclusion import Globs
from facespan.records import Cluster, Sighting

if TYPE_CHECKING:
    from facespan.collection.file_copies import CopyResult
    from facespan.collection.labeling import LabelUpdate
    from facespan.collection.queries import DateBound, FaceFilters, Names, Paths
    from facespan.collection.records import (
        FaceLabels,
        FacePage,
        IndexResult,
        LabelChange,
        XmpExportResult,
    )
    from facespan.engines.settings import PathLike
    from facespan.media.sources.source import Input

FaceIds = int | Iterable[int]


class CollectionMethods:
    """The base class of `Gallery` that holds its methods for the collection."""

    _resources: GalleryResources

    def index_files(
        self,
        paths: Paths | None = None,
        *,
        cropped: bool = False,
        exclude: Globs = (),
        rescan: bool = False,
        prune: bool = False,
        xmp: bool = True,
        ray: str | None = None,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> IndexResult:
        """Add new and changed files to the collection, and drop those that are gone from `paths`.

        An unchanged file is not opened. Work is committed about once a second, so an interrupted
        call continues where it stopped.

        Parameters
        ----------
        paths : path or iterable of paths, optional
            Images, videos or directories, which are stored with `cropped`, `exclude` and `xmp`.
            By default, the stored paths are updated with their options.
        rescan : bool, default False
            Whether to read unchanged files too. This restores faces that `remove` erased.
        prune : bool, default False
            Whether to drop missing files even if their drive seems to be unmounted.
        xmp : bool, default True
            Whether to label faces from the XMP face regions in images and their sidecars.
        cropped, exclude, ray, progress
            As in `stream`.
        stop : threading.Event, optional
            Ends the call when set.

        Returns
        -------
        IndexResult
            The counts of changes, and the inputs that could not be read.

        Raises
        ------
        UsageError
            If `paths` contains anything but paths, or is None and the gallery has no stored paths.
        """
        indexer = operations.indexing.Indexer(self._resources, rescan, prune, ray, progress, stop)
        targets = operations.indexed_paths.select_paths(
            self._resources.store, paths, exclude, cropped, xmp
        )
        return indexer.index_paths(targets)

    def watch_files(
        self,
        paths: Paths | None = None,
        *,
        cropped: bool = False,
        exclude: Globs = (),
        rescan: bool = False,
        prune: bool = False,
        xmp: bool = True,
        ray: str | None = None,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> Iterator[IndexResult]:
        """Yield the result of `index_files`, and then one for each group of later changes.

        The parameters and the exceptions are those of `index_files`. `rescan` and `prune` apply
        only to the first scan. Changes are indexed only while the caller iterates.
        """
        from facespan.collection.watching import Watcher

        indexer = operations.indexing.Indexer(self._resources, rescan, prune, ray, progress, stop)
        select_paths = operations.indexed_paths.select_paths
        load_targets = partial(select_paths, self._resources.store, paths, exclude, cropped, xmp)
        watcher = Watcher(indexer, load_targets if paths is None else cache(load_targets))
        return watcher.iterate_results()

    def export_xmp(
        self,
        paths: Paths | None = None,
        *,
        labels_only: bool = False,
        stranger_rate: float = 0.01,
        progress: ProgressCallback | None = None,
    ) -> XmpExportResult:
        """Write the names in indexed images to sidecars, as MWG face regions and keywords.

        An existing ``photo.jpg.xmp`` or ``photo.xmp`` is updated. Otherwise ``photo.jpg.xmp`` is
        created with the photo's metadata. The outdated names that this gallery wrote are removed,
        and other content is preserved. No image is modified.

        Parameters
        ----------
        paths : path or iterable of paths, optional
            Export only these files and directories.
        labels_only : bool, default False
            Whether to omit automatic matches. They are never imported as labels.
        stranger_rate, progress
            As in `stream`.

        Returns
        -------
        XmpExportResult
            The counts of sidecars, and the images whose sidecar could not be written.

        Raises
        ------
        DataError
            If one of `paths` has no indexed file.
        """
        return operations.xmp_export.export_sidecars(
            self._resources,
            paths,
            labels_only=labels_only,
            stranger_rate=stranger_rate,
            progress=progress,
        )

    def find_faces(
        self,
        paths: Paths | None = None,
        *,
        people: Names = (),
        unknown: bool = False,
        ignored: bool = False,
        stranger_rate: float = 0.01,
        top_k: int | None = None,
        since: DateBound = None,
        until: DateBound = None,
        like: Input | int | None = None,
        face: int | None = None,
        cluster: int | None = None,
    ) -> list[Sighting]:
        """Search the collection with the current people and labels, without opening any file.

        Parameters
        ----------
        paths : path or iterable of paths, optional
            Search only these files and directories.
        people : str or iterable of str, optional
            Return the faces of these people where all of them are visible at the same time.
        unknown : bool, default False
            Return the faces without a name. With `people`, one must be visible with them.
        ignored : bool, default False
            Search the ignored faces instead of the others.
        stranger_rate, top_k
            As in `stream`. The people of a close call are the first `candidates`.
        since, until : str, int or datetime.date, optional
            The first and last capture date, as YYYY, YYYY-MM or YYYY-MM-DD. Both are included,
            and either excludes the files without a date.
        like : input or int, optional
            Return the faces of the person in this image or video, or of this `Sighting.face_id`.
            The person need not be enrolled.
        face : int, optional
            The `Sighting.face_number` in `like`. By default, its primary face is the example.
        cluster : int, optional
            Return the unknown faces of this `Cluster.id`.

        Returns
        -------
        list of Sighting
            One result per face or track and per path of its file, in the order of indexing.

        Raises
        ------
        NotFoundError
            If one of `people` is not enrolled, or `cluster` or the face `like` does not exist.
        UsageError
            If `stranger_rate` is not in (0, 1), a date is malformed, or one of `paths` neither
            exists nor is indexed.
        DataError
            If `like` has no face, or several and no primary one.
        MediaError
            If `like` cannot be read.
        """
        rows = self.iterate_faces(
            paths,
            people=people,
            unknown=unknown,
            ignored=ignored,
            stranger_rate=stranger_rate,
            top_k=top_k,
            since=since,
            until=until,
            like=like,
            face=face,
            cluster=cluster,
        )
        return list(rows)

    def iterate_faces(
        self,
        paths: Paths | None = None,
        *,
        stranger_rate: float = 0.01,
        top_k: int | None = None,
        **filters: Unpack[FaceFilters],
    ) -> Iterator[Sighting]:
        """Compute the results of `find_faces` incrementally, in constant memory.

        It has the same parameters and exceptions. With `uploads=True`, it also searches temporary
        files.
        """
        query = operations.queries.build_query(self._resources, paths, **filters)
        search = operations.queries.create_search(self._resources, stranger_rate, top_k)
        return (row for _, row in operations.queries.iterate_rows(search, query))

    def find_face_page(
        self,
        paths: Paths | None = None,
        *,
        stranger_rate: float = 0.01,
        limit: int = 100,
        cursor: str | None = None,
        top_k: int | None = None,
        **filters: Unpack[FaceFilters],
    ) -> FacePage:
        """Return one page of the results of `find_faces`.

        Parameters
        ----------
        paths, stranger_rate, top_k, **filters
            As in `iterate_faces`.
        limit : int, default 100
            The maximum number of results.
        cursor : str, optional
            The `next_cursor` of the previous page.

        Returns
        -------
        FacePage
            The results, and the cursor of the next page.

        Raises
        ------
        UsageError
            If `limit` is not positive, or `cursor` is malformed.
        """
        query = operations.queries.build_query(self._resources, paths, **filters)
        search = operations.queries.create_search(self._resources, stranger_rate, top_k)
        return operations.queries.find_page(search, query, limit, cursor)

    def find_uncertain_faces(
        self,
        paths: Paths | None = None,
        *,
        people: Names = (),
        uploads: bool = False,
        limit: int = 100,
        stranger_rate: float = 0.01,
        top_k: int | None = None,
        since: DateBound = None,
        until: DateBound = None,
    ) -> list[Sighting]:
        """List the faces with a doubtful XMP tag, then those whose result is uncertain.

        The faces for which an answer would settle the most results come first. One face stands for
        a group of similar faces without labels.

        Parameters
        ----------
        people : str or iterable of str, optional
            List only the faces whose `nearest` is one of these people.
        uploads : bool, default False
            Whether to search temporary files too.
        limit : int, default 100
            The maximum number of faces.
        paths, stranger_rate, top_k, since, until
            As in `find_faces`.

        Returns
        -------
        list of Sighting
            The faces in that order. `nearest` is the person to confirm or reject. A
            doubtful tag has the `source` ``xmp`` and no `score`, and its person may be new.

        Raises
        ------
        NotFoundError
            If one of `people` is not enrolled.
        UsageError
            If `limit` is not positive.
        """
        from facespan.collection.review_queue import list_review_queue

        operations.queries.validate_limit(limit)
        query = operations.queries.build_query(
            self._resources, paths, people, uploads=uploads, since=since, until=until
        )
        search = operations.queries.create_search(self._resources, stranger_rate, top_k)
        return list_review_queue(search, query, limit)

    def copy_files(self, sightings: Iterable[Sighting], output_directory: PathLike) -> CopyResult:
        """Copy each file of search results once, with its modification time.

        Nothing is overwritten: a name that is taken gets a number. Content that the directory
        already has is skipped, so a repeated call copies only the new files.

        Parameters
        ----------
        sightings : iterable of Sighting
            Results of `find_faces` or `iterate_faces`.
        output_directory : path
            The destination, which is created if necessary.

        Returns
        -------
        CopyResult
            The new files, and the files that could not be copied.

        Raises
        ------
        FacespanError
            If `output_directory` cannot be created or listed.
        """
        from facespan.collection.file_copies import copy_files

        [path] = operations.queries.list_paths([output_directory])
        return copy_files(self._resources.store, sightings, Path(path))

    def clusters(self, *, limit: int | None = None, offset: int = 0) -> list[Cluster]:
        """List the stored clusters, with those of their faces that are still unknown.

        Parameters
        ----------
        limit : int, optional
            The maximum number of clusters.
        offset : int, default 0
            The number of larger clusters to skip.

        Returns
        -------
        list of Cluster
            The clusters, largest first. A cluster whose faces all match a person counts toward
            `limit` and `offset` until the next call of `cluster`, but is not returned.

        Raises
        ------
        UsageError
            If `limit` is below 1 or `offset` is negative.
        """
        if offset < 0 or (limit is not None and limit < 1):
            raise UsageError(f"expected limit >= 1 and offset >= 0, got {limit=}, {offset=}")
        if not (cluster_ids := self._resources.store.clusters.list_cluster_ids()[offset:][:limit]):
            return []
        search = operations.queries.create_search(self._resources)
        return operations.cluster_listing.list_clusters(self._resources, search, cluster_ids)

    def count_clusters(self) -> int:
        """Count the clusters with a face that is neither named nor ignored; it bounds `offset`."""
        return len(self._resources.store.clusters.list_cluster_ids())

    def label_face(self, face_id: FaceIds, name: str, *, force: bool = False) -> LabelChange:
        """Record that a face shows a person, and enroll it if it passes the checks.

        Parameters
        ----------
        face_id : int or iterable of int
            One or more `Sighting.face_id` values. Up to 32 of the best faces are enrolled.
        name : str
            The person, who is created if necessary. A sample of the face moves to them.
        force : bool, default False
            Whether to skip the enrollment checks. The label does not depend on them.

        Returns
        -------
        LabelChange
            The previous labels, and the outcome of the enrollment.

        Raises
        ------
        NotFoundError
            If a face does not exist or has expired.
        UsageError
            If `name` is invalid.
        """
        update = operations.labeling.create_naming_update(self._resources.store, name)
        return self._update_labels(face_id, update, force)

    def add_face(
        self,
        file: PathLike | int,
        box: Sequence[float],
        name: str,
        *,
        page: int | None = None,
        time: float | None = None,
    ) -> LabelChange:
        """Name the face in a box, also if the detector missed it.

        A box on a detected face acts as `label_face`. Any other box becomes a drawn face, which is
        never enrolled, and disappears when it loses its name.

        Parameters
        ----------
        file : path or int
            An image or a video, which is indexed if necessary, or an `IndexedFile.id`.
        box : (x, y, width, height)
            The face, in pixels of the upright image. It is clipped to the image.
        name : str
            The person, who is created if necessary.
        page : int, optional
            The page of a multi-page image, counted from 1.
        time : float, optional
            The time of the frame, in seconds. A video requires it.

        Returns
        -------
        LabelChange
            The previous labels. ``current[0].face_id`` is the face.

        Raises
        ------
        UsageError
            If `box`, `name` or `time` is invalid.
        MediaError
            If `file` cannot be read, or has no such `page`.
        NotFoundError
            If `file` is an ID whose original is not available.
        """
        from facespan.collection.face_tagging import add_face

        return add_face(self._resources, file, box, name, page, time)

    def reject_face(self, face_id: FaceIds, name: str) -> LabelChange:
        """Record that a face does not show a person. Near-identical faces lose that name too.

        Parameters
        ----------
        face_id
            As in `label_face`.
        name : str
            An enrolled person. If the face is one of their samples, the sample is deleted.

        Returns
        -------
        LabelChange
            The previous labels.

        Raises
        ------
        NotFoundError
            If a face does not exist, or `name` is not enrolled.
        """
        update = operations.labeling.create_rejection_update(self._resources.store, name)
        return self._update_labels(face_id, update)

    def ignore_face(self, face_id: FaceIds) -> LabelChange:
        """Exclude a face from searches and clusters, and never name it. Its samples are deleted.

        `face_id`, the result and `NotFoundError` are as in `label_face`.
        """
        return self._update_labels(face_id, operations.labeling.mark_ignored)

    def clear_labels(self, face_id: FaceIds) -> LabelChange:
        """Remove all labels of a face, and the samples that naming it created.

        An ignored face is only restored, and keeps its rejections until it is cleared again. An
        unknown face is also freed from the rejections of near-identical faces, which keep them.

        `face_id`, the result and `NotFoundError` are as in `label_face`.
        """
        return self._update_labels(face_id, operations.labeling.clear_labels)

    def label_cluster(
        self,
        cluster: int,
        name: str | None = None,
        *,
        reject: str | None = None,
        ignore: bool = False,
        clear: bool = False,
        without: Collection[int] = (),
        revision: int | None = None,
        force: bool = False,
        check_identity: bool = False,
    ) -> LabelChange:
        """Label the faces of a cluster. Pass exactly one of `name`, `reject`, `ignore` and `clear`.

        A face is labeled even if it has begun to match someone. One that is named otherwise or
        ignored is left unchanged, unless all are and `revision` is None, as in a correction.

        Parameters
        ----------
        cluster : int
            A `Cluster.id`.
        name, reject : str, optional
            As `name` in `label_face` and in `reject_face`.
        ignore, clear : bool, default False
            As `ignore_face` and `clear_labels`.
        without : collection of int, optional
            The faces to exclude. With `name`, they are rejected for that person. They get
            clusters of their own, and return if the change is undone.
        revision : int, optional
            The `Cluster.revision` that was shown, which limits the change to the listed faces. By
            default, the faces are those that `cluster` or `clusters` last listed.
        force
            As in `label_face`.
        check_identity : bool, default False
            Whether to change nothing, and return no `previous` labels, if the checks find that the
            faces show another person than `name`.

        Returns
        -------
        LabelChange
            The previous labels, and the outcome of the enrollment.

        Raises
        ------
        NotFoundError
            If the cluster does not exist, or `reject` is not enrolled.
        UsageError
            If there is not exactly one action, or `without` excludes every face.
        ConflictError
            If the cluster was labeled since `revision`, or its listed faces cannot be determined.
        """
        update = operations.labeling.select_update(
            self._resources.store, name, reject, ignore, clear
        )
        return operations.cluster_labeling.update_cluster_labels(
            self._resources,
            cluster,
            update,
            revision=revision,
            without=without,
            force=force,
            check_identity=check_identity,
        )

    def get_labels(self, face_id: FaceIds) -> list[FaceLabels]:
        """Return the labels of each face, in ID order.

        `face_id` and `NotFoundError` are as in `label_face`.
        """
        return operations.labeling.read_labels(self._resources, _list_ids(face_id))

    def set_labels(
        self, labels: Iterable[FaceLabels], *, expected: Iterable[FaceLabels] = ()
    ) -> LabelChange:
        """Replace the labels of faces in one transaction, as to undo a change.

        Parameters
        ----------
        labels : iterable of FaceLabels
            The new labels, such as `LabelChange.previous`. People are created if necessary.
        expected : iterable of FaceLabels, optional
            The labels that the caller believes the faces to have, such as `LabelChange.current`.

        Returns
        -------
        LabelChange
            The labels that were replaced.

        Raises
        ------
        NotFoundError
            If a face does not exist or has expired.
        UsageError
            If a name is invalid, or a face is both named and ignored.
        ConflictError
            If a face has neither its `expected` nor its new labels. Nothing changes then.
        """
        by_id = {each.face_id: each for each in labels}
        return operations.labeling.update_labels(
            self._resources, by_id, lambda each: by_id[each.face_id], expected=expected
        )

    def _update_labels(self, ids: FaceIds, update: LabelUpdate, force: bool = False) -> LabelChange:
        return operations.labeling.update_labels(
            self._resources, _list_ids(ids), update, force=force
        )


def _list_ids(face_ids: FaceIds) -> list[int]:
    items = face_ids if isinstance(face_ids, Iterable) else [face_ids]
    try:
        return [*map(index, items)]
    except TypeError:
        raise UsageError(f"face_id must be one or more integers, got {face_ids!r:.50}") from None
