"""Maintenance of the stored capture dates, which follow each file and its sidecars."""

from collections.abc import Sequence
from pathlib import Path
from threading import Event

from facespan.batching import split_batches
from facespan.collection.metadata_changes import list_changed_paths, load_current_records
from facespan.media.capture_date import read_capture_date
from facespan.media.sources.source import Source
from facespan.storage.gallery_store import GalleryStore
from facespan.xmp.sidecar_files import SidecarFinder

_BATCH_FILES = 1000


def update_capture_dates(
    store: GalleryStore,
    sources: Sequence[Source],
    finder: SidecarFinder,
    rescan: bool = False,
    stop: Event | None = None,
) -> None:
    """Read the dates of the indexed `sources` whose content or sidecars are new or have changed."""
    changed = list_changed_paths(store, finder, sources, "date_signature", rescan)
    for signatures in map(dict, split_batches(changed, _BATCH_FILES)):
        if stop and stop.is_set():
            break
        records = load_current_records(store, signatures)
        paths = {record.file_id: path for path, record in records.items()}
        # Copies share a date, so the sidecar of any of them counts.
        dates = {
            file_id: read_capture_date(Path(paths[file_id]), finder.read_sidecars(*copies))
            for file_id, copies in store.paths.list_file_paths(paths).items()
        }
        with store.write_transaction():
            store.collection.save_capture_dates(dates)
            store.xmp.save_signatures({key: signatures[key] for key in records}, "date_signature")
