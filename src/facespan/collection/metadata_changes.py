"""Detection of the indexed paths whose metadata must be read again."""

import hashlib
from collections.abc import Iterable, Sequence

from facespan.media.sources.paths import resolve_source_paths
from facespan.media.sources.source import Source
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.path_store import FileStatus, PathRecord
from facespan.storage.xmp_store import SignatureColumn
from facespan.xmp.sidecar_files import SidecarFinder


def list_changed_paths(
    store: GalleryStore,
    finder: SidecarFinder,
    sources: Sequence[Source],
    column: SignatureColumn,
    rescan: bool,
) -> list[tuple[str, bytes]]:
    """List the paths whose content or sidecars differ from `column`, with their new signatures."""
    records = store.xmp.load_signatures(filter(None, resolve_source_paths(sources)), column)
    changed = []
    for path, (digest, stored_signature) in sorted(records.items()):
        statuses = map(FileStatus.from_path, finder.list_metadata_files(path))
        versions = [status[:3] for status in statuses if status]
        signature = hashlib.blake2b(digest + repr(versions).encode(), digest_size=8).digest()
        if rescan or signature != stored_signature:
            changed.append((path, signature))
    return changed


def load_current_records(store: GalleryStore, paths: Iterable[str]) -> dict[str, PathRecord]:
    """Return the records of those of `paths` that have not changed again since indexing."""
    return {
        path: record
        for path, record in sorted(store.paths.find_paths(paths).items())
        if record.status.is_same_version(FileStatus.from_path(path))
    }
