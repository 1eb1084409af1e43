"""Run the manual's recipes on a live source, against servers on loopback."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.test_manual import ROOT, read_code_blocks

BLOCKS = read_code_blocks(ROOT / "docs" / "how-to" / "send-live-events.md")
ATTENDANCE_SCRIPT, WEBHOOK_SCRIPT = (code for language, code in BLOCKS if language == "python")
ATTENDANCE_COMMAND, WEBHOOK_COMMAND, MQTT_COMMAND = (
    code for language, code in BLOCKS if language == "bash"
)
EXPECTED_EVENTS = [("person03", False), ("person03", True)]


@pytest.fixture
def server(input_cases_directory):
    """Serves the test videos, and collects POST bodies in `events`."""

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            server.events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if len(server.events) == 1 else 204)
            self.end_headers()

    handler = partial(Handler, directory=input_cases_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.events, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_recipe(server, enrolled_gallery_path):
    def run_command(command):
        command = command.replace("camera:0", f"{server.url}/plain.mp4 --snapshots best")
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(
            ["bash", "-eo", "pipefail", "-c", command],
            cwd=enrolled_gallery_path.parent,
            env=os.environ | {"PATH": search_path, "no_proxy": "127.0.0.1", "TZ": "XYZ-2"},
            check=True,
            timeout=120,
        )

    return run_command


def test_attendance_recipe_logs_person(run_recipe, tmp_path):
    (tmp_path / "attendance.py").write_text(ATTENDANCE_SCRIPT)
    run_recipe(ATTENDANCE_COMMAND)
    with closing(sqlite3.connect(tmp_path / "attendance.db")) as database:
        [(day, name, first, last)] = database.execute("SELECT * FROM attendance")
    assert name == "person03"
    assert first.startswith(day) and first < last


def test_webhook_recipe_posts_timestamped_events_after_failure(run_recipe, server, tmp_path):
    (tmp_path / "webhook.py").write_text(WEBHOOK_SCRIPT)
    start_time = datetime.now(UTC)
    run_recipe(WEBHOOK_COMMAND.replace("http://localhost:8123", server.url))
    assert [(event["name"], event["final"]) for event in server.events] == EXPECTED_EVENTS
    [timestamp] = {event["timestamp"] for event in server.events}
    assert timestamp.endswith("+02:00")
    assert start_time < datetime.fromisoformat(timestamp) < datetime.now(UTC)
    prefix = timestamp[:-6].replace("-", "").replace(":", "")
    assert os.listdir(tmp_path / "best") == [f"{prefix}-source-0-track-1.jpg"]  # noqa: PTH208


def test_mqtt_recipe_publishes_events(run_recipe, find_program, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (config := tmp_path / "broker.conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\n"
    )
    address = f"-h 127.0.0.1 -p {port}"
    # A persistent session queues the messages until the subscriber connects again.
    subscribe = [find_program("mosquitto_sub"), *f"{address} -t # -q 1 -c -i test -W 60".split()]
    with subprocess.Popen([find_program("mosquitto"), "-c", config]) as broker:
        try:
            while subprocess.run([*subscribe, "-E"]).returncode:
                assert broker.poll() is None
                time.sleep(0.05)
            run_recipe(MQTT_COMMAND.replace("-h localhost -p 1883", address))
            lines = subprocess.check_output([*subscribe, "-C", "2"]).splitlines()
        finally:
            broker.terminate()
    assert [(row["name"], row["final"]) for row in map(json.loads, lines)] == EXPECTED_EVENTS
