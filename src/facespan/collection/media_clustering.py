"""Clustering of images and videos: indexing followed by clustering of the collection."""

from collections.abc import Callable
from itertools import chain

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.collection.clusters import update_clusters
from facespan.collection.neighbors import update_neighbor_lists
from facespan.collection.queries import create_search, list_clusters
from facespan.collection.template_cache import TemplateCache
from facespan.errors import prefix_error
from facespan.extraction.extractor import ProgressCallback, TemplateExtractor
from facespan.identification.resources import GalleryResources
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.sources.discovery import Inputs, SourceList
from facespan.records import Cluster, EnrollmentFailure


def cluster_inputs(
    resources: GalleryResources,
    inputs: Inputs | None,
    *,
    cropped: bool,
    stranger_rate: float,
    progress: ProgressCallback | None,
    on_skipped: Callable[[EnrollmentFailure], None],
) -> list[Cluster]:
    """Index `inputs` and cluster their unidentified faces.

    Parameters
    ----------
    resources : GalleryResources
        The components of the gallery.
    inputs, cropped, stranger_rate, progress, on_skipped
        As the corresponding arguments of `Gallery.cluster`.

    Returns
    -------
    list[Cluster]
        The clusters with a face of `inputs`, largest first.

    Raises
    ------
    MediaError
        If a single input is unreadable.
    """
    search, file_ids = create_search(resources, stranger_rate), None
    engine = resources.engine_resolver.resolve_engine()
    if inputs is not None:
        source_list, digests = SourceList.from_inputs(inputs), set()
        extractor = TemplateExtractor(FaceAnalyzer(engine, cropped))
        batches = TemplateCache(resources.store, resources.engine_resolver).iterate_batches(
            extractor, source_list.sources, retention=True, progress=progress
        )
        for result in chain.from_iterable(batches):
            digests.add(result.digest)
            if result.error and source_list.is_single_input:
                raise prefix_error(result.error, result.source.file)
            if result.error:
                source = result.source
                on_skipped(EnrollmentFailure.from_error(source.file, result.error, source.index))
        file_ids = [file.id for file in resources.store.collection.find_files(digests, cropped)]
    update_neighbor_lists(
        resources.store, create_default_scoring_model(engine).calibration, progress
    )
    return list_clusters(resources, search, update_clusters(search, file_ids))
