"""Association of face detections over time, shared by files, live streams and pushed frames."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf

from facespan.assignment import assign_greedily
from facespan.records import Box
from facespan.templates import FaceObservation, FaceTemplate, compute_mean_utility
from facespan.tracking.frame_analyzer import FrameAnalyzer, FrameDetection, TimedFrame, Window
from facespan.tracking.local_search import LocalSearch
from facespan.tracking.track import Track
from facespan.tracking.trajectory import boxes_coincide, compute_center_distance

_MAX_ENDED_COMPETITORS = 32  # bounds memory while one face stays in view indefinitely


class TrackAssociator:
    """Maintain the tracks of one sequence of frames.

    `live` tracks are reported before they end and cannot be merged later, so a lost track is closed
    as soon as another may continue its face. Each template then lists its competitors.
    """

    def __init__(self, frame_analyzer: FrameAnalyzer, *, live: bool) -> None:
        self._frame_analyzer, self._config = frame_analyzer, frame_analyzer.config
        self._is_live, self._local_search = live, LocalSearch(frame_analyzer)
        self._ended_templates: deque[FaceTemplate] = deque(maxlen=_MAX_ENDED_COMPETITORS)
        self._previous_detections: Sequence[FrameDetection] = ()
        self._tracks: list[Track] = []
        """The visible and lost tracks that are open to association."""
        self._closed: list[Track] = []
        self._start_time, self._detection_time = inf, -inf
        self._last_track_number = 0

    @property
    def visible_tracks(self) -> list[Track]:
        """The tracks that have a face in the latest frame."""
        return [each for each in self._tracks if each.last_detection.time == self._detection_time]

    @property
    def has_lost_track(self) -> bool:
        """Whether an open track has no face in the latest frame."""
        return len(self.visible_tracks) < len(self._tracks)

    def follow_tracks(self, frame: TimedFrame) -> bool:
        """Extend the visible tracks by local search, in place of `update_tracks`.

        Return False, with no track changed, if a face disappeared, changed or reached another face.
        """
        found: dict[Track, FrameDetection] = {}
        for track in self.visible_tracks:
            tracklet = self._local_search.trace_face(track.last_detection, [frame])
            if not tracklet or self._list_coinciding(found.values(), tracklet[0].box):
                return False
            found[track] = tracklet[0]
        for track, detection in found.items():
            track.add_detections([detection])
        self._detection_time = frame.time
        return True

    def update_tracks(self, window: Window, detections: Sequence[FrameDetection]) -> None:
        """Update the tracks with the result of a full detection."""
        self._frame_analyzer.embed_detections(detections, self._previous_detections)
        self._previous_detections = detections
        detection_frame = window.detection_frame
        visible = self.visible_tracks
        min_time = self._detection_time - self._config.max_missed_seconds
        recently_missed = [
            track
            for track in self._tracks
            if min_time <= track.last_detection.time < self._detection_time
            and not track.replaced_by
        ]
        assignments = self._associate_detections(detections)
        for track, detection in assignments.items():
            if track in visible:
                self._local_search.sample_trajectory(track, detection, window)
                track.add_detections([detection])

        assigned = list(assignments.values())
        for track in visible + recently_missed:
            if track not in assignments and (
                tracklet := self._local_search.trace_forward(track, window)
            ):
                if tracklet[-1].frame is detection_frame:
                    if self._list_coinciding(assigned, tracklet[-1].box):
                        continue  # the local search reached another track's face
                    duplicates = self._list_coinciding(detections, tracklet[-1].box)
                    tracklet[-1] = duplicates[0] if duplicates else tracklet[-1]
                    self._frame_analyzer.get_observation(tracklet[-1])
                    assigned.append(tracklet[-1])
                track.add_detections(tracklet)

        # Lost tracks resume last, because only the forward search completes a track in their gap.
        for track in self._tracks:
            if not (track in visible or track.replaced_by):
                track.replaced_by = self._find_replacement(
                    track, self._tracks, detection_frame.time
                )
        for track, detection in assignments.items():
            if track in visible:
                continue
            if track.replaced_by:
                assigned.remove(detection)
            else:
                tracklet = self._local_search.trace_backward(detection, window, self._tracks)
                track.record_gap(tracklet[0].time)
                track.add_detections(tracklet)

        for detection in detections:
            if detection not in assigned:
                tracklet = self._local_search.trace_backward(detection, window, self._tracks)
                track = Track(tracklet, self._config)
                track.predecessor = self._find_predecessor(track) if self._is_live else None
                self._tracks.append(track)
        self._start_time = min(self._start_time, detection_frame.time)
        self._detection_time = detection_frame.time
        self._update_track_states(detection_frame.time)
        if self._is_live:
            self._resolve_tentative_tracks()
            self._close_superseded_tracks()

    def number_visible_tracks(self) -> None:
        """Number the visible tracks that are not tentative, to report them in this frame."""
        for track in self.visible_tracks:
            if not track.predecessor:
                self._assign_numbers(track)
        self._close_superseded_tracks()

    def pop_closed_templates(self) -> Iterator[FaceTemplate]:
        """Yield the final template of each confirmed track that has ended since the last call."""
        while self._closed:
            if (track := self._closed[0]).is_confirmed(inf):
                yield self._build_numbered_template(track, final=True)
            self._closed.remove(track)

    def flush_open_tracks(self) -> Iterator[FaceTemplate]:
        """Close all tracks, and yield the final templates of the confirmed ones."""
        for track in self._tracks:
            if track.predecessor:
                track.predecessor.end = min(track.predecessor.end, track.start)
        video_duration = max((track.end for track in self._tracks), default=0) - self._start_time
        for track in sorted(self._tracks, key=lambda track: track.start):
            if track.is_confirmed(
                video_duration if track.last_detection.time == self._detection_time else inf
            ):
                yield self._build_numbered_template(track, final=True)
            self._tracks.remove(track)
        self._ended_templates.clear()
        self._previous_detections = ()

    def emit_provisional_templates(self) -> Iterator[FaceTemplate]:
        """Yield one provisional template for each track that has become old enough."""
        for track in self._tracks:
            if (
                not (track.has_provisional_result or track.predecessor)
                and track.last_detection.time - track.start
                >= self._config.provisional_delay_seconds
            ):
                track.has_provisional_result = True
                yield self._build_numbered_template(track, final=False)

    def _build_numbered_template(self, track: Track, *, final: bool) -> FaceTemplate:
        self._assign_numbers(track)
        template = track.build_template(final=final)
        if not self._is_live:
            return template
        others = [
            other.build_template(final=False)
            for other in (*self._closed, *self._tracks)
            if other is not track and other.is_confirmed(inf)
        ]
        competitors = tuple(filter(template.overlaps_in_time, (*self._ended_templates, *others)))
        if final:
            self._ended_templates.append(replace(template, snapshot=None))
        return replace(template, competitors=competitors)

    def _assign_numbers(self, track: Track) -> None:
        """Number tracks at output, so that discarded and merged tracks leave no gaps."""
        for other in sorted(
            [*self._closed, *self._tracks], key=lambda other: (other.start, other.first_box)
        ):
            earlier = other.start <= track.start and other.is_confirmed(inf)
            if other.number is None and ((earlier and not other.predecessor) or other is track):
                self._last_track_number += 1
                other.number = self._last_track_number

    def _associate_detections(
        self, detections: Sequence[FrameDetection]
    ) -> dict[Track, FrameDetection]:
        """Assign detections to tracks one to one, greedily in ascending order of cost."""
        pairs = []
        for detection in detections:
            for track in self._tracks:
                if not track.replaced_by and self._passes_motion_gate(
                    track, detection.box, detection.time
                ):
                    observation = self._frame_analyzer.get_observation(detection)
                    similarity = track.compute_similarity(observation)
                    if similarity >= self._get_association_threshold(track, observation):
                        distance = compute_center_distance(track.last_detection.box, detection.box)
                        cost = self._config.distance_weight * distance - similarity
                        pairs.append((cost, track, detection))
        pairs.sort(key=lambda pair: pair[0])
        return assign_greedily((track, detection) for _, track, detection in pairs)

    def _update_track_states(self, now: float) -> None:
        """Split drifted tracks, merge re-identified tracks and close expired tracks."""
        current = [track for track in self._tracks if track.last_detection.time == now]
        lost = [track for track in self._tracks if track.last_detection.time != now]
        self._tracks = []
        for track in current:
            if self._update_drift(track, now):
                self._closed.append(track)
                track = track.split_at_drift()
            elif earlier := next(
                (lost_track for lost_track in lost if self._is_continuation(lost_track, track)),
                None,
            ):
                lost.remove(earlier)
                earlier.merge_track(track)
                track = earlier
            self._tracks.append(track)
        for track in lost:
            track.replaced_by = track.replaced_by or self._find_replacement(track, current, now)
            is_overlapped = any(
                self._boxes_coincide(other.last_detection.box, track.last_detection.box)
                for other in current
            )
            track.has_overlapping_track = is_overlapped and not track.replaced_by
            (
                self._closed if now - track.end > self._config.max_lost_seconds else self._tracks
            ).append(track)

    def _update_drift(self, track: Track, now: float) -> bool:
        """Return whether `track` has drifted for long enough to be another person."""
        # For a pose-sensitive embedder, drift must outlast a turn or an occlusion.
        min_seconds = self._config.max_gap_seconds if self._frame_analyzer.is_pose_sensitive else 0
        if min_seconds and now - track.start <= self._config.static_interval_seconds:
            track.commit_observations()  # one pose is too narrow a reference
        if not track.has_drifted(self._frame_analyzer.thresholds):
            track.drift_start = None
            return False
        if track.drift_start is None:
            track.drift_start = now
        return now - track.drift_start >= min_seconds

    def _find_predecessor(self, track: Track) -> Track | None:
        """Return the lost track that a new one fails to match only narrowly, or through blur."""
        face, observation = track.last_detection, track.observations[0]
        is_decisive = observation.quality.utility >= self._config.min_decisive_utility
        candidates = {
            other.predecessor or other: similarity
            for other in self._tracks
            if (other.predecessor or other).number
            and other.last_detection.time < track.start <= other.end + self._config.max_gap_seconds
            and self._passes_motion_gate(other, track.first_box, track.start)
            and (
                (similarity := other.compute_similarity(observation))
                >= self._frame_analyzer.thresholds.replacement
                or (not is_decisive and self._boxes_coincide(other.last_detection.box, face.box))
            )
        }
        return max(candidates, key=candidates.__getitem__, default=None)

    def _resolve_tentative_tracks(self) -> None:
        """Release each tentative track that can no longer be merged into its predecessor."""
        visible = self.visible_tracks
        available = [track for track in self._tracks if track not in visible]
        tentative = [track for track in self._tracks if track.predecessor]
        # Visible tracks come last, because each takes its predecessor from `available`.
        for track in sorted(tentative, key=lambda track: track in visible):
            if track.predecessor in visible and track not in visible:
                self._tracks.remove(track)  # the predecessor has resumed, and spans this track
            elif (
                track.predecessor not in available
                or track.last_detection.time - track.start >= self._config.max_gap_seconds
            ):
                track.predecessor = None
            elif track in visible:
                available.remove(track.predecessor)

    def _close_superseded_tracks(self) -> None:
        """Close each lost track whose face may be that of a later one, so that it cannot resume."""
        visible = self.visible_tracks
        for track in visible:
            track.companions.update(visible)
        for track in [track for track in self._tracks if track not in visible]:
            successors = [other for other in self._tracks if self._may_continue(other, track)]
            if successors:
                self._tracks.remove(track)
                start = min(successor.start for successor in successors)
                if start > track.start:
                    track.end = min(track.end, start)
                # An unreported track within the span of its successor would only duplicate it.
                if start > track.start or track.number is not None:
                    self._closed.append(track)

    def _may_continue(self, track: Track, lost_track: Track) -> bool:
        """Return whether `track` has the position or the appearance of `lost_track`."""
        last = lost_track.last_detection
        return (
            track.last_detection.time > last.time
            and track.is_confirmed(inf)
            and not track.predecessor
            and lost_track not in track.companions
            and (
                self._boxes_coincide(track.first_box, last.box)
                or self._boxes_coincide(track.last_detection.box, last.box)
                or lost_track.compute_similarity(track.observations[-1])
                >= self._frame_analyzer.thresholds.replacement
            )
        )

    def _is_continuation(self, lost_track: Track, new_track: Track) -> bool:
        """Return whether `new_track` is the person of `lost_track` after an occlusion."""
        return (
            new_track.number is None
            and lost_track.replaced_by in (None, new_track)
            and lost_track.last_detection.time
            < new_track.start
            <= lost_track.end + self._config.max_gap_seconds
            and self._passes_motion_gate(lost_track, new_track.first_box, new_track.start)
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

    def _get_association_threshold(self, track: Track, observation: FaceObservation) -> float:
        thresholds = self._frame_analyzer.thresholds
        may_have_turned = self._frame_analyzer.is_pose_sensitive and self._boxes_coincide(
            track.last_detection.box, observation.box
        )
        return thresholds.allow_for_quality(
            thresholds.resumption if may_have_turned else thresholds.association,
            compute_mean_utility(track.observations),
            observation.quality.utility,
        )

    def _find_replacement(
        self, lost_track: Track, candidates: Iterable[Track], now: float
    ) -> Track | None:
        """Return the first of `candidates` that replaced `lost_track`, if any."""
        return next(
            (other for other in candidates if self._is_replacement(other, lost_track, now)), None
        )

    def _is_replacement(self, new_track: Track, lost_track: Track, now: float) -> bool:
        """Return whether `new_track` counts as another person who replaced `lost_track`."""
        if not (
            new_track.start > lost_track.last_detection.time
            and new_track.is_confirmed(inf)
            and not new_track.predecessor
            and (
                new_track.follows_cut
                or self._boxes_coincide(new_track.first_box, lost_track.last_detection.box)
            )
        ):
            return False
        if new_track.last_detection.time < now:
            # It ended without a merge. Resuming across it would give its face a second name.
            return True
        observation = self._frame_analyzer.get_observation(new_track.last_detection)
        similarity = lost_track.compute_similarity(observation)
        return similarity < self._frame_analyzer.thresholds.replacement

    def _passes_motion_gate(self, track: Track, box: Box, time: float) -> bool:
        max_distance = 1 + self._config.max_speed * (time - track.last_detection.time)
        return compute_center_distance(track.last_detection.box, box) <= max_distance

    def _list_coinciding(
        self, detections: Iterable[FrameDetection], box: Box
    ) -> list[FrameDetection]:
        return [each for each in detections if self._boxes_coincide(each.box, box)]

    def _boxes_coincide(self, box_a: Box, box_b: Box) -> bool:
        return boxes_coincide(box_a, box_b, self._config.coincidence_iou)
