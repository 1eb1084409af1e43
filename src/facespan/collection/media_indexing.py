"""Indexing of files and directories."""

from collections.abc import Collection, Sequence
from pathlib import Path
from threading import Event

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.collection.indexing import synchronize_collection
from facespan.collection.neighbors import update_neighbor_lists
from facespan.collection.queries import Paths, list_paths
from facespan.collection.records import IndexResult
from facespan.collection.template_cache import TemplateCache
from facespan.errors import UsageError
from facespan.extraction import create_ray_executor
from facespan.extraction.extractor import ProgressCallback, TemplateExtractor
from facespan.identification.resources import GalleryResources
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.sources.discovery import SourceList
from facespan.media.sources.exclusion import Globs
from facespan.media.sources.paths import resolve_root, resolve_source_paths
from facespan.media.sources.source import Source
from facespan.output.annotator import is_annotated_copy
from facespan.output.contact_sheet import is_contact_sheet


def index_paths(
    resources: GalleryResources,
    paths: Paths,
    *,
    cropped: bool,
    exclude: Globs,
    rescan: bool,
    prune: bool,
    xmp: bool,
    ray_address: str | None,
    progress: ProgressCallback | None,
    stop: Event | None,
) -> IndexResult:
    """Synchronize the collection with `paths`.

    Parameters
    ----------
    resources : GalleryResources
        The components of the gallery.
    paths, cropped, exclude, rescan, prune, xmp, ray_address, progress, stop
        As the corresponding arguments of `Gallery.index_files`.

    Returns
    -------
    IndexResult
        The numbers of changed paths, and the failures.

    Raises
    ------
    UsageError
        If `paths` contains a live source or is not made of paths.
    """
    paths = list_paths(paths)
    if any(Source.from_input(path).is_live for path in paths):
        raise UsageError("paths contains a live source, which cannot be indexed")
    roots = [*map(resolve_root, paths)]
    extractor = TemplateExtractor(
        FaceAnalyzer(resources.engine_resolver.resolve_engine(), cropped),
        executor=create_ray_executor(ray_address),
    )
    sources = _omit_generated_files(
        resources, SourceList.from_inputs(paths, exclude).sources, roots
    )
    result = synchronize_collection(
        TemplateCache(resources.store, resources.engine_resolver),
        extractor,
        roots,
        sources,
        rescan=rescan,
        prune=prune,
        progress=progress,
        stop=stop,
    )
    if not (stop and stop.is_set()):
        scoring_model = create_default_scoring_model(extractor.analyzer.engine)
        update_neighbor_lists(resources.store, scoring_model.calibration, progress, stop)
    if not xmp:
        return result
    from facespan.collection.xmp_import import XmpImport

    return XmpImport(resources).import_changes(sources, result, rescan=rescan, stop=stop)


def _omit_generated_files(
    resources: GalleryResources, sources: Sequence[Source], roots: Collection[str]
) -> list[Source]:
    """Omit the contact sheets and annotated copies in directories, which repeat other faces."""
    candidates = [
        source
        for source in sources
        if (file := (source.file or "").lower()).endswith(".png") or "-annotated" in file
    ]
    paths = [*map(str, resolve_source_paths(candidates))]
    retained_paths = {*roots, *resources.store.paths.find_paths(paths)}  # these are not opened
    generated = {
        source
        for source, path in zip(candidates, paths, strict=True)
        if path not in retained_paths
        and (is_contact_sheet(Path(path)) or is_annotated_copy(Path(path)))
    }
    return [source for source in sources if source not in generated]
