"""The one place that decides a name. Every command, route and method identifies through it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, cast

from facespan.array_types import FloatArray
from facespan.identification.label_resolution import Override, find_overrides, link_probes
from facespan.identification.probe import FaceReference, Origin, Probe
from facespan.identification.resources import GalleryResources
from facespan.matching import MatchDecision, ScoringModel, validate_stranger_rate
from facespan.matching.cooccurrence import compute_contested_threshold, differs_from_any
from facespan.matching.matcher import validate_top_k
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import NameSource, Sighting


class _Decision(NamedTuple):
    """The comparison to report for a probe, its person if any, and what decided."""

    match: MatchDecision
    person_id: int | None
    source: NameSource | None
    is_overridden: bool = False


class Identifier:
    """Names probes from the people, samples and labels of a gallery."""

    def __init__(
        self, resources: GalleryResources, stranger_rate: float = 0.01, top_k: int | None = None
    ) -> None:
        validate_top_k(top_k)
        self.engine = resources.engine_resolver.resolve_engine()
        validate_stranger_rate(stranger_rate)
        self.store, self.thresholds = resources.store, IdentityThresholds.from_engine(self.engine)
        self._resources, self._stranger_rate, self._top_k = resources, stranger_rate, top_k

    @cached_property
    def scoring_model(self) -> ScoringModel:
        """The gallery's scoring model, as it was at the first use."""
        return self._resources.engine_resolver.load_scoring_model(self.engine)

    def identify_probes(
        self, probes: Sequence[Probe], context_ids: Collection[int] = ()
    ) -> list[Sighting]:
        """Identify each probe, in four steps.

        1. Its score against the enrolled people proposes a name.
        2. A label or a sample of the same face outranks the score.
        3. The faces that are visible together compete for each name.
        4. An indexed face in `context_ids` that is still undecided can take the name that its
           neighbors in the collection support, subject to steps 2 and 3.
        """
        if any(probe.template.competitors for probe in probes):
            groups = [_expand_competitors(probe) for probe in probes]
            sightings = self.identify_probes([each for group in groups for each in group])
            return [sightings[index] for index in accumulate(map(len, groups[:-1]), initial=0)]

        probes = link_probes(self.store, self.thresholds, probes)
        results = self._resources.matcher_cache.match_probes(
            self.engine,
            [probe.template.embeddings for probe in probes],
            self._stranger_rate,
            [probe.template.quality for probe in probes],
            self._top_k,
        )
        matches = [match for match, _ in results]
        overrides = find_overrides(self.store, self.thresholds, probes, matches)
        decisions = [*map(_apply_override, matches, overrides)]
        self._resolve_competition(probes, decisions)
        if context_ids:
            self._apply_context(probes, decisions, context_ids)
        names = {match.nearest: name for match, name in results}
        person_ids = {each.person_id for each in decisions if each.person_id is not None}
        names.update(self.store.get_names(person_ids.difference(names)).items())
        return [_create_sighting(*pair, names) for pair in zip(probes, decisions, strict=True)]

    def score_embeddings(
        self, embeddings: Sequence[FloatArray], qualities: Sequence[float]
    ) -> list[MatchDecision]:
        """Run step 1 of `identify_probes` alone. Its matches are proposals, and not names."""
        results = self._resources.matcher_cache.match_probes(
            self.engine, embeddings, self._stranger_rate, qualities
        )
        return [match for match, _ in results]

    def _resolve_competition(self, probes: Sequence[Probe], decisions: list[_Decision]) -> None:
        """Give each name to its labeled or best face, and to another only by a wide margin."""
        for indices in _group_claims(probes, decisions).values():
            if len(indices) < 2:
                continue
            holders = [probes[i].template for i in indices if decisions[i].is_overridden]
            claims = [(i, decisions[i].match) for i in indices if not decisions[i].is_overridden]
            for index, match in _sort_by_score(claims):
                assert match.score is not None and match.threshold is not None
                threshold = compute_contested_threshold(match.threshold)
                if match.score < threshold and differs_from_any(
                    self.scoring_model, probes[index].template, holders
                ):
                    lost = replace(match, threshold=threshold, matched=False)
                    decisions[index] = _Decision(lost, None, None)
                else:
                    holders.append(probes[index].template)

    def _apply_context(
        self, probes: Sequence[Probe], decisions: list[_Decision], context_ids: Collection[int]
    ) -> None:
        from facespan.identification.context_matching import propose_context_matches

        face_ids = [probe.reference and probe.reference.id for probe in probes]
        indices = {
            key: index
            for index, key in enumerate(face_ids)
            if isinstance(key, int) and key in context_ids and decisions[index].source is None
        }
        thresholds = {key: decisions[index].match.threshold for key, index in indices.items()}
        proposals = propose_context_matches(self, thresholds)
        claims = [(indices[key], match) for key, match in proposals.items()]
        overrides = find_overrides(
            self.store, self.thresholds, [probes[i] for i, _ in claims], [*proposals.values()]
        )
        holders = _group_claims(probes, decisions)
        for index, match in _sort_by_score(
            [claim for claim, override in zip(claims, overrides, strict=True) if not override]
        ):
            probe, candidates = probes[index], decisions[index].match.candidates
            others = holders.setdefault((probe.origin, match.nearest), [])
            if not differs_from_any(
                self.scoring_model, probe.template, (probes[i].template for i in others)
            ):
                others.append(index)
                match = replace(match, candidates=candidates)
                decisions[index] = _Decision(match, match.nearest, "context")


