"""The one place that decides a name. Every command, route and method identifies through it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, compress
from typing import TYPE_CHECKING, NamedTuple, cast

from facespan.array_types import FloatArray
from facespan.identification.label_overrides import Override, find_overrides, link_probes
from facespan.identification.probe import FaceReference, Origin, Probe
from facespan.identification.resources import GalleryResources
from facespan.matching import MatchDecision, ScoringModel, validate_stranger_rate
from facespan.matching.cooccurrence import compute_contested_threshold, differs_from_any
from facespan.matching.matcher import validate_top_k
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import Candidate, NameSource, Sighting
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.timestamps import format_timestamp

if TYPE_CHECKING:
    from facespan.identification.joint_scoring import Claim, JointScorer

_MIN_LEAD = 0.2  # over the score of a rival, which is often a relative
_RIVAL_MARGIN = 0.1  # a person who is further below their threshold is no rival


class _Decision(NamedTuple):
    """The comparison to report for a probe, its person if any, and what decided."""

    match: MatchDecision
    person_id: int | None = None
    source: NameSource | None = None
    is_overridden: bool = False
    has_rival: bool = False


class Identifier:
    """Names probes from the people, samples and labels of a gallery."""

    def __init__(
        self, resources: GalleryResources, stranger_rate: float = 0.01, top_k: int | None = None
    ) -> None:
        validate_top_k(top_k)
        self.engine = resources.engine_resolver.resolve_engine()
        validate_stranger_rate(stranger_rate)
        self.store, self.thresholds = resources.store, IdentityThresholds.from_engine(self.engine)
        self._resources, self.stranger_rate, self._top_k = resources, stranger_rate, top_k

    @cached_property
    def scoring_model(self) -> ScoringModel:
        """The gallery's scoring model, as it was at the first use."""
        return self._resources.engine_resolver.load_scoring_model(self.engine)

    @cached_property
    def joint_scorer(self) -> JointScorer:
        """The scorer of step 4, with the labels as they were at the first use."""
        from facespan.identification.joint_scoring import JointScorer

        return JointScorer(
            self.store, self.scoring_model, self._match_templates, self.stranger_rate
        )

    def identify_probes(
        self, probes: Sequence[Probe], *, use_context: bool = False
    ) -> list[Sighting]:
        """Identify each probe, in four steps.

        1. Its score against the enrolled people proposes a name.
        2. A label or a sample of the same face outranks the score.
        3. The faces that are visible together compete for each name.
        4. With `use_context`, for all indexed faces of some files: a face without a label or a
           very strong match is decided again, together with the similar faces of the collection.
        """
        if any(probe.template.competitors for probe in probes):
            groups = [_expand_competitors(probe) for probe in probes]
            sightings = self.identify_probes([each for group in groups for each in group])
            return [sightings[index] for index in accumulate(map(len, groups[:-1]), initial=0)]

        probes = link_probes(self.store, self.thresholds, probes)
        results = self._resources.matcher_cache.match_probes(
            self.engine,
            [probe.template.embeddings for probe in probes],
            self.stranger_rate,
            [probe.template.quality for probe in probes],
            self._top_k,
        )
        matches = [match for match, _ in results]
        overrides = find_overrides(self.store, self.thresholds, probes, matches)
        decisions = [*map(_apply_override, matches, overrides)]
        self._resolve_competition(probes, decisions)
        if use_context:
            self._assign_jointly(probes, decisions)
        names = {match.nearest: name for match, name in results}
        person_ids = {key for each in decisions for key in (each.person_id, each.match.nearest)}
        missing_ids = {key for key in person_ids if key is not None and key not in names}
        names.update(self.store.get_names(missing_ids).items())
        return [_create_sighting(*pair, names) for pair in zip(probes, decisions, strict=True)]

    def _match_templates(
        self, embeddings: Sequence[FloatArray], qualities: Sequence[float]
    ) -> list[MatchDecision]:
        results = self._resources.matcher_cache.match_probes(
            self.engine, embeddings, self.stranger_rate, qualities
        )
        return [match for match, _ in results]

    def _resolve_competition(self, probes: Sequence[Probe], decisions: list[_Decision]) -> None:
        """Give each name to its labeled or best face, and to another only by a wide margin."""
        for indices in _group_claims(probes, decisions).values():
            if len(indices) < 2:
                continue
            holders = [probes[i].template for i in indices if decisions[i].is_overridden]
            claims = [(i, decisions[i].match) for i in indices if not decisions[i].is_overridden]
            for index, match in sorted(claims, key=lambda claim: -cast(float, claim[1].score)):
                assert match.score is not None and match.threshold is not None
                threshold = compute_contested_threshold(match.threshold)
                if match.score < threshold and differs_from_any(
                    self.scoring_model, probes[index].template, holders
                ):
                    lost = replace(match, threshold=threshold, matched=False)
                    decisions[index] = _Decision(lost)
                else:
                    holders.append(probes[index].template)

    def _assign_jointly(self, probes: Sequence[Probe], decisions: list[_Decision]) -> None:
        """Grant the best claims first, then withhold each name that has a close rival."""
        claims = self._list_claims(probes, decisions)
        for index in claims:
            decisions[index] = _Decision(decisions[index].match)
        holders, granted = _group_claims(probes, decisions), {}

        def is_available(index: int, claim: Claim) -> bool:
            others = holders.get((probes[index].origin, claim.person_id), ())
            templates = (probes[other].template for other in others)
            return not differs_from_any(self.scoring_model, probes[index].template, templates)

        pairs = [(index, claim) for index in claims for claim in claims[index] if claim.margin >= 0]
        for index, claim in sorted(pairs, key=lambda pair: -pair[1].score):
            if index not in granted and is_available(index, claim):
                granted[index] = claim
                holders.setdefault((probes[index].origin, claim.person_id), []).append(index)
        for index, claim in granted.items():
            rivals = [
                rival
                for rival in claims[index]
                if rival is not claim
                and rival.score > max(claim.score - _MIN_LEAD, rival.threshold - _RIVAL_MARGIN)
                and is_available(index, rival)
            ]
            decisions[index] = self._conclude_claim(decisions[index].match, claim, rivals)

    def _list_claims(
        self, probes: Sequence[Probe], decisions: Sequence[_Decision]
    ) -> dict[int, list[Claim]]:
        """Return the claims that no rejection denies, for each unsettled indexed probe by index."""
        faces = {
            index: probe.reference
            for index, probe in enumerate(probes)
            if isinstance(probe.reference, IndexedFaceRecord) and not _is_settled(decisions[index])
        }
        groups = self.joint_scorer.list_claims(
            [*faces.values()], [decisions[i].match for i in faces]
        )
        claims = dict(zip(faces, groups, strict=True))
        pairs = [
            (index, claim)
            for index, face in faces.items()
            for claim in claims[index]
            if claim.margin >= 0 or face.labeled_face_id is not None
        ]
        matches = [MatchDecision(*claim[:3], matched=claim.margin >= 0) for _, claim in pairs]
        overrides = find_overrides(
            self.store, self.thresholds, [probes[i] for i, _ in pairs], matches
        )
        for index, claim in compress(pairs, overrides):
            claims[index].remove(claim)
        return claims

    def _conclude_claim(self, own: MatchDecision, claim: Claim, rivals: list[Claim]) -> _Decision:
        """Report the face's own match where it agrees, and both people of a close call."""
        is_own = own.matched and own.nearest == claim.person_id
        match = own if is_own else MatchDecision(*claim[:3], True, own.candidates)
        if not rivals:
            return _Decision(match, claim.person_id, "match" if is_own else "context")
        scores = {each.person_id: each.score for each in (claim, *rivals)}
        ranked_ids = sorted(scores, key=lambda key: -scores[key])
        candidates = []
        if self._top_k:
            names = self.store.get_names(scores)
            candidates = [
                Candidate(names[key], key, scores[key]) for key in ranked_ids if key in names
            ]
            candidates += [each for each in own.candidates if each.person_id not in scores]
        best = ranked_ids[0]
        match = MatchDecision(
            best, scores[best], claim.threshold, False, (*candidates[: self._top_k],)
        )
        return _Decision(match, has_rival=True)


