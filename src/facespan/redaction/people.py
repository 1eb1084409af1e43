"""The people of one source, from which a user chooses who stays visible."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from facespan.identification.identifier import Identifier
from facespan.identification.probe import Origin, Probe
from facespan.records import Box
from facespan.redaction.association import Track
from facespan.redaction.masks import FileMasks
from facespan.redaction.scanning import Scan, ScannedFace
from facespan.redaction.verification import compute_max_similarities, reveal_faces
from facespan.templates import FaceTemplate

_MAX_TEMPLATE_SIZE = 16


@dataclass(frozen=True, eq=False)
class MaskedPerson:
    """One person, with `name` if enrolled, whose best face is `box` at `time` or on `page`.

    The masks `mask_ids` cover only the frames in which the person was verified.
    """

    name: str | None
    box: Box
    time: float | None
    page: int | None
    mask_ids: tuple[int, ...] = ()


def group_tracks(
    identifier: Identifier, entry: FileMasks, tracks: Mapping[Scan, Sequence[Track]]
) -> dict[ScannedFace, MaskedPerson]:
    """Verify each track against its best face, and return its person by its first face."""
    from facespan.matching.clustering import cluster_templates

    members = [
        (track[0], template, scan.frames[best.frame_index].time if scan.is_video else None)
        for scan in tracks
        for track in tracks[scan]
        if (best := max(track, key=_get_selection_score)).observation
        and (template := _verify_track(identifier, track, best, scan))
    ]
    if not members:
        return {}
    templates = [template for _, template, _ in members]
    origin = Origin(digest=bytes.fromhex(entry.sha256 or ""))
    sightings = identifier.identify_probes([Probe(each, origin) for each in templates])
    clusters = cluster_templates(identifier.scoring_model, [templates])
    groups = defaultdict(list)
    for member, sighting, cluster in zip(members, sightings, clusters.tolist(), strict=True):
        groups[sighting.name, None if sighting.name else cluster].append(member)
    people: dict[ScannedFace, MaskedPerson] = {}
    for (name, _), group in groups.items():
        _, template, time = max(group, key=lambda m: m[1].observations[0].quality.selection_score)
        seek_time = None if time is None else round(time + 0.001, 3)
        person = MaskedPerson(name, template.observations[0].box, seek_time, template.page)
        people |= {first_face: person for first_face, _, _ in group}
    return people


def _verify_track(
    identifier: Identifier, track: Track, best: ScannedFace, scan: Scan
) -> FaceTemplate | None:
    """Reveal the faces of `track` that show the person of `best`, and return their template."""
    thresholds, similarities = identifier.thresholds, compute_max_similarities(track, [best])
    matches = [face for face in track if similarities[face] >= thresholds.repetition]
    matches.sort(key=_get_selection_score, reverse=True)
    reveal_faces(track, scan.frames, matches, (), thresholds)
    observations = [f.observation for f in matches if f.observation and f.state == "verified"]
    if not observations:
        return None
    span = scan.frames[track[0].frame_index].time, scan.frames[track[-1].frame_index].end_time
    step = -(-len(observations) // _MAX_TEMPLATE_SIZE)
    start, end = span if scan.is_video else (None, None)
    return FaceTemplate(tuple(observations[::step]), 0, start, end, page=scan.page)


def _get_selection_score(face: ScannedFace) -> float:
    return face.observation.quality.selection_score if face.observation else -1
