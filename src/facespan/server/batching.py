"""Dynamic batching of small images from concurrent requests.

Matching one face and sending one response cost about a quarter as much as analyzing a small
image, and that cost is nearly the same for a small batch.
"""

from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from facespan.errors import LimitError
from facespan.gallery import Gallery
from facespan.media.sources.source import Source
from facespan.records import Sighting

MAX_BATCHED_IMAGE_BYTES = 256 << 10  # a larger image would delay the rest of its batch
MAX_BATCH_SIZE = 4

_SightingsFuture = Future[list[Sighting]]
_Batch = dict[Source, _SightingsFuture]


class _Options(NamedTuple):
    cropped: bool
    stranger_rate: float


class RequestBatcher:
    """Process up to MAX_BATCH_SIZE queued requests without waiting for a full batch.

    Parameters
    ----------
    gallery : Gallery
        The gallery to search.
    executor : Executor
        Runs the batches.
    """

    def __init__(self, gallery: Gallery, executor: Executor) -> None:
        self._gallery, self._executor = gallery, executor
        self._queue: SimpleQueue[tuple[Source, _Options, _SightingsFuture]] = SimpleQueue()

    def submit_image(self, image: Source, cropped: bool, stranger_rate: float) -> _SightingsFuture:
        """Queue one image for identification.

        Parameters
        ----------
        image : Source
            The encoded image.
        cropped, stranger_rate
            As for `Gallery.identify`.

        Returns
        -------
        Future of list of Sighting
            It fails with `LimitError` if the image exceeds the pixel limit.
        """
        future = _SightingsFuture()
        self._queue.put((image, _Options(cropped, stranger_rate), future))
        self._executor.submit(self._process_queued_requests)
        return future

    def _process_queued_requests(self) -> None:
        batches: dict[_Options, _Batch] = {}
        with suppress(Empty):
            for _ in range(MAX_BATCH_SIZE):
                image, options, future = self._queue.get_nowait()
                if future.set_running_or_notify_cancel():
                    batches.setdefault(options, {})[image] = future
        for options, batch in batches.items():
            try:
                self._identify_batch(batch, options)
            except Exception as error:
                for future in batch.values():
                    future.set_exception(error)

    def _identify_batch(self, batch: _Batch, options: _Options) -> None:
        results = self._gallery.review.identify_batch(
            [*batch], cropped=options.cropped, stranger_rate=options.stranger_rate
        )
        for future, result in zip(batch.values(), results, strict=True):
            if isinstance(result, LimitError):
                future.set_exception(result)
            else:
                future.set_result(result)
