"""Lazy consumption of an iterator of inputs, which may be slow or endless."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from threading import Event

import numpy as np
from PIL import Image

from facespan.media.pixels import ChannelOrder
from facespan.media.sources.discovery import SourceList
from facespan.media.sources.exclusion import Globs
from facespan.media.sources.source import Source

_MAX_BATCH_SIZE = 256
_MAX_BATCH_BYTES = 32 << 20
_BATCH_TIMEOUT_SECONDS = 0.1
_BLOCKING_SECONDS = 0.5  # an iterator that takes this long for one input waits for events
_RAMP_DIVISOR = 4  # a batch is at most this fraction of the earlier inputs


def iterate_source_lists(
    inputs: Iterable[object],
    exclude: Globs,
    channel_order: ChannelOrder,
    *,
    prefetch: bool,
    stop: Event | None,
) -> Iterator[SourceList]:
    """Convert inputs to sources in batches of bounded size, or of one input without `prefetch`.

    The iterator runs on the calling thread, since it may use a resource such as an SQLite cursor.
    Batches start at one input and grow, so that a fast iterator is processed in parallel. Once the
    iterator has blocked, they stay at one input, so that no result waits for a later input. An
    error of the iterator is raised after the batches of earlier inputs.
    """
    iterator, offset = iter(inputs), 0
    error: Exception | None = None
    while not error and not (stop and stop.is_set()):
        max_size = min(offset // _RAMP_DIVISOR, _MAX_BATCH_SIZE) if prefetch else 1
        batch: list[Source] = []
        byte_count, deadline = 0, time.monotonic() + _BATCH_TIMEOUT_SECONDS
        try:
            while not batch or (
                len(batch) < max_size
                and byte_count < _MAX_BATCH_BYTES
                and time.monotonic() < deadline
            ):
                start = time.monotonic()
                batch.append(Source.from_input(next(iterator), 0, channel_order).copy_pixels())
                prefetch = prefetch and time.monotonic() - start < _BLOCKING_SECONDS
                byte_count += _count_resident_bytes(batch[-1])
        except Exception as failure:
            error = failure
        sources = SourceList.from_inputs(batch, exclude).sources
        yield SourceList([replace(source, index=offset + source.index) for source in sources])
        offset += len(batch)
    if error and not isinstance(error, StopIteration):
        raise error


def _count_resident_bytes(source: Source) -> int:
    content = source.content
    if isinstance(content, np.ndarray):
        return content.nbytes
    if isinstance(content, Image.Image):
        # An iterator may close or seek a PIL image when it advances, so that ends the batch.
        return _MAX_BATCH_BYTES
    return len(content) if isinstance(content, bytes) else 0