def _expand_competitors(probe: Probe) -> list[Probe]:
    """Return a live track, followed by the tracks that were visible with it."""
    origin = replace(probe.origin)  # a new instance, so that they compete only with each other
    templates = replace(probe.template, competitors=()), *probe.template.competitors
    return [Probe(template, origin) for template in templates]


def _apply_override(match: MatchDecision, override: Override | None) -> _Decision:
    if override:
        return _Decision(
            match, override.person_id, "label" if override.is_decisive else "match", True
        )
    return (
        _Decision(match, match.nearest, "match") if match.matched else _Decision(match, None, None)
    )


def _group_claims(
    probes: Sequence[Probe], decisions: Sequence[_Decision]
) -> dict[tuple[Origin, int | None], list[int]]:
    """Return the indices of the named probes, by origin and person."""
    groups: dict[tuple[Origin, int | None], list[int]] = {}
    for index, (probe, decision) in enumerate(zip(probes, decisions, strict=True)):
        if decision.person_id is not None:
            groups.setdefault((probe.origin, decision.person_id), []).append(index)
    return groups


def _sort_by_score(claims: list[tuple[int, MatchDecision]]) -> list[tuple[int, MatchDecision]]:
    return sorted(claims, key=lambda claim: -cast(float, claim[1].score))


def _create_sighting(
    probe: Probe, decision: _Decision, names: dict[int | None, str | None]
) -> Sighting:
    template, reference, match = probe.template, probe.reference or FaceReference(), decision.match
    # A labeled person has no name if they were removed since the label was read.
    name = names.get(decision.person_id)
    return Sighting(
        file=probe.origin.file,
        status="unknown" if name is None else "match",
        name=name,
        nearest=names.get(match.nearest),
        score=match.score,
        threshold=match.threshold,
        box=template.observations[0].box,
        start=_round_timestamp(template.start),
        end=_round_timestamp(template.end),
        time=template.observations[0].seek_time,
        track=template.track,
        final=template.final,
        index=probe.origin.index,
        person_id=None if name is None else decision.person_id,
        face_id=reference.id,
        source=decision.source,
        quality=template.quality,
        cluster=reference.cluster if name is None else None,
        page=template.page,
        timestamp=_format_wall_time(template.wall_time),
        file_id=reference.file_id,
        candidates=match.candidates,
    )


def _format_wall_time(unix_time: float | None) -> str | None:
    if unix_time is None:
        return None
    return datetime.fromtimestamp(unix_time).astimezone().isoformat(timespec="milliseconds")


def _round_timestamp(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)
