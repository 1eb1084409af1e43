"""Background identification jobs and their expiry."""

import secrets
import shutil
import time
from collections.abc import Collection
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from threading import Event, Lock

from fastapi import HTTPException, UploadFile

from facespan.collection.queries import create_search, match_file
from facespan.collection.uploads import UploadResult, identify_upload
from facespan.concurrency import count_available_cores
from facespan.errors import LimitError, MediaError, NotFoundError
from facespan.identification.options import IdentifyOptions
from facespan.identification.resources import GalleryResources
from facespan.media.sources.source import Source
from facespan.records import Sighting
from facespan.server.errors import translate_error
from facespan.server.limits import Limits
from facespan.server.metrics import Metrics
from facespan.server.previews import write_preview
from facespan.server.schemas import Failure, JobState, Preview
from facespan.server.temporary_storage import TemporaryStorage, save_upload


@dataclass(eq=False)
class Job:
    """The mutable state of one background identification.

    With `review`, it indexes the faces and writes a preview to `directory`. Unless `is_upload`,
    `source` is a file of the collection, which is only read. `is_dismissed` means that a client
    deleted the job, so that its temporary faces are erased too. `expires` is a Unix time, and None
    until the job has finished. `person_ids` has the id of each name in `result`, to follow renames.
    """

    source: Source
    directory: Path
    cropped: bool
    stranger_rate: float
    review: bool
    top_k: int | None = None
    is_upload: bool = True
    is_dismissed: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    stop_event: Event = field(default_factory=Event)
    state: JobState = "queued"
    progress: float = 0
    failure: Failure | None = None
    expires: float | None = None
    result: UploadResult = field(default_factory=lambda: UploadResult([], {}, None))
    person_ids: dict[str | None, int] = field(default_factory=dict)
    preview: Preview | None = None


