"""An RTSP server, simulated cameras and an MQTT broker on loopback, for tests and benchmarks."""

import base64
import hashlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

USER, PASSWORD = "keeper", "sword@fish#7%41"
CREDENTIALS = f"{USER}:{quote(PASSWORD, safe='')}"


def wait_until(condition: Callable[[], object], timeout: float = 60.0):
    """Return the first true value of `condition`, or raise after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was false for {timeout} s")
        time.sleep(0.05)
    return value


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RestartableProcess:
    """A process that can be stopped and started again. As a context manager, it runs in between."""

    def __init__(self, command: list, is_ready: Callable[[], object], url: str) -> None:
        self._command, self._is_ready, self.url = [*map(str, command)], is_ready, url
        self._process: subprocess.Popen | None = None

    def start(self) -> None:
        process = self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(lambda: process.poll() is not None or self._is_ready())
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, self._command[0])

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class RtspServer(RestartableProcess):
    """MediaMTX, which requires `USER` and `PASSWORD`, with its configuration in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.port = find_free_port()
        digest = base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
        permissions = [{"action": "publish"}, {"action": "read"}]
        settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "readTimeout": "60s",
            "authInternalUsers": [
                {"user": USER, "pass": f"sha256:{digest}", "permissions": permissions}
            ],
            "paths": {"all_others": {}},
        }
        (config := directory / "mediamtx.yml").write_text(json.dumps(settings))
        url = f"rtsp://{CREDENTIALS}@127.0.0.1:{self.port}"
        program = os.environ.get("FACESPAN_MEDIAMTX", "mediamtx")
        super().__init__([program, config], lambda: _is_listening(self.port), url)

    def create_camera(self, name: str, video: Path, *, loop: bool = True) -> RestartableProcess:
        """Return a stopped publisher of `video`, in real time and without re-encoding.

        A reader of its `url` gets its first frame at the next key frame of `video`.
        """
        url = f"{self.url}/{name}"
        command = ["ffmpeg", "-v", "fatal", "-nostdin", "-re", "-stream_loop", -loop, "-i", video]
        command += ["-an", "-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", url]
        return RestartableProcess(command, lambda: self._is_published(name), url)

    def _is_published(self, name: str) -> bool:
        authorization = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(
                f"DESCRIBE rtsp://127.0.0.1:{self.port}/{name} RTSP/1.0\r\nCSeq: 1\r\n"
                f"Authorization: Basic {authorization}\r\n\r\n".encode()
            )
            return connection.recv(4096).startswith(b"RTSP/1.0 200")


class MqttBroker(RestartableProcess):
    """Mosquitto, which requires `USER` and `PASSWORD`, and keeps its sessions in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.port = find_free_port()
        password_file = directory / "mosquitto.passwords"
        subprocess.run(["mosquitto_passwd", "-c", "-b", password_file, USER, PASSWORD], check=True)
        (config := directory / "mosquitto.conf").write_text(
            f"listener {self.port} 127.0.0.1\npassword_file {password_file}\nlog_dest none\n"
            f"persistence true\npersistence_location {directory}/\n"
            "user root\n"  # as root, it would otherwise switch to a user who cannot read these
        )
        url = f"mqtt://{CREDENTIALS}@127.0.0.1:{self.port}"
        super().__init__(["mosquitto", "-c", config], lambda: _is_listening(self.port), url)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
