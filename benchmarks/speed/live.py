"""An unattended camera over RTSP: the CPU time of an empty corridor, and the latency of events.

`python -m benchmarks.speed.live [idle] [latency]` needs FFmpeg and MediaMTX.
"""

import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import av

from benchmarks import datasets
from benchmarks.accuracy.footage import get_video_path
from benchmarks.loopback_servers import RtspServer
from benchmarks.tables import format_table
from facespan import Gallery

_CLOCK = r"drawtext=text='2027-01-09 %{pts\:gmtime\:0\:%T}':fontsize=h/20:fontcolor=white:x=9:y=9"
CONDITIONS = {
    "as recorded": "null",
    "sensor noise": "noise=alls=12:allf=t",
    "burnt-in clock": _CLOCK,
    "slow light change": "eq=brightness=0.08*sin(t/10):eval=frame",
    "1080p with a clock": f"scale=1920:1080,{_CLOCK}",
}
# The shadow of the next visitor appears after 33 s.
_EMPTY_PART = "trim=27:33,setpts=PTS-STARTPTS,split[a][b];[b]reverse[c];[a][c]concat,loop=4:144"


def encode_corridor(target: Path, video_filter: str) -> Path:
    """Encode `corridor` as a camera does: a key frame each second, and no B-frames."""
    command = ["ffmpeg", "-v", "error", "-i", get_video_path("corridor"), "-vf", video_filter]
    subprocess.run([*command, "-preset", "veryfast", "-g", "12", "-bf", "0", target], check=True)
    return target


def measure_idle_cpu(url: str, *, decode_only: bool, seconds: float = 40) -> float:
    """Return the milliseconds of CPU time per second that watching `url` takes."""
    stop = Event()

    def decode_frames() -> None:
        with av.open(url, options={"rtsp_transport": "tcp"}) as container:
            for _ in container.decode(video=0):
                if stop.is_set():
                    return

    def identify_faces() -> None:
        with Gallery(":memory:", datasets.get_engine_reference()) as gallery:
            assert not [*gallery.stream(url, keep=True, stop=stop)]

    (thread := Thread(target=decode_frames if decode_only else identify_faces)).start()
    time.sleep(0.4 * seconds)  # the warm-up
    start = time.process_time()
    time.sleep(seconds)
    cpu_seconds = time.process_time() - start
    assert thread.is_alive()
    stop.set()
    thread.join()
    return 1000 * cpu_seconds / seconds


def report_idle_cpu(server: RtspServer, directory: Path) -> None:
    rows = []
    for index, (condition, video_filter) in enumerate(CONDITIONS.items()):
        video = encode_corridor(directory / f"{index}.mp4", f"{_EMPTY_PART},{video_filter}")
        with server.create_camera(f"idle{index}", video) as camera, ProcessPoolExecutor(2) as pool:
            runs = [pool.submit(measure_idle_cpu, camera.url, decode_only=b) for b in (True, False)]
            decoding, total = (run.result() for run in runs)
        rows.append((condition, decoding, total, f"{total / decoding:.2f}"))
    print(format_table(["Empty corridor", "Decoding, ms/s", "Identifying, ms/s", "Ratio"], rows))


def report_latency(server: RtspServer, directory: Path) -> None:
    """Print the seconds from the first frame of each track, as received, to its first row."""
    video, rows, stop = encode_corridor(directory / "corridor.mp4", "null"), {}, Event()
    with (
        Gallery(directory / "faces.db", datasets.get_engine_reference()) as gallery,
        server.create_camera("corridor", video, loop=False) as camera,
    ):
        gallery.enroll_folder(datasets.get_data_directory() / "inputs" / "known")
        options = {"stop": stop, "on_status": lambda status: status.online or stop.set()}
        for row in gallery.stream(camera.url, keep=True, **options):
            latency = time.time() - datetime.fromisoformat(row.timestamp).timestamp()
            rows.setdefault(row.track, (row.track, row.start, row.box.width, f"{latency:.2f}"))
    print(format_table(["Track", "Start, s", "Face, px", "Latency, s"], [*rows.values()]))


def main(parts: Iterable[str]) -> None:
    with TemporaryDirectory() as directory, RtspServer(Path(directory)) as server:
        for part in parts:
            {"idle": report_idle_cpu, "latency": report_latency}[part](server, Path(directory))


if __name__ == "__main__":
    main(sys.argv[1:] or ("idle", "latency"))
