"""Probes: templates together with where they were seen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from facespan.storage.collection_store import IndexedFaceRecord
from facespan.templates import FaceTemplate


@dataclass(frozen=True, eq=False)
class Origin:
    """One image, video or frame. The probes that share an instance compete for names.

    `index` is the position of the input in its call, and `path` its canonical path. Without a
    `digest` of the content, only the labels of faces with the same pixels apply.
    """

    file: str | None = None
    index: int = 0
    digest: bytes = b""
    path: str | None = None
    cropped: bool = False


class FaceReference(NamedTuple):
    """What the gallery stores about a face. An `IndexedFaceRecord` has the same attributes."""

    digest: bytes = b""
    labeled_face_id: int | None = None
    id: int | None = None
    file_id: int | None = None
    cluster: int | None = None
    captured_at: str | None = None


AnyReference = FaceReference | IndexedFaceRecord


class Probe(NamedTuple):
    """A template to identify. `Identifier` looks up a missing `reference` from `origin`.

    A probe that pools several faces of one person lists them as `members`, whose labels apply.
    """

    template: FaceTemplate
    origin: Origin
    reference: AnyReference | None = None
    members: Sequence["Probe"] = ()


def create_indexed_probes(faces: Iterable[IndexedFaceRecord]) -> list[Probe]:
    """Return a probe for each face, with one origin for each file."""
    origins: dict[int, Origin] = {}
    return [
        Probe(face.template, origins.setdefault(face.file_id, Origin(face.file)), face)
        for face in faces
    ]


def pool_probes(templates: Iterable[FaceTemplate], members: Sequence[Probe]) -> Probe:
    """Return one probe with the observations of `templates` and the labels of `members`."""
    observations = tuple(each for template in templates for each in template.observations)
    return Probe(FaceTemplate(observations, salience=0), Origin(), FaceReference(), members)
