"""The labeled faces of a source, which are masked whether or not they are detected."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facespan.array_types import FloatArray
from facespan.identification.source_identifier import SourceIdentifier
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.sources.source import Source
from facespan.records import Box
from facespan.redaction.scanning import Scan, ScannedFace, ScannedFrame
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
    """Return the labels of the content `digest`; with `follow_edits`, also of other versions."""
    store = source_identifier.identifier.store
    regions = store.labels.find_regions([digest])
    labels = []
    # A track is stored without its trajectory, so the extraction of `identify` is repeated.
    if (follow_edits and store.labels) or any(each.start is not None for each in regions):
        [(result, _, sightings)] = source_identifier.identify_batch([source])
        if result.error:
            raise result.error
        for template, row in zip(result.templates, sightings, strict=False):
            unmatched = [each for each in regions if not _is_region_of(each, template)]
            if row.source == "label" or len(unmatched) < len(regions):
                box, regions = template.observations[0].box, unmatched
                labels.append(
                    Label(row.name, box, template.page, template.trajectory, template.embeddings)
                )
    states = store.labels.load_states({each.labeled_face_id for each in regions})
    names = store.get_names({*filter(None, (state.person_id for state in states.values()))})
    for key, _, box, page, start, end, _ in regions:
        name = names.get(states[key].person_id or 0) if key in states else None
        trajectory = () if start is None or end is None else ((start, box), (end, HIDDEN_BOX))
        labels.append(Label(name, box, page, trajectory))
    return labels


def apply_labels(
    scan: Scan, shot: range, labels: Sequence[Label], thresholds: IdentityThresholds
) -> None:
    """Attach each label to the detection at its position, or add a detection for it."""
    for label in labels:
        for index in shot if (label.page or 1) == (scan.page or 1) else ():
            frame = scan.frames[index]
            box = get_box_at_time(label.trajectory, frame.time) if scan.is_video else label.box
            if box is None or not box.overlap(Box(0, 0, *frame.size)):
                continue
            face = _find_face(frame, index, box)
            face.is_labeled = True
            if not scan.is_video:
                face.box = enclose_boxes([face.box, box])
            # A trajectory can pass over another face, so it names a face only with evidence.
            if not scan.is_video or _compute_similarity(label, face) >= thresholds.repetition:
                face.name, face.has_label_name = label.name, True
            elif face.name != label.name:
                face.possible_names += (label.name,)


def _find_face(frame: ScannedFrame, frame_index: int, box: Box) -> ScannedFace:
    face = max(frame.faces, key=lambda face: face.box.overlap(box), default=None)
    if face is None or face.box.overlap(box) < SAME_FACE_IOU:
        frame.faces.append(face := ScannedFace(frame_index, box, 0))
    return face


def _compute_similarity(label: Label, face: ScannedFace) -> float:
    if label.embeddings is None or face.embedding is None:
        return -1
    return float(np.max(label.embeddings @ face.embedding))


def _is_region_of(region: LabelRegion, template: FaceTemplate) -> bool:
    """Return whether `region` is the face of an image, or lies on the path of a track."""
    if region.start is None or region.end is None:
        return region.page == template.page and region.box == template.observations[0].box
    return any(
        region.start <= time <= region.end and box.overlap(region.box) >= SAME_FACE_IOU
        for time, box in template.trajectory
    )
