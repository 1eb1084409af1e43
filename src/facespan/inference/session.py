"""ONNX Runtime sessions and the disk cache of optimized graphs."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout, suppress
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import cv2

from facespan.array_types import FloatArray, RGBImage
from facespan.atomic_write import stage_file
from facespan.errors import EngineError
from facespan.inference.cache import compute_sha256, get_cache_directory, load_or_build
from facespan.inference.model_files import ResolvedModel
from facespan.memory_errors import check_memory_error

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at the first import
import onnxruntime

onnxruntime.disable_telemetry_events()  # in case the application imported it first

CPU_PROVIDER = "CPUExecutionProvider"
_DIRECTML_PROVIDER = "DmlExecutionProvider"
_CUDA_PROVIDERS = {"CUDAExecutionProvider", "TensorrtExecutionProvider"}
_CONCURRENT_PROVIDERS = {CPU_PROVIDER, *_CUDA_PROVIDERS}
# The sessions of other providers, such as DirectML and WebGPU, share unsynchronized device state.
_DEVICE_LOCK = Lock()
INPUT_NAME, OUTPUT_NAME = "facespan/pixels", "facespan/output"
_CPU_FEATURE_COUNT = 512  # CV_HARDWARE_MAX_FEATURE
_OPTIMIZER_VERSION = 7
"""Increment whenever an optimization or a ranges file changes, to invalidate cached graphs."""


class Network:
    """A thread-safe session of an optimized graph with one image input and one output.

    `optimize_graph` is called only on a cache miss, so `options_key` must contain every value
    other than the model that affects it.
    """

    def __init__(
        self,
        model: ResolvedModel,
        options_key: str,
        optimize_graph: Callable[[], bytes],
        provider: str,
    ):
        cache_key = f"{_OPTIMIZER_VERSION} {INPUT_NAME} {OUTPUT_NAME} {model.sha256} {options_key}"
        self._provider = provider
        self._lock = nullcontext() if provider in _CONCURRENT_PROVIDERS else _DEVICE_LOCK
        try:
            description = f"Optimizing {model.path.name}"
            graph = _load_graph(cache_key, optimize_graph, provider, description)
            with self._lock:
                self._session = open_session(graph.content, provider, graph.create_options())
        except Exception as error:  # neither onnx nor ONNX Runtime has a base class for its errors
            check_memory_error(error)
            raise EngineError(f"cannot use {model.section}.file, {model.path}: {error}") from error
        if provider not in self._session.get_providers():
            raise EngineError(f"ONNX Runtime could not initialize the provider {provider}")
        self.input_shape = self._session.get_inputs()[0].shape

    def __call__(self, pixels: RGBImage) -> FloatArray:
        """Run the graph on `pixels` of shape (batch, height, width, 3)."""
        try:
            with self._lock:
                output: FloatArray = self._session.run([OUTPUT_NAME], {INPUT_NAME: pixels})[0]
        except Exception as error:
            if self._provider == CPU_PROVIDER:  # another provider may lack the memory of its device
                check_memory_error(error)
            raise EngineError(f"{self._provider} failed to run a network: {error}") from error
        return output


def find_provider(name: str | None, *, int8: bool = False) -> str:
    """Return the full name of an execution provider, such as ``"cuda"``; None selects the CPU."""
    available: list[str] = onnxruntime.get_available_providers()
    requested = (name or CPU_PROVIDER).lower()
    for provider in available:
        if requested in (provider.lower(), provider.lower().removesuffix("executionprovider")):
            if int8 and provider in _CUDA_PROVIDERS:
                raise EngineError(
                    f"{provider} has no QLinearConv kernel, so +int8 would run on the CPU;"
                    " remove +int8 or the provider"
                )
            return provider
    raise EngineError(f"ONNX Runtime has no provider {name!r}; available: {', '.join(available)}")


def open_session(graph: bytes | Path, provider: str = CPU_PROVIDER, options: Any = None) -> Any:
    """Create a single-threaded inference session without provider fallback."""
    options = options or onnxruntime.SessionOptions()
    # Callers run one thread per core, which scales better than intra-operator threads.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures are raised as exceptions
    if provider == _DIRECTML_PROVIDER:
        options.enable_mem_pattern = False  # unsupported
    if provider in _CUDA_PROVIDERS:
        with redirect_stdout(sys.stderr):  # it prints diagnostics, and standard output has results
            onnxruntime.preload_dlls()  # finds the CUDA and cuDNN libraries that pip installed
    return onnxruntime.InferenceSession(graph, options, [provider], enable_fallback=False)


class _CachedGraph(NamedTuple):
    """A serialized graph. With a `weights_name`, it is already in the layout of this CPU."""

    weights_name: str
    weights_sha256: str
    content: bytes

    @classmethod
    def from_bytes(cls, entry: bytes) -> "_CachedGraph":
        name, sha256, content = entry.split(b" ", 2)
        return cls(name.decode(), sha256.decode(), content)

    def to_bytes(self) -> bytes:
        return f"{self.weights_name} {self.weights_sha256} ".encode() + self.content

    def has_valid_weights(self) -> bool:
        path = _get_weights_directory() / self.weights_name
        return not self.weights_name or compute_sha256(path) == self.weights_sha256

    def create_options(self) -> Any:
        options = onnxruntime.SessionOptions()
        if self.weights_name:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path",
                str(_get_weights_directory()),
            )
        return options


def _get_weights_directory() -> Path:
    return get_cache_directory().absolute() / "weights"


def _load_graph(
    key: str, optimize_graph: Callable[[], bytes], provider: str, description: str
) -> _CachedGraph:
    def build_entry() -> bytes:
        graph = _CachedGraph("", "", optimize_graph())
        if provider == CPU_PROVIDER:
            with suppress(Exception):  # the cache is optional, and opening reports a faulty graph
                graph = _compile_graph(graph.content)
        return graph.to_bytes()

    def is_valid(entry: bytes) -> bool:
        return _CachedGraph.from_bytes(entry).has_valid_weights()

    # A compiled graph is valid only for the kernels that ONNX Runtime selected.
    cpu_features = [*filter(cv2.checkHardwareSupport, range(_CPU_FEATURE_COUNT))]
    key = f"{key} {provider} {onnxruntime.__version__} {cpu_features}"
    entry = load_or_build("graphs", key, build_entry, description, is_valid)
    return _CachedGraph.from_bytes(entry)


def _compile_graph(graph: bytes) -> _CachedGraph:
    """Save ONNX Runtime's own optimization of `graph`, with the weights in a file that it maps.

    A session then opens in a third of the time. The file has a unique name, so that concurrent
    processes never pair a graph with the weights of another build.
    """
    weights_path = _get_weights_directory() / os.urandom(16).hex()
    weights_path.parent.mkdir(parents=True, exist_ok=True)
    with stage_file(weights_path) as staged_path:
        graph_path, options = staged_path.with_name("graph.onnx"), onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(graph_path)
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", weights_path.name
        )
        open_session(graph, CPU_PROVIDER, options)
        staged_path.with_name(weights_path.name).replace(staged_path)
        content = graph_path.read_bytes()
    return _CachedGraph(weights_path.name, compute_sha256(weights_path), content)