def _is_settled(decision: _Decision) -> bool:
    """Test whether a label, or a score that would survive any competition, has decided."""
    score, threshold = decision.match.score, decision.match.threshold
    if decision.is_overridden or decision.person_id is None or score is None or threshold is None:
        return decision.is_overridden
    return score >= compute_contested_threshold(threshold)


def _expand_competitors(probe: Probe) -> list[Probe]:
    """Return a live track, followed by the tracks that were visible with it."""
    origin = replace(probe.origin)  # a new instance, so that they compete only with each other
    templates = replace(probe.template, competitors=()), *probe.template.competitors
    return [Probe(template, origin) for template in templates]


def _apply_override(match: MatchDecision, override: Override | None) -> _Decision:
    if override:
        source: NameSource = "label" if override.is_decisive else "match"
        return _Decision(match, override.person_id, source, is_overridden=True)
    return _Decision(match, match.nearest, "match") if match.matched else _Decision(match)


def _group_claims(
    probes: Sequence[Probe], decisions: Sequence[_Decision]
) -> dict[tuple[Origin, int | None], list[int]]:
    """Return the indices of the named probes, by origin and person."""
    groups: dict[tuple[Origin, int | None], list[int]] = {}
    for index, (probe, decision) in enumerate(zip(probes, decisions, strict=True)):
        if decision.person_id is not None:
            groups.setdefault((probe.origin, decision.person_id), []).append(index)
    return groups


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
        timestamp=None if template.wall_time is None else format_timestamp(template.wall_time),
        file_id=reference.file_id,
        candidates=match.candidates,
        close_call=decision.source is None and (decision.has_rival or match.is_tie),
        captured_at=reference.captured_at,
    )


def _round_timestamp(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)
