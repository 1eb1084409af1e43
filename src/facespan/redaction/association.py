"""Association of the detections of one shot into tracks.

Unlike `facespan.tracking`, it retains every detection, however weak. It splits a track at an
uncertain link, because each part is then masked or verified on its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from math import ceil

import numpy as np

from facespan.assignment import assign_greedily
from facespan.matching.thresholds import IdentityThresholds
from facespan.redaction.scanning import CERTAIN_SCORE, Scan, ScannedFace, ScannedFrame
from facespan.tracking.geometry import compute_ious

Track = list[ScannedFace]

_CONFIDENT_TIMEOUT_SECONDS, _WEAK_TIMEOUT_SECONDS = 3.0, 0.3
_SEARCH_SCALE, _MIN_IOU = 2.0, 0.3  # boxes are enlarged before they are compared
_MIN_EVIDENCE_SECONDS = 0.25
# A large face scores high in some of its frames. A small one may never, and its mask costs little.
_MIN_EVIDENCE = (16, 32, 64), (0.45, 0.65, 0.8)  # sizes in pixels, and their scores
_MIN_EVIDENCE_NEAR_FACES = (20, 56, 120), (0.22, 0.58, 0.7)  # where a certain face shows people
_NEAR_SECONDS = 5.0


@dataclass(eq=False)
class _OpenTrack:
    faces: Track = field(default_factory=list)
    last_embedded: ScannedFace | None = None
    expiry_time: float = 0.0


def associate_faces(frames: Sequence[ScannedFrame], thresholds: IdentityThresholds) -> list[Track]:
    """Link the detections of one shot by position, unless their embeddings differ."""
    tracks: list[_OpenTrack] = []
    open_tracks: list[_OpenTrack] = []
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
    return [track.faces for track in tracks]


def compute_evidence(track: Track, scan: Scan) -> float:
    """Return the mean score in the better half of the frames of a track; a miss scores zero."""
    shot = scan.find_shot(track[0])
    seconds = max(scan.frames[shot[-1]].end_time - scan.frames[shot[0]].time, 1e-6)
    min_count = min(_MIN_EVIDENCE_SECONDS / seconds, 1) * len(shot)
    count = ceil(max((track[-1].frame_index - track[0].frame_index + 1) / 2, min_count))
    return sum(nlargest(count, (face.confidence for face in track))) / count


def is_confirmed(track: Track, scan: Scan) -> bool:
    """Return whether a track is likely enough to be a face to be masked."""
    if not scan.is_video or any(f.is_labeled or f.confidence >= CERTAIN_SCORE for f in track):
        return True
    start, end = (scan.frames[track[index].frame_index].time for index in (0, -1))
    first, stop = scan.certain_times.searchsorted([start - _NEAR_SECONDS, end + _NEAR_SECONDS])
    sizes, scores = _MIN_EVIDENCE_NEAR_FACES if first < stop else _MIN_EVIDENCE
    size = np.median([max(face.box[2:]) for face in track])
    return compute_evidence(track, scan) >= float(np.interp(size, sizes, scores))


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
