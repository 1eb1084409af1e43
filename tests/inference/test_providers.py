"""The calls made for GPU providers. A stub runs each session on the CPU."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from facespan import EngineError
from facespan.engines import load_engine
from tests.embedding.networks import build_small_network


@pytest.fixture
def events(monkeypatch):
    """The list of calls to ONNX Runtime, which reports three GPU providers as available."""
    events = []
    providers = [f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Dml", "WebGpu")]

    class StubSession(onnxruntime.InferenceSession):
        def __init__(self, graph, options, requested_providers, **keywords):
            events.append((requested_providers[0], options.enable_mem_pattern))
            super().__init__(graph, options, providers[:1], **keywords)

        def get_providers(self):
            return providers

        def run(self, *arguments):
            events.append("start")
            time.sleep(0.001)
            events.append("end")
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "InferenceSession", StubSession)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: events.append("preload"))
    return events


@pytest.fixture
def small_engine_file(tmp_path, write_engine_file):
    return write_engine_file(build_small_network().save(tmp_path / "net.onnx"))


def test_cuda_preloads_libraries_and_rejects_int8(events, small_engine_file):
    load_engine(small_engine_file, provider="cuda")
    assert events[events.index("preload") + 1] == ("CUDAExecutionProvider", True)
    with pytest.raises(EngineError, match="no QLinearConv"):
        load_engine(f"{small_engine_file}+int8", provider="cuda")


@pytest.mark.parametrize(("name", "has_memory_pattern"), [("Dml", False), ("WebGpu", True)])
def test_runs_on_a_shared_device_are_serialized(
    events, small_engine_file, name, has_memory_pattern
):
    engine = load_engine(small_engine_file, provider=name)
    assert (f"{name}ExecutionProvider", has_memory_pattern) in events
    events.clear()
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(engine.compute_embeddings, [[np.zeros((112, 112, 3), np.uint8)]] * 8))
    assert events == ["start", "end"] * 8


def test_provider_failure_raises_engine_error(events, small_engine_file, monkeypatch):
    def fail_run(*_):
        raise RuntimeError("device lost")

    engine = load_engine(small_engine_file, provider="webgpu")
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", fail_run)
    with pytest.raises(EngineError, match=r"WebGpuExecutionProvider failed .*: device lost"):
        engine.compute_embeddings([])
