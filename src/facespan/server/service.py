"""State shared by the routes: the gallery, the thread pools, the jobs and the cameras."""

import asyncio
import atexit
import functools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Annotated, TypeVar

from fastapi import Depends, Request, UploadFile
from filelock import BaseFileLock, FileLock, Timeout

from facespan.cameras.camera_file import CameraFile
from facespan.cameras.supervisor import CameraSupervisor
from facespan.concurrency import count_available_cores
from facespan.errors import FacespanError
from facespan.gallery import Gallery
from facespan.media.sources.discovery import SourceList
from facespan.media.sources.source import Source, detect_media_kind
from facespan.records import Sighting
from facespan.server.batching import MAX_BATCHED_IMAGE_BYTES, RequestBatcher
from facespan.server.errors import translate_error
from facespan.server.job_queue import JobQueue
from facespan.server.jobs import JobManager
from facespan.server.limits import Limits
from facespan.server.metrics import Metrics
from facespan.server.temporary_storage import TemporaryStorage

Result = TypeVar("Result")

CLEANUP_INTERVAL_SECONDS = 2.0
_MAX_SHORT_REQUEST_IMAGES = 8
_LOCK_TIMEOUT_SECONDS = 3  # during a reload, the previous worker may still be exiting


class Service:
    """The resources that live as long as the application. `close` leaves the gallery open."""

    def __init__(
        self, gallery: Gallery, limits: Limits, metrics: Metrics, camera_file: CameraFile
    ) -> None:
        self.gallery, self.limits, self.metrics = gallery, limits, metrics
        self.resources = gallery._resources  # for the operations that only the service has
        self.camera_file = camera_file
        self._supervisor = None
        if camera_file.cameras:
            self._supervisor = CameraSupervisor(self.resources, gallery.stream, camera_file)
        self._storage = TemporaryStorage()
        self.job_queue = JobQueue(limits, self._storage, metrics)
        self.jobs = JobManager(self.resources, limits, self.job_queue, metrics)
        self._short_executor = ThreadPoolExecutor(count_available_cores(), "facespan-short")
        self._long_executor = ThreadPoolExecutor(count_available_cores(), "facespan-long")
        self._batcher = RequestBatcher(self.resources, self._short_executor)
        self._stop_event = Event()
        self._cleanup_thread = Thread(
            target=self._run_cleanup_loop, name="facespan-cleanup", daemon=True
        )
        self._cleanup_thread.start()

    async def process_uploads(
        self, function: Callable[[SourceList], Result], uploads: Sequence[UploadFile]
    ) -> Result:
        """Call `function` on `uploads` in a worker thread. The sources are valid only in the call.

        Videos and large batches use a separate pool, so that they do not delay short requests.
        """

        def call_with_sources() -> Result:
            with self._storage.open_sources(uploads, self.limits.clip_seconds) as source_list:
                return function(source_list)

        is_long = len(uploads) > _MAX_SHORT_REQUEST_IMAGES or any(map(_is_video, uploads))
        return await asyncio.get_running_loop().run_in_executor(
            self._long_executor if is_long else self._short_executor, call_with_sources
        )

    async def identify_small_image(
        self, upload: UploadFile, cropped: bool, stranger_rate: float
    ) -> list[Sighting]:
        """Identify one image in a batch with those of concurrent requests."""
        source = Source(upload.file.read(), upload.filename)
        return await asyncio.wrap_future(self._batcher.submit_image(source, cropped, stranger_rate))

    def close(self) -> None:
        """Cancel pending work, stop all threads and delete the temporary files."""
        self._stop_event.set()
        if self._supervisor:
            self._supervisor.close()
        self.job_queue.close()
        self._short_executor.shutdown(cancel_futures=True)
        self._long_executor.shutdown(cancel_futures=True)
        self._cleanup_thread.join()
        self._storage.close()

    def _run_cleanup_loop(self) -> None:
        """Delete expired and erased data from disk even when no request arrives."""
        while not self._stop_event.wait(CLEANUP_INTERVAL_SECONDS):
            try:
                self._storage.remove_stale_directories()
                self.jobs.delete_stale_jobs()
                self.gallery.kept.delete_expired()
            except Exception as error:
                translate_error(error)  # logs it


class ServiceProvider:
    """Starts a `Service` on first use, because a mounted application receives no lifespan events.

    With `is_exclusive`, it refuses to start in more than one worker process of a server.
    """

    def __init__(self, create_service: Callable[[], Service], *, is_exclusive: bool) -> None:
        self._create_service, self._is_exclusive = create_service, is_exclusive
        self._service: Service | None = None

    def get_service(self) -> Service:
        """Return the running service. Call it only from the event loop's thread."""
        if self._service is None:
            if self._is_exclusive:
                _acquire_worker_lock()
            self._service = self._create_service()
            atexit.register(self.close)
        return self._service

    def close(self) -> None:
        atexit.unregister(self.close)
        service, self._service = self._service, None
        if service:
            service.close()


def is_small_image(upload: UploadFile) -> bool:
    """Return whether `upload` is not a video and is small enough for dynamic batching."""
    return (upload.size or 0) <= MAX_BATCHED_IMAGE_BYTES and not _is_video(upload)


def _is_video(upload: UploadFile) -> bool:
    upload.file.seek(0)
    return detect_media_kind(upload.file) == "video"


async def _get_service(request: Request) -> Service:
    provider: ServiceProvider = request.app.state.service_provider
    return provider.get_service()


ServiceDependency = Annotated[Service, Depends(_get_service)]


@functools.cache  # the lock is held until the process exits
def _acquire_worker_lock() -> BaseFileLock | None:
    """Ensure that no other worker of this process's supervisor serves jobs; None if no worker."""
    is_gunicorn_worker = os.environ.get("SERVER_SOFTWARE", "").startswith("gunicorn")
    if not (multiprocessing.parent_process() or is_gunicorn_worker):
        return None
    path = Path(tempfile.gettempdir(), f"facespan-workers-{os.getppid()}.lock")
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
    except Timeout as error:
        raise FacespanError(
            "jobs are held in the memory of one process, but the server has several workers;"
            " use one worker, which uses all cores, or pass jobs=False to create_app"
        ) from error
    atexit.register(_delete_lock_file, path)
    return lock


def _delete_lock_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
