"""The public facade. Each method delegates to the module that implements the operation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from facespan.collection.face_collection import FaceCollection
from facespan.collection.template_cache import TemplateCache
from facespan.engines import Engine
from facespan.engines.settings import EngineSettings, PathLike
from facespan.errors import UsageError
from facespan.extraction.extractor import ProgressCallback
from facespan.gallery import operations
from facespan.gallery.collection_methods import CollectionMethods
from facespan.identification.identifier import Identifier
from facespan.identification.options import IdentifyKeywords, IdentifyOptions, SetKeywords
from facespan.identification.resources import GalleryResources
from facespan.identification.streaming import stream_sightings
from facespan.inference.model_files import DownloadCallback
from facespan.media.pixels import ChannelOrder
from facespan.media.sources.discovery import Inputs, SourceList, list_labeled_directory
from facespan.media.sources.exclusion import Globs
from facespan.person_metadata import Metadata
from facespan.person_names import normalize_name
from facespan.records import (
    Attendance,
    Cluster,
    EnrollmentFailure,
    EnrollmentResult,
    Person,
    Sample,
    Sighting,
    VerificationResult,
)

if TYPE_CHECKING:
    from facespan.adaptation import AdaptationResult
    from facespan.collection.records import RemovalCounts
    from facespan.gallery.embedding_arrays import Embeddings
    from facespan.identification.face_tracker import FaceTracker
    from facespan.matching import ScoringModel
    from facespan.redaction import RedactionResult, Style


class Gallery(CollectionMethods):
    """A database of enrolled people, with enrollment, identification and clustering.

    Threads can share an instance, and processes can share a location. Use it as a context manager
    to close the connection.

    An input is a path, bytes, a binary file, a PIL image or an RGB array. Methods also accept a
    list or a directory of inputs. A single unreadable input raises `MediaError`; in a list or a
    directory, it is reported in the result and the other inputs are processed.

    Parameters
    ----------
    location : str or path-like, default "faces.db"
        A SQLite file, a `postgresql://` URL, or ":memory:" for a gallery that `close` discards.
    engine : str, path-like or Engine, optional
        `sface`, `classic`, an engine file or the `engine` of another gallery. Defaults to
        `FACESPAN_ENGINE`, then the gallery's stored engine, then `sface`.
    create : bool, default True
        Whether to create a missing gallery.
    models : str or path-like, optional
        A directory of model files. Defaults to `FACESPAN_MODELS`.
    provider : str, optional
        The ONNX Runtime execution provider. Defaults to `FACESPAN_PROVIDER`.
    download : callable, optional
        Called during a model download with the file name, the received and the total byte count.

    Attributes
    ----------
    kept : FaceCollection
        The indexed files and faces.

    Raises
    ------
    GalleryError
        If the gallery cannot be opened, or is missing and `create` is False.
    EngineError
        If the engine cannot be loaded.
    ConflictError
        If the gallery has embeddings of another engine than `engine`.
    """

    def __init__(
        self,
        location: PathLike = "faces.db",
        engine: PathLike | Engine | None = None,
        *,
        create: bool = True,
        models: PathLike | None = None,
        provider: str | None = None,
        download: DownloadCallback | None = None,
    ) -> None:
        settings = EngineSettings(engine, models, provider, download)
        self._resources = GalleryResources(location, settings, create=create)
        self._store = self._resources.store
        self.kept = FaceCollection(self._store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database connection."""
        self._store.close()

    @property
    def engine(self) -> Engine:
        """The detector and embedder of this gallery, loaded on first use."""
        return self._resources.engine_resolver.resolve_engine()

    @property
    def method(self) -> str:
        """The name of the method that `adapt` fitted, or "none"."""
        return self._store.scoring_models.get_method()

    def face_space(self) -> tuple[ScoringModel, set[str]]:
        """Return the active scoring model and its training identities.

        Returns
        -------
        scoring_model : ScoringModel
            The adapted model, or else the engine's default model.
        training_names : set of str
            The people whom the model was fitted on; empty without adaptation.
        """
        engine = self.engine
        with self._store.read_transaction():
            scoring_model = self._resources.engine_resolver.load_scoring_model(engine)
            return scoring_model, self._store.scoring_models.get_training_names()

    def enroll(
        self,
        name: str,
        inputs: Inputs,
        *,
        cropped: bool = False,
        crops: bool = True,
        face: int | None = None,
        force: bool = False,
        progress: ProgressCallback | None = None,
        exclude: Globs = (),
        channel_order: ChannelOrder = "rgb",
    ) -> EnrollmentResult:
        """Enroll images or videos of one person in one transaction.

        Parameters
        ----------
        name : str
            The person, who is created if necessary. Without an exact match, letter case and
            invisible characters are ignored.
        inputs : input or iterable of inputs
            Images, videos or directories.
        crops : bool, default True
            Whether to store the face crops, which `reindex` requires.
        face : int, optional
            The face to enroll, counted from 1 from the left, or the track number in a video.
            Defaults to the primary face of each input.
        force : bool, default False
            Whether to skip the checks of size, blur, identity consistency and other people.
        cropped, progress, exclude, channel_order
            As in `stream`.

        Returns
        -------
        EnrollmentResult
            The new samples, the files that were already enrolled, and the rejected inputs. It is
            falsy if every input was rejected.

        Raises
        ------
        UsageError
            If `name` is empty, too long or "unknown", or contains control characters.
        DataError
            If `inputs` contains no image or video, or is a single input that is refused.
        MediaError
            If `inputs` is a single unreadable input.
        """
        return operations.media_enrollment.enroll_person(
            self._resources,
            name,
            SourceList.from_inputs(inputs, exclude, channel_order),
            cropped=cropped,
            include_crops=crops,
            force=force,
            face_number=face,
            progress=progress,
        )

    def enroll_folder(
        self,
        folder: PathLike,
        *,
        cropped: bool = False,
        crops: bool = True,
        force: bool = False,
        ray: str | None = None,
        progress: ProgressCallback | None = None,
        exclude: Globs = (),
    ) -> list[EnrollmentResult]:
        """Enroll every person of a labeled directory. Each person is enrolled atomically.

        Parameters
        ----------
        folder : str or path-like
            A directory with the layout `<name>/*` or `<name>.jpg`.
        crops, force
            As in `enroll`.
        cropped, ray, progress, exclude
            As in `stream`.

        Returns
        -------
        list of EnrollmentResult
            One result per person.

        Raises
        ------
        FacespanError
            If `folder` cannot be listed.
        """
        return operations.media_enrollment.enroll_people(
            self._resources,
            list_labeled_directory(folder, exclude),
            cropped=cropped,
            include_crops=crops,
            force=force,
            ray_address=ray,
            progress=progress,
        )

    def enroll_cluster(
        self,
        name: str,
        cluster: int,
        *,
        without: Collection[int] = (),
        crops: bool = True,
        force: bool = False,
    ) -> EnrollmentResult:
        """Label the faces and tracks of a cluster, and enroll up to 32 of the best.

        Nothing changes if they are all refused as another person.

        Parameters
        ----------
        name : str
            The person, who is created if necessary.
        cluster : int
            A `Cluster.id`.
        without : collection of int, optional
            The `IndexedFace.id` values to exclude, which are rejected for this person.
        crops, force
            As in `enroll`.

        Returns
        -------
        EnrollmentResult
            The new samples, the files that were already enrolled, and the rejected faces.

        Raises
        ------
        NotFoundError
            If the cluster does not exist.
        UsageError
            If `name` is invalid, or `without` excludes every face.
        """
        change = operations.cluster_labeling.update_cluster_labels(
            self._resources,
            cluster,
            operations.labeling.create_naming_update(self._store, name),
            without=without,
            force=force,
            include_crops=crops,
            check_identity=True,
        )
        return change.enrollments[0]

    def enroll_descriptors(self, names: Iterable[str], array: Embeddings) -> int:
        """Enroll precomputed embeddings in one transaction, without quality checks or crops.

        Parameters
        ----------
        names : iterable of str
            The person of each row.
        array : array-like of shape (n, dimensions), or sequence of AnalyzedFace
            Embeddings of this gallery's engine. Rows are normalized to unit length.

        Returns
        -------
        int
            The number of rows that were not already enrolled.

        Raises
        ------
        UsageError
            If `names` is not a list of valid names.
        DataError
            If `array` has the wrong shape or row count, or a zero or non-finite row.
        """
        return operations.embedding_arrays.enroll_embeddings(self._resources, names, array)

    def search(
        self, array: Embeddings, *, stranger_rate: float = 0.01, top_k: int | None = None
    ) -> list[Sighting]:
        """Identify analyzed faces or precomputed embeddings.

        Parameters
        ----------
        array : array-like of shape (n, dimensions), or sequence of AnalyzedFace
            Embeddings of this gallery's engine. Rows are normalized to unit length. Faces are
            matched as `identify` matches them: with their quality, and in competition with the
            other faces of their image. Labels belong to files, and do not apply.
        stranger_rate, top_k
            As in `stream`.

        Returns
        -------
        list of Sighting
            One result per row.

        Raises
        ------
        DataError
            If `array` has the wrong shape, or a zero or non-finite row.
        ConflictError
            If another engine analyzed the faces.
        UsageError
            If `stranger_rate` is not in (0, 1), or `top_k` is out of range.
        """
        return operations.embedding_arrays.search_embeddings(
            self._resources, array, stranger_rate, top_k
        )

    def identify(self, inputs: Inputs, **options: Unpack[IdentifyKeywords]) -> list[Sighting]:
        """Identify the faces in images and videos.

        Parameters
        ----------
        inputs, **options
            As in `stream`, without live sources.

        Returns
        -------
        list of Sighting
            One result per face of an image and per track of a video, and one for each input that
            is unreadable or has no face.

        Raises
        ------
        FacespanError
            As in `stream`, and `UsageError` if `inputs` contains a live source.
        """
        source_list = SourceList.from_inputs(
            inputs, options.pop("exclude", ()), options.pop("channel_order", "rgb")
        )
        if any(source.is_live for source in source_list.sources):
            raise UsageError("inputs contains a live source, which requires Gallery.stream")
        return list(self.stream(source_list, **options))

    def stream(self, inputs: Inputs, **options: Unpack[IdentifyKeywords]) -> Iterator[Sighting]:
        """Identify the faces in files and live sources, yielding results incrementally.

        Parameters
        ----------
        inputs : input or iterable of inputs
            Images, videos, directories, stream URLs, cameras such as `camera:0`, or `-` for a
            stream on standard input. An iterator is consumed lazily and may be endless, unless
            `annotate` or `ray` is set.

        Other Parameters
        ----------------
        cropped : bool, default False
            Whether each image is already a face crop.
        stranger_rate : float, default 0.01
            The target false positive identification rate (FPIR) for people who are not enrolled.
        person : str or iterable of str, optional
            Yield only errors and the matches of any of these people. `annotate` then copies only
            the inputs that have such a match.
        keep : bool or timedelta, default False
            Store the faces in `kept`, indefinitely or for this duration, so that later calls do
            not decode the file again. A live track is stored with its best frame when it ends.
        annotate : str or path-like, optional
            The output directory for copies of the inputs with boxes and names.
        snapshots : str or path-like, optional
            The output directory for the best frame of each track, as a JPEG file.
        ray : str, optional
            The address of a Ray cluster that extracts the templates.
        progress : callable, optional
            Called with the completed and the total amount of work, possibly from another thread.
        stop : threading.Event, optional
            Ends the iteration when set, after the final results of the active live tracks.
        exclude : str or sequence of str, optional
            Glob patterns of the files and directories to omit.
        channel_order : {"rgb", "bgr"}, default "rgb"
            The order of the color channels of arrays. OpenCV uses "bgr".
        top_k : int, optional
            The number of `candidates` in each result, at most 1,000. It changes no decision.
        prefetch : bool, default True
            Whether to read a bounded number of inputs ahead from an iterator, to process them in
            parallel. Pass False if the next input depends on the previous result.
        first_cluster : int, default 1
            The lowest new `cluster` number, for a run that continues an earlier one.
        min_face_size : int, default 0
            Omit the faces of still images whose box has a shorter side than this, in pixels; see
            `FaceAnalyzer`. The results then have no `face_number`. It excludes `keep`.
        wait : bool, default False
            Whether to retry a live source that cannot be opened. One of several is always retried.
        keep_days : float, default 7
            With `keep=True`, the days after which a live track expires unless it is named.
        on_status : callable, optional
            Called from another thread with a `SourceStatus` when a live source goes online or
            offline.

        Yields
        ------
        Sighting
            The rows of `identify`. A live track can also yield early rows with `final=False`.

        Raises
        ------
        UsageError
            If `stranger_rate` is not in (0, 1).
        NotFoundError
            If `person` is not enrolled.
        MediaError
            If `inputs` is a single unreadable input.
        """
        cache = TemplateCache(self._resources)
        return stream_sightings(self._resources, cache, inputs, IdentifyOptions(**options))

    def create_tracker(
        self,
        *,
        stranger_rate: float = 0.01,
        top_k: int | None = None,
        on_track_end: Callable[[Sighting], object] | None = None,
    ) -> FaceTracker:
        """Create a tracker for frames that the caller captures and pushes one at a time.

        Parameters
        ----------
        stranger_rate, top_k
            As in `stream`. The rate applies to each match of a track.
        on_track_end : callable, optional
            Called by `FaceTracker.update` with the final result of each track that has ended.

        Returns
        -------
        FaceTracker
            A tracker with no tracks. It follows later changes to the gallery.

        Raises
        ------
        UsageError
            If `stranger_rate` is not in (0, 1), or `top_k` is out of range.
        """
        return operations.face_tracker.FaceTracker(
            Identifier(self._resources, stranger_rate, top_k), on_track_end
        )

    def identify_set(
        self,
        inputs: Inputs,
        *,
        cropped: bool = False,
        stranger_rate: float = 0.01,
        progress: ProgressCallback | None = None,
        left_out: Callable[[Sighting], None] = lambda _: None,
        exclude: Globs = (),
        channel_order: ChannelOrder = "rgb",
        top_k: int | None = None,
    ) -> Sighting:
        """Identify several images or videos of one person as a single probe.

        Parameters
        ----------
        inputs : input or iterable of inputs
            Images, videos or directories.
        left_out : callable, optional
            Called with a `Sighting` for each input that is unreadable, has no primary face or
            shows another person than most inputs.
        cropped, stranger_rate, progress, exclude, channel_order, top_k
            As in `stream`.

        Returns
        -------
        Sighting
            The combined result. Its status is `no-face` or `error` if no input is usable, and
            `error` if the inputs show several people.

        Raises
        ------
        DataError
            If `inputs` contains no image or video.
        UsageError
            If `stranger_rate` is not in (0, 1).
        MediaError
            If `inputs` is a single unreadable input.
        """
        options = IdentifyOptions(
            cropped=cropped,
            stranger_rate=stranger_rate,
            progress=progress,
            exclude=exclude,
            channel_order=channel_order,
            top_k=top_k,
        )
        return operations.set_identification.identify_set(
            self._resources, inputs, options, left_out
        )

    def identify_set_with_errors(
        self, inputs: Inputs, **options: Unpack[SetKeywords]
    ) -> list[Sighting]:
        """Return the result of `identify_set`, followed by an `error` row for each failed input.

        The parameters and the exceptions are those of `identify_set`, without `left_out`.
        """
        skipped: list[Sighting] = []
        result = self.identify_set(inputs, left_out=skipped.append, **options)
        return [result, *(row for row in skipped if row.error)]

    def verify(
        self,
        a: Inputs,
        b: Inputs | None = None,
        *,
        person: str | None = None,
        cropped: bool = False,
        exclude: Globs = (),
        channel_order: ChannelOrder = "rgb",
    ) -> VerificationResult:
        """Compare an input with another, as `facespan.verify` does, or with an enrolled person.

        Parameters
        ----------
        a, b : input or iterable of inputs
            The images or videos of each side.
        person : str, optional
            The enrolled person to compare `a` with, in place of `b`. A label outranks the score.
        cropped, exclude, channel_order
            As in `stream`.

        Returns
        -------
        VerificationResult
            The decision, which is truthy only for `same`.

        Raises
        ------
        MediaError
            If an input is unreadable.
        NotFoundError
            If `person` is not enrolled.
        UsageError
            Unless exactly one of `b` and `person` is given.
        """
        options = IdentifyOptions(cropped=cropped, exclude=exclude, channel_order=channel_order)
        if b is None and person is not None:
            return operations.verification.verify_person(self._resources, a, person, options)
        if b is None or person is not None:
            raise UsageError("pass exactly one of b and person")
        return operations.verification.compare_inputs(self.engine, a, b, options)

    def redact_files(
        self,
        paths: Inputs,
        output_directory: PathLike,
        *,
        except_people: str | Iterable[str] | None = None,
        only_people: str | Iterable[str] | None = None,
        style: Style = "blur",
        stranger_rate: float = 0.001,
        exclude: Globs = (),
        overwrite: bool = False,
        progress: ProgressCallback | None = None,
        save_masks: PathLike | None = None,
        masks: PathLike | None = None,
    ) -> list[RedactionResult]:
        """Write copies of images and videos with the faces hidden. Labels outrank scores.

        Parameters
        ----------
        paths, output_directory, style, exclude, overwrite, progress, save_masks, masks
            As in `facespan.redact_files`.
        except_people : str or iterable of str, optional
            Hide every face that is not confidently one of these people.
        only_people : str or iterable of str, optional
            Hide the faces that may be one of these people. By default, every face is hidden.
        stranger_rate : float, default 0.001
            As in `stream`.

        Returns
        -------
        list of RedactionResult
            One result per file, with its error or with what a person should check.

        Raises
        ------
        NotFoundError
            If a name is not enrolled. Nothing is written.
        UsageError
            If two of both lists and `masks` are given, `only_people` is empty, or an output would
            replace an input.
        """
        redactor = operations.named_people.create_redactor(
            self._resources, except_people, only_people, style, stranger_rate, masks
        )
        return redactor.redact_files(
            paths, output_directory, exclude, overwrite, progress, save_masks
        )

    def cluster(
        self,
        inputs: Inputs | None = None,
        *,
        cropped: bool = False,
        stranger_rate: float = 0.01,
        progress: ProgressCallback | None = None,
        left_out: Callable[[EnrollmentFailure], None] = lambda _: None,
        exclude: Globs = (),
        channel_order: ChannelOrder = "rgb",
    ) -> list[Cluster]:
        """Store the faces of `inputs` in `kept`, and cluster those that match no enrolled person.

        Parameters
        ----------
        inputs : input or iterable of inputs, optional
            Images, videos or directories. Defaults to all files that are already in `kept`.
        left_out : callable, optional
            Called with an `EnrollmentFailure` for each unreadable input.
        cropped, stranger_rate, progress, exclude, channel_order
            As in `stream`.

        Returns
        -------
        list of Cluster
            The clusters, largest first. A cluster keeps its ID while it grows.

        Raises
        ------
        UsageError
            If `stranger_rate` is not in (0, 1).
        MediaError
            If `inputs` is a single unreadable input.
        """
        sources = None if inputs is None else SourceList.from_inputs(inputs, exclude, channel_order)
        options = IdentifyOptions(cropped=cropped, stranger_rate=stranger_rate, progress=progress)
        return operations.clusters.cluster_sources(self._resources, sources, options, left_out)

    def people(self) -> list[Person]:
        """List the enrolled people, sorted by name without regard to case."""
        return self._store.list_people()

    def names(self, ids: Collection[int]) -> dict[int, str]:
        """Return the current names of the `Person.id` values `ids`, omitting unknown IDs."""
        return self._store.get_names(ids)

    def get_metadata(self, name: str) -> Metadata:
        """Return the metadata of the person `name`, which is empty by default.

        It raises `NotFoundError` if `name` is not enrolled.
        """
        return self._store.get_metadata(normalize_name(name))

    def set_metadata(self, name: str, metadata: Metadata) -> None:
        """Replace the metadata of a person. It is backed up, renamed and erased with them.

        Parameters
        ----------
        name : str
            An enrolled person.
        metadata : dict
            JSON values under string keys, of at most 16 KiB as ASCII JSON. `{}` clears it.

        Raises
        ------
        NotFoundError
            If `name` is not enrolled.
        UsageError
            If `metadata` is not a JSON object, or is too large or too deeply nested.
        """
        self._store.set_metadata(normalize_name(name), metadata)

    def samples(self, name: str) -> list[Sample]:
        """List the samples of the person `name`, in enrollment order.

        It raises `NotFoundError` if `name` is not enrolled.
        """
        with self._store.read_transaction():
            return self._store.samples.list_samples(self._store.get_person_id(normalize_name(name)))

    def crop(self, sample: int) -> bytes:
        """Return the stored face crop of the `Sample.id` `sample`, as a JPEG file.

        It raises `NotFoundError` if the sample does not exist or has no crop.
        """
        return self._store.samples.get_crop(sample).jpeg

    def rename(self, old: str, new: str, *, merge: bool = False) -> None:
        """Rename a person, or merge them into another person.

        Parameters
        ----------
        old, new : str
            The current and the new name.
        merge : bool, default False
            If `new` is already enrolled, transfer the samples of `old` to that person, and the
            metadata keys that `new` lacks.

        Raises
        ------
        NotFoundError
            If `old` is not enrolled.
        ConflictError
            If `new` is another enrolled person and `merge` is False.
        """
        self._store.rename_person(normalize_name(old), normalize_name(new), merge=merge)

    def undo_merge(self, old: str, new: str) -> None:
        """Reverse ``rename(old, new, merge=True)``, so that `old` is a separate person again.

        Both people get back their IDs, samples, labels, rejections and metadata. What was added,
        changed or removed since the merge stays as it is.

        Parameters
        ----------
        old, new : str
            The name of the person who was merged, and the current name of the one who remained.

        Raises
        ------
        NotFoundError
            If `new` is not enrolled, or `old` was not merged into them.
        ConflictError
            If the name `old` is in use again, or a later merge into `new` must be undone first.
        """
        self._store.undo_merge(normalize_name(old), normalize_name(new))

    def move(self, name: str, sample: int, to: str) -> None:
        """Reassign one sample to another person.

        Parameters
        ----------
        name : str
            The current owner, who is removed if they are left with no sample, label or metadata.
        sample : int
            A `Sample.id`.
        to : str
            The new owner, who is created if necessary.

        Raises
        ------
        NotFoundError
            If `name` is not enrolled or does not own `sample`.
        """
        name, to = normalize_name(name), normalize_name(to)
        with self._store.write_transaction():
            operations.labeling.relabel_sample(self._resources, name, sample, to)
            self._store.move_sample(name, sample, to)

    def count_removal(
        self, name: str, *, sample: int | None = None, keep_faces: bool = False
    ) -> RemovalCounts:
        """Return what `remove` would erase, with the same parameters and exceptions."""
        return operations.removal.count_removal(
            self._resources, normalize_name(name), sample, keep_faces
        )

    def remove(
        self, name: str, *, sample: int | None = None, keep_faces: bool = False
    ) -> RemovalCounts:
        """Erase a person or one of their samples.

        Erasing a person also erases their labels, the scoring models that were fitted on them, and
        the indexed faces that are labeled as them or match them confidently. Uncertain matches may
        show someone else, so they remain as unknown faces. A SQLite file is then rewritten.

        Parameters
        ----------
        name : str
            An enrolled person.
        sample : int, optional
            The `Sample.id` to erase, which erases no indexed face. The last sample takes the person
            with it, unless other faces are labeled as them.
        keep_faces : bool, default False
            Whether to leave all indexed faces of the person in the collection, as unknown faces.

        Returns
        -------
        RemovalCounts
            What was erased, and the uncertain matches that were not.

        Raises
        ------
        NotFoundError
            If `name` is not enrolled or does not own `sample`.
        UsageError
            If `name` matches several people that differ only by letter case.
        """
        return operations.removal.remove_person_or_sample(
            self._resources, normalize_name(name), sample, keep_faces
        )

    def find_attendance(
        self,
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        people: str | Iterable[str] = (),
    ) -> list[Attendance]:
        """List the first and last time of each person on each day, in the local time zone.

        Supervised cameras record attendance, and so does a live source with `keep`.

        Parameters
        ----------
        since, until : str or datetime.date, optional
            The first and the last year, month or day, as YYYY, YYYY-MM or YYYY-MM-DD.
        people : str or iterable of str, optional
            The names to list. The default is everyone.

        Returns
        -------
        list of Attendance
            Sorted by day and name.

        Raises
        ------
        UsageError
            If a date is malformed.
        NotFoundError
            If a person is not enrolled.
        """
        return operations.attendance.find_attendance(self._resources, since, until, people)

    def export(self, path: PathLike, *, force: bool = False) -> int:
        """Write the people, samples, labels, attendance and scoring models to a ZIP backup.

        Parameters
        ----------
        path : str or path-like
            The output file, which is written atomically.
        force : bool, default False
            Replace a backup at `path` even if it is not an earlier backup of this gallery.

        Returns
        -------
        int
            The number of exported people.

        Raises
        ------
        ConflictError
            If `path` exists and is not an earlier backup of this gallery.
        FacespanError
            If `path` cannot be written.
        """
        operations.attendance.update_attendance(self._resources)
        return operations.backup.write_backup(self._store, Path(path), force=force)

    def compute_fingerprint(self) -> str:
        """Return a hexadecimal digest that changes with the people, engine or scoring model."""
        return self._store.compute_fingerprint()

    def import_(self, path: PathLike) -> int:
        """Restore the ZIP file `path` of `export` atomically, and return the number of people.

        It raises `FacespanError` if the backup is invalid or this gallery is not empty.
        """
        with operations.backup.BackupReader(Path(path)) as reader:
            return operations.backup.restore_backup(self._store, reader)

    def reindex(
        self, engine: PathLike | Engine, *, progress: ProgressCallback | None = None
    ) -> int:
        """Switch to another engine atomically, by embedding the stored crops again.

        Adapted scoring models and indexed faces depend on the previous engine, and are deleted.
        Stored live tracks are embedded again. Labels apply again when their files are indexed.

        Parameters
        ----------
        engine : str, path-like or Engine
            `sface`, `classic`, an engine file or the `engine` of another gallery.
        progress
            As in `stream`.

        Returns
        -------
        int
            The number of re-embedded samples; 0 if the gallery already uses `engine`.

        Raises
        ------
        ConflictError
            If a sample has no crop, or `engine` detects no face in its crop.
        EngineError
            If `engine` cannot be loaded.
        """
        return operations.reembedding.reembed_gallery(self._resources, engine, progress)

    def adapt(
        self,
        folder: PathLike | None = None,
        *,
        method: str | None = None,
        reference: str | None = None,
        cropped: bool = False,
        seed: int = 0,
        progress: ProgressCallback | None = None,
        left_out: Callable[[EnrollmentFailure], None] = lambda _: None,
        exclude: Globs = (),
    ) -> AdaptationResult:
        """Fit the scoring model to labeled faces.

        Parameters
        ----------
        folder : str or path-like, optional
            A directory with one subdirectory per person. Defaults to the enrolled samples.
        method : str, optional
            One of `facespan.adaptation.METHODS`. By default all are cross-validated, and the
            current model is replaced only by a clearly better one.
        reference : str, optional
            A glob pattern for each person's reference files, such as "frontal-*". Defaults to the
            most frontal, evenly lit face.
        seed : int, default 0
            The random seed of the cross-validation.
        left_out : callable, optional
            Called with an `EnrollmentFailure` for each file that is unreadable or has no face.
        cropped, progress, exclude
            As in `stream`.

        Returns
        -------
        AdaptationResult
            The selected method and its validation accuracy.

        Raises
        ------
        UsageError
            If `method` is unknown.
        DataError
            If the training data is insufficient, or no file matches `reference`.
        """
        return operations.training.adapt_gallery(
            self._resources,
            folder,
            method=method,
            reference_pattern=reference,
            cropped=cropped,
            seed=seed,
            exclude=exclude,
            progress=progress,
            on_skipped=left_out,
        )

    def undo_adapt(self) -> None:
        """Restore the scoring model from before the last `adapt`, or raise `NotFoundError`."""
        self._store.scoring_models.pop_model()
