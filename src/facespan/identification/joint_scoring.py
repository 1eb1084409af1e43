"""Scores of indexed faces together with the rest of the collection, which is their context.

An image set is recognized better than one image, and the linkage clusters supply the sets. A
cluster without labels is scored as a whole, so an unlabeled relative's faces share one result. It
is compared with the enrolled samples, and with the appearances of people in the collection.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray, IntArray
from facespan.identification.appearances import AppearanceIndex, FaceSet
from facespan.identification.screening import compute_screening_score
from facespan.matching import MatchDecision, ScoringModel
from facespan.matching.cooccurrence import differs_from_any
from facespan.matching.matcher import compute_target_fmr
from facespan.matching.mean_embeddings import MeanEmbeddings
from facespan.matching.scoring_model import SCORE_DECIMALS
from facespan.matching.shared_condition import compute_shared_condition
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.templates import FaceTemplate

# The more faces a cluster has without joining a person's own, the likelier it is someone else's.
_THRESHOLD_PER_FACE = 0.01
_MAX_SHARED_FRACTION = 1 / 8  # of shared photos, because a large cluster holds some wrong faces

TemplateMatcher = Callable[[Sequence[FloatArray], Sequence[float]], Sequence[MatchDecision]]
"""Matches templates with their qualities against the enrolled samples."""


class Claim(NamedTuple):
    """The evidence that a face shows a person. With a negative `margin`, it is only a rival."""

    person_id: int
    score: float
    threshold: float
    is_excluded: bool = False

    @property
    def margin(self) -> float:
        return -math.inf if self.is_excluded else self.score - self.threshold


@dataclass
class _Evidence:
    """What is known about a set of faces.

    `sample_match` compares several faces with the enrolled samples, and `claims` come from
    appearances. The people in `excluded_ids` share too many photos with the set to be it.
    """

    cluster_id: int
    mean: FloatArray
    sample_match: MatchDecision | None
    claims: list[Claim] = field(default_factory=list)
    excluded_ids: set[int] = field(default_factory=set)


class JointScorer:
    """Lists the claims of indexed faces. It caches what it reads, so it serves one query."""

    def __init__(
        self,
        store: GalleryStore,
        scoring_model: ScoringModel,
        match_templates: TemplateMatcher,
        stranger_rate: float,
    ) -> None:
        self._store, self._scoring_model = store, scoring_model
        self._match_templates = match_templates
        # The samples are a second chance of a false match, so appearances get half of the rate.
        self._fmr = compute_target_fmr(stranger_rate / 2, max(store.count_people(), 1))
        self.appearances = AppearanceIndex(store, scoring_model)
        self._cluster_evidence: dict[int, _Evidence] = {}
        self._matched_clusters: dict[int, tuple[int, FaceSet] | None] = {}

    def list_claims(
        self, faces: Sequence[IndexedFaceRecord], matches: Sequence[MatchDecision]
    ) -> list[list[Claim]]:
        """Return the best claim for each likely person of each face, given its own match."""
        cluster_ids = self._store.linkage.get_cluster_ids([face.id for face in faces])
        self._score_clusters(cluster_ids.values())
        singles = [face for face in faces if cluster_ids[face.id] not in self._cluster_evidence]
        evidence = self._collect_evidence(
            self.appearances.create_singletons(singles), [cluster_ids[face.id] for face in singles]
        )
        own = {face.id: each for face, each in zip(singles, evidence, strict=True)}
        return [
            self._select_claims(
                own.get(face.id) or self._cluster_evidence[cluster_ids[face.id]], match
            )
            for face, match in zip(faces, matches, strict=True)
        ]

    def filter_clusters(self, cluster_ids: Collection[int], person_id: int) -> list[int]:
        """Return those of `cluster_ids` that may get the name of a person as a whole."""
        self._score_clusters(cluster_ids)
        return [
            key
            for key in cluster_ids
            if (evidence := self._cluster_evidence.get(key))
            and any(
                claim.person_id == person_id and claim.margin >= 0
                for claim in (*evidence.claims, *_create_claims(evidence.sample_match))
            )
        ]

    def _score_clusters(self, cluster_ids: Iterable[int]) -> None:
        """Cache the evidence of each cluster that has several faces and no name."""
        new_ids = {*cluster_ids} - self._cluster_evidence.keys()
        clusters = self.appearances.load_clusters(
            [key for key in new_ids if key > 0 and not self.appearances.is_named(key)]
        )
        clusters = {key: each for key, each in clusters.items() if len(each.faces) > 1}
        evidence = self._collect_evidence([*clusters.values()], [*clusters])
        self._cluster_evidence.update(zip(clusters, evidence, strict=True))

    def _select_claims(self, evidence: _Evidence, match: MatchDecision) -> list[Claim]:
        """Combine the evidence of a face's cluster with its own match."""
        own, pooled = _create_claims(match), evidence.sample_match
        # A cluster can mix two enrolled people, whom their own matches tell apart.
        is_pooled = pooled and (pooled.nearest == match.nearest or not match.matched)
        claims = evidence.claims + (_create_claims(pooled) if is_pooled else own)
        for person_id, rejected in self.appearances.load_rejections(evidence.cluster_id).items():
            # Context that is nearer to a rejected face than to the person does not count.
            similarity = (rejected.vectors @ evidence.mean).max() / np.linalg.norm(evidence.mean)
            claims = [c for c in claims if c.person_id != person_id or c.score > similarity]
            claims += [claim for claim in own if claim.person_id == person_id]
        best = {claim.person_id: claim for claim in sorted(claims, key=lambda claim: claim.margin)}
        return [
            claim._replace(is_excluded=True) if person_id in evidence.excluded_ids else claim
            for person_id, claim in best.items()
        ]

    def _collect_evidence(
        self, face_sets: Sequence[FaceSet], cluster_ids: Sequence[int]
    ) -> list[_Evidence]:
        if not face_sets:
            return []
        means = _compute_means(face_sets)
        evidence = [*map(_Evidence, cluster_ids, means.vectors, self._match_samples(face_sets))]
        pairs = []
        for row, references in enumerate(self._find_references(means.vectors, cluster_ids)):
            for person_id, reference in references:
                reference = reference.exclude_faces(face_sets[row])  # no evidence for themselves
                if reference.faces:
                    pairs.append((row, person_id, reference))
                    if share_photos(self._scoring_model, face_sets[row].faces, reference.faces):
                        evidence[row].excluded_ids.add(person_id)
        if pairs:
            rows, person_ids, sets = zip(*pairs, strict=True)
            scores, thresholds = self._compare_sets([face_sets[row] for row in rows], sets)
            for row, claim in zip(rows, map(Claim, person_ids, scores, thresholds), strict=True):
                evidence[row].claims.append(claim)
        return evidence

    def _find_references(
        self, means: FloatArray, cluster_ids: Sequence[int]
    ) -> list[list[tuple[int, FaceSet]]]:
        """Return the likely people of each probe, each with one or more appearances.

        A person who was only enrolled has no labels. Their appearance is the probe's nearest larger
        cluster, if that matches their samples.
        """
        references = self.appearances.find_appearances(means, cluster_ids)
        parent_ids = self._store.linkage.get_parent_ids({*cluster_ids})
        self._match_clusters({*parent_ids.values()} - self._matched_clusters.keys())
        for candidates, cluster_id in zip(references, cluster_ids, strict=True):
            if cluster_id in parent_ids and (
                match := self._matched_clusters[parent_ids[cluster_id]]
            ):
                candidates.append(match)
        return references

    def _match_clusters(self, cluster_ids: Collection[int]) -> None:
        clusters = self.appearances.load_clusters(
            [key for key in cluster_ids if not self.appearances.is_named(key)]
        )
        self._matched_clusters |= dict.fromkeys(cluster_ids)
        for key, match in zip(clusters, self._match_samples([*clusters.values()]), strict=True):
            if match and match.matched and (person_id := match.nearest) is not None:
                is_denied = person_id in self.appearances.load_rejections(key)
                if not is_denied and not self.appearances.has_person(person_id):
                    self._matched_clusters[key] = person_id, clusters[key]

    def _match_samples(self, face_sets: Sequence[FaceSet]) -> list[MatchDecision | None]:
        """Match each set of several faces against the enrolled samples, as one template."""
        matches: list[MatchDecision | None] = [None] * len(face_sets)
        sets = {row: each for row, each in enumerate(face_sets) if len(each.faces) > 1}
        decisions = self._match_templates(
            [each.embeddings for each in sets.values()], [each.quality for each in sets.values()]
        )
        for (row, face_set), match in zip(sets.items(), decisions, strict=True):
            if match.nearest is None or match.score is None or match.threshold is None:
                continue
            count = len(face_set.faces) if self.appearances.has_person(match.nearest) else 1
            threshold = self._adjust_thresholds(match.threshold, count, _compute_means([face_set]))
            is_matched = match.matched and match.score >= threshold.item()
            matches[row] = replace(match, threshold=threshold.item(), matched=is_matched)
        return matches

    def _compare_sets(
        self, probes: Sequence[FaceSet], references: Sequence[FaceSet]
    ) -> tuple[list[float], list[float]]:
        """Return the cosine of the means of each pair, and its threshold."""
        a, b = _compute_means(probes), _compute_means(references)
        norms = np.sqrt(a.squared_norms * b.squared_norms)
        scores = np.vecdot(a.vectors, b.vectors) / norms
        calibration, fmr = self._scoring_model.calibration, self._fmr
        # Normalizing a mean enlarges the component that all faces share.
        thresholds: FloatArray = np.maximum(
            calibration.compute_image_threshold(fmr) + calibration.mean * (1 / norms - 1),
            calibration.compute_min_threshold(a, b, fmr),
        )
        shared = compute_shared_condition(
            *(np.array([each.quality for each in side]) for side in (probes, references))
        )
        thresholds = calibration.allow_for_quality(thresholds, a, b, shared, fmr)
        counts = np.array([len(probe.faces) for probe in probes])
        thresholds = self._adjust_thresholds(thresholds, counts, a)
        return scores.round(SCORE_DECIMALS).tolist(), thresholds.tolist()

    def _adjust_thresholds(
        self, thresholds: FloatArray | float, face_counts: IntArray | int, probes: MeanEmbeddings
    ) -> FloatArray:
        """Allow for the size of each cluster, and require that screening finds one of its faces."""
        floors = compute_screening_score(self._scoring_model) / np.sqrt(probes.squared_norms)
        adjusted: FloatArray = np.maximum(
            thresholds + _THRESHOLD_PER_FACE * (face_counts - 1), floors
        )
        return adjusted.round(SCORE_DECIMALS)


def share_photos(
    scoring_model: ScoringModel,
    faces: Sequence[IndexedFaceRecord],
    others: Sequence[IndexedFaceRecord],
    face_count: int | None = None,
) -> bool:
    """Apply the same-photo rule to two sets, relative to `face_count` or else the smaller one."""
    templates: dict[int, list[FaceTemplate]] = {}
    for other in others:
        templates.setdefault(other.file_id, []).append(other.template)
    shared_count = sum(
        differs_from_any(scoring_model, face.template, templates[face.file_id])
        for face in faces
        if face.file_id in templates
    )
    return shared_count > _MAX_SHARED_FRACTION * (face_count or min(len(faces), len(others)))


def _create_claims(match: MatchDecision | None) -> list[Claim]:
    if not match or match.nearest is None or match.score is None or match.threshold is None:
        return []
    return [Claim(match.nearest, match.score, match.threshold, match.is_tie)]


def _compute_means(face_sets: Sequence[FaceSet]) -> MeanEmbeddings:
    vectors = np.array([each.mean for each in face_sets])
    return MeanEmbeddings.from_vectors(vectors, np.array([each.size for each in face_sets]))
