"""Storage of finished live tracks in the collection, and their erasure during a live run."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from threading import Event, Thread

import cv2
import numpy as np

from facespan.array_types import RGBImage
from facespan.engines import Engine
from facespan.errors import GalleryError
from facespan.extraction.extractor import ExtractionResult
from facespan.identification.resources import GalleryResources
from facespan.media.image.decoding import encode_jpeg, read_image
from facespan.records import Box
from facespan.storage import ReadOnlyError
from facespan.storage.gallery_store import GalleryStore
from facespan.templates import FaceObservation

_logger = logging.getLogger(__name__)

EXPIRY_INTERVAL_SECONDS = 2.0
_MAX_SCAN_SIDE = 1024  # bounds the delay of a result; faces of 10 pixels at this size are found
_MASK_MARGIN = 0.25  # on each side, in face sizes
_MAX_OTHER_FACE_IOU = 0.4
_FRAME_QUALITY = 85


def store_sighting(
    resources: GalleryResources, engine: Engine, result: ExtractionResult, time_to_live: timedelta
) -> ExtractionResult:
    """Store the one track of `result`, and return `result` with the digest of the new file.

    Other people are masked in its frame and crops, so that erasing them later need not find these.
    """
    [track], store, digest = result.templates, resources.store, os.urandom(32)
    assert track.snapshot is not None and track.wall_time is not None
    frame = _mask_other_faces(engine, track.snapshot, track.observations[0].box)
    jpeg = encode_jpeg(frame, _FRAME_QUALITY)
    observations = tuple(_mask_crop(engine, each) for each in track.observations)
    captured_at = datetime.fromtimestamp(track.wall_time).isoformat(timespec="seconds")
    with store.write_transaction():
        expires = time.time() + time_to_live.total_seconds()
        resources.engine_resolver.bind_engine(engine)
        file_id = store.collection.insert_file(result.source.file, digest, False, expires)
        store.collection.save_capture_dates({file_id: captured_at})
        store.collection.insert_faces(file_id, [replace(track, observations=observations)])
        store.sightings.insert_frame(file_id, expires, jpeg)
    return replace(result, digest=digest)


@contextmanager
def erase_expired_periodically(store: GalleryStore) -> Iterator[None]:
    """Erase expired faces on another thread, so that it happens while nobody passes."""
    stop = Event()

    def erase_until_stopped() -> None:
        while not stop.wait(EXPIRY_INTERVAL_SECONDS):
            try:
                with suppress(ReadOnlyError):
                    store.erase_expired()
            except GalleryError as error:
                _logger.warning("Expired faces could not be erased: %s", error)

    thread = Thread(target=erase_until_stopped, name="facespan-expiry", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _mask_crop(engine: Engine, observation: FaceObservation) -> FaceObservation:
    assert observation.crop
    pixels = read_image(observation.crop.jpeg)
    if (masked := _mask_other_faces(engine, pixels, observation.crop.box)) is pixels:
        return observation
    return replace(observation, crop=observation.crop._replace(jpeg=encode_jpeg(masked)))


def _mask_other_faces(engine: Engine, pixels: RGBImage, own_box: Box) -> RGBImage:
    """Paint over each possible face but that at `own_box`; return `pixels` if there is none."""
    scale = min(_MAX_SCAN_SIDE / max(pixels.shape), 1)
    reduced = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    masked, own_region = pixels, _get_region(own_box, 0)
    for face in engine.detector.detect_all_faces(np.asarray(reduced, np.uint8)):
        box = Box(*(round(value / scale) for value in face.box))
        if box.overlap(own_box) < _MAX_OTHER_FACE_IOU:
            masked = masked.copy() if masked is pixels else masked
            masked[_get_region(box, _MASK_MARGIN)] = 128
            masked[own_region] = pixels[own_region]
    return masked


def _get_region(box: Box, margin: float) -> tuple[slice, slice]:
    x, y = round(margin * box.width), round(margin * box.height)
    rows = slice(max(box.y - y, 0), box.y + box.height + y)
    return rows, slice(max(box.x - x, 0), box.x + box.width + x)
