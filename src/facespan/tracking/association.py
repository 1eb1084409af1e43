"""Association of face detections with tracks, which are visible, lost or closed."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from facespan.assignment import assign_greedily
from facespan.records import Box
from facespan.templates import FaceObservation, FaceTemplate, average_quality
from facespan.tracking.config import (
    FILE_INTERVAL_SECONDS,
    MAX_GAP_SECONDS,
    MAX_MISSED_SECONDS,
    TrackerConfig,
)
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, Segment
from facespan.tracking.geometry import boxes_coincide, compute_center_distance
from facespan.tracking.local_search import LocalSearch
from facespan.tracking.track import Track

_DISTANCE_WEIGHT = 0.1  # separates faces of equal appearance, as in a mirror
_MAX_LOST_SECONDS = MAX_GAP_SECONDS + 0.5  # lets a detection frame follow the longest gap


class TrackAssociator:
    """Maintain the tracks of one sequence of frames."""

    def __init__(self, frame_analyzer: FrameAnalyzer, config: TrackerConfig) -> None:
        self._frame_analyzer, self._config = frame_analyzer, config
        self._thresholds = frame_analyzer.thresholds
        self._local_search = LocalSearch(frame_analyzer)
        self._tracks: list[Track] = []  # visible or lost, and so open to association
        self._closed: list[Track] = []
        self._start_time, self._detection_time = inf, -inf
        self._last_track_number = 0

    @property
    def visible_tracks(self) -> list[Track]:
        """The tracks that have a face in the latest frame."""
        return [each for each in self._tracks if each.last_detection.time == self._detection_time]

    @property
    def lost_tracks(self) -> list[Track]:
        """The open tracks that have no face in the latest frame."""
        return [each for each in self._tracks if each.last_detection.time != self._detection_time]

    def update_tracks(self, segment: Segment, detections: Sequence[FrameDetection]) -> None:
        """Update the tracks with all faces of the detection frame of `segment`."""
        self._frame_analyzer.embed_detections(detections)
        visible, lost, now = self.visible_tracks, self.lost_tracks, segment.detection_frame.time
        assignments = self._assign_detections(detections)
        assigned = list(assignments.values())

        min_time = self._detection_time - MAX_MISSED_SECONDS
        for track in visible + lost:
            if track in assignments:
                if track in visible:
                    self._local_search.extend_track(track, assignments[track], segment)
            elif track.last_detection.time >= min_time and not track.replaced_by:
                self._search_forward(track, segment, detections, assigned)

        # Lost tracks resume last, because only the forward search completes a track in their gap.
        for track in lost:
            self._update_replacement(track, self._tracks, now)
        for track, detection in assignments.items():
            if track in lost and track.replaced_by:
                assigned.remove(detection)
            elif track in lost:
                tracklet = self._local_search.trace_backward(detection, segment, self._tracks)
                track.record_gap(tracklet[0].time)
                track.add_detections(tracklet)

        for detection in detections:
            if detection not in assigned:
                tracklet = self._local_search.trace_backward(detection, segment, self._tracks)
                self._open_track(Track(tracklet, self._config))
        self._start_time, self._detection_time = min(self._start_time, now), now
        self._update_track_states()

    def pop_closed_templates(self) -> Iterator[FaceTemplate]:
        """Yield the final template of each confirmed track that has ended since the last call."""
        while self._closed:
            if (track := self._closed[0]).is_confirmed():
                yield self._build_template(track, final=True)
            self._closed.remove(track)

    def flush_open_tracks(self) -> Iterator[FaceTemplate]:
        """Close all tracks, and yield the final templates of the confirmed ones."""
        video_duration = max((track.end for track in self._tracks), default=0) - self._start_time
        visible = self.visible_tracks
        for track in sorted(self._tracks, key=lambda track: track.start):
            if track.is_confirmed(video_duration if track in visible else inf):
                yield self._build_template(track, final=True)
            self._tracks.remove(track)

    def _open_track(self, track: Track) -> None:
        self._tracks.append(track)

    def _build_template(self, track: Track, *, final: bool) -> FaceTemplate:
        self._assign_numbers(track)
        return track.build_template(final=final)

    def _assign_numbers(self, track: Track) -> None:
        """Number tracks at output, so that discarded and merged tracks leave no gaps."""
        for other in sorted(
            [*self._closed, *self._tracks], key=lambda other: (other.start, other.first_box)
        ):
            is_earlier = other.start <= track.start and other.is_established
            if other.number is None and (is_earlier or other is track):
                self._last_track_number += 1
                other.number = self._last_track_number

    def _assign_detections(
        self, detections: Sequence[FrameDetection]
    ) -> dict[Track, FrameDetection]:
        """Assign detections to tracks one to one, greedily in ascending order of cost."""
        pairs = []
        for detection in detections:
            observation = self._frame_analyzer.get_observation(detection)
            for track in self._tracks:
                if track.replaced_by or not track.can_reach(detection.box, detection.time):
                    continue
                similarity = track.compute_similarity(observation)
                if similarity >= self._get_association_threshold(track, observation):
                    distance = compute_center_distance(track.last_detection.box, detection.box)
                    pairs.append((_DISTANCE_WEIGHT * distance - similarity, track, detection))
        pairs.sort(key=lambda pair: pair[0])
        return assign_greedily((track, detection) for _, track, detection in pairs)

    def _get_association_threshold(self, track: Track, observation: FaceObservation) -> float:
        may_have_turned = self._frame_analyzer.is_pose_sensitive and track.is_at(observation.box)
        return self._thresholds.allow_for_quality(
            self._thresholds.resumption if may_have_turned else self._thresholds.association,
            average_quality(track.observations),
            observation.quality.overall,
        )

    def _search_forward(
        self,
        track: Track,
        segment: Segment,
        detections: Sequence[FrameDetection],
        assigned: list[FrameDetection],
    ) -> None:
        """Extend an unassigned track by local search, adding the face it reaches to `assigned`."""
        tracklet = self._local_search.trace_forward(track, segment)
        if tracklet and (last := tracklet[-1]).frame is segment.detection_frame:
            if find_coinciding(assigned, last.box):
                return  # the local search reached another track's face
            tracklet[-1] = find_coinciding(detections, last.box) or last
            self._frame_analyzer.get_observation(tracklet[-1])
            assigned.append(tracklet[-1])
        track.add_detections(tracklet)

    def _update_track_states(self) -> None:
        """Split drifted tracks, merge re-identified tracks and close expired tracks."""
        visible, lost, now = self.visible_tracks, self.lost_tracks, self._detection_time
        self._tracks = []
        for track in visible:
            if self._update_drift(track, now):
                self._closed.append(track)
                track = track.split_at_drift()
            elif earlier := next((t for t in lost if self._is_continuation(t, track)), None):
                lost.remove(earlier)
                earlier.merge_track(track)
                track = earlier
            self._tracks.append(track)
        for track in lost:
            self._update_replacement(track, visible, now)
            is_overlapped = any(track.is_at(other.last_detection.box) for other in visible)
            track.has_overlapping_track = is_overlapped and not track.replaced_by
            (self._closed if now - track.end > _MAX_LOST_SECONDS else self._tracks).append(track)

    def _update_drift(self, track: Track, now: float) -> bool:
        """Return whether `track` has drifted for long enough to be another person."""
        # For a pose-sensitive embedder, drift must outlast a turn or an occlusion.
        min_seconds = MAX_GAP_SECONDS if self._frame_analyzer.is_pose_sensitive else 0
        if min_seconds and now - track.start <= FILE_INTERVAL_SECONDS:
            track.commit_observations()  # one pose is too narrow a reference
        if not track.has_drifted(self._thresholds):
            track.drift_start = None
            return False
        if track.drift_start is None:
            track.drift_start = now
        return now - track.drift_start >= min_seconds

    def _is_continuation(self, lost_track: Track, new_track: Track) -> bool:
        """Return whether `new_track` is the person of `lost_track` after an occlusion."""
        return (
            new_track.number is None
            and lost_track.replaced_by in (None, new_track)
            and lost_track.can_resume_as(new_track)
            and any(
                lost_track.compute_similarity(observation)
                >= self._get_association_threshold(lost_track, observation)
                for observation in (
                    new_track.observations  # only a similar pose can match
                    if self._frame_analyzer.is_pose_sensitive
                    else [self._frame_analyzer.get_observation(new_track.last_detection)]
                )
            )
        )

    def _update_replacement(self, track: Track, candidates: Iterable[Track], now: float) -> None:
        replacements = (other for other in candidates if self._is_replacement(other, track, now))
        track.replaced_by = track.replaced_by or next(replacements, None)

    def _is_replacement(self, new_track: Track, lost_track: Track, now: float) -> bool:
        """Return whether `new_track` is another person, at the same position or after a cut."""
        if not (
            new_track.start > lost_track.last_detection.time
            and new_track.is_established
            and (new_track.follows_cut or lost_track.is_at(new_track.first_box))
        ):
            return False
        if new_track.last_detection.time < now:
            return True  # it ended without a merge, and resuming across it would rename its face
        observation = self._frame_analyzer.get_observation(new_track.last_detection)
        return lost_track.compute_similarity(observation) < self._thresholds.replacement


def find_coinciding(detections: Iterable[FrameDetection], box: Box) -> FrameDetection | None:
    """Return the first of `detections` that is the face at `box`."""
    return next((each for each in detections if boxes_coincide(each.box, box)), None)
