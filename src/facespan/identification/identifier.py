"""One-to-many identification of templates and embeddings."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from typing import Any

from facespan.array_types import FloatArray
from facespan.identification.correspondence import FileVersion
from facespan.identification.label_resolution import (
    AnyReference,
    FaceReference,
    Override,
    find_overrides,
    find_references,
)
from facespan.identification.resources import GalleryResources
from facespan.matching import MatchDecision, validate_stranger_rate
from facespan.matching.competition import resolve_competition
from facespan.matching.matcher import validate_top_k
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import Sighting
from facespan.templates import FaceTemplate


class Identifier:
    """Matches probes against a gallery, with its current engine.

    Parameters
    ----------
    resources : GalleryResources
        The gallery to search.
    stranger_rate : float
        The target false positive identification rate (FPIR).
    top_k : int, optional
        The number of candidates in each result.

    Attributes
    ----------
    engine : Engine
        The engine that must have produced the probes.

    Raises
    ------
    UsageError
        If `stranger_rate` is not in (0, 1), or `top_k` is out of range.
    """

    def __init__(
        self, resources: GalleryResources, stranger_rate: float, top_k: int | None = None
    ) -> None:
        validate_top_k(top_k)
        self._top_k = top_k
        self.engine = resources.engine_resolver.resolve_engine()
        self._engine_resolver = resources.engine_resolver
        self._store, self._thresholds = resources.store, IdentityThresholds.from_engine(self.engine)
        validate_stranger_rate(stranger_rate)
        self._matcher_cache, self._stranger_rate = resources.matcher_cache, stranger_rate

    def identify_embeddings(
        self, probes: Sequence[FloatArray], qualities: Sequence[float] | None = None
    ) -> list[Sighting]:
        """Identify probes that have no position in an image or video.

        Parameters
        ----------
        probes : sequence of ndarray of shape (n, dimensions)
            The unit-length embeddings of each probe.
        qualities : sequence of float, optional
            The quality of each probe; `DEFAULT_QUALITY` by default.

        Returns
        -------
        list of Sighting
            One result per probe, whose `index` is the probe's position.
        """
        matches = self._matcher_cache.match_probes(
            self.engine, probes, self._stranger_rate, qualities, self._top_k
        )
        return [
            _create_sighting(*match, index=index, quality=qualities[index] if qualities else None)
            for index, match in enumerate(matches)
        ]

    def find_references(self, versions: Sequence[FileVersion], cropped: bool) -> list[AnyReference]:
        """Return the `references` of `identify_templates` for `versions` in mode `cropped`."""
        return find_references(self._store, self._thresholds, versions, cropped)

    def identify_templates(
        self,
        templates: Sequence[FaceTemplate],
        origins: Sequence[tuple[str | None, int]] | None = None,
        references: Sequence[AnyReference] | None = None,
    ) -> list[Sighting]:
        """Identify faces and tracks. Samples and labels of the same face outrank its score.

        Parameters
        ----------
        templates : sequence of FaceTemplate
            The probes.
        origins : sequence of (str or None, int), optional
            The file and the input index to report for each template. Templates with the same
            origin compete for names.
        references : sequence of FaceReference or IndexedFaceRecord, optional
            The content, labels and IDs of each template.

        Returns
        -------
        list of Sighting
            One result per template, with its box and timestamps.
        """
        origins_or_default = origins or [(None, 0)] * len(templates)
        if any(template.competitors for template in templates):
            return list(map(self._identify_among_competitors, templates, origins_or_default))
        probes = [template.embeddings for template in templates]
        qualities = [template.quality for template in templates]
        matches = self._matcher_cache.match_probes(
            self.engine, probes, self._stranger_rate, qualities, self._top_k
        )
        decisions, names = [match[0] for match in matches], [match[1] for match in matches]
        references = references or [FaceReference()] * len(templates)
        overrides = find_overrides(self._store, self._thresholds, templates, references, decisions)
        if origins:
            claims = [_apply_override(each, overrides.get(i)) for i, each in enumerate(decisions)]
            claims = self._resolve_competition(templates, claims, origins)
            decisions = [decisions[i] if i in overrides else each for i, each in enumerate(claims)]
        sightings = [
            _create_sighting(
                decision,
                name,
                file=file,
                index=index,
                box=template.observations[0].box,
                time=template.observations[0].seek_time,
                start=_round_timestamp(template.start),
                end=_round_timestamp(template.end),
                track=template.track,
                final=template.final,
                quality=template.quality,
                page=template.page,
                timestamp=_format_wall_time(template.wall_time),
                face_id=reference.id,
                file_id=reference.file_id,
                cluster=None if decision.matched else reference.cluster,
            )
            for template, decision, name, (file, index), reference in zip(
                templates, decisions, names, origins_or_default, references, strict=True
            )
        ]
        labeled_names = self._store.get_names({each.person_id or 0 for each in overrides.values()})
        for index, override in overrides.items():
            if override.is_decisive:
                name = labeled_names.get(override.person_id or 0)
                sightings[index] = replace(
                    sightings[index],
                    status="match" if name else "unknown",
                    name=name,
                    person_id=override.person_id if name else None,
                    source="label",
                    cluster=None if name else references[index].cluster,
                )
        return sightings

    def _identify_among_competitors(
        self, template: FaceTemplate, origin: tuple[str | None, int]
    ) -> Sighting:
        templates = [replace(template, competitors=()), *template.competitors]
        return self.identify_templates(templates, [origin] * len(templates))[0]

    def _resolve_competition(
        self,
        templates: Sequence[FaceTemplate],
        decisions: list[MatchDecision],
        origins: Sequence[tuple[str | None, int]],
    ) -> list[MatchDecision]:
        claims = Counter(
            (origin, decision.nearest)
            for origin, decision in zip(origins, decisions, strict=True)
            if decision.matched
        )
        if max(claims.values(), default=0) < 2:  # the usual case, which needs no scoring model
            return decisions
        scoring_model = self._engine_resolver.load_scoring_model(self.engine)
        resolved: list[MatchDecision] = []
        for _, group in groupby(origins):
            rows = slice(len(resolved), len(resolved) + len(list(group)))
            resolved += resolve_competition(scoring_model, templates[rows], decisions[rows])
        return resolved


def _apply_override(decision: MatchDecision, override: Override | None) -> MatchDecision:
    """Return a decision that wins the competition for a labeled name, or does not enter it."""
    if override is None:
        return decision
    return replace(
        decision,
        nearest=override.person_id,
        score=math.inf,
        threshold=0.0,
        matched=override.person_id is not None,
    )


def _create_sighting(
    decision: MatchDecision, nearest_name: str | None, file: str | None = None, **fields: Any
) -> Sighting:
    return Sighting(
        file=file,
        status="match" if decision.matched else "unknown",
        name=nearest_name if decision.matched else None,
        nearest=nearest_name,
        score=decision.score,
        threshold=decision.threshold,
        person_id=decision.nearest if decision.matched else None,
        source="match" if decision.matched else None,
        candidates=decision.candidates,
        **fields,
    )


def _format_wall_time(unix_time: float | None) -> str | None:
    if unix_time is None:
        return None
    return datetime.fromtimestamp(unix_time).astimezone().isoformat(timespec="milliseconds")


def _round_timestamp(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)
