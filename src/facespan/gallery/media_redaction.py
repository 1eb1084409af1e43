"""The named people of a redaction, as the gallery identifies and labels them."""

from collections.abc import Iterable

import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.errors import UsageError
from facespan.extraction.extractor import TemplateExtractor
from facespan.gallery.media_identification import identify_results
from facespan.identification.identifier import Identifier
from facespan.identification.resources import GalleryResources
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.sources.source import Source
from facespan.redaction import Redactor, Style
from facespan.redaction.selection import Label, PersonSelection
from facespan.tracking import TrackerConfig


def create_redactor(
    resources: GalleryResources,
    except_people: str | Iterable[str] | None,
    only_people: str | Iterable[str] | None,
    style: Style,
    stranger_rate: float,
) -> Redactor:
    """Create a redactor that selects people as the gallery identifies and labels them.

    Parameters
    ----------
    resources : GalleryResources
        The components of the gallery.
    except_people, only_people, style, stranger_rate
        As the corresponding arguments of `Gallery.redact_files`.

    Returns
    -------
    Redactor
        A redactor that hides every face if no person is named.

    Raises
    ------
    UsageError
        If both `except_people` and `only_people` are given, or `only_people` is empty.
    """
    if except_people is not None and only_people is not None:
        raise UsageError("except_people and only_people cannot be combined")
    people = except_people if only_people is None else only_people
    store = resources.store
    person_ids = resources.get_person_ids(() if people is None else people)
    if only_people is not None and not person_ids:
        raise UsageError("only_people is empty, so no face would be hidden")
    identifier = Identifier(resources, stranger_rate)
    analyzer = FaceAnalyzer(identifier.engine)
    if not person_ids:
        return Redactor(analyzer, style)
    extractor = TemplateExtractor(
        analyzer, TrackerConfig(record_trajectories=True), compute_digests=True
    )

    def find_labels(source: Source) -> list[Label]:
        """Labels refer to the faces and tracks of `identify`, so its extraction is repeated."""
        if not store.labels:
            return []
        result = extractor.extract_one(source)
        if result.error:
            raise result.error
        (sightings,) = identify_results(identifier, [result], cropped=False)
        pairs = zip(result.templates, sightings, strict=False)
        return [(template, row.name) for template, row in pairs if row.source == "label"]

    no_samples = np.empty((0, identifier.engine.dimensions), np.float32)
    selection = PersonSelection(
        frozenset(store.get_names(person_ids).values()),
        only_people is None,
        np.concatenate([no_samples, *store.samples.load_embeddings(person_ids).values()]),
        IdentityThresholds.from_engine(identifier.engine),
        identifier.identify_templates,
        find_labels,
    )
    return Redactor(analyzer, style, selection)
