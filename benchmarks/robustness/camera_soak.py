"""Supervise four RTSP cameras while they, the broker, the webhook and the service are restarted.

The cameras loop the real footage. An observer of the RTSP stream notes when each frame of
`corridor` is sent, and the passages are the tracks that `identify` finds in the file.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import httpx
import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client

import facespan
from benchmarks import datasets
from benchmarks.loopback_servers import (
    CREDENTIALS,
    PASSWORD,
    USER,
    MqttBroker,
    RtspServer,
    find_free_port,
    wait_until,
)

TOKEN = "soak-token"
_SECRETS = PASSWORD[:5], PASSWORD[6:10] + "#", PASSWORD[6:10] + "%23"  # parts, in both encodings
_TAIL_BYTES = 24  # identify a frame in the file and in the stream


class Webhook(ThreadingHTTPServer):
    """Appends (time, event) to `events`. It answers with `status`, and drops what it refuses."""

    def __init__(self) -> None:
        self.events, self.status, self.requests = [], 204, []
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.url = f"http://{CREDENTIALS}@127.0.0.1:{self.server_port}/hook"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (status := self.server.status) < 300:
            self.server.events.append((time.time(), event))
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


class Deployment(ExitStack):
    """`facespan serve --cameras` with a subscriber of each kind, whose events are in `received`."""

    def __init__(self, directory: Path, gallery: Path, cameras: dict[str, dict]) -> None:
        super().__init__()
        self.directory, self.gallery, self.cameras = directory, gallery, cameras
        self.port, self.topics, self._is_closed = find_free_port(), set(), False

    def __enter__(self):
        super().__enter__()
        with ExitStack() as stack:
            self.broker = stack.enter_context(MqttBroker(self.directory))
            self.webhook = stack.enter_context(Webhook())
            self.received = {"webhook": self.webhook.events, "mqtt": [], "sse": []}
            self.http = httpx.Client(
                base_url=f"http://127.0.0.1:{self.port}",
                headers={"Authorization": f"Bearer {TOKEN}"},
                timeout=60,
                trust_env=False,
            )
            stack.callback(self._subscribe_to_broker().loop_stop)
            tables = {f"cameras.{name}": table for name, table in self.cameras.items()}
            tables["events"] = {
                "webhook": self.webhook.url,
                "mqtt": f"{self.broker.url}/site/faces",
            }
            lines = []
            for name, table in tables.items():
                lines += [f"[{name}]", *(f"{key} = {value!r}" for key, value in table.items())]
            (self.directory / "cameras.toml").write_text("\n".join(lines))
            stack.callback(self.stop_service, signal.SIGKILL)
            stack.callback(setattr, self, "_is_closed", True)
            self.start_service()
            threading.Thread(target=self._follow_event_stream, daemon=True).start()
            self.push(stack.pop_all())
        return self

    def start_service(self) -> None:
        command = [sys.executable, "-m", "facespan", "serve", "--port", str(self.port)]
        with (self.directory / "service.log").open("a") as log:
            self.process = subprocess.Popen(
                [*command, "--gallery", self.gallery, "--cameras", self.directory / "cameras.toml"],
                env=os.environ | {"FACESPAN_TOKEN": TOKEN},
                stdout=log,
                stderr=log,
            )

        def is_ready():
            assert self.process.poll() is None, (self.directory / "service.log").read_text()
            with suppress(httpx.TransportError):
                return self.http.get("/health").is_success

        wait_until(is_ready)

    def stop_service(self, signal_number: int = signal.SIGTERM) -> int:
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def list_events(self, receiver: str = "webhook", **fields: object) -> list[dict]:
        """Return the events with the values `fields`, without repeats, in order of arrival."""
        events = {}
        for arrival_time, event in [*self.received[receiver]]:
            events.setdefault(event["id"], event | {"arrival_time": arrival_time})
        return [event for event in events.values() if fields.items() <= event.items()]

    def find_passwords(self) -> list[str]:
        """Return the log, files, routes and receivers that contain a part of the password."""
        paths = self.http.get("/openapi.json").json()["paths"]
        routes = [path for path in paths if "get" in paths[path] and "{" not in path]
        routes = {*routes, "/", "/openapi.json", "/v1/attendance?format=csv"} - {"/v1/events"}
        contents = {route: self.http.get(route).content for route in routes}
        contents |= {name: json.dumps(each).encode() for name, each in self.received.items()}
        contents |= {p.name: p.read_bytes() for p in (self.gallery, self.directory / "service.log")}
        return [key for key, data in contents.items() if any(s.encode() in data for s in _SECRETS)]

    def _subscribe_to_broker(self) -> Client:
        def record_message(_client, _data, message):
            self.topics.add(message.topic)
            self.received["mqtt"].append((time.time(), json.loads(message.payload)))

        # In a persistent session, the broker queues the messages until the client is back.
        client = Client(CallbackAPIVersion.VERSION2, "soak", clean_session=False)
        subscribed = threading.Event()
        client.on_message, client.on_subscribe = record_message, lambda *_: subscribed.set()
        client.username_pw_set(USER, PASSWORD)
        client.reconnect_delay_set(0.2, 1)
        client.connect("127.0.0.1", self.broker.port)
        client.subscribe("site/#", qos=1)
        client.loop_start()
        wait_until(subscribed.is_set)
        return client

    def _follow_event_stream(self) -> None:
        events = self.received["sse"]
        while not self._is_closed:
            headers = {"Last-Event-ID": str(events[-1][1]["id"] if events else 0)}
            with (
                suppress(httpx.TransportError),
                self.http.stream("GET", "/v1/events", headers=headers) as response,
            ):
                for line in response.iter_lines():
                    if line.startswith("data: "):
                        events.append((time.time(), json.loads(line.removeprefix("data: "))))
            time.sleep(0.1)


def encode_as_camera(video: Path, directory: Path) -> Path:
    """Give `video` a key frame every second and no B-frames, as cameras have."""
    if not (path := directory / video.name).exists():
        options = [
            "-an",
            "-c:v",
            "libx264",
            "-preset",
            "superfast",
            "-crf",
            "20",
            "-bf",
            "0",
            "-force_key_frames",
        ]
        command = ["ffmpeg", "-v", "error", "-i", video, *options, "expr:gte(t,n_forced)", path]
        subprocess.run(command, check=True)
    return path


def observe_stream(url: str, video: Path, send_times: list, stop: threading.Event) -> None:
    """Append the wall-clock time and the time in `video` of each frame that `url` sends."""
    with av.open(video) as file:
        packets = [(bytes(p)[-_TAIL_BYTES:], p.pts * p.time_base) for p in file.demux() if p.size]
    counts = Counter(tail for tail, _ in packets)
    times = {tail: float(seconds) for tail, seconds in packets if counts[tail] == 1}
    # A parser would hold each frame until the next one begins.
    options = {"rtsp_transport": "tcp", "fflags": "noparse+nofillin", "analyzeduration": "1"}
    while not stop.wait(0.2):
        with suppress(av.FFmpegError), av.open(url, options=options, timeout=3) as stream:
            for packet in stream.demux():
                if stop.is_set():
                    return
                if (seconds := times.get(bytes(packet)[-_TAIL_BYTES:])) is not None:
                    send_times.append((time.time(), seconds))


def list_passages(tracks: list[facespan.Sighting], send_times: list) -> list[dict]:
    """Return each sending of a track of the file, with its wall-clock start and end."""
    passages, loops = [], [[]]
    for wall_time, seconds in send_times:
        if loops[-1] and seconds < loops[-1][-1][1]:
            loops.append([])
        loops[-1].append((wall_time, seconds))
    for loop in filter(None, loops):
        wall_times, video_times = np.transpose(loop)
        for track in tracks:
            if video_times[0] <= track.end and track.start <= video_times[-1]:
                start, end = np.interp([track.start, track.end], video_times, wall_times)
                passages.append({"track": track, "start": start, "end": end, "events": []})
    return passages


def report_passages(deployment: Deployment, passages: list[dict], outages: list) -> None:
    def get_start(event):
        return datetime.fromisoformat(event["timestamp"]).timestamp()

    def compute_overlap(passage, event):
        start, end = get_start(event), get_start(event) + event["duration"]
        ends, starts = sorted([end, passage["end"]]), sorted([start, passage["start"]])
        return (ends[0] - starts[1]) / (ends[1] - starts[0])

    unmatched_count = 0
    for event in deployment.list_events(camera="corridor", type="sighting"):
        passage = max(passages, key=lambda each: compute_overlap(each, event))
        passage["events"].append(event)
        unmatched_count += compute_overlap(passage, event) <= 0
    complete = [p for p in passages if not any(a < p["end"] and p["start"] < b for a, b in outages)]
    interrupted = [each for each in passages if each not in complete]
    for label, group in ("complete", complete), ("interrupted", interrupted):
        counts = Counter(len(each["events"]) for each in group)
        print(f"{label} passages by their number of sighting events: {dict(counts)}")
    print(f"sighting events outside every passage: {unmatched_count}")
    for event_type in "provisional", "sighting":
        events = {e["sighting_id"]: e for e in deployment.list_events(type=event_type)}
        outcomes = Counter()
        for passage in complete:
            for final in passage["events"]:
                name = events.get(final["sighting_id"], {}).get("name")
                outcomes["right" if name == passage["track"].name else name and "wrong"] += 1
        print(f"{event_type} names (None: an enrolled person is unknown): {dict(outcomes)}")
    for receiver in deployment.received:
        first = {e["sighting_id"]: e for e in reversed(deployment.list_events(receiver))}
        delays = [
            first[each["events"][0]["sighting_id"]]["arrival_time"] - each["start"]
            for each in complete
            if each["events"] and not each.get(f"{receiver} is down")
        ]
        quantiles = np.quantile(delays or [np.nan], [0.5, 0.95, 1]).round(2).tolist()
        print(
            f"{receiver}: seconds from the first frame of {len(delays)} passages, median, 95% and"
            f" maximum: {quantiles}; {sum(delay < 1 for delay in delays)} under 1 s"
        )


def run_soak(directory: Path, video_directory: Path, minutes: float) -> None:
    footage = sorted((datasets.get_data_directory() / "data" / "footage").glob("*.mp4"))
    videos = {path.stem: encode_as_camera(path, video_directory) for path in footage}
    with facespan.Gallery(directory / "faces.db") as gallery:
        for row in gallery.identify(videos["corridor"], keep=True)[::2]:
            gallery.label_face(row.face_id, f"person {row.track}", force=True)
        gallery.kept.clear(labels=True)
        tracks = gallery.identify(videos["corridor"])
    print(f"{len(tracks)} passages in corridor, {sum(bool(t.name) for t in tracks)} enrolled")
    with ExitStack() as stack:
        server = stack.enter_context(RtspServer(directory))
        cameras = {
            name: stack.enter_context(server.create_camera(name, video))
            for name, video in videos.items()
        }
        send_times, stop = [], threading.Event()
        arguments = cameras["corridor"].url, videos["corridor"], send_times, stop
        (observer := threading.Thread(target=observe_stream, args=arguments)).start()
        stack.callback(observer.join)
        stack.callback(stop.set)
        tables = {name: {"url": camera.url} for name, camera in cameras.items()}
        tables["corridor"]["keep_days"] = tables["two-people"]["keep_days"] = 1
        deployment = stack.enter_context(Deployment(directory, directory / "faces.db", tables))
        outages = run_schedule(deployment, cameras, 60 * minutes)
        print(f"passwords found in: {deployment.find_passwords() or 'nothing'}")
        print(deployment.http.get("/v1/attendance?format=csv").text.strip("\ufeff\n"))
        stop.set()
        outages["corridor"].append((time.time() - 1, np.inf))
        deployment.stop_service()
        deployment.start_service()  # an event stream resumes
        last_id = deployment.list_events()[-1]["id"]
        wait_until(lambda: all(deployment.list_events(r, id=last_id) for r in deployment.received))
        deployment.stop_service()
    for receiver, events in deployment.received.items():
        ids = [event["id"] for _, event in events if event["id"] <= last_id]
        unique_ids = [*dict.fromkeys(ids)]
        print(
            f"{receiver}: {len(unique_ids)} of {last_id} events, {len(ids) - len(unique_ids)}"
            f" repeats, {'in' if unique_ids == sorted(unique_ids) else 'out of'} order"
        )
    counts = Counter((event["camera"], event["type"]) for event in deployment.list_events())
    print(*(f"{camera} {kind}: {n}" for (camera, kind), n in sorted(counts.items())), sep="; ")
    passages = list_passages(tracks, send_times)
    for receiver in "mqtt", "webhook":
        for each in passages:
            is_down = any(a - 1 < each["start"] < b + 4 for a, b in outages[receiver])
            each[f"{receiver} is down"] = is_down
    report_passages(deployment, passages, outages["corridor"])


def run_schedule(deployment: Deployment, cameras: dict, seconds: float) -> dict[str, list]:
    """Run the outages, print the memory, and return the intervals of the outages by subject.

    An outage of `corridor` lasts until the service reports it online again.
    """
    start_time, outages = time.time(), {"corridor": [], "mqtt": [], "webhook": []}

    def stop_service(signal_number):
        stop_time, exit_code = time.time(), deployment.stop_service(signal_number)
        print(f"{signal_number.name}: exit code {exit_code} after {time.time() - stop_time:.1f} s")

    def wait_until_online():
        wait_until(lambda: deployment.http.get("/v1/cameras").json()[index]["state"] == "online")

    index, broker, webhook = [*cameras].index("corridor"), deployment.broker, deployment.webhook
    actions = {name: (camera.stop, camera.start) for name, camera in cameras.items()} | {
        "mqtt": (broker.stop, broker.start),
        "webhook": (
            lambda: setattr(webhook, "status", 503),
            lambda: setattr(webhook, "status", 204),
        ),
        "SIGTERM": (lambda: stop_service(signal.SIGTERM), deployment.start_service),
        "SIGKILL": (lambda: stop_service(signal.SIGKILL), deployment.start_service),
    }
    # The service restarts early, which leaves one process for the memory measurement.
    subjects = ["SIGTERM", "SIGKILL", *["corridor", "mqtt", "classroom", "webhook", "stage"] * 2]
    subjects += ["two-people", "corridor"]
    wait_until_online()
    outages["corridor"].append((0, time.time()))
    for number, subject in enumerate([*subjects, None], 1):
        time.sleep(max(start_time + seconds * number / (len(subjects) + 1) - time.time(), 0))
        metrics = dict(line.split()[:2] for line in deployment.http.get("/metrics").iter_lines())
        print(
            f"minute {(time.time() - start_time) / 60:4.1f}:"
            f" {float(metrics['process_resident_memory_bytes']) / 2**20:.0f} MiB,"
            f" {float(metrics['process_cpu_seconds_total']):.0f} CPU s,"
            f" {float(metrics['process_open_fds']):.0f} files, load {os.getloadavg()[0]:.1f};"
            f" next: {subject}",
            flush=True,
        )
        if subject:
            stop_time = time.time()
            actions[subject][0]()
            time.sleep(seconds / 80)
            actions[subject][1]()
            if subject in ("corridor", "SIGTERM", "SIGKILL"):
                wait_until_online()
                outages["corridor"].append((stop_time - 0.5, time.time()))
            elif subject in outages:
                outages[subject].append((stop_time, time.time()))
    return outages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--videos", type=Path, help="a directory that caches the encoded footage")
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        run_soak(Path(name), arguments.videos or Path(name), arguments.minutes)
        print(Path(name, "service.log").read_text(), file=sys.stderr)


if __name__ == "__main__":
    main()
