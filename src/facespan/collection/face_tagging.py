"""Labels for boxes that the user draws, whether or not a face was detected in them."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.analysis.box_landmarks import clip_box
from facespan.array_types import RGBImage
from facespan.collection.capture_dates import update_capture_dates
from facespan.collection.face_collection import FaceCollection
from facespan.collection.labeling import create_naming_update, update_labels
from facespan.collection.queries import list_paths
from facespan.collection.records import LabelChange
from facespan.collection.template_cache import TemplateCache
from facespan.engines.settings import PathLike
from facespan.errors import ConflictError, MediaError, NotFoundError, UsageError, prefix_error
from facespan.extraction.extractor import TemplateExtractor
from facespan.identification.drawn_faces import crop_box, resolve_region
from facespan.identification.resources import GalleryResources
from facespan.media.image.decoding import list_pages, select_page
from facespan.media.sources.paths import resolve_root
from facespan.media.sources.source import Source
from facespan.records import Box
from facespan.storage.label_store import LabelRegion
from facespan.storage.path_store import FileStatus, PathRecord
from facespan.templates import FaceCrop
from facespan.xmp.sidecar_files import SidecarFinder

MIN_BOX_PIXELS = 4


def add_face(
    resources: GalleryResources,
    file: PathLike | int,
    box: Sequence[float],
    name: str,
    page: int | None,
    time: float | None,
) -> LabelChange:
    """Implement `Gallery.add_face`."""
    store = resources.store
    update = create_naming_update(store, name)
    if not isinstance(file, Integral):
        [path] = list_paths([file])  # type: ignore[list-item]
    elif not (path := FaceCollection(store).locate_file(int(file)) or ""):
        raise NotFoundError(f"the original of file {file} is missing, has changed or is not stored")
    source = Source.from_input(resolve_root(path))
    status = FileStatus.from_path(source.file or "")
    try:
        image, region = _read_still(source, page, time)
    except MediaError as error:
        raise prefix_error(error, source.file) from None
    region = region._replace(box=clip_box(box, image, "box"))
    if min(region.box[2:]) < MIN_BOX_PIXELS:
        raise UsageError(f"box must be at least {MIN_BOX_PIXELS} pixels wide and high, got {box}")
    record = _index_file(resources, source)
    if not record.status.is_same_version(status):
        raise ConflictError(f"{source.file} changed while it was read; try again")
    resources.engine_resolver.resolve_engine()  # it can download, so it precedes the lock
    with store.write_transaction():
        face_id = find_or_draw_face(resources, record.file_id, region, crop_box(image, region.box))
        return update_labels(resources, [face_id], update)


def find_or_draw_face(
    resources: GalleryResources, file_id: int, region: LabelRegion, crop: FaceCrop
) -> int:
    """Return the ID of the face at `region`. Label it in the same write transaction."""
    collection = resources.store.collection
    face_ids = {face.template: face.id for face in collection.list_faces([file_id])}
    template = resolve_region(resources.engine_resolver.resolve_engine(), region, crop, [*face_ids])
    return face_ids.get(template) or collection.insert_faces(file_id, [template])[0]


def create_region(box: Box, page: int | None = None) -> LabelRegion:
    """Return the position of a face that has no label yet."""
    return LabelRegion(0, b"", box, page, None, None, None)


def _read_still(
    source: Source, page: int | None, time: float | None
) -> tuple[RGBImage, LabelRegion]:
    """Return a page or a frame, and its position in the file as a region with an empty box."""
    assert isinstance(source.content, Path)
    region = create_region(Box(0, 0, 0, 0))
    if source.detect_kind() == "image":
        if time:
            raise UsageError(f"time applies only to a video, and {source.file} is an image")
        pages = list_pages(source.content)
        number = (page or 1) if len(pages) > 1 else None
        return select_page(pages, page)(), region._replace(page=number)
    if not (isinstance(time, Real) and 0 <= time < math.inf):
        raise UsageError(f"{source.file} is a video, so time must be in seconds, got {time}")
    from facespan.media.video.reader import read_frame_at

    frame = read_frame_at(source.content, time)
    if time > frame.end_time + 1:
        raise UsageError(f"time must be at most {frame.end_time:.3f} seconds, got {time}")
    return frame.pixels, region._replace(start=frame.time, end=frame.end_time)


def _index_file(resources: GalleryResources, source: Source) -> PathRecord:
    """Return the record of the canonical path of `source`, after indexing it if it is new."""
    store, path = resources.store, source.file or ""
    record = store.paths.find_paths([path]).get(path)
    if record and record.status.is_same_version(FileStatus.from_path(path)):
        return record
    engine = resources.engine_resolver.resolve_engine()
    extractor = TemplateExtractor(FaceAnalyzer(engine, bool(record and record.cropped)))
    for batch in TemplateCache(resources).iterate_batches(extractor, [source], retention=True):
        if error := next((result.error for result in batch), None):
            raise prefix_error(error, path)
    update_capture_dates(store, [source], SidecarFinder())
    return store.paths.find_paths([path])[path]
