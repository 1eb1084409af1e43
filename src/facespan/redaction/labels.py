"""The labeled faces of a source, which are masked whether or not they are detected."""

from collections.abc import Sequence
from dataclasses import dataclass

from facespan.array_types import FloatArray
from facespan.identification.source_identifier import SourceIdentifier
from facespan.media.sources.paths import resolve_source_paths
from facespan.media.sources.source import Source
from facespan.records import Box
from facespan.redaction.scanning import Scan, ScannedFace, ScannedFrame
from facespan.redaction.selection import PersonSelection
from facespan.storage.label_store import LabelRegion
from facespan.templates import FaceTemplate
from facespan.tracking.geometry import SAME_FACE_IOU, enclose_boxes
from facespan.tracking.trajectory import HIDDEN_BOX, get_box_at_time


@dataclass(frozen=True)
class Label:
    """A labeled face, or a track with its `trajectory`. `name` is None if it was denied a name."""

    name: str | None
    box: Box
    page: int | None = None
    trajectory: Sequence[tuple[float, Box]] = ()
    embeddings: FloatArray | None = None


def find_labels(
    source_identifier: SourceIdentifier, source: Source, digest: bytes, *, follow_edits: bool
) -> list[Label]:
    """Return the labels of the content `digest`; with `follow_edits`, also those of its copies."""
    store = source_identifier.identifier.store
    regions = store.labels.find_regions([digest])
    states = store.labels.load_states({each.labeled_face_id for each in regions})
    names = store.get_names({*filter(None, (state.person_id for state in states.values()))})
    labels = []
    [path] = resolve_source_paths([source])
    # Only the extraction of `identify` gives the trajectory of a track, and follows an edit.
    if (follow_edits and store.labels) or any(
        region.start is not None or region.digest != digest
        for region in (*regions, *(store.labels.find_regions_at_path(path) if path else ()))
    ):
        [(result, _, sightings)] = source_identifier.identify_batch([source])
        if result.error:
            raise result.error
        for template, row in zip(result.templates, sightings, strict=False):
            own = [each for each in regions if _is_region_of(each, template)]
            regions = [each for each in regions if all(each is not other for other in own)]
            if own or row.source == "label":
                box = enclose_boxes([template.observations[0].box, *(each.box for each in own)])
                fields = template.page, template.trajectory, template.embeddings
                labels.append(Label(row.name, box, *fields))
    for key, _, box, page, start, end, _ in regions:
        name = names.get(states[key].person_id or 0) if key in states else None
        trajectory = () if start is None or end is None else ((start, box), (end, HIDDEN_BOX))
        labels.append(Label(name, box, page, trajectory))
    return labels


def apply_label(scan: Scan, label: Label, selection: PersonSelection | None) -> None:
    """Attach `label` to the detections at its position, and add detections where there is none."""
    faces = []
    for index, frame in enumerate(scan.frames if (label.page or 1) == (scan.page or 1) else ()):
        middle = sum(frame.span) / 2  # the times of a stored region are rounded
        box = get_box_at_time(label.trajectory, middle) if scan.is_video else label.box
        if box and box.overlap(Box(0, 0, *frame.size)):
            faces.append(face := _find_face(frame, index, box))
            face.is_labeled = True
            face.box = face.box if scan.is_video else enclose_boxes([face.box, box])
    # A trajectory can pass over another face, so it names a face only with evidence.
    limit = selection.thresholds.repetition if selection else 1
    own = [f for f in faces if not scan.is_video or f.compute_similarity(label.embeddings) >= limit]
    is_contradicted = bool(
        selection and selection.contradicts_name(label.name, own, label.embeddings)
    )
    name = None if is_contradicted else label.name
    for face in own:
        face.name, face.has_label_name, face.is_contradicted = name, True, is_contradicted
    for face in faces:
        if face.name != name or is_contradicted:
            face.possible_names += (name,)


def _find_face(frame: ScannedFrame, frame_index: int, box: Box) -> ScannedFace:
    face = max(frame.faces, key=lambda face: face.box.overlap(box), default=None)
    if face is None or face.box.overlap(box) < SAME_FACE_IOU:
        frame.faces.append(face := ScannedFace(frame_index, box, 0))
    return face


def _is_region_of(region: LabelRegion, template: FaceTemplate) -> bool:
    """Return whether `region` is the face of an image, or lies on the path of a track."""
    if region.start is None or region.end is None:
        overlap = region.box.overlap(template.observations[0].box)
        return region.page == template.page and overlap >= SAME_FACE_IOU
    return any(
        region.start <= time <= region.end and box.overlap(region.box) >= SAME_FACE_IOU
        for time, box in template.trajectory
    )
