import functools
import json
import os
import shutil
import subprocess
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import NamedTuple
from unittest import mock

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests already use every core


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


def pytest_configure(config):
    os.environ.pop("FACESPAN_MODELS", None)
    if data_directory := os.environ.get("FACESPAN_DATA"):  # for `sface`, also in subprocesses
        os.environ["FACESPAN_MODELS"] = str(Path(data_directory, "models").resolve())
    config.addinivalue_line(
        "markers", "real_data(requirement): skip the test unless FACESPAN_DATA is set"
    )


def pytest_runtest_setup(item):
    if (marker := item.get_closest_marker("real_data")) and not os.environ.get("FACESPAN_DATA"):
        pytest.skip(f"needs {marker.args[0]}; set FACESPAN_DATA")


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """The directory of face datasets, edge-case inputs and test models, or its substitute."""
    if os.environ.get("FACESPAN_DATA"):
        yield Path(os.environ["FACESPAN_DATA"]).resolve()
        return
    from tests.substitutes.directory import SubstitutePath, write_substitutes

    directory = SubstitutePath(write_substitutes(tmp_path_factory.mktemp("substitutes")))
    with mock.patch("benchmarks.datasets.get_data_directory", lambda: directory):
        yield directory


@pytest.fixture(scope="session")
def datasets_directory(data_directory):
    return data_directory / "data"


@pytest.fixture(scope="session")
def input_cases_directory(data_directory):
    return Path(data_directory, "inputs", "cases")


@pytest.fixture(scope="session")
def known_people_directory(data_directory):
    return Path(data_directory, "inputs", "known")


@pytest.fixture(scope="session")
def engine_file(data_directory):
    """The engine file of MobileFaceNet or its substitute, for tests that need any embedding."""
    return Path(data_directory, "models", "mobilefacenet.toml")


@pytest.fixture(scope="session")
def sface_reference(data_directory):
    """`"sface"`, or the engine file of its substitute, for tests that depend on scores."""
    substitute = Path(data_directory, "models", "sface.toml")
    return str(substitute) if substitute.exists() else "sface"


@pytest.fixture(scope="session", params=["sface", "mobilefacenet"])
def each_engine_reference(request, sface_reference, engine_file):
    """Each neural engine in turn, to check that a result is not fitted to one network."""
    return sface_reference if request.param == "sface" else str(engine_file)


@pytest.fixture(scope="session")
def postgres():
    from tests.storage.servers import Server

    if not os.environ.get("FACESPAN_POSTGRES_BIN"):
        pytest.skip("FACESPAN_POSTGRES_BIN does not name the directory of PostgreSQL's programs")
    server = Server(os.environ["FACESPAN_POSTGRES_BIN"])
    yield server
    server.close()


@pytest.fixture(scope="session")
def rtsp_server(tmp_path_factory, find_program):
    """A running RTSP server. `with rtsp_server.create_camera(name, video)` publishes a file."""
    from benchmarks.loopback_servers import RtspServer

    find_program("ffmpeg")
    find_program(os.environ.get("FACESPAN_MEDIAMTX", "mediamtx"))
    with RtspServer(tmp_path_factory.mktemp("rtsp")) as server:
        yield server


@pytest.fixture(scope="session")
def video_server(input_cases_directory):
    """The URL of the input cases on loopback. A video there is a live source that ends."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=input_cases_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def find_program():
    """Return a function that locates an executable, or skips the test."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch):
    """Unset the environment variables that select the developer's gallery and engine."""
    for name in ("GALLERY", "ENGINE", "BENCHMARK_ENGINE", "TOKEN", "WORKERS", "PRECISION"):
        monkeypatch.delenv(f"FACESPAN_{name}", raising=False)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command in-process, in an empty working directory."""
    from facespan.cli import main

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with (
            mock.patch.dict(os.environ),
            mock.patch("sys.argv", ["facespan", *map(str, arguments)]),
            pytest.raises(SystemExit) as exit_info,
        ):
            main()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def copy_enrolled_gallery(tmp_path_factory, known_people_directory):
    """Return a function that writes `faces.db`, with the five known people, to a directory."""
    from facespan import Gallery

    @functools.cache
    def enroll_known_people(engine_reference):
        path = tmp_path_factory.mktemp("enrolled") / "faces.db"
        with Gallery(path, engine_reference) as gallery:
            gallery.enroll_folder(known_people_directory)
        return path

    def copy_gallery(engine_reference, directory):
        return Path(shutil.copy(enroll_known_people(str(engine_reference)), directory))

    return copy_gallery


@pytest.fixture
def enrolled_gallery_path(copy_enrolled_gallery, engine_file, tmp_path):
    """The path of `faces.db` in the test's directory: the five known people on MobileFaceNet."""
    return copy_enrolled_gallery(engine_file, tmp_path)


@pytest.fixture
def sface_gallery_path(copy_enrolled_gallery, sface_reference, tmp_path):
    """The path of `faces.db` in the test's directory: the five known people on SFace."""
    return copy_enrolled_gallery(sface_reference, tmp_path)


@pytest.fixture(scope="session")
def known_gallery(copy_enrolled_gallery, engine_file, tmp_path_factory):
    """An open gallery of the five known people on MobileFaceNet. Tests must not modify it."""
    from facespan import Gallery

    with Gallery(copy_enrolled_gallery(engine_file, tmp_path_factory.mktemp("known"))) as gallery:
        yield gallery


@pytest.fixture(scope="session")
def sface_gallery(copy_enrolled_gallery, sface_reference, tmp_path_factory):
    """An open gallery of the five known people on SFace. Tests must not modify it."""
    from facespan import Gallery

    path = copy_enrolled_gallery(sface_reference, tmp_path_factory.mktemp("sface"))
    with Gallery(path) as gallery:
        yield gallery


@pytest.fixture(scope="session")
def engine(engine_file):
    from facespan.engines import load_engine

    return load_engine(engine_file)


@pytest.fixture(scope="session")
def sface_engine(sface_reference):
    from facespan.engines import load_engine

    return load_engine(sface_reference)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """An empty cache of downloads and optimized graphs."""
    monkeypatch.setenv("FACESPAN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def write_engine_file(tmp_path):
    """Return a function that writes an engine file for an ONNX embedder and the Haar detector."""

    def write_config(file, **keys):
        keys = {"file": str(file), "channels": "rgb", "mean": 127.5, "std": 128} | keys
        lines = ["detector.kind = 'cascade'", "[descriptor]", "kind = 'onnx'", "threshold = 0.4"]
        path = tmp_path / "engine.toml"
        path.write_text("\n".join([*lines, *(f"{key} = {v!r}" for key, v in keys.items())]))
        return path

    return write_config


@pytest.fixture(scope="session")
def known_subjects(data_directory):
    """The five people of `known_gallery` as scene subjects, with their enrolled names."""
    from benchmarks import scenes

    subjects = {subject.name.lower(): subject for subject in scenes.load_pointing_subjects()}
    names = "person03", "person07", "person11", "person13", "person15"
    return [
        scenes.Subject(name, subjects[name].portrait, subjects[name].pose_images) for name in names
    ]


@pytest.fixture
def ffmpeg(tmp_path, find_program):
    """Return a function that creates a file with `ffmpeg`."""

    def run_ffmpeg(name, *arguments):
        command = [find_program("ffmpeg"), "-v", "error", "-nostdin", *map(str, arguments)]
        subprocess.run([*command, tmp_path / name], check=True)
        return tmp_path / name

    return run_ffmpeg


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("FACESPAN_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"may not skip: {report.longrepr[2]}"
    return report
