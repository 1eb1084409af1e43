"""The decision of which faces stay visible, when people are named."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from facespan.array_types import FloatArray
from facespan.identification.probe import Origin, Probe
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import Sighting
from facespan.redaction.association import Track
from facespan.redaction.scanning import ScannedFace, ScannedFrame
from facespan.redaction.verification import reveal_faces
from facespan.templates import FaceTemplate

_MIN_MATCH_FRACTION = 0.2  # in a long track, a few frames of a non-mated face can match by chance
_MIN_SIMILAR_FRACTION = 0.1
_MIN_EXCLUDING_SAMPLES = 3
_MAX_FRONTAL_YAW, _MAX_EXCLUDING_YAW = 0.15, 0.3
_MIN_UNVERIFIED_SCORE = 0.3


@dataclass(frozen=True)
class PersonSelection:
    """The named people of a redaction, and access to their gallery.

    With `is_exempt` only they stay visible, and otherwise only they are hidden. `samples` are their
    enrolled embeddings, by name.
    """

    is_exempt: bool
    samples: Mapping[str, FloatArray]
    thresholds: IdentityThresholds
    identify_probes: Callable[[Sequence[Probe]], list[Sighting]]

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.samples)

    @cached_property
    def _all_samples(self) -> FloatArray:
        return np.concatenate([*self.samples.values()])

    def name_faces(self, frames: Sequence[ScannedFrame]) -> None:
        """Set the `name` of each face from its own frame."""
        embedded = {f: f.observation for frame in frames for f in frame.faces if f.observation}
        if embedded:
            origins = {face.frame_index: Origin() for face in embedded}
            sightings = self.identify_probes(
                [Probe(FaceTemplate((o,), 0), origins[f.frame_index]) for f, o in embedded.items()]
            )
            for face, sighting in zip(embedded, sightings, strict=True):
                if sighting.score is not None:
                    face.name, face.score = sighting.name, sighting.score

    def contradicts_name(
        self, name: str | None, faces: Sequence[ScannedFace], embeddings: FloatArray | None
    ) -> bool:
        """Return whether `faces` are unlike the exempt person `name`, whom their label names.

        Labeling enrolls a face, so copies of `faces` and of the label's `embeddings` prove nothing.
        """
        faces = [face for face in faces if face.observation]
        if not (self.is_exempt and name in self.names and faces):
            return False
        thresholds, samples = self.thresholds, self.samples[name]
        rows = np.array([face.embedding for face in faces])
        copies = rows if embeddings is None else np.concatenate([rows, embeddings])
        similarities = (samples @ copies.T).max(axis=1)
        limit = np.clip(similarities.max(initial=-1), thresholds.duplicate, thresholds.identical)
        samples = samples[similarities < limit]
        if not len(samples):
            return any(face.name not in (None, name) for face in faces)
        limits = [thresholds.verification if f.is_reliable else thresholds.exclusion for f in faces]
        return bool(np.mean((rows @ samples.T).max(axis=1) < limits) > 0.5)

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

    def list_unverified_runs(self, track: Track) -> list[Track]:
        """Return the runs of visible faces whose evidence of identity is missing or weak."""
        if self.is_exempt:
            runs = groupby(
                track,
                lambda f: f.state == "unmasked" or (f.state == "verified" and not f.observation),
            )
            return [[*run] for is_unverified, run in runs if is_unverified]
        is_excluded = any(
            self._compute_similarity(face) < self.thresholds.verification
            if face.has_label_name
            else face.name or (face.is_reliable and face.yaw < _MAX_FRONTAL_YAW)
            for face in track
        )
        return [] if is_excluded or track[0].state == "hidden" else [track]

    def _compute_similarity(self, face: ScannedFace) -> float:
        return face.compute_similarity(self._all_samples)

    def _may_be_named(self, track: Track) -> bool:
        """Return False only on evidence that the track is not a named person, or not a face."""
        if any(self.names & {face.name, *face.possible_names} for face in track):
            return True
        similar_count = sum(
            self._compute_similarity(face) >= self._get_exclusion_threshold(face)
            for face in track
            if not (face.has_label_name and face.name)
        )
        if evidence_count := sum(
            face.name is not None or (face.is_reliable and face.yaw < _MAX_EXCLUDING_YAW)
            for face in track
        ):
            return similar_count >= _MIN_SIMILAR_FRACTION * evidence_count
        return any(face.is_labeled or face.confidence >= _MIN_UNVERIFIED_SCORE for face in track)

    def _get_exclusion_threshold(self, face: ScannedFace) -> float:
        """Return the similarity below which `face` is not a named person."""
        thresholds = self.thresholds
        if face.name:
            return thresholds.verification
        # Few samples cover few of a person's views, and a turned face resembles them less.
        is_turned = face.is_reliable and face.yaw >= _MAX_FRONTAL_YAW
        is_weak = is_turned or len(self._all_samples) < _MIN_EXCLUDING_SAMPLES
        margin = (thresholds.exclusion - thresholds.non_mated_mean) / 3
        return thresholds.exclusion - is_weak * margin

    def _reveal_exempt_faces(self, track: Track, frames: Sequence[ScannedFrame]) -> None:
        """Verify each frame against the track's best matches, and bridge short gaps between."""
        thresholds = self.thresholds
        # Another person in the scene of the enrolled samples can match weakly in every frame. A
        # video offers many views of the exempt person, so its threshold can be higher.
        min_score = thresholds.clustering if len(frames) > 1 else -1
        matches = [
            face
            for face in track
            if face.name in self.names and (face.has_label_name or face.score >= min_score)
        ]
        if not matches or len(matches) < _MIN_MATCH_FRACTION * sum(f.is_reliable for f in track):
            return
        excluded = {face for face in track if self._is_other_person(face)}
        reveal_faces(track, frames, sorted(matches, key=lambda f: -f.score), excluded, thresholds)

    def _is_other_person(self, face: ScannedFace) -> bool:
        is_named = face.name is not None or face.has_label_name
        return not self.names.issuperset([*face.possible_names, *[face.name] * is_named])
