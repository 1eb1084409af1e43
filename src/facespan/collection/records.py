"""The results of indexing, labeling, searching and erasing in the collection."""

from dataclasses import dataclass

from facespan.records import EnrollmentFailure, EnrollmentResult, Sighting


@dataclass(frozen=True)
class IndexResult:
    """The outcome of `Gallery.index_files`. Each count is a number of paths.

    Attributes
    ----------
    added : int
        Paths that were not in the collection, including copies of indexed files.
    updated : int
        Paths whose content had changed.
    unchanged : int
        Paths whose content was already indexed.
    removed : int
        Paths that no longer exist, and whose content has not moved.
    unavailable : int
        Missing paths that were retained, because their drive may be unmounted.
    failures : tuple of EnrollmentFailure
        The inputs that could not be read.
    xmp_labels : int
        The number of faces, not paths, that got a name from XMP.
    xmp_errors : tuple of str
        A message for each XMP packet that could not be read. Its image is still indexed.
    xmp_doubtful : int
        The number of faces whose XMP tag may be outdated, and was not applied.
        `Gallery.find_uncertain_faces` lists them.
    xmp_suppressed : int
        The number of faces whose XMP tag was not applied because it names a removed person.
    xmp_unplaced : int
        The number of named XMP regions that lie on no detected face, and may be outdated.
    moved : int
        New paths whose content has left another path. They are neither `added` nor `removed`.
    """

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    unavailable: int = 0
    failures: tuple[EnrollmentFailure, ...] = ()
    xmp_labels: int = 0
    xmp_errors: tuple[str, ...] = ()
    xmp_doubtful: int = 0
    xmp_suppressed: int = 0
    xmp_unplaced: int = 0
    moved: int = 0


@dataclass(frozen=True)
class XmpExportResult:
    """The outcome of `Gallery.export_xmp`.

    Attributes
    ----------
    written : int
        The number of sidecars that were created or changed.
    unchanged : int
        The number of sidecars that were up to date.
    failures : tuple of EnrollmentFailure
        The images whose sidecar could not be written, and was left as it was.
    """

    written: int = 0
    unchanged: int = 0
    failures: tuple[EnrollmentFailure, ...] = ()


@dataclass(frozen=True)
class FaceLabels:
    """The decisions about one indexed face.

    Attributes
    ----------
    face_id : int
        The face.
    name : str or None
        The person as whom it is labeled or enrolled.
    rejected : tuple of str
        The people whom it does not show.
    ignored : bool
        Whether it is excluded from searches and clusters. An ignored face has no `name`.
    """

    face_id: int
    name: str | None = None
    rejected: tuple[str, ...] = ()
    ignored: bool = False


@dataclass(frozen=True)
class LabelChange:
    """The outcome of changing labels.

    Attributes
    ----------
    previous : tuple of FaceLabels
        The labels before the change. Passing them to `Gallery.set_labels` undoes it.
    enrollments : tuple of EnrollmentResult
        For each name, the faces that also became samples and the reasons why others did not.
    current : tuple of FaceLabels
        The labels after the change. As `expected`, they keep an undo from replacing newer ones.
    removed_people : tuple of str
        The people who were removed because they had no other sample, label or metadata.
    """

    previous: tuple[FaceLabels, ...]
    enrollments: tuple[EnrollmentResult, ...] = ()
    current: tuple[FaceLabels, ...] = ()
    removed_people: tuple[str, ...] = ()


@dataclass(frozen=True)
class FacePage:
    """A page of search results.

    Attributes
    ----------
    sightings : list of Sighting
        The faces.
    next_cursor : str or None
        The `cursor` of the next page; None on the last page.
    """

    sightings: list[Sighting]
    next_cursor: str | None


@dataclass(frozen=True)
class RemovalCounts:
    """What `Gallery.remove` erases with a person.

    Attributes
    ----------
    samples : int
        The enrolled samples.
    labels : int
        The faces that are labeled as the person, or as not the person.
    faces : int
        The indexed faces and tracks that are labeled as the person or match them confidently.
    files : int
        The files that contain those faces. Their other faces remain.
    uncertain : tuple of Sighting
        The uncertain matches of the person, which remain as unknown faces.
    """

    samples: int
    labels: int
    faces: int
    files: int
    uncertain: tuple[Sighting, ...] = ()
