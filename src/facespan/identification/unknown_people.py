"""The `cluster` numbers of the unknown people in the results of one run."""

from dataclasses import replace

from facespan.engines import Engine
from facespan.extraction.extractor import ExtractionResult
from facespan.identification.resources import GalleryResources
from facespan.matching.unknown_numbering import UnknownNumbering
from facespan.records import Sighting


class UnknownPeople:
    """Number unknown faces across the inputs of a run. A face in a stored cluster keeps its ID.

    Parameters
    ----------
    resources : GalleryResources
        The gallery.
    engine : Engine
        The engine that produced the templates.
    first_number : int
        The lowest new number.
    """

    def __init__(self, resources: GalleryResources, engine: Engine, first_number: int) -> None:
        self._resources, self._engine, self._first_number = resources, engine, first_number
        self._numbering: UnknownNumbering | None = None

    def number_rows(self, result: ExtractionResult, rows: list[Sighting]) -> list[Sighting]:
        """Set `cluster` in the unknown rows of one input, except those that a label decided.

        Parameters
        ----------
        result : ExtractionResult
            The templates of the input.
        rows : list of Sighting
            Their results, in the same order.

        Returns
        -------
        list of Sighting
            The numbered rows.
        """
        indices = [
            index
            for index, row in enumerate(rows)
            if row.status == "unknown" and row.source != "label"
        ]
        if indices and not self._numbering:
            # A number must not be the ID of a stored cluster, which `label` would act on.
            self._numbering = UnknownNumbering(
                self._resources.engine_resolver.load_scoring_model(self._engine),
                max(self._resources.store.clusters.get_max_id() + 1, self._first_number),
            )
        if not self._numbering:
            return rows
        if result.source.is_live and not indices:
            self._numbering.close_tracks(result.templates, result.source)
        if not indices:
            return rows
        numbers = self._numbering.number_faces(
            [result.templates[index] for index in indices],
            [rows[index].cluster for index in indices],
            result.source,
        )
        numbered = {i: replace(rows[i], cluster=n) for i, n in zip(indices, numbers, strict=True)}
        return [numbered.get(index, row) for index, row in enumerate(rows)]
