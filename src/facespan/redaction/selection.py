"""The decision of which faces stay visible, when people are named."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np

from facespan.array_types import FloatArray
from facespan.identification.probe import Origin, Probe
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.sources.source import Source
from facespan.records import Sighting
from facespan.redaction.association import Track
from facespan.redaction.scanning import ScannedFace, ScannedFrame
from facespan.templates import FaceTemplate
from facespan.tracking.geometry import SAME_FACE_IOU
from facespan.tracking.trajectory import get_box_at_time

Label = tuple[FaceTemplate, str | None]
"""A labeled face or track, and its person; None if it was rejected or ignored."""

_MIN_MATCH_FRACTION = 0.2  # in a long track, a few frames of a non-mated face can match by chance
_MIN_SIMILAR_FRACTION = 0.1
_MIN_EXCLUDING_SAMPLES = 3
_MAX_BRIDGE_SECONDS = 4.0
_MIN_IDENTITY_SWITCH_SECONDS = 0.3
_FADE_SECONDS = 0.6  # for which a person who fades in or out is too faint to change the embedding
_REFERENCE_COUNT = 16
_MIN_UNVERIFIED_SCORE = 0.5


@dataclass(frozen=True)
class PersonSelection:
    """The named people of a redaction, and access to their gallery.

    With `is_exempt` only they stay visible, and otherwise only they are hidden. `samples` are their
    enrolled embeddings. The tracks that `find_labels` returns have trajectories.
    """

    names: frozenset[str]
    is_exempt: bool
    samples: FloatArray
    thresholds: IdentityThresholds
    identify_probes: Callable[[Sequence[Probe]], list[Sighting]]
    find_labels: Callable[[Source], list[Label]]

    def name_faces(self, frames: Sequence[ScannedFrame], labels: Sequence[Label]) -> None:
        """Set the `name` of each face from its own frame, and then from `labels`."""
        embedded = {f: f.observation for frame in frames for f in frame.faces if f.observation}
        if embedded:
            origins = {face.frame_index: Origin() for face in embedded}
            sightings = self.identify_probes(
                [
                    Probe(FaceTemplate((observation,), 0), origins[face.frame_index])
                    for face, observation in embedded.items()
                ]
            )
            for face, sighting in zip(embedded, sightings, strict=True):
                if sighting.score is not None:
                    face.name, face.score = sighting.name, sighting.score
        for template, name in labels:
            for frame in frames:
                self._apply_label(frame, template, name)

    def decide_track(self, track: Track, frames: Sequence[ScannedFrame]) -> None:
        """Set the `state` of the faces of a track."""
        if self.is_exempt:
            self._reveal_exempt_faces(track, frames)
        elif not self._may_be_named(track):
            for face in track:
                face.state = "verified" if face.is_reliable else "unmasked"

    def is_uncertain(self, track: Track) -> bool:
        """Return whether a hidden track resembles an exempt person, or matches no named one."""
        if self.is_exempt:
            return any(self._compute_similarity(face) >= self.thresholds.drift for face in track)
        return all(face.name not in self.names for face in track)

    def _apply_label(self, frame: ScannedFrame, template: FaceTemplate, name: str | None) -> None:
        is_image = template.start is None
        box = (
            template.observations[0].box
            if is_image
            else get_box_at_time(template.trajectory, frame.time)
        )
        if box is None or not frame.faces:
            return
        face = max(frame.faces, key=lambda face: face.box.overlap(box))
        if face.box.overlap(box) < SAME_FACE_IOU:
            return
        # A trajectory can pass over another face, so a label that reveals one needs evidence.
        if (
            is_image
            or (name in self.names) != self.is_exempt
            or (
                face.embedding is not None
                and (template.embeddings @ face.embedding).max() >= self.thresholds.repetition
            )
        ):
            face.name, face.is_labeled = name, True

    def _compute_similarity(self, face: ScannedFace) -> float:
        embedding = face.embedding
        return -1 if embedding is None else float((self.samples @ embedding).max(initial=-1))

    def _may_be_named(self, track: Track) -> bool:
        """Return False only on evidence that the track is not a named person, or not a face."""
        if any(face.name in self.names for face in track):
            return True
        thresholds = self.thresholds
        threshold = thresholds.exclusion
        if len(self.samples) < _MIN_EXCLUDING_SAMPLES:  # few samples cover few of a person's views
            threshold -= (threshold - thresholds.non_mated_mean) / 3
        similar_count = sum(
            self._compute_similarity(face) >= (thresholds.verification if face.name else threshold)
            for face in track
            if not (face.is_labeled and face.name)
        )
        if evidence_count := sum(face.is_reliable or face.name is not None for face in track):
            return similar_count >= _MIN_SIMILAR_FRACTION * evidence_count
        return any(face.confidence >= _MIN_UNVERIFIED_SCORE for face in track)

    def _reveal_exempt_faces(self, track: Track, frames: Sequence[ScannedFrame]) -> None:
        """Verify each frame against the track's best matches, and bridge short gaps between."""
        thresholds = self.thresholds
        # Another person in the scene of the enrolled samples can match weakly in every frame. A
        # video offers many views of the exempt person, so its threshold can be higher.
        min_score = thresholds.clustering if len(frames) > 1 else -1
        matches = [
            face
            for face in track
            if face.name in self.names and (face.is_labeled or face.score >= min_score)
        ]
        if not matches or len(matches) < _MIN_MATCH_FRACTION * sum(f.is_reliable for f in track):
            return
        best_matches = sorted(matches, key=lambda face: -face.score)[:_REFERENCE_COUNT]
        similarities = _compute_max_similarities(track, best_matches)
        conflicts = self._find_conflicts(track, frames, similarities)
        match_set = set(matches)
        for face in track:
            threshold = thresholds.repetition if face.is_reliable else thresholds.replacement
            if face not in conflicts and (face in match_set or similarities[face] >= threshold):
                face.state = "verified"
        verified_indices = [index for index, face in enumerate(track) if face.state == "verified"]
        for first, last in pairwise(verified_indices):
            start, end = frames[track[first].frame_index], frames[track[last].frame_index]
            gap = track[first + 1 : last]
            if end.time - start.end_time <= _MAX_BRIDGE_SECONDS and conflicts.isdisjoint(gap):
                for face in gap:
                    face.state = "unmasked"

    def _find_conflicts(
        self, track: Track, frames: Sequence[ScannedFrame], similarities: dict[ScannedFace, float]
    ) -> set[ScannedFace]:
        """Return the faces of an exempt person's track that may show another person."""
        thresholds = self.thresholds
        others = [
            face
            for face in track
            if face.name not in self.names
            and (
                face.name
                or face.is_labeled
                or (face.is_reliable and similarities[face] < thresholds.replacement)
            )
        ]
        # In a dissolve or an occlusion, a frame that still matches can also show the other person.
        references = sorted(others, key=similarities.__getitem__)[:_REFERENCE_COUNT]
        other_similarities = _compute_max_similarities(track, references)
        conflicts = {face for face in track if other_similarities[face] >= thresholds.verification}
        conflicts.update(others)
        other_frames = [frames[face.frame_index] for face in others]
        other_seconds = sum(frame.end_time - frame.time for frame in other_frames)
        if other_seconds < _MIN_IDENTITY_SWITCH_SECONDS:
            return conflicts
        times = np.array([frames[face.frame_index].time for face in track])
        conflict_times = times[[face in conflicts for face in track]]
        starts, ends = conflict_times.searchsorted([times - _FADE_SECONDS, times + _FADE_SECONDS])
        return set(compress(track, starts < ends))


def _compute_max_similarities(
    faces: Sequence[ScannedFace], references: Sequence[ScannedFace]
) -> dict[ScannedFace, float]:
    """Return each face's highest cosine similarity to `references`; -1 without embeddings."""
    rows = np.array([face.embedding for face in references if face.embedding is not None])
    return {
        face: float((rows @ face.embedding).max())
        if len(rows) and face.embedding is not None
        else -1
        for face in faces
    }
