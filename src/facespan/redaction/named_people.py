"""The named people of a redaction, as the gallery identifies and labels them."""

from collections.abc import Iterable

import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.errors import UsageError
from facespan.identification.options import IdentifyOptions
from facespan.identification.resources import GalleryResources
from facespan.identification.source_identifier import SourceIdentifier
from facespan.media.sources.source import Source
from facespan.redaction.redactor import Redactor
from facespan.redaction.selection import Label, PersonSelection
from facespan.redaction.styles import Style


def create_redactor(
    resources: GalleryResources,
    except_people: str | Iterable[str] | None,
    only_people: str | Iterable[str] | None,
    style: Style,
    stranger_rate: float,
) -> Redactor:
    """Create a redactor that selects people as the gallery identifies and labels them."""
    if except_people is not None and only_people is not None:
        raise UsageError("except_people and only_people cannot be combined")
    people = except_people if only_people is None else only_people
    store = resources.store
    person_ids = resources.get_person_ids(() if people is None else people)
    if only_people is not None and not person_ids:
        raise UsageError("only_people is empty, so no face would be hidden")
    options = IdentifyOptions(stranger_rate=stranger_rate)
    source_identifier = SourceIdentifier(resources, options, record_trajectories=True)
    identifier = source_identifier.identifier
    analyzer = FaceAnalyzer(identifier.engine)
    if not person_ids:
        return Redactor(analyzer, style)

    def find_labels(source: Source) -> list[Label]:
        """Labels refer to the faces and tracks of `identify`, so its extraction is repeated."""
        if not store.labels:
            return []
        [(result, _, sightings)] = source_identifier.identify_batch([source])
        if result.error:
            raise result.error
        pairs = zip(result.templates, sightings, strict=False)
        return [(template, row.name) for template, row in pairs if row.source == "label"]

    no_samples = np.empty((0, identifier.engine.dimensions), np.float32)
    selection = PersonSelection(
        frozenset(store.get_names(person_ids).values()),
        only_people is None,
        np.concatenate([no_samples, *store.samples.load_embeddings(person_ids).values()]),
        identifier.thresholds,
        identifier.identify_probes,
        find_labels,
    )
    return Redactor(analyzer, style, selection)
