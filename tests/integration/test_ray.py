import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import datasets
from facespan import FacespanError, Gallery
from facespan.extraction import ray_executor


@pytest.fixture(scope="module")
def cluster():
    """A Ray cluster of two single-core nodes on the loopback interface."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which binds Ray to loopback
        import ray
        from ray.cluster_utils import Cluster

        # Even with statistics off, this process asks cloud metadata services where it runs.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
        yield cluster
        ray.shutdown()
        cluster.shutdown()


def kill_busy_worker(cluster):
    """Kill one worker of `cluster` that is running a task, and return whether there was one."""
    for node in cluster.list_all_nodes():
        raylet = node.all_processes["raylet"][0].process.pid
        for pid in Path(f"/proc/{raylet}/task/{raylet}/children").read_text().split():
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::_extract_on_node"):
                os.kill(int(pid), signal.SIGKILL)
                return True
    return False


def test_ray_results_equal_local_results_despite_worker_failure(
    cluster,
    enrolled_gallery_path,
    known_people_directory,
    input_cases_directory,
    engine_file,
    monkeypatch,
):
    assert cluster.address.startswith("127.0.0.1:")
    monkeypatch.setattr(
        ray_executor, "MAX_TRANSFER_BYTES", 30_000
    )  # larger files are passed by path
    image_paths = [path for paths in datasets.list_pointing(2).values() for path in paths]
    files = [
        input_cases_directory / "hard_cut.mp4",
        input_cases_directory / "truncated.mp4",
        input_cases_directory.parent / "regressions" / "cases" / "ycgco.mp4",
        input_cases_directory / "text.jpg",
        input_cases_directory / "missing.jpg",
        *image_paths,
    ]
    killed = []

    def kill_worker_once(*_):
        if not any(killed):
            killed.append(kill_busy_worker(cluster))

    with (
        Gallery(enrolled_gallery_path) as local,
        Gallery(enrolled_gallery_path.with_name("distributed.db"), engine_file) as distributed,
    ):
        distributed.enroll_folder(known_people_directory, ray=cluster.address)
        assert [distributed.crop(n) for n in range(1, 6)] == [local.crop(n) for n in range(1, 6)]
        rows = distributed.identify(files, ray=cluster.address, progress=kill_worker_once)
        assert any(killed)
        assert rows == local.identify(files)


def test_ray_executor_reports_engine_mismatch_without_canceling_tasks(
    cluster, enrolled_gallery_path, input_cases_directory, monkeypatch
):
    photos = [(input_cases_directory / "clean.jpg").read_bytes()] * 100  # several tasks
    monkeypatch.setattr("ray.cancel", lambda _: pytest.fail("ray.cancel can abort the process"))
    with Gallery(enrolled_gallery_path) as gallery:
        object.__setattr__(gallery.engine, "reference", "classic")  # as if a node differed
        with pytest.raises(FacespanError, match="other files or settings"):
            gallery.identify(photos, ray=cluster.address)


def test_index_on_ray_equals_local_index(cluster, tmp_path, engine_file, known_people_directory):
    results = []
    for name, address in ("local", None), ("distributed", cluster.address):
        with Gallery(tmp_path / f"{name}.db", engine_file) as gallery:
            assert gallery.index_files(known_people_directory, ray=address).added == 5
            gallery.label_face(1, "Ada")
            results.append((gallery.find_faces(), gallery.kept.crop(1)))
    assert results[0] == results[1]


@pytest.mark.parametrize("address", ["", "local"])
def test_ray_executor_rejects_address_that_would_start_cluster(
    enrolled_gallery_path, input_cases_directory, address
):
    with (
        Gallery(enrolled_gallery_path) as gallery,
        pytest.raises(FacespanError, match="running cluster"),
    ):
        gallery.identify(input_cases_directory / "clean.jpg", ray=address)


def test_identify_reports_unreachable_ray_address(enrolled_gallery_path, input_cases_directory):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistened_socket.getsockname()[1]}"
        arguments = (
            "identify",
            input_cases_directory / "clean.jpg",
            "--gallery",
            enrolled_gallery_path,
            "--ray",
            address,
        )
        command = [sys.executable, "-m", "facespan", *arguments]
        process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (
        process.returncode,
        f"cannot connect to a Ray cluster at {address}" in process.stderr,
    ) == (
        2,
        True,
    )
