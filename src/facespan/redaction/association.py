"""Association of the detections of one shot into tracks.

Unlike `facespan.tracking`, it retains every detection, however weak. It splits a track at an
uncertain link, because each part is then masked or verified on its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from facespan.assignment import assign_greedily
from facespan.matching.thresholds import IdentityThresholds
from facespan.redaction.scanning import ScannedFace, ScannedFrame
from facespan.tracking.geometry import compute_ious

Track = list[ScannedFace]

_CONFIDENT_TIMEOUT_SECONDS, _WEAK_TIMEOUT_SECONDS = 3.0, 0.3
_SEARCH_SCALE, _MIN_IOU = 2.0, 0.3  # boxes are enlarged before they are compared
_MIN_FLICKER_SCORE, _MAX_FLICKER_SECONDS = 0.3, 0.1


@dataclass(eq=False)
class _OpenTrack:
    faces: Track = field(default_factory=list)
    last_embedded: ScannedFace | None = None
    expiry_time: float = 0.0


def associate_faces(frames: Sequence[ScannedFrame], thresholds: IdentityThresholds) -> list[Track]:
    """Link the detections of one shot by position, unless their embeddings differ.

    A very weak response that lasts only a moment is omitted as noise.
    """
    tracks: list[_OpenTrack] = []
    open_tracks: list[_OpenTrack] = []
    durations: dict[_OpenTrack, float] = {}
    for frame in frames:
        open_tracks = [track for track in open_tracks if frame.time <= track.expiry_time]
        assignments = _assign_faces(open_tracks, frame.faces, thresholds)
        for face in frame.faces:
            if (track := assignments.get(face)) is None:
                tracks.append(track := _OpenTrack())
                open_tracks.append(track)
            track.faces.append(face)
            track.last_embedded = face if face.observation else track.last_embedded
            timeout = _CONFIDENT_TIMEOUT_SECONDS if face.is_confident else _WEAK_TIMEOUT_SECONDS
            track.expiry_time = max(track.expiry_time, frame.end_time + timeout)
            durations[track] = durations.get(track, 0) + frame.end_time - frame.time
    min_seconds = min(_MAX_FLICKER_SECONDS, (frames[-1].end_time - frames[0].time) / 2)
    return [
        track.faces
        for track in tracks
        if durations[track] >= min_seconds
        or any(face.is_labeled or face.confidence >= _MIN_FLICKER_SCORE for face in track.faces)
    ]


def _assign_faces(
    tracks: Sequence[_OpenTrack], faces: Sequence[ScannedFace], thresholds: IdentityThresholds
) -> dict[ScannedFace, _OpenTrack]:
    """Assign greedily, by overlap, embedding similarity and the scores of both detections."""
    if not tracks or not faces:
        return {}
    last_boxes = [track.faces[-1].box for track in tracks]
    overlaps = compute_ious(last_boxes, [face.box for face in faces], _SEARCH_SCALE)
    pairs = []
    for track_index, face_index in np.argwhere(overlaps >= _MIN_IOU).tolist():
        track, face = tracks[track_index], faces[face_index]
        affinity = overlaps[track_index, face_index] + face.confidence * track.faces[-1].confidence
        if (previous := track.last_embedded) and previous.observation and face.observation:
            similarity = float(previous.observation.embedding @ face.observation.embedding)
            # A dissolve must remain one track, in which the change of identity can be located.
            has_gap = face.frame_index > previous.frame_index + 1
            is_strict = has_gap and previous.is_reliable and face.is_reliable
            if similarity < (thresholds.repetition if is_strict else thresholds.verification):
                continue
            affinity += similarity
        pairs.append((affinity, track, face))
    ranked = sorted(pairs, key=lambda pair: -pair[0])
    return assign_greedily((face, track) for _, track, face in ranked)