class JobManager:
    """Run jobs, and delete each one when it expires or any process removes a person in it."""

    def __init__(
        self,
        resources: GalleryResources,
        limits: Limits,
        storage: TemporaryStorage,
        metrics: Metrics,
    ) -> None:
        self._resources, self._store, self._limits = resources, resources.store, limits
        self._storage, self._metrics = storage, metrics
        self._jobs: dict[str, Job] = {}
        self._lock = Lock()
        # Videos use half of the cores, and images have their own pool so as not to wait for them.
        core_count = count_available_cores()
        self._video_executor = ThreadPoolExecutor(max(core_count // 2, 1), "facespan-video-job")
        self._image_executor = ThreadPoolExecutor(core_count, "facespan-image-job")
        metrics.waiting_jobs.set_function(self._count_unfinished_jobs)

    def submit_job(
        self,
        upload: UploadFile,
        *,
        cropped: bool,
        stranger_rate: float,
        review: bool,
        top_k: int | None,
    ) -> Job:
        """Save an upload and queue its job, unless it is too long or the queue is full."""
        directory = self._storage.create_directory()
        try:
            path = save_upload(upload, directory / "upload")
            source = Source(path, upload.filename, max_seconds=self._limits.job_seconds)
            return self._enqueue_job(Job(source, directory, cropped, stranger_rate, review, top_k))
        except BaseException:
            shutil.rmtree(directory)
            raise

    def submit_indexed_file(self, path: Path) -> Job:
        """Queue a review of the indexed file at `path`, and return its job."""
        source = Source(path, path.name, max_seconds=self._limits.job_seconds)
        directory = self._storage.create_directory()
        try:
            return self._enqueue_job(Job(source, directory, False, 0.01, True, is_upload=False))
        except BaseException:
            shutil.rmtree(directory)
            raise

    def find_preview_job(self, file_id: int) -> Job | None:
        """Return a finished job that has a preview of the indexed file `file_id`, if any."""
        jobs = (job for job in [*self._jobs.values()] if job.state == "done" and job.preview)
        return next((job for job in jobs if job.result.file_id == file_id), None)

    def list_jobs(self) -> list[Job]:
        """Return the jobs that are not stale, oldest first."""
        self.delete_stale_jobs()
        return [*self._jobs.values()]

    def get_job(self, job_id: str) -> Job:
        """Return the job `job_id`, or raise `NotFoundError` if it does not exist or is stale."""
        if job := self._jobs.get(job_id):
            self._delete_if_stale([job])
        if not job or job.stop_event.is_set():
            raise NotFoundError("job not found; it may have expired or been deleted")
        return job

    def get_sightings(self, job: Job) -> list[Sighting]:
        """Return the results of a finished job. Indexed faces are matched again, others renamed."""
        if (file_id := job.result.file_id) is not None:
            search = create_search(self._resources, job.stranger_rate, job.top_k)
            if rows := [replace(row, file=job.source.file) for row in match_file(search, file_id)]:
                return rows + [row for row in job.result.sightings if row.error]
        candidate_ids = {each.person_id for row in job.result.sightings for each in row.candidates}
        names = self._store.get_names({*job.person_ids.values(), *candidate_ids})
        current_names = {name: names.get(person_id) for name, person_id in job.person_ids.items()}
        rows = [
            replace(
                row,
                name=current_names.get(row.name),
                nearest=current_names.get(row.nearest),
                candidates=tuple(
                    replace(each, name=names[each.person_id])
                    for each in row.candidates
                    if each.person_id in names
                ),
            )
            for row in job.result.sightings
        ]
        return [row if row.nearest else replace(row, score=None) for row in rows]

    def delete_job(self, job: Job) -> None:
        """Cancel `job` and delete its files."""
        with self._lock:
            self._jobs.pop(job.id, None)
            job.stop_event.set()
            if job.state != "running":  # a running job deletes its directory when it stops
                shutil.rmtree(job.directory, ignore_errors=True)

    def dismiss_job(self, job: Job) -> None:
        """Delete `job`, and erase the faces that it indexed temporarily."""
        job.is_dismissed = True
        self.delete_job(job)
        self._erase_faces(job)

    def delete_jobs(self, *, only_reviews: bool = False) -> None:
        """Delete all jobs or, if `only_reviews` is true, those submitted with `review`."""
        for job in [*self._jobs.values()]:
            if job.review or not only_reviews:
                self.delete_job(job)

    def delete_stale_jobs(self) -> None:
        """Delete the jobs that have expired or that show a removed person."""
        self._delete_if_stale([*self._jobs.values()])

    def close(self) -> None:
        """Delete all jobs and wait for the worker threads to exit."""
        self.delete_jobs()
        self._video_executor.shutdown()
        self._image_executor.shutdown()

    def _enqueue_job(self, job: Job) -> Job:
        assert isinstance(job.source.content, Path)
        if is_video := job.source.detect_kind() == "video":
            _check_video_duration(job.source.content, self._limits.job_seconds)
        with self._lock:
            self._check_capacity()
            self._jobs[job.id] = job
        (self._video_executor if is_video else self._image_executor).submit(self._run_job, job)
        return job

    def _erase_faces(self, job: Job) -> None:
        """Erase the faces of a deleted job, unless another job has the same content."""
        used_ids = {other.result.file_id for other in [*self._jobs.values()]}
        if (file_id := job.result.file_id) and file_id not in used_ids:
            with self._store.write_transaction():
                self._store.collection.delete_temporary_files([file_id])

    def _check_capacity(self) -> None:
        if self._count_unfinished_jobs() >= (limit := self._limits.waiting_jobs):
            raise HTTPException(429, f"the limit of {limit} queued or running jobs is reached")
        if len(self._jobs) >= (limit := self._limits.jobs):
            raise HTTPException(429, f"the limit of {limit} stored jobs is reached; delete some")

    def _count_unfinished_jobs(self) -> int:
        return sum(job.expires is None for job in [*self._jobs.values()])

    def _delete_if_stale(self, jobs: Collection[Job]) -> None:
        for job in jobs:  # expiry comes first, because it works while the gallery is unavailable
            if job.expires and job.expires <= time.time():
                self.delete_job(job)
        done_jobs = [job for job in jobs if job.state == "done"]
        face_ids = self._store.collection.list_face_ids(
            {job.result.file_id for job in done_jobs if job.result.file_id}
        )
        existing_person_ids = self._store.get_names(
            {person_id for job in done_jobs for person_id in job.person_ids.values()}
        ).keys()
        for job in done_jobs:
            if file_id := job.result.file_id:
                is_current = file_id in face_ids and job.result.face_ids <= face_ids[file_id]
            else:
                names = {row.name for row in job.result.sightings if row.name}
                is_current = {*map(job.person_ids.get, names)} <= existing_person_ids
            if not is_current:
                self.delete_job(job)

    def _run_job(self, job: Job) -> None:
        with self._lock:
            if job.stop_event.is_set():
                return
            job.state = "running"
        final_state: JobState = "failed"
        try:
            self._process_upload(job)
            final_state, job.progress = "done", 1
        except CancelledError:
            pass
        except Exception as error:
            _, job.failure = translate_error(error)
        with self._lock:
            job.state, job.expires = final_state, time.time() + self._limits.keep_seconds
            if job.preview and not job.stop_event.is_set():
                (job.directory / "upload").unlink(missing_ok=True)
            else:
                shutil.rmtree(job.directory, ignore_errors=True)
        if job.is_dismissed:  # its faces may have been stored after `dismiss_job`
            self._erase_faces(job)

    def _process_upload(self, job: Job) -> None:
        preview_weight = 0.5 if job.review else 0  # the preview's fraction of the progress

        def report_preview_progress(fraction: float) -> None:
            if job.stop_event.is_set():
                raise CancelledError
            job.progress = preview_weight * fraction

        def report_identification_progress(fraction: float, _: float) -> None:
            job.progress = preview_weight + (1 - preview_weight) * fraction

        preview = None
        if job.review:  # before indexing, so that transcoding uses none of the retention period
            with suppress(MediaError):  # identification reports the same error
                preview = write_preview(
                    job.source, job.directory / "preview", report_preview_progress
                )
        options = IdentifyOptions(
            cropped=job.cropped,
            stranger_rate=job.stranger_rate,
            top_k=job.top_k,
            keep=job.review and timedelta(seconds=self._limits.keep_seconds),
            progress=report_identification_progress,
            stop=job.stop_event,
        )
        if not (result := identify_upload(self._resources, job.source, options)):
            raise CancelledError
        self._metrics.record_sightings(result.sightings)
        job.result = result
        if result.file_id:  # without indexed faces, removing a person could not find the preview
            job.preview = preview
        else:
            names = {row.nearest for row in result.sightings}
            job.person_ids = {
                person.name: person.id
                for person in self._store.list_people()
                if person.name in names
            }


def _check_video_duration(path: Path, max_seconds: float) -> None:
    from facespan.media.video.reader import get_video_duration

    try:
        duration = get_video_duration(path)
    except MediaError:
        return  # the job reports the error
    if duration is not None and duration > max_seconds:
        raise LimitError(f"video duration {duration:g} s exceeds the limit of {max_seconds:g} s")
