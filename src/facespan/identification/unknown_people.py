"""The `cluster` numbers of the unknown people in the results of one run."""

from dataclasses import replace

from facespan.identification.identifier import Identifier
from facespan.identification.source_identifier import IdentifiedSource
from facespan.matching.unknown_numbering import UnknownNumbering
from facespan.records import Sighting


class UnknownPeople:
    """Numbers unknown faces across the inputs of a run. A face in a stored cluster keeps its ID."""

    def __init__(self, identifier: Identifier, first_number: int = 1) -> None:
        self._identifier, self._first_number = identifier, first_number
        self._numbering: UnknownNumbering | None = None

    def number_rows(self, identified: IdentifiedSource) -> list[Sighting]:
        """Set `cluster` in the unknown rows of one input, except those that a label decided."""
        result, _, rows = identified
        indices = [
            index
            for index, row in enumerate(rows)
            if row.status == "unknown" and row.source != "label"
        ]
        if not indices:
            if self._numbering and result.source.is_live:
                self._numbering.close_tracks(result.templates, result.source)
            return rows
        # A number must not be the ID of a stored cluster, which `label` would act on.
        self._numbering = self._numbering or UnknownNumbering(
            self._identifier.scoring_model,
            max(self._identifier.store.clusters.get_max_id() + 1, self._first_number),
        )
        numbers = self._numbering.number_faces(
            [result.templates[index] for index in indices],
            [rows[index].cluster for index in indices],
            result.source,
        )
        numbered = {i: replace(rows[i], cluster=n) for i, n in zip(indices, numbers, strict=True)}
        return [numbered.get(index, row) for index, row in enumerate(rows)]
