"""Identification of one upload, whose faces can be stored temporarily for the user's review."""

import hashlib
import time
from datetime import timedelta
from itertools import chain
from typing import NamedTuple

from facespan.collection.file_writer import FileEntry, FileWriter
from facespan.collection.template_cache import TemplateCache
from facespan.identification.options import IdentifyOptions
from facespan.identification.resources import GalleryResources
from facespan.identification.source_identifier import SourceIdentifier
from facespan.media.sources.source import Source
from facespan.records import Box, Sighting


class UploadResult(NamedTuple):
    """The rows of one file. The other fields are empty unless its faces were stored.

    `trajectories` has the timestamped boxes by track. `face_ids` omits faces that were erased.
    """

    sightings: list[Sighting]
    trajectories: dict[int, tuple[tuple[float, Box], ...]]
    file_id: int | None
    face_ids: frozenset[int] = frozenset()


def identify_upload(
    resources: GalleryResources, source: Source, options: IdentifyOptions
) -> UploadResult | None:
    """Identify one image or video, or return None if `options.stop` is set before the end."""
    keep = options.keep
    is_stored_video = bool(keep) and source.detect_kind() == "video"
    source_identifier = SourceIdentifier(
        resources, options, TemplateCache(resources), record_trajectories=is_stored_video
    )
    if not (identified := [*chain(*source_identifier.identify_files([source], options.progress))]):
        return None
    [(result, _, sightings)] = identified
    digest = result.digest
    if result.error and result.templates and isinstance(keep, timedelta):
        # Another digest keeps lookups from mistaking the readable part for the whole file.
        digest = hashlib.sha256(b"partial" + digest).digest()
        entry = FileEntry(source.file, digest, None, None, result.templates)
        engine, expires = source_identifier.identifier.engine, time.time() + keep.total_seconds()
        with resources.store.write_transaction():
            resources.engine_resolver.bind_engine(engine)
            FileWriter(resources.store, engine, options.cropped).save_files([entry], expires)
    files = resources.store.collection.find_files([digest], options.cropped) if keep else []
    if not files:
        return UploadResult(sightings, {}, None)
    faces = resources.store.collection.list_faces([files[0].id])
    if not faces:  # any face that was detected is an erased one
        sightings = [row for row in sightings if not row.box]
    tracks = {face.template.track for face in faces}
    trajectories = {
        template.track: template.trajectory
        for template in result.templates
        if template.track is not None and template.track in tracks and template.trajectory
    }
    return UploadResult(sightings, trajectories, files[0].id, frozenset(face.id for face in faces))
