"""The state of one face track."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from operator import itemgetter
from weakref import WeakSet

import numpy as np

from facespan.array_types import RGBImage
from facespan.matching.thresholds import IdentityThresholds
from facespan.records import Box
from facespan.templates import FaceObservation, FaceTemplate
from facespan.tracking.config import TrackerConfig
from facespan.tracking.frame_analyzer import FrameDetection
from facespan.tracking.observation_selection import select_observations
from facespan.tracking.trajectory import HIDDEN_BOX


class Track:
    """The state of one tracked face. Memory is bounded unless a trajectory is recorded."""

    def __init__(self, tracklet: Sequence[FrameDetection], config: TrackerConfig) -> None:
        self._config = config
        self.start, self.first_box, self.last_detection = (
            tracklet[0].time,
            tracklet[0].box,
            tracklet[-1],
        )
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
        self._committed, self._recent = select_observations(self.observations, self._config), []

    @property
    def observations(self) -> list[FaceObservation]:
        """The committed observations, followed by those within the drift window."""
        return [*self._committed, *self._recent]

    def is_confirmed(self, video_duration: float) -> bool:
        """Return whether the track is numbered, or too long to be a false detection.

        `video_duration` caps the required duration, so that a very short video can have a track.
        """
        min_duration = (
            self._config.min_track_seconds
            if self.last_detection.time > self.start
            else self._config.min_single_frame_seconds
        )
        return bool(self.number) or self.end - self.start >= min(min_duration, video_duration)

    def compute_similarity(self, observation: FaceObservation) -> float:
        """Return the maximum cosine similarity of `observation` to those of the track."""
        return _compute_max_similarity(self.observations, observation)

    def add_detections(self, tracklet: Iterable[FrameDetection]) -> None:
        """Append detections, and commit the observations that leave the drift window."""
        for detection in tracklet:
            self.last_detection, self.end = (
                detection,
                detection.frame.end_time - detection.frame.skipped_seconds,
            )
            self._salience_totals += detection.salience, 1
            if self.trajectory is not None:
                self.trajectory.append((detection.time, detection.box))
            # A reused embedding adds nothing to a track that has an observation already.
            if detection.observation and not (detection.reference and self.observations):
                self._recent.append(detection.observation)
                if self._config.record_snapshots:
                    self._snapshots[detection.observation] = detection.frame.pixels
        while (
            self._recent
            and self.last_detection.time - _get_timestamp(self._recent[0])
            > self._config.drift_window_seconds
        ):
            self._committed = select_observations(
                [*self._committed, self._recent.pop(0)], self._config
            )
            # Only the best committed observation can still become the best of the track.
            candidates = self._committed[0], *self._recent
            self._snapshots = {
                key: self._snapshots[key] for key in self._snapshots.keys() & candidates
            }

    def record_gap(self, time: float) -> None:
        """Mark the face as hidden in the trajectory from the end of the track until `time`."""
        if (
            self.trajectory is not None
            and time - self.end > self._config.max_interpolated_gap_seconds
            and not self.has_overlapping_track
        ):
            self.trajectory.append((self.end, HIDDEN_BOX))
        self.has_overlapping_track = False

    def merge_track(self, later_track: Track) -> None:
        """Append another track of the same person."""
        self.record_gap(later_track.start)
        self.last_detection, self.end, self.replaced_by = (
            later_track.last_detection,
            later_track.end,
            None,
        )
        self._committed, self._recent = (
            select_observations([*self.observations, *later_track._committed], self._config),
            later_track._recent,
        )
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
        weight = min(ratio / self._config.min_pose_score_ratio, 1) ** 2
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
        new_track.start, new_track.first_box, new_track._recent = (
            _get_timestamp(first),
            first.box,
            reassigned,
        )
        new_track.follows_cut = False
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
        observations = tuple(select_observations(self.observations, self._config))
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
    return observation.time or 0.0
