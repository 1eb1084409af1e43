import logging
import socket
import subprocess
import threading
import time
import traceback
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, count, islice
from types import SimpleNamespace

import av
import pytest

from facespan.errors import MediaError
from facespan.media.video import stream_reader
from facespan.media.video.stream_reader import (
    decode_in_real_time,
    read_stream,
    resolve_camera_device,
)

PASSWORD = "s3cr3t"


class StreamServer:
    """An FFmpeg server on loopback that loops a video in real time for one client."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://ada:{PASSWORD}@127.0.0.1:{self.port}/live"
        self.process = None

    def start_process(self, video_path, *output_options):
        command = "ffmpeg", "-v", "quiet", "-nostdin", "-re", "-stream_loop", "-1", "-i", video_path
        output_options = output_options or ("-c", "copy", "-f", "mpegts")
        address = f"http://127.0.0.1:{self.port}/live"
        self.process = subprocess.Popen([*command, *output_options, "-listen", "1", address])

    def wait_until_listening(self):
        """Poll the socket table, because a test connection would consume the only client slot."""
        while self.process.poll() is None:
            with open("/proc/net/tcp") as table:  # noqa: PTH123
                if f":{self.port:04X} 00000000:0000 0A" in table.read():
                    return
            time.sleep(0.02)

    def kill_process(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def stream_server(find_program):
    find_program("ffmpeg")
    server = StreamServer()
    yield server
    server.kill_process()


@pytest.fixture
def stop_event():
    """An event that is set after a 60 s timeout, so that a failing test cannot hang."""
    event = threading.Event()
    timer = threading.Timer(60, event.set)
    timer.start()
    yield event
    timer.cancel()
    event.set()


@pytest.fixture
def http_url(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            return self.send_error(401) if "locked" in self.path else super().do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://ada:{PASSWORD}@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_stream_yields_provisional_rows_reconnects_and_stops(
    known_gallery, input_cases_directory, stream_server, stop_event, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    stream_server.start_process(input_cases_directory / "plain.mp4")
    stream_server.wait_until_listening()
    rows = known_gallery.stream(stream_server.url, stop=stop_event)
    received = [next(rows)]
    stream_server.kill_process()
    received.append(next(rows))  # the outage ends the track
    stream_server.start_process(input_cases_directory / "mjpeg.avi", "-c", "copy", "-f", "mpjpeg")
    received.append(next(rows))
    stop_event.set()
    received += rows

    assert [(row.name, row.track, row.final) for row in received] == [
        ("person03", 1, False),
        ("person03", 1, True),
        ("person07", 2, False),
        ("person07", 2, True),
    ]
    assert received[1].end < received[2].start
    assert "Reconnecting" in caplog.text
    assert PASSWORD not in f"{received}{caplog.text}{capfd.readouterr()}"


def test_read_stream_drops_frames_for_slow_consumer(
    input_cases_directory, stream_server, stop_event
):
    stream_server.start_process(input_cases_directory / "plain.mp4")
    stream_server.wait_until_listening()
    with closing(read_stream(stream_server.url, stop=stop_event)) as frames:
        first = next(frames)
        time.sleep(1.5)
        later = next(frames)
    skipped = (later.decoded_frame.pts - first.decoded_frame.pts) * first.decoded_frame.time_base
    assert skipped > 0.5
    assert (
        stream_server.process.wait(30) is not None
    )  # the server exits when its client disconnects


def test_decode_in_real_time_skips_to_key_frames_when_lagging(ffmpeg, monkeypatch):
    video_path = ffmpeg(
        "a.ts", "-f", "lavfi", "-i", "testsrc2=s=96x64:r=25:d=4", "-g", 25, "-bf", 0
    )
    monkeypatch.setattr(stream_reader, "monotonic", partial(next, count(step=0.25)))
    with av.open(video_path) as container:
        stream = container.streams.video[0]
        decoded_frames = list(chain(*decode_in_real_time(container.demux(stream), stream)))
    assert sum(decoded_frame.key_frame for decoded_frame in decoded_frames) == 4
    assert len(decoded_frames) <= 20  # 5 s of decoding for 4 s of video, where all would take 25 s


def test_stream_reads_recording_url_completely_and_ends(
    known_gallery, input_cases_directory, ffmpeg, http_url, stop_event
):
    ffmpeg(
        "a.mp4",
        "-i",
        input_cases_directory / "hard_cut.mp4",
        "-c",
        "copy",
        "-movflags",
        "+faststart",
    )
    rows = [row for row in known_gallery.stream(f"{http_url}/a.mp4", stop=stop_event) if row.final]
    assert [(row.name, row.end) for row in rows] == [("person07", 1.6), ("person13", 3.2)]


def test_read_stream_paces_hls_segments(ffmpeg, http_url, stop_event):
    pattern = "-f", "lavfi", "-i", "testsrc2=s=96x64:r=25:d=4"
    ffmpeg("a.m3u8", *pattern, "-g", 25, "-hls_time", 2, "-hls_flags", "omit_endlist")
    with closing(read_stream(f"{http_url}/a.m3u8", stop=stop_event)) as frames:
        first, *_, last = islice(frames, 12)
    assert last.time - first.time > 0.2


def test_remote_playlist_cannot_reference_local_file(ffmpeg, http_url, tmp_path):
    other = ffmpeg("other.ts", "-f", "lavfi", "-i", "testsrc2=s=96x64:d=1")
    (tmp_path / "a.m3u8").write_text(
        f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1,\n{other.as_uri()}\n#EXT-X-ENDLIST\n"
    )
    for url in (f"{http_url}/a.m3u8", other.as_uri()):
        with pytest.raises(MediaError):
            next(read_stream(url))


@pytest.mark.parametrize(("path", "cause"), [("locked", "401"), (f"a?key={PASSWORD}", "404")])
def test_stream_error_includes_cause_and_omits_password(
    known_gallery, http_url, path, cause, capfd
):
    url = f"{http_url}/{path}"
    with pytest.raises(MediaError, match=cause) as exception_info:
        list(known_gallery.stream(url))
    [row] = known_gallery.stream([url])
    assert row.status == "error"
    assert (
        PASSWORD
        not in f"{traceback.format_exception(exception_info.value)}{row}{capfd.readouterr().out}"
    )


def test_read_stream_stops_while_server_is_unresponsive(stop_event):
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Timer(0.2, stop_event.set).start()
        assert not list(
            read_stream(f"http://127.0.0.1:{server.getsockname()[1]}/", stop=stop_event)
        )


def test_resolve_camera_device_uses_platform_conventions(monkeypatch, tmp_path):
    devices = [
        SimpleNamespace(name="Microphone", media_types=["audio"]),
        SimpleNamespace(name="Webcam", media_types=["video"]),
    ]
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    assert resolve_camera_device("1", "linux")[:2] == ("/dev/video1", "v4l2")
    assert resolve_camera_device("1", "darwin")[:2] == ("1:none", "avfoundation")
    assert (
        resolve_camera_device("0", "win32")[:2]
        == resolve_camera_device("Webcam", "win32")[:2]
        == ("video=Webcam", "dshow")
    )
    with pytest.raises(MediaError, match="no camera 1"):
        resolve_camera_device("1", "win32")
    with pytest.raises(MediaError, match="cannot be read"):
        next(read_stream(f"camera:{tmp_path}/absent"))
