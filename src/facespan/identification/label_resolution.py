"""The precedence of samples and labels over scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facespan.array_types import FloatArray
from facespan.identification.correspondence import (
    FileVersion,
    compute_similarity,
    find_labeled_faces,
)
from facespan.matching import MatchDecision
from facespan.matching.thresholds import IdentityThresholds
from facespan.storage.collection_store import IndexedFaceRecord
from facespan.storage.gallery_store import GalleryStore
from facespan.storage.label_store import LabelState
from facespan.storage.sample_store import SampleReference
from facespan.templates import FaceTemplate


class FaceReference(NamedTuple):
    """The stored references of a probe. An `IndexedFaceRecord` has the same attributes.

    Attributes
    ----------
    digest : bytes
        The content digest of its file; empty if unknown.
    labeled_face_id : int or None
        The ID under which its labels are stored.
    id, file_id, cluster : int or None
        The IDs of the indexed face, of its file and of its cluster.
    """

    digest: bytes = b""
    labeled_face_id: int | None = None
    id: int | None = None
    file_id: int | None = None
    cluster: int | None = None


AnyReference = FaceReference | IndexedFaceRecord


class Override(NamedTuple):
    """A decision of the user about a probe.

    Attributes
    ----------
    person_id : int or None
        The person; None to withhold the name.
    is_decisive : bool
        False for a sample that the matcher identifies anyway.
    """

    person_id: int | None
    is_decisive: bool = True


def find_references(
    store: GalleryStore,
    thresholds: IdentityThresholds,
    versions: Sequence[FileVersion],
    cropped: bool,
) -> list[AnyReference]:
    """Find the indexed face and the labels of each template of some files.

    Parameters
    ----------
    store : GalleryStore
        The gallery.
    thresholds : IdentityThresholds
        The thresholds of the engine.
    versions : sequence of FileVersion
        The files, which need not be indexed.
    cropped : bool
        Whether each whole image was treated as a face.

    Returns
    -------
    list of FaceReference or IndexedFaceRecord
        One reference per template, in order.
    """
    references: list[AnyReference] = []
    with store.read_transaction():
        files = store.collection.find_files({version.digest for version in versions}, cropped)
        indexed = {
            _get_face_key(face.digest, face.template): face
            for face in store.collection.list_faces([file.id for file in files])
        }
        has_labels = bool(store.labels)
        for version in versions:
            faces = [indexed.get(_get_face_key(version.digest, each)) for each in version.templates]
            links = {}
            if has_labels and version.digest and None in faces:
                if previous := store.paths.find_paths(filter(None, [version.path])):
                    version = version._replace(previous_digest=previous.popitem()[1].digest)
                links = find_labeled_faces(store.labels, thresholds, version)
            references += [
                face or FaceReference(version.digest, links.get(index))
                for index, face in enumerate(faces)
            ]
    return references


def find_own_samples(
    store: GalleryStore,
    thresholds: IdentityThresholds,
    templates: Sequence[FaceTemplate],
    references: Sequence[AnyReference],
) -> list[list[SampleReference]]:
    """Find the samples that were enrolled from each face, in any version of its file.

    Parameters
    ----------
    store : GalleryStore
        The gallery.
    thresholds : IdentityThresholds
        The thresholds of the engine.
    templates : sequence of FaceTemplate
        The faces.
    references : sequence of FaceReference or IndexedFaceRecord
        The reference of each face.

    Returns
    -------
    list of list of SampleReference
        The samples of each face, the oldest first.
    """
    versions = store.labels.list_digests(_get_labeled_face_ids(references))
    digests = [versions.get(each.labeled_face_id or 0) or {each.digest} for each in references]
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
    templates: Sequence[FaceTemplate],
    references: Sequence[AnyReference],
    decisions: Sequence[MatchDecision],
) -> dict[int, Override]:
    """Find the probes that a sample or a label decides.

    Labeling a face removes the samples that contradict the label. A sample that contradicts a
    label was therefore enrolled later, and takes precedence.

    Parameters
    ----------
    store : GalleryStore
        The gallery.
    thresholds : IdentityThresholds
        The thresholds of the engine.
    templates : sequence of FaceTemplate
        The probes.
    references : sequence of FaceReference or IndexedFaceRecord
        The reference of each probe.
    decisions : sequence of MatchDecision
        The decision of the matcher for each probe.

    Returns
    -------
    dict of int to Override
        The overrides by probe index.
    """
    with store.read_transaction():
        own_samples = find_own_samples(store, thresholds, templates, references)
        states = store.labels.load_states(_get_labeled_face_ids(references))
        rejected = store.labels.load_rejected_embeddings(
            {decision.nearest for decision in decisions if decision.matched and decision.nearest}
        )
    rejected_embeddings: dict[int | None, FloatArray] = {
        person_id: np.stack(rows) for person_id, rows in rejected.items()
    }
    overrides, unlabeled = {}, LabelState()
    for index, (samples, decision) in enumerate(zip(own_samples, decisions, strict=True)):
        state = states.get(references[index].labeled_face_id or 0, unlabeled)
        matched_id = decision.nearest if decision.matched else None
        if samples:
            person_id = samples[-1].person_id
            overrides[index] = Override(person_id, bool(state.person_id) or person_id != matched_id)
        elif state.person_id or state.ignored or decision.nearest in state.rejected_ids:
            overrides[index] = Override(state.person_id)
        elif (embeddings := rejected_embeddings.get(matched_id)) is not None and (
            (embeddings @ templates[index].embeddings.T).max() >= thresholds.duplicate
        ):
            overrides[index] = Override(None)
    return overrides


def _get_labeled_face_ids(references: Sequence[AnyReference]) -> set[int]:
    return {each.labeled_face_id for each in references if each.labeled_face_id}


def _get_face_key(digest: bytes, template: FaceTemplate) -> tuple[object, ...]:
    return digest, template.page, template.track, template.observations[0].box
