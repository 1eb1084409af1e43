import hashlib
import os
import shutil
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

from facespan import EngineError
from facespan.engines import load_engine
from facespan.inference.cache import compute_sha256, load_or_build
from facespan.inference.model_files import ModelFile, resolve_model_files
from tests.embedding.networks import build_small_network
from tests.inference.mock_hub import run_mock_hub

REVISION = "a" * 40


@pytest.fixture(autouse=True)
def _enable_downloads(cache_directory, monkeypatch):
    monkeypatch.delenv("FACESPAN_MODELS", raising=False)


def set_hub_endpoint(monkeypatch, port):
    address = f"http://127.0.0.1:{port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", os.devnull)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)


@pytest.fixture
def hub(tmp_path, monkeypatch, write_engine_file):
    model = build_small_network().save(tmp_path / "served").read_bytes()
    with run_mock_hub({"net.onnx": model}) as server:
        server.model, sha256 = model, hashlib.sha256(model).hexdigest()
        server.engine = write_engine_file(
            "v1/net.onnx", repo="a/b", revision=REVISION, sha256=sha256
        )
        set_hub_endpoint(monkeypatch, server.server_port)
        yield server


def test_model_downloads_once_with_progress_and_no_telemetry(hub, monkeypatch, capfd):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    progress_updates = []
    first = load_engine(hub.engine, progress=lambda *update: progress_updates.append(update))
    assert progress_updates[-1] == ("net.onnx", len(hub.model), len(hub.model))
    assert {path for path, _ in hub.requests} == {f"/a/b/resolve/{REVISION}/v1/net.onnx"}
    for _, agent in hub.requests:
        assert {part.split("/")[0] for part in agent.split("; ")} <= {"unknown", "hf_hub", "python"}
    hub.requests.clear()
    assert load_engine(hub.engine).identity == first.identity
    assert not hub.requests
    assert capfd.readouterr() == ("", "")


def test_progress_only_rises_with_the_two_bars_of_xet(hub, monkeypatch):
    size = len(hub.model)

    def download_with_xet(*_, local_dir, tqdm_class, **__):
        options = {"total": size, "log_level": 0, "tqdm_class": tqdm_class}
        with XetDownloadProgressReporter(reconstruction_desc="", **options) as reporter:
            for written, received in (0, 0.4), (0.1, 0.8), (0.9, 0.8), (0.9, 1.1), (1, 1.1):
                report = SimpleNamespace(
                    total_bytes=size,
                    total_bytes_completed=int(written * size),
                    total_transfer_bytes_completed=int(received * size),
                    total_bytes_completion_rate=None,
                    total_transfer_bytes_completion_rate=None,
                )
                reporter.update_progress(report)
        local_dir.mkdir()
        (local_dir / "net.onnx").write_bytes(hub.model)
        return local_dir / "net.onnx"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_with_xet)
    updates = []
    load_engine(hub.engine, progress=lambda *update: updates.append(update))
    assert updates == [("net.onnx", int(part * size), size) for part in (0.4, 0.8, 0.9, 1)]


def test_only_a_slow_preparation_logs_a_message(caplog):
    def build_until_logged():
        deadline = time.monotonic() + 5
        while not caplog.messages and time.monotonic() < deadline:
            time.sleep(0.01)
        return b"slow"

    assert load_or_build("test", "fast", lambda: b"fast", "Fast step") == b"fast"
    for _ in range(2):
        assert load_or_build("test", "slow", build_until_logged, "Slow step") == b"slow"
    assert caplog.messages == ["Slow step. Later runs use the cached result."]


def test_digest_is_cached_until_the_file_changes(tmp_path, cache_directory, monkeypatch):
    (path := tmp_path / "net.onnx").write_bytes(content := bytes(1 << 20))
    assert compute_sha256(path) == hashlib.sha256(content).hexdigest()
    assert not (cache_directory / "digests").exists()  # the file is too recent
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    compute_sha256(path)
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert compute_sha256(path) == hashlib.sha256(content).hexdigest()
    path.write_bytes(content := b"1" + content[1:])
    os.utime(path, (1, 1))
    assert compute_sha256(path) == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize(
    ("fault", "cause"), [("truncated", ""), ("corrupt", "its SHA-256 is"), ("forbidden", ".*403")]
)
def test_failed_download_leaves_no_files_and_retry_succeeds(
    hub, cache_directory, monkeypatch, fault, cause
):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
    hub.body = {"truncated": b"", "corrupt": hub.model[::-1]}.get(fault, hub.model)
    hub.status = 403 if fault == "forbidden" else 200
    with pytest.raises(EngineError, match=f"cannot download net.onnx: {cause}"):
        load_engine(hub.engine)
    assert not [path for path in cache_directory.rglob("*") if path.is_file()]
    hub.body, hub.status = hub.model, 200
    assert load_engine(hub.engine).name == "engine"


