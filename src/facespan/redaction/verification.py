"""Verification, frame by frame, that a track shows one person, who may then stay visible."""

from collections.abc import Collection, Sequence
from itertools import compress, pairwise

import numpy as np

from facespan.matching.thresholds import IdentityThresholds
from facespan.redaction.association import Track
from facespan.redaction.scanning import Scan, ScannedFace, ScannedFrame

_MAX_BRIDGE_SECONDS = 4.0
_MIN_IDENTITY_SWITCH_SECONDS = 0.3
_FADE_SECONDS = 0.6  # for which a person who fades in or out is too faint to change the embedding
_REFERENCE_COUNT = 16


def reveal_faces(
    track: Track,
    frames: Sequence[ScannedFrame],
    matches: Sequence[ScannedFace],
    excluded: Collection[ScannedFace],
    thresholds: IdentityThresholds,
) -> None:
    """Verify each face against `matches`, which are best first, and bridge short gaps between.

    `excluded` faces are known to show another person.
    """
    similarities = compute_max_similarities(track, matches[:_REFERENCE_COUNT])
    match_set = {*matches}
    unlike = {f for f in track if f.is_reliable and similarities[f] < thresholds.replacement}
    others = [f for f in track if f in excluded or (f in unlike and f not in match_set)]
    others.sort(key=similarities.__getitem__)
    conflicts = _find_conflicts(track, frames, others, thresholds)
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


def mark_fading_faces(track: Track, scan: Scan, thresholds: IdentityThresholds) -> None:
    """Mark the faces at an end of a track that change fast within a shot, as in a dissolve."""
    shot = scan.find_shot(track[0])
    for ordered in track, track[::-1]:
        times = np.array([scan.frames[face.frame_index].time for face in ordered])
        first, faces = ordered[0], [*compress(ordered, abs(times - times[0]) <= _FADE_SECONDS)]
        is_steady = compute_max_similarities([first], faces[-1:])[first] >= thresholds.edited_copy
        for face in () if is_steady or first.frame_index in (shot[0], shot[-1]) else faces:
            face.is_fading = True


def compute_max_similarities(
    faces: Sequence[ScannedFace], references: Sequence[ScannedFace]
) -> dict[ScannedFace, float]:
    """Return each face's highest cosine similarity to `references`; -1 without embeddings."""
    rows = np.array([face.embedding for face in references if face.embedding is not None])
    return {face: face.compute_similarity(rows) for face in faces}


def _find_conflicts(
    track: Track,
    frames: Sequence[ScannedFrame],
    others: Sequence[ScannedFace],
    thresholds: IdentityThresholds,
) -> set[ScannedFace]:
    """Return the faces of a track that may show the person of `others`."""
    # In a dissolve or an occlusion, a frame that still matches can also show the other person.
    similarities = compute_max_similarities(track, others[:_REFERENCE_COUNT])
    conflicts = {face for face in track if similarities[face] >= thresholds.verification}
    conflicts.update(others)
    other_frames = [frames[face.frame_index] for face in others]
    if sum(frame.end_time - frame.time for frame in other_frames) < _MIN_IDENTITY_SWITCH_SECONDS:
        return conflicts
    times = np.array([frames[face.frame_index].time for face in track])
    conflict_times = times[[face in conflicts for face in track]]
    starts, ends = conflict_times.searchsorted([times - _FADE_SECONDS, times + _FADE_SECONDS])
    return set(compress(track, starts < ends))
