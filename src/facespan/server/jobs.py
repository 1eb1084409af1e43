"""Background identification jobs."""

from collections.abc import Collection
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

from fastapi import UploadFile

from facespan.collection.queries import create_search, match_file
from facespan.collection.uploads import UploadResult, identify_upload
from facespan.errors import LimitError, MediaError
from facespan.identification.options import IdentifyOptions
from facespan.identification.resources import GalleryResources
from facespan.media.sources.source import Source
from facespan.records import Sighting
from facespan.server.job_queue import BackgroundJob, JobQueue
from facespan.server.limits import Limits
from facespan.server.metrics import Metrics
from facespan.server.previews import write_preview
from facespan.server.schemas import Preview
from facespan.server.temporary_storage import save_upload


@dataclass(eq=False)
class Job(BackgroundJob):
    """The mutable state of one background identification.

    With `review`, it indexes the faces and writes a preview to `directory`. Unless `is_upload`,
    `source` is a file of the collection, which is only read. `is_dismissed` means that a client
    deleted the job, so that its temporary faces are erased too.
    """

    source: Source
    directory: Path = field(kw_only=True)
    options: IdentifyOptions
    review: bool
    is_upload: bool = True
    is_dismissed: bool = False
    result: UploadResult = field(default_factory=lambda: UploadResult([], {}, None))
    preview: Preview | None = None


class JobManager:
    """Submit identification jobs, and delete each one when any process removes a person in it."""

    def __init__(
        self, resources: GalleryResources, limits: Limits, queue: JobQueue, metrics: Metrics
    ) -> None:
        self._resources, self._store, self._limits = resources, resources.store, limits
        self._queue, self._metrics = queue, metrics

    def submit_upload(self, upload: UploadFile, options: IdentifyOptions, *, review: bool) -> Job:
        """Save an upload and queue its job, unless it is too long or the queue is full."""
        with self._queue.create_directory() as directory:
            path = save_upload(upload, directory / "upload")
            source = Source(path, upload.filename, max_seconds=self._limits.job_seconds)
            return self._enqueue_job(Job(source, options, review, directory=directory))

    def submit_indexed_file(self, path: Path) -> Job:
        """Queue a review of the indexed file at `path`, and return its job."""
        source = Source(path, path.name, max_seconds=self._limits.job_seconds)
        with self._queue.create_directory() as directory:
            job = Job(source, IdentifyOptions(), review=True, is_upload=False, directory=directory)
            return self._enqueue_job(job)

    def find_preview_job(self, file_id: int) -> Job | None:
        """Return a finished job that has a preview of the indexed file `file_id`, if any."""
        jobs = (job for job in self._queue.list_jobs(Job) if job.state == "done" and job.preview)
        return next((job for job in jobs if job.result.file_id == file_id), None)

    def list_jobs(self) -> list[Job]:
        """Return the jobs that are not stale, oldest first."""
        self.delete_stale_jobs()
        return self._queue.list_jobs(Job)

    def get_job(self, job_id: str) -> Job:
        """Return the job `job_id`, or raise `NotFoundError` if it does not exist or is stale."""
        self._delete_if_stale([self._queue.get_job(Job, job_id)])
        return self._queue.get_job(Job, job_id)

    def get_sightings(self, job: Job) -> list[Sighting]:
        """Return the results of a finished job. Indexed faces are matched again, others renamed."""
        if (file_id := job.result.file_id) is not None:
            search = create_search(self._resources, job.options.stranger_rate, job.options.top_k)
            if rows := [replace(row, file=job.source.file) for row in match_file(search, file_id)]:
                return rows + [row for row in job.result.sightings if row.error]
        candidate_ids = {each.person_id for row in job.result.sightings for each in row.candidates}
        names = self._store.get_names(candidate_ids)
        current_names = job.get_current_names(self._store)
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

    def dismiss_job(self, job: Job) -> None:
        """Delete `job`, and erase the faces that it indexed temporarily."""
        job.is_dismissed = True
        self._queue.delete_job(job)
        self._erase_faces(job)

    def delete_review_jobs(self) -> None:
        """Delete the jobs that were submitted with `review`."""
        for job in self._queue.list_jobs(Job):
            if job.review:
                self._queue.delete_job(job)

    def delete_stale_jobs(self) -> None:
        """Delete the jobs that have expired or that show a removed person."""
        self._delete_if_stale(self._queue.list_jobs(Job))

    def _enqueue_job(self, job: Job) -> Job:
        return self._queue.submit_job(job, self._run_job, is_long=check_job_source(job.source))

    def _erase_faces(self, job: Job) -> None:
        """Erase the faces of a deleted job, unless another job has the same content."""
        used_ids = {other.result.file_id for other in self._queue.list_jobs(Job)}
        if (file_id := job.result.file_id) and file_id not in used_ids:
            with self._store.write_transaction():
                self._store.collection.delete_temporary_files([file_id])

    def _delete_if_stale(self, jobs: Collection[Job]) -> None:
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
                self._queue.delete_job(job)

    def _run_job(self, job: Job) -> None:
        try:
            self._process_upload(job)
        finally:
            (job.directory / "upload").unlink(missing_ok=True)
            if job.is_dismissed:  # its faces may have been stored after `dismiss_job`
                self._erase_faces(job)

    def _process_upload(self, job: Job) -> None:
        preview_weight = 0.5 if job.review else 0  # the preview's fraction of the progress

        def report_identification_progress(fraction: float, _: float) -> None:
            job.progress = preview_weight + (1 - preview_weight) * fraction

        preview = None
        if job.review:  # before indexing, so that transcoding uses none of the retention period
            with suppress(MediaError):  # identification reports the same error
                preview = write_preview(
                    job.source,
                    job.directory / "preview",
                    lambda fraction: job.report_progress(preview_weight * fraction),
                )
        options = replace(
            job.options,
            keep=job.review and timedelta(seconds=self._limits.keep_seconds),
            progress=report_identification_progress,
            stop=job.stop_event,
        )
        if not (result := identify_upload(self._resources, job.source, options)):
            raise CancelledError
        self._metrics.record_sightings(result.sightings)
        job.result = result
        if result.file_id:  # without indexed faces, removing a person could not find the preview
            job.preview, job.keeps_files = preview, bool(preview)
        else:
            job.set_person_ids(self._store, {row.nearest for row in result.sightings})


def check_job_source(source: Source) -> bool:
    """Return whether `source` is a video, or raise `LimitError` if it exceeds its `max_seconds`."""
    if source.detect_kind() != "video":
        return False
    from facespan.media.video.reader import get_video_duration

    assert isinstance(source.content, Path)
    try:
        duration, limit = get_video_duration(source.content), source.max_seconds
    except MediaError:
        return True  # the job reports the error
    if duration and limit and duration > limit:
        raise LimitError(f"video duration {duration:g} s exceeds the limit of {limit:g} s")
    return True
