"""Delivery and failover, with scripted tracks. `test_camera_soak` uses real cameras."""

import base64
import socket
import time
from contextlib import ExitStack, closing
from queue import Empty, Queue

import pytest

from benchmarks.loopback_servers import PASSWORD, USER, MqttBroker, wait_until
from benchmarks.robustness.camera_soak import Webhook
from facespan import Gallery, GalleryError, SourceStatus
from facespan.cameras import supervisor
from facespan.cameras.camera_file import CameraConfig, CameraFile
from facespan.timestamps import format_timestamp
from tests.cameras.rows import create_row


class ScriptedCamera(Queue):
    """Stands for `Gallery.stream`: yields each queued row, and raises each queued exception."""

    run_count = 0

    def __call__(self, source, *, stop, wait, on_status):
        self.run_count += 1
        on_status(SourceStatus(source.file, True, ""))
        while not (stop.is_set() and self.empty()):
            try:
                item = self.get(timeout=0.01)
            except Empty:
                continue
            if isinstance(item, Exception):
                raise item
            yield item

    def add_track(self, track, person_id=None):
        timestamp = format_timestamp(time.time())
        for final in False, True:
            self.put(create_row(timestamp, person_id=person_id, track=track, final=final))


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def start_supervisor(enrolled_gallery_path, monkeypatch):
    """Return a function that starts a supervisor with its own connection, like a worker."""
    monkeypatch.setattr(supervisor, "_MAX_RETRY_SECONDS", 0.25)
    with ExitStack() as stack:

        def start_worker(camera, **receiver_urls):
            gallery = stack.enter_context(Gallery(enrolled_gallery_path))
            config = CameraFile((CameraConfig("door", "camera:0", None),), receiver_urls)
            worker = supervisor.CameraSupervisor(gallery._resources, camera, config)
            return stack.enter_context(closing(worker))

        yield start_worker


def list_values(webhook, *keys):
    return [tuple(event[key] for key in keys) for _, event in webhook.events]


def test_events_wait_in_order_for_a_receiver_and_a_restart(
    start_supervisor, webhook, enrolled_gallery_path, caplog
):
    camera, webhook.status = ScriptedCamera(), 503
    worker = start_supervisor(camera, webhook=webhook.url)
    camera.add_track(1, person_id=1)
    camera.add_track(2, person_id=2)
    camera.put(RuntimeError(f"cannot open rtsp://{USER}:{PASSWORD}@host"))
    wait_until(lambda: camera.run_count == 2 and len(webhook.requests) > 1)
    worker.close()
    with Gallery(enrolled_gallery_path) as gallery:
        gallery.remove("person07")
        assert {row.name for row in gallery.find_attendance()} == {"person03"}
        assert gallery.kept.files() == []
    webhook.status = 204
    start_supervisor(camera, webhook=webhook.url).close()
    assert list_values(webhook, "id", "type", "sighting_id", "name", "error")[:6] == [
        (1, "online", None, None, None),
        (2, "provisional", 2, "person03", None),
        (3, "sighting", 2, "person03", None),
        (6, "offline", None, None, "RuntimeError"),
        (7, "online", None, None, None),
        (8, "offline", None, None, "the service was stopped"),
    ]
    credentials = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    assert set(webhook.requests) == {("/hook", f"Basic {credentials}")}
    assert "HTTP status 503" in caplog.text and PASSWORD[:5] not in caplog.text


def test_silent_broker_delays_neither_the_webhook_nor_the_shutdown(
    start_supervisor, webhook, monkeypatch
):
    monkeypatch.setattr(supervisor, "FLUSH_SECONDS", 0.1)
    monkeypatch.setattr("facespan.cameras.receivers._TIMEOUT_SECONDS", 600)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        camera, webhook.status = ScriptedCamera(), 422  # an event that it rejects is skipped
        mqtt_url = f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
        worker = start_supervisor(camera, mqtt=mqtt_url, webhook=webhook.url)
        wait_until(lambda: webhook.requests)
        webhook.status = 204
        camera.add_track(1)
        wait_until(lambda: len(webhook.events) == 2)
        worker.close()
    assert list_values(webhook, "type")[:2] == [("provisional",), ("sighting",)]


def test_refused_broker_password_is_reported(start_supervisor, find_program, tmp_path, caplog):
    find_program("mosquitto")
    with MqttBroker(tmp_path) as broker:
        start_supervisor(ScriptedCamera(), mqtt=broker.url.replace("%23", "x"))
        wait_until(lambda: "the broker refused the connection: Not authorized" in caplog.text)
    assert PASSWORD[:5] not in caplog.text


def test_camera_runs_in_one_worker_and_moves_to_another(start_supervisor, webhook, caplog):
    cameras = ScriptedCamera(), ScriptedCamera()
    first_worker = start_supervisor(cameras[0], webhook=webhook.url)
    wait_until(lambda: webhook.events)
    start_supervisor(cameras[1], webhook=webhook.url)
    wait_until(lambda: "camera door: another process runs it" in caplog.text)
    assert cameras[1].run_count == 0
    first_worker.close()
    wait_until(lambda: len(webhook.events) == 3)
    cameras[1].put(GalleryError("gallery /srv/faces.db: disk I/O error"))
    wait_until(lambda: len(webhook.events) == 5)
    assert list_values(webhook, "id", "type", "error") == [
        (1, "online", None),
        (2, "offline", "the service was stopped"),
        (3, "online", None),
        (4, "offline", "the gallery is unavailable"),
        (5, "online", None),
    ]


def test_run_after_a_kill_reports_the_outage(start_supervisor, webhook, enrolled_gallery_path):
    with Gallery(enrolled_gallery_path) as gallery:
        gallery._store.events.set_state("door", "online")
    start_supervisor(ScriptedCamera(), webhook=webhook.url)
    wait_until(lambda: len(webhook.events) == 2)
    expected = [("offline", "the service was interrupted"), ("online", None)]
    assert list_values(webhook, "type", "error") == expected


def test_event_log_is_bounded_by_count_and_age(enrolled_gallery_path, monkeypatch):
    monkeypatch.setattr("facespan.storage.event_store.MAX_EVENT_COUNT", 3)
    with Gallery(enrolled_gallery_path) as gallery:
        events = gallery._store.events
        for age_days in 0, 0, 8, 6:
            timestamp = format_timestamp(time.time() - 86_400 * age_days)
            events.add_sighting("door", create_row(timestamp), None)
        events.delete_old_events()
        assert [event.id for event in events.list_events(0, 10)] == [2, 4]
