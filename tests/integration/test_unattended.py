"""Commands that nobody watches: signals, and RTSP cameras that are down."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from benchmarks.loopback_servers import CREDENTIALS, find_free_port, wait_until
from facespan import Gallery


@pytest.fixture
def start_command(enrolled_gallery_path, tmp_path):
    """Return a function that starts `facespan` as a background job, which ignores SIGINT."""
    (tmp_path / "temporary").mkdir()
    with ExitStack() as stack:

        def start_process(*arguments, **options):
            process = subprocess.Popen(
                [
                    "sh",
                    "-c",
                    'trap "" INT; exec "$@"',
                    "sh",
                    sys.executable,
                    "-m",
                    "facespan",
                    *arguments,
                ],
                cwd=tmp_path,
                env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                **options,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_process


@pytest.fixture
def camera(rtsp_server, ffmpeg, input_cases_directory, request):
    """A stopped camera that shows one enrolled person."""
    source = "-i", input_cases_directory / "plain.mp4"
    video = ffmpeg("camera.mp4", *source, "-r", 10, "-g", 3, "-preset", "ultrafast")
    yield (camera := rtsp_server.create_camera(f"door{request.node.name.count('_')}", video))
    camera.stop()


def test_sigterm_ends_and_stores_the_open_track(start_command, camera, enrolled_gallery_path):
    offline_url = f"rtsp://{CREDENTIALS}@127.0.0.1:{find_free_port()}/yard"
    process = start_command("identify", offline_url, camera.url, "--keep", "--format", "jsonl")
    messages = [process.stderr.readline() for _ in range(2)]
    camera.start()
    lines = [process.stdout.readline()]
    process.terminate()
    lines += process.stdout
    messages += process.stderr

    assert process.wait() == 0
    first, *_, last = map(json.loads, lines)
    assert (first["final"], last["final"], last["name"]) == (False, True, "person03")
    assert ["is offline" in line for line in messages[:3]] == [True, True, False]
    assert "is online" in messages[2]
    assert "sword" not in "".join(lines + messages)
    assert b"sword" not in enrolled_gallery_path.read_bytes()
    with Gallery(enrolled_gallery_path) as gallery:
        assert gallery.find_faces(people="person03")[-1].face_id == last["face_id"]
    assert not any((enrolled_gallery_path.parent / "temporary").iterdir())


def test_stream_reports_each_outage_and_recovery(known_gallery, camera):
    statuses = []

    def switch_camera(status):
        statuses.append(status)
        if not status.online:
            camera.start()

    with closing(known_gallery.stream(camera.url, wait=True, on_status=switch_camera)) as rows:
        assert statuses == [] and next(rows).file == statuses[0].file
        camera.stop()
        wait_until(lambda: len(statuses) >= 4)
    assert [(each.online, bool(each.error)) for each in statuses[:4]] == 2 * [
        (False, True),
        (True, False),
    ]


def test_sigkill_loses_only_the_open_track(
    start_command, ffmpeg, input_cases_directory, enrolled_gallery_path
):
    video = ffmpeg("a.mkv", "-i", input_cases_directory / "hard_cut.mp4", "-c", "copy")
    process = start_command("identify", "-", "--keep", "--format", "jsonl", stdin=subprocess.PIPE)
    process.stdin.buffer.write(video.read_bytes())
    process.stdin.flush()
    while not json.loads(process.stdout.readline())["final"]:
        pass
    process.kill()
    process.wait()
    with Gallery(enrolled_gallery_path) as gallery:
        assert [row.name for row in gallery.find_faces()] == ["person07"]


def test_sigterm_while_waiting_exits_with_zero(start_command):
    process = start_command("identify", f"rtsp://127.0.0.1:{find_free_port()}/door", "--wait")
    assert "is offline (Connection refused)" in process.stderr.readline()
    process.terminate()
    assert process.communicate() == ("", "") and process.returncode == 0


def test_sigterm_removes_a_partial_output(start_command, input_cases_directory, tmp_path):
    for index in range(20):
        shutil.copy(input_cases_directory / "plain.mp4", tmp_path / f"{index}.mp4")
    process = start_command("redact", *tmp_path.glob("*.mp4"), "--output-directory", "copies")
    wait_until(lambda: any(tmp_path.glob("copies/.facespan-*")) or process.poll() is not None)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 130
    assert not any(tmp_path.glob("copies/.facespan-*"))


def test_interrupt_that_a_callback_cannot_propagate_is_repeated(tmp_path):
    """Python ignores an exception in `__del__`, as it does in PyAV's file callbacks."""
    script = """
import signal, time
from facespan import Gallery
from facespan.cli import main

class Callback:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def list_people(_):
    Callback()
    for _ in range(1000):
        time.sleep(0.01)
    return []

Gallery("faces.db").close()
Gallery.people = list_people
main()
"""
    assert subprocess.run([sys.executable, "-c", script, "people"], cwd=tmp_path).returncode == 130
