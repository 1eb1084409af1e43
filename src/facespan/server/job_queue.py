"""Background jobs of every kind: their threads, progress, cancellation, limits and expiry."""

import secrets
import shutil
import time
from collections.abc import Callable, Container, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Lock
from typing import Any, TypeVar

from fastapi import HTTPException

from facespan.concurrency import count_available_cores
from facespan.errors import NotFoundError
from facespan.server.errors import translate_error
from facespan.server.limits import Limits
from facespan.server.metrics import Metrics
from facespan.server.schemas import Failure, JobState
from facespan.server.temporary_storage import TemporaryStorage
from facespan.storage.gallery_store import GalleryStore


@dataclass(eq=False, kw_only=True)
class BackgroundJob:
    """The mutable state that all kinds of job share. Each kind is a subclass.

    `directory` is deleted with the job or, unless `keeps_files`, as soon as the job finishes.
    `expires` is a Unix time, and None until then. A job is deleted with its `parent`.
    `person_ids` has the id of each enrolled name in its result, to follow renames and removals.
    """

    parent: "BackgroundJob | None" = None
    directory: Path | None = None
    keeps_files: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    stop_event: Event = field(default_factory=Event)
    state: JobState = "queued"
    progress: float = 0
    failure: Failure | None = None
    expires: float | None = None
    person_ids: dict[str | None, int] = field(default_factory=dict)

    def report_progress(self, fraction: float) -> None:
        """Set `progress`, or raise `CancelledError` if the job was deleted."""
        if self.stop_event.is_set():
            raise CancelledError
        self.progress = fraction

    def get_status(self) -> dict[str, Any]:
        """Return the fields that the response bodies of all kinds of job have."""
        state, failure = self.state, self.failure  # in the reverse order of a worker's writes
        return {
            "id": self.id,
            "state": state,
            "progress": round(self.progress, 3),
            "error": failure and failure.error,
            "reason_code": failure and failure.reason_code,
            "expires": self.expires if state in ("done", "failed") else None,
        }

    def set_person_ids(self, store: GalleryStore, names: Container[str | None]) -> None:
        """Set `person_ids` to the ids that `names` have now."""
        self.person_ids = {each.name: each.id for each in store.list_people() if each.name in names}

    def get_current_names(self, store: GalleryStore) -> dict[str | None, str | None]:
        """Map each name in `person_ids` to that person's current name, or to None if removed."""
        names = store.get_names({*self.person_ids.values()})
        return {name: names.get(person_id) for name, person_id in self.person_ids.items()}

    def delete_files(self) -> None:
        if self.directory:
            shutil.rmtree(self.directory, ignore_errors=True)


JobType = TypeVar("JobType", bound=BackgroundJob)


class JobQueue:
    """Run jobs on two thread pools, and hold them until they are deleted or expire."""

    def __init__(self, limits: Limits, storage: TemporaryStorage, metrics: Metrics) -> None:
        self._limits, self._storage = limits, storage
        self._jobs: dict[str, BackgroundJob] = {}
        self._lock = Lock()
        # Long jobs use half of the cores, and short ones have their own pool so as not to wait.
        core_count = count_available_cores()
        self._long_executor = ThreadPoolExecutor(max(core_count // 2, 1), "facespan-long-job")
        self._short_executor = ThreadPoolExecutor(core_count, "facespan-short-job")
        metrics.waiting_jobs.set_function(self._count_unfinished_jobs)

    @contextmanager
    def create_directory(self) -> Iterator[Path]:
        """Create a directory for a job, and delete it if the block raises."""
        directory = self._storage.create_directory()
        try:
            yield directory
        except BaseException:
            shutil.rmtree(directory)
            raise

    def submit_job(self, job: JobType, run: Callable[[JobType], None], *, is_long: bool) -> JobType:
        """Queue the call `run(job)` and return `job`, or raise a 429 error at a limit."""
        with self._lock:
            if self._count_unfinished_jobs() >= (limit := self._limits.waiting_jobs):
                raise HTTPException(429, f"the limit of {limit} queued or running jobs is reached")
            if len(self._jobs) >= (limit := self._limits.jobs):
                message = f"the limit of {limit} stored jobs is reached; delete some"
                raise HTTPException(429, message)
            self._jobs[job.id] = job
        (self._long_executor if is_long else self._short_executor).submit(self._run_job, job, run)
        return job

    def list_jobs(self, job_type: type[JobType]) -> list[JobType]:
        """Delete the expired jobs, and return the others of `job_type`, oldest first."""
        self.delete_expired_jobs()
        return [job for job in [*self._jobs.values()] if isinstance(job, job_type)]

    def get_job(self, job_type: type[JobType], job_id: str) -> JobType:
        """Return the job `job_id` of `job_type`, or raise `NotFoundError`."""
        self.delete_expired_jobs()
        if not isinstance(job := self._jobs.get(job_id), job_type):
            raise NotFoundError("job not found; it may have expired or been deleted")
        return job

    def delete_job(self, job: BackgroundJob) -> None:
        """Cancel `job` and its children, and delete their files."""
        for child in [*self._jobs.values()]:
            if child.parent is job:
                self.delete_job(child)
        with self._lock:
            self._jobs.pop(job.id, None)
            job.stop_event.set()
            if job.state != "running":  # a running job deletes its files when it stops
                job.delete_files()

    def renew_job(self, job: BackgroundJob) -> None:
        """Restart the retention period of `job`, if it has finished."""
        job.expires = job.expires and time.time() + self._limits.keep_seconds

    def delete_expired_jobs(self) -> None:
        """Delete the jobs whose retention period has passed, unless a child is unfinished."""
        now, jobs = time.time(), [*self._jobs.values()]
        for job in jobs:
            if job.parent and not job.expires:
                self.renew_job(job.parent)
        for job in jobs:
            if job.expires and job.expires <= now:
                self.delete_job(job)

    def close(self) -> None:
        """Delete all jobs and wait for the worker threads to exit."""
        for job in [*self._jobs.values()]:
            self.delete_job(job)
        self._long_executor.shutdown()
        self._short_executor.shutdown()

    def _count_unfinished_jobs(self) -> int:
        return sum(job.expires is None for job in [*self._jobs.values()])

    def _run_job(self, job: JobType, run: Callable[[JobType], None]) -> None:
        with self._lock:
            if job.stop_event.is_set():
                return
            job.state = "running"
        final_state: JobState = "failed"
        try:
            run(job)
            final_state, job.progress = "done", 1
        except CancelledError:
            pass
        except Exception as error:
            _, job.failure = translate_error(error)
        with self._lock:
            if not job.keeps_files or job.stop_event.is_set():
                job.delete_files()
            job.expires, job.state = time.time() + self._limits.keep_seconds, final_state
