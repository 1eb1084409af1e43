"""The precedence of samples and labels over scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray
from facespan.identification.correspondence import (
    FileVersion,
    compute_similarity,
    find_labeled_faces,
)
from facespan.identification.probe import AnyReference, FaceReference, Origin, Probe
from facespan.matching import MatchDecision
from facespan.matching.thresholds import IdentityThresholds
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.label_store import LabelState
from facespan.storage.sample_store import SampleReference
from facespan.templates import FaceTemplate

_UNLABELED = LabelState()


class Override(NamedTuple):
    """A decision of the user about a probe: its person, or None if it must have no name.

    `is_decisive` is False for a sample that only confirms the probe's own match.
    """

    person_id: int | None
    is_decisive: bool = True


def link_probes(
    store: GalleryStore, thresholds: IdentityThresholds, probes: Sequence[Probe]
) -> list[Probe]:
    """Return `probes` with each missing `reference` set to the indexed face or the labels."""
    groups: dict[Origin, list[int]] = {}
    for index, probe in enumerate(probes):
        if probe.reference is None:
            groups.setdefault(probe.origin, []).append(index)
    linked = [
        probe._replace(members=link_probes(store, thresholds, probe.members))
        if probe.members
        else probe
        for probe in probes
    ]
    if not groups:
        return linked
    with store.read_transaction():
        file_ids = [
            file.id
            for cropped in {origin.cropped for origin in groups}
            for file in store.collection.find_files({each.digest for each in groups}, cropped)
        ]
        indexed = {
            _get_face_key(face.digest, face.template): face
            for face in store.collection.list_faces(file_ids)
        }
        has_labels = bool(store.labels)
        for origin, indices in groups.items():
            templates = [probes[index].template for index in indices]
            faces = [indexed.get(_get_face_key(origin.digest, each)) for each in templates]
            links = {}
            if has_labels and None in faces:
                version = FileVersion(origin.digest, templates, origin.path)
                if previous := store.paths.find_paths(filter(None, [origin.path])):
                    version = version._replace(previous_digest=previous.popitem()[1].digest)
                links = find_labeled_faces(store.labels, thresholds, version)
            for row, (index, face) in enumerate(zip(indices, faces, strict=True)):
                reference = face or FaceReference(origin.digest, links.get(row))
                linked[index] = probes[index]._replace(reference=reference)
    return linked


def find_own_samples(
    store: GalleryStore,
    thresholds: IdentityThresholds,
    templates: Sequence[FaceTemplate],
    references: Sequence[AnyReference],
) -> list[list[SampleReference]]:
    """Find the samples that were enrolled from each face, in any version of its file."""
    versions = store.labels.list_digests(_get_labeled_face_ids(references))
    digests = [
        versions[key] if (key := each.labeled_face_id) in versions else {each.digest}
        for each in references
    ]
    samples = store.samples.find_samples(
        {digest for group in digests for digest in group if digest}
    )
    own_samples: list[list[SampleReference]] = [[] for _ in templates]
    candidates: dict[int, list[tuple[float, int, SampleReference]]] = {}
    for index, (template, group) in enumerate(zip(templates, digests, strict=True)):
        for sample in (sample for digest in group for sample in samples.get(digest, ())):
            # After a change of the engine, a sample has the embedding of its crop.
            threshold = thresholds.allow_for_quality(
                thresholds.repetition, template.quality, template.quality
            )
            if (similarity := compute_similarity(template, sample.embedding)) >= threshold:
                candidates.setdefault(sample.id, []).append((similarity, index, sample))
    for sample_id in sorted(candidates):
        for similarity, index, sample in candidates[sample_id]:
            # Within one file, such as a collage, a sample belongs only to the most similar face.
            if all(
                similarity >= other_similarity
                for other_similarity, other, _ in candidates[sample_id]
                if references[other].digest == references[index].digest
            ):
                own_samples[index].append(sample)
    return own_samples


def find_overrides(
    store: GalleryStore,
    thresholds: IdentityThresholds,
    probes: Sequence[Probe],
    decisions: Sequence[MatchDecision],
) -> list[Override | None]:
    """Return what a sample or a label decides for each linked probe, given its score's decision.

    Labeling a face removes the samples that contradict the label. A sample that contradicts a
    label was therefore enrolled later, and takes precedence.
    """
    templates = [probe.template for probe in probes]
    references = [probe.reference or FaceReference() for probe in probes]
    with store.read_transaction():
        own_samples = find_own_samples(store, thresholds, templates, references)
        states = store.labels.load_states(_get_labeled_face_ids(references))
        rejected = store.labels.load_rejected_embeddings(
            {each.nearest for each in decisions if each.matched and each.nearest is not None}
        )
    rejected_embeddings: dict[int | None, FloatArray] = {
        person_id: np.stack(rows) for person_id, rows in rejected.items()
    }
    overrides: list[Override | None] = []
    for probe, reference, samples, decision in zip(
        probes, references, own_samples, decisions, strict=True
    ):
        state = get_label_state(states, reference)
        matched_id = decision.nearest if decision.matched else None
        override = None
        if probe.members and (pooled := _pool_overrides(store, thresholds, probe, decision)):
            override = pooled
        elif samples:
            person_id = samples[-1].person_id
            override = Override(person_id, state.person_id is not None or person_id != matched_id)
        elif state.person_id is not None or state.ignored or decision.nearest in state.rejected_ids:
            override = Override(state.person_id)
        elif (
            matched_id in rejected_embeddings
            and not _is_cleared(state)
            and is_near_identical(thresholds, probe.template, rejected_embeddings[matched_id])
        ):
            override = Override(None)
        overrides.append(override)
    return overrides


def get_label_state(states: Mapping[int, LabelState], reference: AnyReference) -> LabelState:
    """Return the state of a face among `states`, or the empty state if it has no labels."""
    key = reference.labeled_face_id
    return _UNLABELED if key is None else states.get(key, _UNLABELED)


def is_near_identical(
    thresholds: IdentityThresholds, template: FaceTemplate, embeddings: FloatArray
) -> bool:
    """Return whether `template` is a copy of a face of `embeddings`, and shares its rejections."""
    return bool((embeddings @ template.embeddings.T).max() >= thresholds.duplicate)


def _is_cleared(state: LabelState) -> bool:
    """Return whether the user cleared the face, which the store records as empty labels."""
    is_empty = state.person_id is None and not state.ignored and not state.rejected_ids
    return is_empty and state.origin == "user" and state is not _UNLABELED


def _pool_overrides(
    store: GalleryStore, thresholds: IdentityThresholds, probe: Probe, decision: MatchDecision
) -> Override | None:
    """Give a pooled probe the name that its members' labels give, if none contradicts it."""

    def list_overrides(decision: MatchDecision) -> list[Override]:
        decisions = [decision] * len(probe.members)
        return [*filter(None, find_overrides(store, thresholds, probe.members, decisions))]

    if not (overrides := list_overrides(decision)):
        return None
    person_id = next((each.person_id for each in overrides if each.person_id is not None), None)
    if person_id is None:
        return Override(None)
    claims = list_overrides(replace(decision, nearest=person_id, matched=True))
    if any(each.person_id != person_id for each in claims):
        return Override(None)
    return Override(person_id, any(each.is_decisive for each in overrides))


def _get_labeled_face_ids(references: Sequence[AnyReference]) -> set[int]:
    return {each.labeled_face_id for each in references if each.labeled_face_id}


def _get_face_key(digest: bytes, template: FaceTemplate) -> tuple[object, ...]:
    return digest, template.page, template.track, template.observations[0].box
