"""The per-file and per-face operations of the HTTP service, exposed as `Gallery.review`."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from itertools import chain
from threading import Event
from typing import NamedTuple

from facespan.collection.clusters import update_clusters
from facespan.collection.labeling import create_naming_update, select_update, update_labels
from facespan.collection.queries import create_search
from facespan.collection.records import FaceLabels, LabelChange
from facespan.collection.template_cache import Retention, TemplateCache
from facespan.errors import LimitError, NotFoundError
from facespan.extraction.extractor import ProgressCallback
from facespan.identification.options import IdentifyOptions
from facespan.identification.resources import GalleryResources
from facespan.identification.source_identifier import SourceIdentifier
from facespan.identification.unknown_people import UnknownPeople
from facespan.media.sources.source import Source
from facespan.records import Box, EnrollmentResult, Sighting


class ReviewResult(NamedTuple):
    """The identification of one file.

    Attributes
    ----------
    sightings : list of Sighting
        The rows of `Gallery.identify`.
    trajectories : dict of int to tuple of (float, Box)
        The timestamped boxes of each track, if the faces were stored.
    file_id : int or None
        The ID of the indexed file; None if it was not stored.
    face_ids : frozenset of int
        The stored faces of the file, which omit those that were erased from it earlier.
    """

    sightings: list[Sighting]
    trajectories: dict[int, tuple[tuple[float, Box], ...]]
    file_id: int | None
    face_ids: frozenset[int] = frozenset()


class ReviewService:
    """Identifies and enrolls individual files and faces.

    Parameters
    ----------
    resources : GalleryResources
        The gallery to operate on.
    """

    def __init__(self, resources: GalleryResources) -> None:
        self._resources, self._store = resources, resources.store

    def identify_source(
        self,
        source: Source,
        *,
        cropped: bool = False,
        stranger_rate: float = 0.01,
        top_k: int | None = None,
        keep: Retention = False,
        progress: ProgressCallback | None = None,
        stop: Event | None = None,
    ) -> ReviewResult | None:
        """Identify one image or video.

        Parameters
        ----------
        source : Source
            The input.
        cropped, stranger_rate, top_k, keep, progress, stop
            As in `Gallery.stream`.

        Returns
        -------
        ReviewResult or None
            None if `stop` was set before the end.
        """
        options = IdentifyOptions(
            cropped=cropped, stranger_rate=stranger_rate, top_k=top_k, keep=keep, stop=stop
        )
        cache = TemplateCache(self._resources.store, self._resources.engine_resolver)
        source_identifier = SourceIdentifier(
            self._resources,
            options,
            cache,
            record_trajectories=bool(keep) and source.detect_kind() == "video",
        )
        if not (identified := [*chain(*source_identifier.identify_files([source], progress))]):
            return None
        [(result, _, sightings)] = identified
        digest = result.digest
        if result.error and result.templates and isinstance(keep, timedelta):
            digest = cache.save_partial_result(source_identifier.extractor.analyzer, result, keep)
        files = self._store.collection.find_files([digest], cropped) if keep else []
        if not files:
            return ReviewResult(sightings, {}, None)
        faces = self._store.collection.list_faces([files[0].id])
        if not faces:  # any face that was detected is an erased one
            sightings = [row for row in sightings if not row.box]
        tracks = {face.template.track for face in faces}
        trajectories = {
            template.track: template.trajectory
            for template in result.templates
            if template.track is not None and template.track in tracks and template.trajectory
        }
        return ReviewResult(
            sightings, trajectories, files[0].id, frozenset(face.id for face in faces)
        )

    def identify_batch(
        self, sources: Sequence[Source], *, cropped: bool, stranger_rate: float
    ) -> list[list[Sighting] | LimitError]:
        """Identify several inputs on the calling thread.

        Parameters
        ----------
        sources : sequence of Source
            The inputs.
        cropped, stranger_rate
            As in `Gallery.stream`.

        Returns
        -------
        list of (list of Sighting or LimitError)
            For each input, its sightings, or the error if it exceeds a limit.
        """
        options = IdentifyOptions(cropped=cropped, stranger_rate=stranger_rate)
        source_identifier = SourceIdentifier(self._resources, options)
        return [
            each.result.error
            if isinstance(each.result.error, LimitError)
            # The inputs may come from different clients, so each is a run of its own.
            else UnknownPeople(source_identifier.identifier).number_rows(each)
            for each in source_identifier.identify_batch(sources)
        ]

    def identify_indexed_file(
        self, file_id: int, stranger_rate: float = 0.01, top_k: int | None = None
    ) -> dict[int, Sighting]:
        """Match the stored templates of an indexed file against the current gallery.

        Parameters
        ----------
        file_id : int
            An `IndexedFile.id`.
        stranger_rate : float, default 0.01
            The target false positive identification rate (FPIR).
        top_k : int, optional
            The number of `candidates` in each result.

        Returns
        -------
        dict of int to Sighting
            The results by face ID.

        Raises
        ------
        NotFoundError
            If the file has expired or was erased.
        """
        search = create_search(self._resources, stranger_rate, top_k)
        faces = next(search.match_files([file_id]), [])
        if not faces and not self._store.collection.list_files([file_id]):
            raise NotFoundError(f"there is no indexed file {file_id}")
        return {face.record.id: face.sighting for face in faces}

    def identify_face(self, face_id: int) -> Sighting:
        """Return the current result of an indexed face.

        Parameters
        ----------
        face_id : int
            An `IndexedFace.id`.

        Returns
        -------
        Sighting
            The result with the current people and labels.

        Raises
        ------
        NotFoundError
            If the face does not exist or has expired.
        """
        [face] = self._store.collection.get_faces([face_id])
        return self.identify_indexed_file(face.file_id)[face_id]

    def cluster_file_faces(self, file_id: int) -> list[list[int]]:
        """Cluster the faces of one indexed file. Nothing is stored.

        Parameters
        ----------
        file_id : int
            An `IndexedFile.id`.

        Returns
        -------
        list of list of int
            The face IDs of each person.
        """
        from facespan.matching.clustering import cluster_templates

        faces = self._store.collection.list_faces([file_id])
        scoring_model = create_search(self._resources).scoring_model
        labels = cluster_templates(scoring_model, [[face.template for face in faces]])
        clusters: dict[int, list[int]] = {}
        for face, label in zip(faces, labels.tolist(), strict=True):
            clusters.setdefault(label, []).append(face.id)
        return [*clusters.values()]

    def update_clusters(self, *, quick: bool = False) -> bool:
        """Add the unknown faces that have no cluster to existing or new clusters.

        Parameters
        ----------
        quick : bool, default False
            Whether to do nothing unless a file that is newer than all clustered ones has an
            unknown face. An update matches every face, and this check usually matches few.

        Returns
        -------
        bool
            False if `quick` skipped the update.
        """
        search = create_search(self._resources)
        if quick:
            last_id = max(self._store.clusters.list_file_ids(), default=0)
            file_ids = self._store.collection.list_file_ids(include_temporary=True)
            new_files = search.match_files([key for key in file_ids if key > last_id])
            if not any(face.is_unknown for faces in new_files for face in faces):
                return False
        update_clusters(search, None)
        return True

    def erase_upload(self, file_id: int) -> None:
        """Erase an indexed file with its faces, if it is temporary.

        Parameters
        ----------
        file_id : int
            An `IndexedFile.id`.
        """
        with self._store.write_transaction():
            self._store.collection.delete_temporary_files([file_id])

    def list_face_ids(self, file_ids: Collection[int]) -> dict[int, set[int]]:
        """Return the face IDs of each of `file_ids` that exists and has not expired."""
        return self._store.collection.list_face_ids(file_ids)

    def enroll_face(self, name: str, face_id: int, *, force: bool = False) -> EnrollmentResult:
        """Label one indexed face or track, unless enrollment refuses it as another person.

        Parameters
        ----------
        name : str
            The person, who is created if necessary.
        face_id : int
            An `IndexedFace.id`.
        force : bool, default False
            As in `Gallery.enroll`.

        Returns
        -------
        EnrollmentResult
            The new samples, or the reason for the rejection.

        Raises
        ------
        NotFoundError
            If the face does not exist or has expired.
        """
        update = create_naming_update(self._store, name)
        change = update_labels(self._resources, [face_id], update, force=force, check_identity=True)
        return change.enrollments[0]

    def label_faces(
        self,
        face_ids: Collection[int],
        name: str | None,
        *,
        reject: str | None,
        ignore: bool,
        clear: bool,
        force: bool,
        expected: Sequence[FaceLabels],
    ) -> LabelChange:
        """Apply one labeling action to faces.

        Parameters
        ----------
        face_ids : collection of int
            Values of `IndexedFace.id`.
        name, reject, ignore, clear, force
            As in `Gallery.label_cluster`.

        Returns
        -------
        LabelChange
            The previous labels and the enrollment results.

        Raises
        ------
        UsageError
            Unless exactly one of `name`, `reject`, `ignore` and `clear` is given.
        NotFoundError
            If a face, or the person `reject`, does not exist.
        """
        update = select_update(self._store, name, reject, ignore, clear)
        return update_labels(self._resources, face_ids, update, force=force, expected=expected)
