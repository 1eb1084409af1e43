"""The state of one face track."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from math import inf
from operator import itemgetter
from weakref import WeakSet

import numpy as np

from facespan.array_types import RGBImage
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import Box
from facespan.templates import FaceObservation, FaceTemplate
from facespan.tracking.config import MAX_GAP_SECONDS, TrackerConfig
from facespan.tracking.frame_analyzer import FrameDetection
from facespan.tracking.geometry import boxes_coincide, compute_center_distance
from facespan.tracking.observation_selection import select_observations
from facespan.tracking.trajectory import HIDDEN_BOX

_MIN_SECONDS, _MIN_SINGLE_FRAME_SECONDS = 0.15, 0.5  # the latter as in a slide show
_MAX_SPEED = 5.0  # face sizes per second
_RECENT_SECONDS = 2.5  # the age up to which a split can move an observation to a new track
_MIN_POSE_SCORE_RATIO = 0.7  # below it, the drift threshold falls toward the non-mated mean
_MAX_INTERPOLATED_GAP_SECONDS = 0.2


class Track:
    """The state of one tracked face. Memory is bounded unless a trajectory is recorded."""

    def __init__(self, tracklet: Sequence[FrameDetection], config: TrackerConfig) -> None:
        self._config = config
        self.start, self.first_box = tracklet[0].time, tracklet[0].box
        self.last_detection = tracklet[-1]
        self.end = self.start
        self.follows_cut = tracklet[0].frame.follows_cut
        self.number: int | None = None
        self.has_provisional_result = False
        self.replaced_by: Track | None = None
        """The track of another person at this position, which blocks direct association."""
        self.has_overlapping_track = False
        """Whether a track of possibly the same person overlapped this one while it was lost."""
        self.predecessor: Track | None = None
        """The lost live track that this one may continue, which makes this one tentative."""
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
        self._salience_totals = np.zeros(2)  # sum and count
        self.add_detections(tracklet)
        self.commit_observations()

    def commit_observations(self) -> None:
        """Make all observations so far the reference against which drift is measured."""
        self._committed, self._recent = select_observations(self.observations), []

    @property
    def observations(self) -> list[FaceObservation]:
        """The committed observations, followed by the recent ones."""
        return [*self._committed, *self._recent]

    def is_confirmed(self, video_duration: float = inf) -> bool:
        """Return whether the track is numbered, or too long to be a false detection.

        `video_duration` caps the required duration, so that a very short video can have a track.
        """
        has_one_frame = self.last_detection.time <= self.start
        min_seconds = _MIN_SINGLE_FRAME_SECONDS if has_one_frame else _MIN_SECONDS
        return bool(self.number) or self.end - self.start >= min(min_seconds, video_duration)

    @property
    def is_established(self) -> bool:
        """Whether the track is confirmed and not tentative."""
        return self.is_confirmed() and not self.predecessor

    def is_at(self, box: Box) -> bool:
        """Return whether `box` is the last position of the face."""
        return boxes_coincide(self.last_detection.box, box)

    def can_reach(self, box: Box, time: float) -> bool:
        """Apply the motion gate to a face at `box` at a later `time`."""
        max_distance = 1 + _MAX_SPEED * (time - self.last_detection.time)
        return compute_center_distance(self.last_detection.box, box) <= max_distance

    def can_resume_as(self, later_track: Track) -> bool:
        """Return whether time and position allow `later_track` to follow an occlusion."""
        is_in_time = self.last_detection.time < later_track.start <= self.end + MAX_GAP_SECONDS
        return is_in_time and self.can_reach(later_track.first_box, later_track.start)

    def compute_similarity(self, observation: FaceObservation) -> float:
        """Return the maximum cosine similarity of `observation` to those of the track."""
        return _compute_max_similarity(self.observations, observation)

    def add_detections(self, tracklet: Iterable[FrameDetection]) -> None:
        """Append detections, and commit the observations that are no longer recent."""
        for detection in tracklet:
            self.last_detection = detection
            self.end = detection.frame.end_time - detection.frame.skipped_seconds
            self._salience_totals += detection.salience, 1
            if self.trajectory is not None:
                self.trajectory.append((detection.time, detection.box))
            # A reused embedding adds nothing to a track that has an observation already.
            if detection.observation and not (detection.is_reused and self.observations):
                self._recent.append(detection.observation)
                if self._config.record_snapshots:
                    self._snapshots[detection.observation] = detection.frame.pixels
        while (
            self._recent
            and self.last_detection.time - _get_timestamp(self._recent[0]) > _RECENT_SECONDS
        ):
            self._committed = select_observations([*self._committed, self._recent.pop(0)])
            # Only the best committed observation can still become the best of the track.
            candidates = self._committed[0], *self._recent
            self._snapshots = {
                key: self._snapshots[key] for key in self._snapshots.keys() & candidates
            }

    def record_gap(self, time: float) -> None:
        """Mark the face as hidden in the trajectory from the end of the track until `time`."""
        if (
            self.trajectory is not None
            and time - self.end > _MAX_INTERPOLATED_GAP_SECONDS
            and not self.has_overlapping_track
        ):
            self.trajectory.append((self.end, HIDDEN_BOX))
        self.has_overlapping_track = False

    def merge_track(self, later_track: Track) -> None:
        """Append another track of the same person."""
        self.record_gap(later_track.start)
        self.last_detection, self.end = later_track.last_detection, later_track.end
        self.replaced_by = None
        self._committed = select_observations([*self.observations, *later_track._committed])
        self._recent = later_track._recent
        self._snapshots |= later_track._snapshots
        self._salience_totals += later_track._salience_totals
        if self.trajectory is not None:
            self.trajectory += later_track.trajectory or ()

    def has_drifted(self, thresholds: IdentityThresholds) -> bool:
        """Test whether the identity has changed gradually, as in a dissolve."""
        if not (self._committed and self._recent):
            return False
        newest = self._recent[-1]
        ratio = max(_compute_pose_score_ratio(each, newest) for each in self._committed)
        # A pose change lowers mated scores, but seldom to the level of non-mated ones.
        weight = min(ratio / _MIN_POSE_SCORE_RATIO, 1) ** 2
        threshold = weight * thresholds.drift + (1 - weight) * thresholds.non_mated_mean
        return _compute_max_similarity(self._committed, newest) < threshold

    def split_at_drift(self) -> Track:
        """End the track where its observations come to resemble the newest; return the rest."""
        *candidates, newest = self._recent
        margins = [
            _compute_max_similarity([newest], observation)
            - _compute_max_similarity(self._committed, observation)
            for observation in candidates
        ]
        # Choose the split index that minimizes the total margin of misassigned observations.
        split_index = int(np.cumsum([0, *margins]).argmin())
        new_track = Track([self.last_detection], self._config)
        self._recent, reassigned = candidates[:split_index], candidates[split_index:]
        first = [*reassigned, newest][0]
        new_track.start, new_track.first_box = _get_timestamp(first), first.box
        new_track._recent, new_track.follows_cut = reassigned, False
        new_track._snapshots |= self._snapshots
        new_track.companions.update(self.companions)
        self.end = new_track.start
        if self.trajectory is not None:
            index = bisect_left(self.trajectory, self.end, key=itemgetter(0))
            self.trajectory, new_track.trajectory = self.trajectory[:index], self.trajectory[index:]
        return new_track

    def build_template(self, *, final: bool) -> FaceTemplate:
        """Build a template from the selected observations."""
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


def _compute_max_similarity(
    references: Sequence[FaceObservation], observation: FaceObservation
) -> float:
    """Return the maximum cosine similarity between `observation` and `references`."""
    return float(
        (np.stack([other.embedding for other in references]) @ observation.embedding).max()
    )


def _compute_pose_score_ratio(a: FaceObservation, b: FaceObservation) -> float:
    """Return the lower pose and illumination score divided by the higher one."""
    low, high = sorted(each.quality.pose_illumination_score for each in (a, b))
    return low / high if high else 1.0


def _get_timestamp(observation: FaceObservation) -> float:
    assert observation.time is not None
    return observation.time
