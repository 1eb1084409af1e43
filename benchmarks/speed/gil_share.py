"""Measure the fraction of a command's CPU time that more cores cannot reduce.

python -m benchmarks.speed.gil_share ARGUMENTS...

Runs `facespan ARGUMENTS...` and prints the fraction last. Time counts as parallel only if a worker
process spends it, or a worker thread spends it in inference, OpenCV, JPEG decoding, hashing or
reading a file, which release the GIL. NumPy, all other Python code and the whole main thread count
as serial. The clock starts after the inputs are listed and the engine is loaded, and the cost of
the instrumentation is subtracted.
"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType, SimpleNamespace

import cv2
from PIL import Image

from benchmarks.processes import read_child_cpu_seconds
from facespan.cli import main
from facespan.collection.template_cache import TemplateCache
from facespan.inference.session import onnxruntime
from facespan.media.sources.source import Source


def measure_serial_fraction():
    """Run the command of `sys.argv`; return the serial fraction of its CPU time."""
    durations, start_times = [], []

    def instrument(owner, name):
        function = getattr(owner, name)

        def call_timed(*arguments, **options):
            if not start_times and name == "iterate_batches":
                durations.clear()
                start_times.append(time.process_time())
            start = time.thread_time()
            result = function(*arguments, **options)
            if threading.current_thread() is not threading.main_thread():
                durations.append(time.thread_time() - start)
            return result

        setattr(owner, name, call_timed)

    for name, value in list(vars(cv2).items()):
        if isinstance(value, BuiltinFunctionType):
            instrument(cv2, name)
    instrument(onnxruntime.capi._pybind_state.InferenceSession, "run")
    instrument(TemplateCache, "iterate_batches")
    instrument(Image.Image, "frombytes")
    instrument(Source, "compute_digest")
    instrument(Path, "read_bytes")
    with suppress(SystemExit):
        main()
    worker_seconds = read_child_cpu_seconds()
    total_seconds = time.process_time() - start_times[0] + worker_seconds
    parallel_seconds = sum(durations) + worker_seconds

    call_count, empty = len(durations), SimpleNamespace(function=lambda: None)
    instrument(empty, "function")
    durations.clear()
    start = time.process_time()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: [empty.function() for _ in range(call_count)]).result()
    return 1 - (parallel_seconds - sum(durations)) / (total_seconds - time.process_time() + start)


if __name__ == "__main__":
    sys.stdout.write(f"{measure_serial_fraction()}\n")
