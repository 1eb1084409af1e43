"""Dynamic batching of small images from concurrent requests.

Matching one face and sending one response cost about a quarter as much as analyzing a small
image, and that cost is nearly the same for a small batch.
"""

from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import Empty, SimpleQueue

from facespan.errors import LimitError
from facespan.identification.options import IdentifyOptions
from facespan.identification.resources import GalleryResources
from facespan.identification.source_identifier import SourceIdentifier
from facespan.identification.unknown_people import UnknownPeople
from facespan.media.sources.source import Source
from facespan.records import Sighting

MAX_BATCHED_IMAGE_BYTES = 256 << 10  # a larger image would delay the rest of its batch
MAX_BATCH_SIZE = 4

_SightingsFuture = Future[list[Sighting]]
_Batch = dict[Source, _SightingsFuture]


class RequestBatcher:
    """Process up to MAX_BATCH_SIZE queued requests without waiting for a full batch."""

    def __init__(self, resources: GalleryResources, executor: Executor) -> None:
        self._resources, self._executor = resources, executor
        self._queue: SimpleQueue[tuple[Source, IdentifyOptions, _SightingsFuture]] = SimpleQueue()

    def submit_image(self, image: Source, cropped: bool, stranger_rate: float) -> _SightingsFuture:
        """Queue one image. The future fails with `LimitError` if it exceeds the pixel limit."""
        future = _SightingsFuture()
        options = IdentifyOptions(cropped=cropped, stranger_rate=stranger_rate)
        self._queue.put((image, options, future))
        self._executor.submit(self._process_queued_requests)
        return future

    def _process_queued_requests(self) -> None:
        batches: dict[IdentifyOptions, _Batch] = {}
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

    def _identify_batch(self, batch: _Batch, options: IdentifyOptions) -> None:
        source_identifier = SourceIdentifier(self._resources, options)
        results = source_identifier.identify_batch([*batch])
        # The images may come from different clients, so each numbers its own unknown people.
        rows = [UnknownPeople(source_identifier.identifier).number_rows(each) for each in results]
        for future, identified, sightings in zip(batch.values(), results, rows, strict=True):
            if isinstance(identified.result.error, LimitError):
                future.set_exception(identified.result.error)
            else:
                future.set_result(sightings)
