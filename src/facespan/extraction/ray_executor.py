"""Template extraction distributed over a Ray cluster."""

import logging
import os
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from facespan.concurrency import prefetch_in_order
from facespan.errors import FacespanError, UsageError, create_missing_extra_error
from facespan.extraction.extractor import (
    ExtractionResult,
    RemoteTask,
    TemplateExtractor,
    partition_sources,
)
from facespan.media.sources.source import Source

MAX_TRANSFER_BYTES = 64 << 20  # a larger file is passed by path
_MAX_TASK_FILES, _MAX_TASK_BYTES = 32, 8 << 20
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_RETRIES = 5  # per task, after a worker or node failure
_PENDING_TASKS_PER_CPU = 3

_Task = tuple[list[Source], Any]  # a partition and the Ray object reference of its results


@dataclass(frozen=True)
class RayExecutor:
    """Run template extraction on the nodes of a Ray cluster.

    Each node needs facespan, and the engine files at the same paths as the driver. Input files are
    transferred to the nodes.
    """

    address: str

    def __post_init__(self) -> None:
        # These start a new cluster, whose head uses the network even with usage statistics off.
        if self.address in ("", "local"):
            raise UsageError(
                f"the Ray address must name a running cluster (HOST:6379), got {self.address!r}"
            )

    def __call__(
        self, extractor: TemplateExtractor, sources: Sequence[Source]
    ) -> Iterator[list[ExtractionResult]]:
        """Yield the results of each remote task, in the order of `sources`."""
        ray = self._connect_to_cluster()
        remote_function = _create_remote_function(ray)

        def submit_partition(partition: list[Source]) -> _Task:
            task = extractor.create_remote_task(partition, MAX_TRANSFER_BYTES)
            return partition, remote_function.remote(task)

        def collect_partition(pending: deque[_Task]) -> list[ExtractionResult]:
            partition, reference = pending.popleft()
            return extractor.complete_remote_results(partition, ray.get(reference))

        def get_depth() -> int:
            cpu_count: float = ray.cluster_resources().get("CPU", 0)
            return _PENDING_TASKS_PER_CPU * max(round(cpu_count), 1)

        partitions = partition_sources(sources, _MAX_TASK_FILES, _MAX_TASK_BYTES)
        tasks = map(submit_partition, partitions)
        try:
            # Pending tasks are never canceled: Ray 2.61 aborts this process if `ray.cancel` races
            # with the completion of the task.
            yield from prefetch_in_order(tasks, collect_partition, get_depth)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise FacespanError(f"the Ray cluster failed: {cause}") from None

    def _connect_to_cluster(self) -> Any:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            import ray
        except ImportError:
            raise create_missing_extra_error("ray") from None
        if not ray.is_initialized():
            try:
                _check_tcp_connection(self.address)
                ray.init(self.address, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, ValueError, RuntimeError) as error:
                raise FacespanError(
                    f"cannot connect to a Ray cluster at {self.address}: {error}"
                ) from None
        return ray


def _check_tcp_connection(address: str) -> None:
    """Fail early on a closed port, which Ray would retry for many minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.port:
        socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_SECONDS).close()


@cache  # each new remote function adds a scheduling class, which Ray never releases
def _create_remote_function(ray: Any) -> Any:
    return ray.remote(max_retries=_MAX_RETRIES)(_extract_on_node)


def _extract_on_node(task: RemoteTask) -> list[ExtractionResult]:
    return task()
