"""Threads that run cameras and deliver their events, and that restart after any failure.

Cameras append to the event log in the gallery, and each receiver follows it at its own pace. No
thread therefore waits for another, and undelivered events survive a restart.
"""

import hashlib
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread

from filelock import BaseFileLock, FileLock, Timeout

from facespan.cameras.attendance import update_attendance
from facespan.cameras.camera_file import CameraConfig, CameraFile
from facespan.cameras.receivers import RECEIVER_TYPES, Receiver
from facespan.concurrency import LinkedStopEvent
from facespan.errors import FacespanError, GalleryError
from facespan.identification.resources import GalleryResources
from facespan.media.sources.source import Source
from facespan.records import Sighting, SourceStatus

_logger = logging.getLogger(__name__)

POLL_SECONDS = 0.05  # the log is polled, because another process may write it
FLUSH_SECONDS = 5.0
_MAINTENANCE_SECONDS = 30.0
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 4.0
_STABLE_RUN_SECONDS = 30.0  # after which a failure is a new one, and resets the backoff


class CameraSupervisor:
    """Runs the cameras and receivers of `config` until `close`. `stream` is `Gallery.stream`."""

    def __init__(
        self,
        resources: GalleryResources,
        stream: Callable[..., Iterator[Sighting]],
        config: CameraFile,
    ) -> None:
        self._resources, self._stream, self._events = resources, stream, resources.store.events
        self._stop_cameras, self._stop_receivers = Event(), Event()
        receivers = [RECEIVER_TYPES[kind](url) for kind, url in config.receiver_urls.items()]
        for receiver in receivers:  # before the first event of any camera
            self._events.register_receiver(receiver.key)
        self._receiver_threads = [
            self._start_task(each.key, partial(self._deliver_events, each), self._stop_receivers)
            for each in receivers
        ]
        tasks: dict[str, Callable[[], None]] = {"event log": self._maintain_tables}
        tasks |= {f"camera {each.name}": partial(self._run_camera, each) for each in config.cameras}
        self._camera_threads = [
            self._start_task(name, task, self._stop_cameras) for name, task in tasks.items()
        ]

    def close(self) -> None:
        """Store the open tracks, then deliver the pending events for up to `FLUSH_SECONDS`."""
        self._stop_cameras.set()
        for thread in self._camera_threads:
            thread.join()
        self._stop_receivers.set()
        deadline = time.monotonic() + FLUSH_SECONDS
        for thread in self._receiver_threads:
            thread.join(deadline - time.monotonic())

    def _start_task(self, name: str, task: Callable[[], None], stop: Event) -> Thread:
        """Run `task` on a thread, in only one of this host's processes that share the gallery."""
        location = os.fspath(self._resources.location)
        gallery_key = location.rpartition("@")[2] if "://" in location else Path(location).resolve()
        digest = hashlib.sha256(ascii((gallery_key, name)).encode()).hexdigest()[:16]
        lock = FileLock(Path(tempfile.gettempdir(), f"facespan-cameras-{digest}.lock"))
        thread = Thread(target=_retry_task, args=(name, task, lock, stop), name=name, daemon=True)
        thread.start()
        return thread

    def _run_camera(self, camera: CameraConfig) -> None:
        name, stop = camera.name, LinkedStopEvent(self._stop_cameras)
        sighting_ids: dict[int | None, int] = {}  # of the open tracks

        def store_status(status: SourceStatus) -> None:
            try:
                self._events.set_state(name, "online" if status.online else "offline", status.error)
            except GalleryError:
                stop.set()  # the next run reports its state again

        if stop.is_set():
            return
        if self._events.get_state(name)[0] == "online":  # after a kill or a database outage
            self._events.set_state(name, "offline", "the service was interrupted")
        options = {"keep": True, "keep_days": camera.keep_days} if camera.keep_days else {}
        cause = "the recording has ended"
        try:
            for row in self._stream(
                Source(camera.url, name), stop=stop, wait=True, on_status=store_status, **options
            ):
                if row.error:
                    raise FacespanError(row.error)
                with self._resources.store.write_transaction():
                    event_id = self._events.add_sighting(name, row, sighting_ids.get(row.track))
                    sighting_ids.setdefault(row.track, event_id)
                    if row.final:
                        del sighting_ids[row.track]
                        self._resources.store.attendance.add_sighting(row)
            if self._stop_cameras.is_set():
                cause = "the service was stopped"
            elif stop.is_set():
                raise GalleryError("the camera's state could not be stored")
        except Exception as error:
            # The message of a gallery error names files and databases, so it is only logged.
            is_internal = isinstance(error, GalleryError)
            cause = "the gallery is unavailable" if is_internal else _describe_error(error)
            raise
        finally:
            with suppress(GalleryError):
                self._events.set_state(name, "offline", cause)

    def _deliver_events(self, receiver: Receiver) -> None:
        delivered_id = self._events.get_delivered_id(receiver.key)
        with closing(receiver):
            while True:
                is_stopping = self._stop_receivers.is_set()
                # One at a time, so that an event that `remove` has erased is not sent afterwards.
                if events := self._events.list_events(delivered_id, 1):
                    receiver.send_event(events[0])
                    self._events.set_delivered_id(receiver.key, delivered_id := events[0].id)
                elif is_stopping:
                    return
                else:
                    self._stop_receivers.wait(POLL_SECONDS)

    def _maintain_tables(self) -> None:
        store, last_state = self._resources.store, None
        while not self._stop_cameras.is_set():
            # A visitor's name must reach attendance before the stored face expires. An
            # enrollment changes the revision, and the hour covers the other changes of labels.
            if (state := (store.change_log.get_revision(), time.time() // 3600)) != last_state:
                update_attendance(self._resources)
                last_state = state
            store.attendance.delete_anonymous_rows()
            store.events.delete_old_events()
            self._stop_cameras.wait(_MAINTENANCE_SECONDS)


def _retry_task(name: str, task: Callable[[], None], lock: BaseFileLock, stop: Event) -> None:
    """Retry `task` with backoff until it returns, and once more after `stop` is set."""
    delay, last_cause = _MIN_RETRY_SECONDS, None
    while True:
        start_time, is_last_attempt = time.monotonic(), stop.is_set()
        try:
            with lock.acquire(blocking=False):
                task()
                stop.wait()
            return
        except Exception as error:
            cause = _describe_error(error)
        if is_last_attempt:
            return
        if time.monotonic() - start_time > _STABLE_RUN_SECONDS:
            delay, last_cause = _MIN_RETRY_SECONDS, None
        if cause != last_cause:
            _logger.warning("%s: %s. Retrying.", name, last_cause := cause)
        stop.wait(delay)
        delay = min(2 * delay, _MAX_RETRY_SECONDS)


def _describe_error(error: Exception) -> str:
    """Return the cause without another library's message, which may quote a URL."""
    if isinstance(error, Timeout):
        return "another process runs it"
    if isinstance(error, FacespanError):
        return str(error)
    return getattr(error, "strerror", None) or type(error).__name__
