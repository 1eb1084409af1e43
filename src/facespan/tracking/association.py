"""Association of face detections with tracks, by motion first and by embedding where it fails."""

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
from facespan.tracking.continuity import is_head_present
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, Segment, TimedFrame
from facespan.tracking.geometry import boxes_coincide, compute_center_distance
from facespan.tracking.local_search import LocalSearch
from facespan.tracking.track import Track, TrackState
from facespan.tracking.view_comparison import contradicts_views

_DISTANCE_WEIGHT = 0.1  # separates faces of equal appearance, as in a mirror
_MAX_LOST_SECONDS = MAX_GAP_SECONDS + 0.5  # lets a detection frame follow the longest gap
_MAX_COASTING_SECONDS = 10.0


class TrackAssociator:
    """Maintain the tracks of one sequence of frames. `TrackState` lists the transitions."""

    def __init__(self, frame_analyzer: FrameAnalyzer, config: TrackerConfig) -> None:
        self._frame_analyzer, self._config = frame_analyzer, config
        self._thresholds = frame_analyzer.thresholds
        self._local_search = LocalSearch(frame_analyzer)
        self._tracks: list[Track] = []  # in order of creation, until their templates are yielded
        self._start_time, self._frame_time = inf, -inf
        self._last_track_number = 0

    @property
    def visible_tracks(self) -> list[Track]:
        """The tracks that have a face in the latest frame."""
        return self._list_tracks(TrackState.TRACKED)

    @property
    def hidden_tracks(self) -> list[Track]:
        """The open tracks that have no face in the latest frame."""
        return self._list_tracks(TrackState.COASTING, TrackState.LOST)

    def update_tracks(self, segment: Segment, detections: Sequence[FrameDetection]) -> None:
        """Update the tracks with all faces of the detection frame of `segment`."""
        frame = segment.detection_frame
        for each in (*segment.earlier_frames, frame):
            self._local_search.history.add_frame(each)
        for track in self._list_tracks(TrackState.LOST):
            if frame.follows_cut and frame.time - track.present_time > MAX_GAP_SECONDS:
                track.state = TrackState.CLOSED  # resuming it would span another shot
        obstacles, previously_visible = self._predict_obstacles(frame.time), self.visible_tracks
        assignments = self._assign_by_motion(detections, obstacles)
        assignments |= self._assign_by_embedding(detections, assignments)
        self._extend_tracks(segment, detections, assignments, obstacles)
        self._start_tracks(segment, detections, assignments)
        self._start_time, self._frame_time = min(self._start_time, frame.time), frame.time
        self._resolve_tentative_tracks()
        for track in self.visible_tracks:
            if track.is_observation_due(self._thresholds):
                self._observe_face(track, track.last_detection)
            self._split_if_drifted(track)
        self._verify_ends(track for track in self.hidden_tracks if track in previously_visible)
        self._close_hidden_tracks()

    def pop_closed_templates(self) -> Iterator[FaceTemplate]:
        """Yield the final template of each confirmed track that has ended since the last call."""
        for track in self._list_tracks(TrackState.CLOSED):
            if track.is_confirmed() and not self._is_fragment(track):
                yield self._build_template(track, final=True)
            self._tracks.remove(track)

    def flush_open_tracks(self) -> Iterator[FaceTemplate]:
        """Close all tracks, and yield the final templates of the confirmed ones."""
        self._verify_ends(self.visible_tracks)
        video_duration = max((track.end for track in self._tracks), default=0) - self._start_time
        for track in sorted(self._tracks, key=lambda track: track.start):
            if track.is_confirmed(video_duration if track.state is TrackState.TRACKED else inf):
                yield self._build_template(track, final=True)
            self._tracks.remove(track)
        self._local_search = LocalSearch(self._frame_analyzer)

    def _list_tracks(self, *states: TrackState) -> list[Track]:
        return [track for track in self._tracks if track.state in states]

    def _is_fragment(self, track: Track) -> bool:
        """Return whether `track` is only the end of another one, which could not absorb it."""
        return False

    def _build_template(self, track: Track, *, final: bool) -> FaceTemplate:
        self._assign_numbers(track)
        return track.build_template(final=final)

    def _assign_numbers(self, track: Track) -> None:
        """Number tracks at output, so that discarded and merged tracks leave no gaps."""
        for other in sorted(self._tracks, key=lambda other: (other.start, other.first_box)):
            is_earlier = other.start <= track.start and other.is_established
            if other.number is None and (is_earlier or other is track):
                self._last_track_number += 1
                other.number = self._last_track_number

    def _predict_obstacles(self, time: float) -> dict[Track, list[Box]]:
        """Return, for each open track, the regions that the other faces may cross until `time`."""
        tracks = [*self.visible_tracks, *self.hidden_tracks]
        regions = {track: track.predict_region(time) for track in tracks}
        return {
            track: [regions[each] for each in tracks if each not in (track, track.predecessor)]
            for track in tracks
        }

    def _assign_by_motion(
        self, detections: Sequence[FrameDetection], obstacles: dict[Track, list[Box]]
    ) -> dict[Track, FrameDetection]:
        """Assign each detection that only one track can reach, along a smooth trajectory."""
        pairs, search = [], self._local_search
        for track in self._list_tracks(TrackState.TRACKED, TrackState.COASTING):
            nearby = [each for each in detections if track.expects_box(each.box, each.time)]
            if len(nearby) != 1:
                continue
            previous, [detection] = track.last_detection, nearby
            if track.state is TrackState.TRACKED:
                is_smooth = search.is_smooth(previous, detection, obstacles[track])
                is_match = is_smooth and search.is_same_face(previous, detection, is_smooth=True)
            else:
                is_match = (
                    not any(map(detection.box.overlap, obstacles[track]))
                    and not self._has_cut(track, detection.frame)
                    and not self._contradicts_track(track, detection)
                )
            if is_match:
                pairs.append((track, detection))
        return assign_greedily(pairs)

    def _contradicts_track(self, track: Track, detection: FrameDetection) -> bool:
        # For a pose-sensitive embedder one view proves nothing, so the drift check decides.
        return not self._frame_analyzer.is_pose_sensitive and contradicts_views(
            track.observations,
            self._frame_analyzer.get_observation(detection),
            self._thresholds.replacement,
            self._thresholds,
        )

    def _assign_by_embedding(
        self, detections: Sequence[FrameDetection], assignments: dict[Track, FrameDetection]
    ) -> dict[Track, FrameDetection]:
        """Assign the remaining detections one to one, greedily in ascending order of cost."""
        tracks = [t for t in (*self.visible_tracks, *self.hidden_tracks) if t not in assignments]
        remaining = [each for each in detections if each not in assignments.values()]
        self._frame_analyzer.embed_detections(remaining)
        pairs = []
        for detection in remaining:
            observation = self._frame_analyzer.get_observation(detection)
            for track in tracks:
                is_reachable = track.can_reach(detection.box, detection.time)
                if is_reachable and self._is_match(track, observation):
                    distance = compute_center_distance(track.last_detection.box, detection.box)
                    cost = _DISTANCE_WEIGHT * distance - track.compute_similarity(observation)
                    pairs.append((cost, track, detection))
        pairs.sort(key=lambda pair: pair[0])
        return assign_greedily((track, detection) for _, track, detection in pairs)

    def _is_match(self, track: Track, observation: FaceObservation) -> bool:
        may_have_turned = self._frame_analyzer.is_pose_sensitive and track.is_at(observation.box)
        return track.compute_similarity(observation) >= self._thresholds.allow_for_quality(
            self._thresholds.resumption if may_have_turned else self._thresholds.association,
            average_quality(track.observations),
            observation.quality.overall,
        )

    def _extend_tracks(
        self,
        segment: Segment,
        detections: Sequence[FrameDetection],
        assignments: dict[Track, FrameDetection],
        obstacles: dict[Track, list[Box]],
    ) -> None:
        """Continue each track through `segment`, adding the faces it reaches to `assignments`."""
        frame, search = segment.detection_frame, self._local_search
        for track in obstacles:
            if assigned := assignments.get(track):
                is_coasting = track.state is TrackState.COASTING
                if is_coasting and not track.expects_box(assigned.box, frame.time):
                    track.state = TrackState.LOST  # the path to another position is unknown
                if track.state is not TrackState.LOST:
                    search.extend_track(track, assigned, segment)
                    track.state = TrackState.TRACKED
                continue
            previous = track.last_detection
            if previous.time >= self._frame_time - MAX_MISSED_SECONDS:
                frames = [*segment.earlier_frames, frame]
                tracklet = search.trace_face(previous, frames, obstacles[track])
                if tracklet and (last := tracklet[-1]).frame is frame:
                    if track.predecessor in assignments and boxes_coincide(
                        assignments[track.predecessor].box, last.box
                    ):
                        del assignments[track.predecessor]  # the merge will give it this face
                    if find_coinciding(assignments.values(), last.box):
                        tracklet = []  # the search reached another track's face
                    else:
                        tracklet[-1] = find_coinciding(detections, last.box) or last
                        assignments[track] = tracklet[-1]
                for detection in tracklet:
                    search.extend_track(track, detection, segment)
            if track in assignments:
                track.state = TrackState.TRACKED
            elif track.state is not TrackState.LOST:
                is_coasting = self._can_coast(track, frame, detections)
                track.state = TrackState.COASTING if is_coasting else TrackState.LOST

    def _can_coast(
        self, track: Track, frame: TimedFrame, detections: Sequence[FrameDetection]
    ) -> bool:
        """Return whether the head of `track` is still in view, though its face is not detected."""
        return (
            track.is_confirmed()
            and frame.time - track.end <= _MAX_COASTING_SECONDS
            and not any(track.last_detection.box.overlap(each.box) for each in detections)
            and not self._has_cut(track, frame)
            and is_head_present(track.last_detection, frame)
        )

    def _has_cut(self, track: Track, frame: TimedFrame) -> bool:
        """Return whether the position of `track` has jumped since the previous update."""
        last = track.last_detection
        start = max(last.time, self._frame_time)
        return bool(self._local_search.history.find_cuts(last.box, frame, start, frame.time))

    def _start_tracks(
        self,
        segment: Segment,
        detections: Sequence[FrameDetection],
        assignments: dict[Track, FrameDetection],
    ) -> None:
        """Start a track at each face that continues none. A lost track's face starts tentative."""
        matches = {detection: track for track, detection in assignments.items()}
        for detection in detections:
            match = matches.get(detection)
            if match is None or match.state is TrackState.LOST:
                track = Track(self._trace_backward(detection, segment), self._config)
                track.predecessor = match or self._find_predecessor(track)
                self._tracks.append(track)

    def _trace_backward(self, detection: FrameDetection, segment: Segment) -> list[FrameDetection]:
        """Trace a face back to its first frame, or to another track. Return it in time order."""
        ends = (track.end for track in self.hidden_tracks if track.is_at(detection.box))
        start = max(ends, default=-inf)
        frames = [frame for frame in reversed(segment.earlier_frames) if frame.time >= start]
        obstacles = [track.last_detection.box for track in self._tracks]
        tracklet = [detection]
        for earlier in self._local_search.trace_face(detection, frames, obstacles):
            if any(earlier.time < t.end and t.is_at(earlier.box) for t in self.hidden_tracks):
                break
            tracklet.insert(0, earlier)
        return tracklet

    def _find_predecessor(self, track: Track) -> Track | None:
        """Return the most similar hidden track that a new one may yet turn out to continue."""
        observation = track.observations[0]
        candidates = {
            other.predecessor or other: similarity
            for other in self.hidden_tracks
            if other.can_resume_as(track)
            and self._may_continue(
                other, track, similarity := other.compute_similarity(observation)
            )
        }
        return max(candidates, key=candidates.__getitem__, default=None)

    def _may_continue(self, hidden_track: Track, track: Track, similarity: float) -> bool:
        return similarity >= self._thresholds.replacement or hidden_track.is_at(track.first_box)

    def _resolve_tentative_tracks(self) -> None:
        """Merge each tentative track that matches its predecessor, or release it as a new one."""
        for track in [*self._tracks]:
            if not (predecessor := track.predecessor):
                continue
            if predecessor not in self.hidden_tracks:
                track.predecessor = None
            elif track.state is not TrackState.TRACKED:
                self._resolve_ended_track(track, predecessor)
            elif self._is_match(predecessor, self._observe_face(track, track.last_detection)):
                predecessor.merge_track(track)
                self._tracks.remove(track)
            elif track.last_detection.time - track.start >= MAX_GAP_SECONDS:
                track.predecessor = None

    def _resolve_ended_track(self, track: Track, predecessor: Track) -> None:
        """Release a tentative track that ended unmatched. Resuming across it would rename it."""
        track.predecessor = None
        if track.end - track.start < FILE_INTERVAL_SECONDS and track.has_only_poor_views:
            self._tracks.remove(track)  # a few poor images, as of a blurred exit, prove nothing
        elif self._supersedes_track(track, predecessor):
            predecessor.state = TrackState.CLOSED

    def _observe_face(self, track: Track, detection: FrameDetection) -> FaceObservation:
        """Embed one of the faces of `track`, unless that is done."""
        observation = self._frame_analyzer.get_observation(detection)
        track.add_observation(detection)
        return observation

    def _verify_ends(self, tracks: Iterable[Track]) -> None:
        """Check the faces that each of `tracks` has gained by motion since its last embedding."""
        for track in tracks:
            if detection := track.find_unverified_detection():
                self._observe_face(track, detection)
                self._split_if_drifted(track)

    def _split_if_drifted(self, track: Track) -> None:
        now = self._frame_time
        # For a pose-sensitive embedder, drift must outlast a turn or an occlusion.
        min_seconds = MAX_GAP_SECONDS if self._frame_analyzer.is_pose_sensitive else 0
        if min_seconds and now - track.start <= FILE_INTERVAL_SECONDS:
            track.commit_observations()  # one pose is too narrow a reference
        if not track.has_drifted(self._thresholds):
            track.drift_start = None
            return
        if track.drift_start is None:
            track.drift_start = now
        if now - track.drift_start >= min_seconds:
            for detection in (*track.list_skipped_detections(), track.last_detection):
                self._observe_face(track, detection)  # these locate the change
            self._tracks.append(track.split_at_drift())

    def _close_hidden_tracks(self) -> None:
        """Close each hidden track that has timed out, or that another track supersedes."""
        visible = self.visible_tracks
        for track in self.hidden_tracks:
            if track.state is TrackState.COASTING:
                track.present_time = self._frame_time
            track.is_occluded = any(track.is_at(other.last_detection.box) for other in visible)
            if self._frame_time - track.present_time > _MAX_LOST_SECONDS or any(
                self._supersedes_track(other, track) for other in self._tracks
            ):
                track.state = TrackState.CLOSED

    def _supersedes_track(self, track: Track, hidden_track: Track) -> bool:
        """Return whether `track` is another person, at the same position or after a cut."""
        return (
            track.start > hidden_track.last_detection.time
            and track.is_established
            and (track.follows_cut or hidden_track.is_at(track.first_box))
        )


def find_coinciding(detections: Iterable[FrameDetection], box: Box) -> FrameDetection | None:
    return next((each for each in detections if boxes_coincide(each.box, box)), None)