def test_rate_limited_request_is_retried_a_bounded_number_of_times(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", (delays := []).append)
    hub.status = 429
    with pytest.raises(EngineError, match="429"):
        load_engine(hub.engine)
    assert delays == [7] * 5
    hub.status, hub.first_statuses = 200, [429, 503]
    assert load_engine(hub.engine).name == "engine"


@pytest.mark.parametrize("is_private", [False, True])
def test_token_is_sent_only_for_private_repository(hub, monkeypatch, is_private):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "hf_example")
    hub.is_private = is_private
    load_engine(hub.engine)
    assert hub.tokens[0] is None
    assert set(hub.tokens[1:]) == {"Bearer hf_example" if is_private else None}


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_valid_copy_in_hub_cache_needs_no_request(hub, tmp_path, monkeypatch, is_corrupt):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    (directory := tmp_path / f"hub/models--a--b/snapshots/{REVISION}/v1").mkdir(parents=True)
    (directory / "net.onnx").write_bytes(hub.model[:-1] if is_corrupt else hub.model)
    assert load_engine(hub.engine).name == "engine"
    assert bool(hub.requests) == is_corrupt


def test_corrupt_cached_model_is_downloaded_again(hub, cache_directory):
    load_engine(hub.engine)
    [cached_path] = cache_directory.rglob("net.onnx")
    cached_path.write_bytes(hub.model[:100])
    load_engine(hub.engine)
    assert cached_path.read_bytes() == hub.model


def test_models_directory_disables_downloads(hub, tmp_path):
    directory = tmp_path / "models"
    with pytest.raises(EngineError, match="is not a directory"):
        load_engine(hub.engine, models=directory)
    directory.mkdir()
    with pytest.raises(EngineError, match=r"(?s)lacks a model file.*net\.onnx"):
        load_engine(hub.engine, models=directory)
    (directory / "net.onnx").write_bytes(hub.model[:-1])
    with pytest.raises(EngineError, match=r"corrupt or is a different model.*descriptor\.sha256"):
        load_engine(hub.engine, models=directory)
    (directory / "net.onnx").write_bytes(hub.model)
    assert load_engine(hub.engine, models=directory).name == "engine"
    assert not hub.requests


def test_offline_error_lists_urls_and_alternatives(monkeypatch):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        set_hub_endpoint(monkeypatch, unlistened_socket.getsockname()[1])
        with pytest.raises(EngineError, match="Connection refused") as caught:
            load_engine("sface")
    for expected_text in (
        "https://huggingface.co/opencv/face_detection_yunet/resolve/3cc26e7f",
        "https://huggingface.co/opencv/face_recognition_sface/resolve/3d708243",
        "/face_recognition_sface_2021dec.onnx",
        "--models or FACESPAN_MODELS",
        "--engine classic",
    ):
        assert expected_text in str(caught.value)


@pytest.mark.real_data("YuNet")
def test_missing_model_error_lists_only_missing_files(data_directory, tmp_path):
    shutil.copy(data_directory / "models" / "face_detection_yunet_2023mar.onnx", tmp_path)
    with pytest.raises(EngineError, match="sface_2021dec") as caught:
        load_engine("sface", models=tmp_path)
    assert "yunet" not in str(caught.value)


def test_missing_local_model_error_names_path(write_engine_file):
    with pytest.raises(EngineError, match=r"descriptor\.file was not found at .*gone\.onnx"):
        load_engine(write_engine_file("gone.onnx"))


def test_pinned_model_downloads_from_real_hub(data_directory, tmp_path):
    sha256 = "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"
    pin = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
    file, progress_updates = (
        ModelFile("part", "onnx/model_quantized.onnx", tmp_path, sha256, *pin),
        [],
    )
    path = resolve_model_files([file], None, lambda *update: progress_updates.append(update))[
        "part"
    ].path
    assert hashlib.sha256(path.read_bytes()).hexdigest() == sha256
    assert progress_updates[-1][1] == path.stat().st_size
    shutil.rmtree(path.parent)


def test_cached_load_opens_no_socket_and_skips_onnx_and_hub_imports(hub):
    load_engine(hub.engine)
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
def watch(event, arguments):
    assert not event.startswith("socket."), event
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(watch)
from facespan.engines import load_engine
load_engine(sys.argv[1])
print({"onnx", "huggingface_hub"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script, hub.engine], text=True)
    assert output.split() == ["1", "set()"]
