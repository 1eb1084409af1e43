"""The state of one face track."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from math import inf
from operator import itemgetter
from weakref import WeakSet

import numpy as np
from cv2.typing import MatLike

from facespan.array_types import RGBImage
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import Box
from facespan.templates import FaceObservation, FaceTemplate
from facespan.tracking.config import FILE_INTERVAL_SECONDS, MAX_GAP_SECONDS, TrackerConfig
from facespan.tracking.frame_analyzer import (
    SAME_VIEW_CORRELATION,
    FrameDetection,
    correlate_patches,
)
from facespan.tracking.geometry import (
    boxes_coincide,
    compute_center_distance,
    compute_center_offset,
    enclose_boxes,
)
from facespan.tracking.observation_selection import select_observations
from facespan.tracking.trajectory import HIDDEN_BOX
from facespan.tracking.view_comparison import (
    MIN_DECISIVE_QUALITY,
    compute_max_similarity,
    contradicts_views,
)

_MIN_SECONDS, _MIN_SINGLE_FRAME_SECONDS = 0.15, 0.5  # the latter as in a slide show
_MAX_SPEED = 5.0  # face sizes per second
_RECENT_SECONDS = 2.5  # the age up to which a split can move an observation to a new track
_MAX_INTERPOLATED_GAP_SECONDS = 0.2
_MAX_MOTION_DISTANCE, _MAX_SIZE_RATIO = 1.0, 1.6  # from the predicted box; the former in face sizes
_MIN_OBSERVATION_COUNT = 3  # embedded without delay, so that a short track has several views
_CHECK_SECONDS = 1.8  # between embeddings of a followed face
_MIN_BETTER_VIEW_RATIO = 1.25
_SKIPPED_INTERVAL_SECONDS = 0.4  # between the unembedded faces that a track retains


class TrackState(Enum):
    """The state of a track after a frame. A track with a `predecessor` is also tentative."""

    TRACKED = auto()
    """The face is detected. It can continue by motion or by embedding."""
    COASTING = auto()
    """The face is not detected, but the head is still there. It can continue in the same ways."""
    LOST = auto()
    """The head is gone or has jumped. Only a matching embedding resumes the track."""
    CLOSED = auto()
    """The track has timed out, has drifted or was superseded."""


class Track:
    """The state of one tracked face. Memory is bounded unless a trajectory is recorded."""

    def __init__(self, tracklet: Sequence[FrameDetection], config: TrackerConfig) -> None:
        self._config = config
        self.start, self.first_box = tracklet[0].time, tracklet[0].box
        self.state = TrackState.TRACKED
        self.last_detection = tracklet[0]
        self.end = self.start
        self.present_time = self.start
        """The latest time at which the head was in view."""
        self._velocity = np.zeros(2)  # of the center, in pixels per second
        self.follows_cut = tracklet[0].frame.follows_cut
        self.number: int | None = None
        self.has_provisional_result = False
        self.is_occluded = False
        """Whether another face covers the position of this hidden one."""
        self.predecessor: Track | None = None
        """The hidden track that this one may continue, which makes this one tentative."""
        self.companions: WeakSet[Track] = WeakSet()
        """The live tracks that were visible in one frame with this one, and so are other faces."""
        self.drift_start: float | None = None
        """The time since which `has_drifted` has been true."""
        received_at = tracklet[0].frame.received_at
        self._clock_origin = None if received_at is None else received_at - self.start
        self._snapshots: dict[FaceObservation, RGBImage] = {}
        self.trajectory: list[tuple[float, Box]] | None = [] if config.record_trajectories else None
        self._committed: list[FaceObservation] = []
        self._recent: list[FaceObservation] = []
        self._skipped: list[FrameDetection] = []
        self._last_embedded: tuple[float, MatLike, FaceObservation] | None = None  # with a patch
        self._best_view_score = 0.0
        self._salience_totals = np.zeros(2)  # sum and count
        self.add_detections(tracklet)
        self.commit_observations()

    def commit_observations(self) -> None:
        """Make all observations so far the reference against which drift is measured."""
        self._committed, self._recent = select_observations(self.observations), []

    @property
    def observations(self) -> list[FaceObservation]:
        return [*self._committed, *self._recent]

    def is_confirmed(self, video_duration: float = inf) -> bool:
        """Return whether the track is numbered, or too long to be a false detection.

        `video_duration` caps the required duration, so that a very short video can have a track.
        """
        has_one_frame = self.last_detection.time <= self.start
        min_seconds = _MIN_SINGLE_FRAME_SECONDS if has_one_frame else _MIN_SECONDS
        return bool(self.number) or self.end - self.start >= min(min_seconds, video_duration)

    @property
    def has_only_poor_views(self) -> bool:
        """Whether no observation is good enough to show another person."""
        return all(each.quality.overall < MIN_DECISIVE_QUALITY for each in self.observations)

    @property
    def is_established(self) -> bool:
        return self.is_confirmed() and not self.predecessor

    def is_at(self, box: Box) -> bool:
        """Return whether `box` is the last position of the face."""
        return boxes_coincide(self.last_detection.box, box)

    def can_reach(self, box: Box, time: float) -> bool:
        """Apply the motion gate to a face at `box` at a later `time`."""
        max_distance = 1 + _MAX_SPEED * (time - self.last_detection.time)
        return compute_center_distance(self.last_detection.box, box) <= max_distance

    def predict_region(self, time: float) -> Box:
        """Return the region that the face crosses until `time`, if it stops or keeps its speed."""
        return enclose_boxes([self.last_detection.box, self._predict_box(time)])

    def expects_box(self, box: Box, time: float) -> bool:
        """Return whether `box` has about the size and the position that the motion predicts."""
        last_box = self.last_detection.box
        smaller, larger = sorted(max(each[2:]) for each in (last_box, box))
        return larger <= _MAX_SIZE_RATIO * smaller and any(
            compute_center_distance(each, box) <= _MAX_MOTION_DISTANCE
            for each in (last_box, self._predict_box(time))
        )

    def _predict_box(self, time: float) -> Box:
        box = self.last_detection.box
        x, y = self._velocity * min(time - self.last_detection.time, FILE_INTERVAL_SECONDS)
        return box._replace(x=box.x + round(x), y=box.y + round(y))

    def can_resume_as(self, later_track: Track) -> bool:
        """Return whether time and position allow `later_track` to follow an occlusion."""
        is_in_time = self.last_detection.time < later_track.start <= self.end + MAX_GAP_SECONDS
        return is_in_time and self.can_reach(later_track.first_box, later_track.start)

    def compute_similarity(self, observation: FaceObservation) -> float:
        return compute_max_similarity(self.observations, observation)

    def is_observation_due(self, thresholds: IdentityThresholds) -> bool:
        """Return whether the latest face is worth embedding, as a new view or a drift check."""
        assert self._last_embedded
        time, patch, observation = self._last_embedded
        seconds = self.last_detection.time - time
        if correlate_patches(patch, self.last_detection.patch) >= SAME_VIEW_CORRELATION:
            return seconds >= 2 * _CHECK_SECONDS
        is_decisive = observation.quality.overall >= MIN_DECISIVE_QUALITY
        if is_decisive and len(self.observations) < _MIN_OBSERVATION_COUNT:
            return seconds >= _SKIPPED_INTERVAL_SECONDS
        is_better = self.last_detection.view_score >= _MIN_BETTER_VIEW_RATIO * self._best_view_score
        may_drift = is_decisive and (
            compute_max_similarity(self._committed, observation) < thresholds.association
        )
        return seconds >= _CHECK_SECONDS / (2 if is_better or may_drift else 1)

    def find_unverified_detection(self) -> FrameDetection | None:
        """Return the best changed view since the latest embedding, for a last check."""
        assert self._last_embedded
        time, patch, _ = self._last_embedded
        candidates = [
            each
            for each in self._skipped
            if each.time > time and correlate_patches(patch, each.patch) < SAME_VIEW_CORRELATION
        ]
        best_score = max((each.view_score for each in candidates), default=0)
        good = [c for c in candidates if _MIN_BETTER_VIEW_RATIO * c.view_score >= best_score]
        return good[-1] if good else None

    def list_skipped_detections(self) -> list[FrameDetection]:
        """Return some of the recent faces that were not embedded."""
        return [each for each in self._skipped if not each.observation]

    def add_observation(self, detection: FrameDetection) -> None:
        """Record the observation of one of the track's detections, unless it is recorded."""
        observation = detection.observation
        if observation is None or observation in self.observations:
            return
        insort(self._recent, observation, key=_get_timestamp)
        if observation is self._recent[-1]:
            self._last_embedded = detection.time, detection.patch, observation
        self._best_view_score = max(self._best_view_score, detection.view_score)
        if self._config.record_snapshots:
            self._snapshots[observation] = detection.frame.pixels

    def add_detections(self, tracklet: Iterable[FrameDetection]) -> None:
        """Append detections, and commit the observations that are no longer recent."""
        for detection in tracklet:
            previous, self.last_detection = self.last_detection, detection
            if seconds := detection.time - previous.time:
                offset = np.array(compute_center_offset(previous.box, detection.box))
                weight = min(seconds / FILE_INTERVAL_SECONDS, 1)  # a short step is mostly jitter
                self._velocity += weight * (offset / seconds - self._velocity)
            frame = detection.frame
            self.end = self.present_time = frame.end_time - frame.skipped_seconds
            self._salience_totals += detection.salience, 1
            if self.trajectory is not None:
                self.trajectory.append((detection.time, detection.box))
            self.add_observation(previous)  # a comparison with `detection` may have embedded it
            self.add_observation(detection)
            if not self._skipped or (
                detection.time - self._skipped[-1].time >= _SKIPPED_INTERVAL_SECONDS
            ):
                self._skipped.append(detection)
        min_time = self.last_detection.time - _RECENT_SECONDS
        self._skipped = [each for each in self._skipped if each.time >= min_time]
        while self._recent and _get_timestamp(self._recent[0]) < min_time:
            self._committed = select_observations([*self._committed, self._recent.pop(0)])
            # Only the best committed observation can still become the best of the track.
            retained = self._snapshots.keys() & (self._committed[0], *self._recent)
            self._snapshots = {key: self._snapshots[key] for key in retained}

    def merge_track(self, later_track: Track) -> None:
        """Append another track of the same person, with no box in a gap that shows no head."""
        if self.trajectory is not None:
            gap = later_track.start - self.end
            if gap > _MAX_INTERPOLATED_GAP_SECONDS and not self.is_occluded:
                self.trajectory.append((self.end, HIDDEN_BOX))
            self.trajectory += later_track.trajectory or ()
        self.state, self.is_occluded = later_track.state, False
        self.last_detection, self.end = later_track.last_detection, later_track.end
        self.present_time, self._velocity = later_track.present_time, later_track._velocity
        self._skipped, self._last_embedded = later_track._skipped, later_track._last_embedded
        self._committed = select_observations([*self.observations, *later_track._committed])
        self._recent = later_track._recent
        self._snapshots |= later_track._snapshots
        self._salience_totals += later_track._salience_totals

    def has_drifted(self, thresholds: IdentityThresholds) -> bool:
        """Test whether the identity has changed gradually, as in a dissolve."""
        assert self._last_embedded
        *_, newest = self._last_embedded
        return newest in self._recent and contradicts_views(
            self._committed, newest, thresholds.drift, thresholds
        )

    def split_at_drift(self) -> Track:
        """End the track where its observations come to resemble the newest; return the rest."""
        *candidates, newest = self._recent
        margins = [
            compute_max_similarity([newest], observation)
            - compute_max_similarity(self._committed, observation)
            for observation in candidates
        ]
        # Choose the split index that minimizes the total margin of misassigned observations.
        split_index = int(np.cumsum([0, *margins]).argmin())
        new_track = Track([self.last_detection], self._config)
        new_track.state, new_track._velocity = self.state, self._velocity
        self._recent, reassigned = candidates[:split_index], candidates[split_index:]
        first = [*reassigned, newest][0]
        new_track.start, new_track.first_box = _get_timestamp(first), first.box
        new_track._recent, new_track.follows_cut = reassigned, False
        new_track._snapshots |= self._snapshots
        new_track.companions.update(self.companions)
        self.state, self.end = TrackState.CLOSED, new_track.start
        if self.trajectory is not None:
            index = bisect_left(self.trajectory, self.end, key=itemgetter(0))
            self.trajectory, new_track.trajectory = self.trajectory[:index], self.trajectory[index:]
        return new_track

    def build_template(self, *, final: bool) -> FaceTemplate:
        trajectory = (*self.trajectory, (self.end, HIDDEN_BOX)) if self.trajectory else ()
        total, count = self._salience_totals.tolist()
        salience = total / count * (self.end - self.start)
        observations = tuple(select_observations(self.observations))
        return FaceTemplate(
            observations,
            salience,
            self.start,
            self.end,
            self.number,
            final,
            trajectory,
            wall_time=None if self._clock_origin is None else self._clock_origin + self.start,
            snapshot=self._snapshots.get(observations[0]),
        )


def _get_timestamp(observation: FaceObservation) -> float:
    assert observation.time is not None
    return observation.time
