"""The mask finder of a gallery, which knows its people and its labels."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.engines.settings import PathLike
from facespan.errors import UsageError
from facespan.identification.options import IdentifyOptions
from facespan.identification.resources import GalleryResources
from facespan.identification.source_identifier import SourceIdentifier
from facespan.redaction.finding import MaskFinder
from facespan.redaction.labels import find_labels
from facespan.redaction.mask_file import MaskFile
from facespan.redaction.redactor import Redactor
from facespan.redaction.rendering import Style
from facespan.redaction.selection import PersonSelection

Names = str | Iterable[str] | None


def create_redactor(
    resources: GalleryResources,
    except_people: Names,
    only_people: Names,
    style: Style,
    stranger_rate: float,
    masks: PathLike | None,
) -> Redactor:
    """Create a redactor that renders the file `masks`, or else selects people of the gallery."""
    if masks is None:
        return Redactor(create_finder(resources, except_people, only_people, stranger_rate), style)
    if except_people is not None or only_people is not None:
        raise UsageError("masks cannot be combined with except_people or only_people")
    return Redactor(MaskFile(Path(masks)), style)


def create_finder(
    resources: GalleryResources,
    except_people: Names = None,
    only_people: Names = None,
    stranger_rate: float = 0.001,
    *,
    group_people: bool = False,
) -> MaskFinder:
    """Create a finder that selects the named people, or else can group all masks by person."""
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
    labels = partial(find_labels, source_identifier, follow_edits=bool(person_ids))
    if not person_ids:
        return MaskFinder(analyzer, labels, identifier=identifier if group_people else None)
    embeddings = store.samples.load_embeddings(person_ids)
    no_samples = np.empty((0, identifier.engine.dimensions), np.float32)
    samples = {
        name: embeddings.get(key, no_samples) for key, name in store.get_names(person_ids).items()
    }
    selection = PersonSelection(
        only_people is None, samples, identifier.thresholds, identifier.identify_probes
    )
    return MaskFinder(analyzer, labels, selection)
