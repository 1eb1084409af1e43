"""Parameters of the tracker and the frame sampler."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackerConfig:
    """Parameters of the tracker and the frame sampler.

    The embedding similarity thresholds depend on the engine; see `IdentityThresholds`.

    Parameters
    ----------
    record_trajectories : bool, default False
        Record the box of each track over time.
    record_snapshots : bool, default False
        Attach the frame of its best observation to each template.
    static_interval_seconds : float, default 0.501
        Maximum interval between detection frames.
    motion_interval_seconds : float, default 0.251
        Maximum interval between detection frames in a changing scene or a live stream.
    motion_threshold : float, default 10
        Mean absolute gray-level difference from the last detection frame, at 8x8 pixels, above
        which a scene is changing.
    search_interval_seconds : float, default 0.06
        Minimum interval between detections on pushed frames while a track is lost or there is none.
    max_followed_frames : int, default 15
        Maximum number of pushed frames between detection frames, whatever their timestamps.
    buffer_interval_seconds : float, default 0.03
        Minimum interval between the frames buffered for local search.
    buffer_reference_pixels : int, default 500000
        Above this frame area, the buffer interval grows with the square root of the area, to bound
        memory.
    max_prefetch_windows : int, default 3
        Maximum number of windows on which detection runs ahead of the tracker.
    max_gap_seconds : float, default 1.0
        Maximum occlusion within one track, and maximum duration of a tentative live track.
    redetection_seconds : float, default 0.5
        Additional lifetime of a lost track, so that the next detection frame finds a face that
        returned within `max_gap_seconds`.
    max_missed_seconds : float, default 0.15
        Duration of detector misses that ends a local search.
    max_speed : float, default 5.0
        Speed limit of the motion gate, in face sizes per second.
    distance_weight : float, default 0.1
        Weight of the center distance, and the penalty of a lost track, in the association cost.
    coincidence_iou : float, default 0.4
        Intersection over union above which two boxes cannot be two visible faces.
    min_patch_correlation : float, default 0.9
        High-pass patch correlation that links adjacent frames without embeddings. Two people with
        equal pose and illumination score below it.
    min_upper_face_correlation : float, default 0.85
        Correlation of the eyes and forehead that links adjacent frames if the embedder is sensitive
        to pose.
    min_track_seconds : float, default 0.15
        Minimum duration of a confirmed track.
    min_single_frame_seconds : float, default 0.5
        Minimum duration of a confirmed track of one frame, as in a slide show.
    max_fragment_seconds : float, default 0.4
        Duration below which a track of a file is discarded if it fills a gap in a similar track.
    provisional_delay_seconds : float, default 0.2
        Track age at which a live stream yields a provisional template.
    min_decisive_utility : float, default 0.5
        Quality below which a low similarity does not show that a face is another person.
    max_reuse_seconds : float, default 0
        Age up to which an embedding is reused for a face whose patch still correlates with it.
        Reuse leaves a template few observations, which lowers its allowance for a shared scene.
    drift_window_seconds : float, default 2.5
        Age up to which a split can reassign an observation to a new track.
    min_pose_score_ratio : float, default 0.7
        Ratio between the pose and illumination scores of two observations below which the drift
        threshold falls toward the non-mated mean.
    max_observations : int, default 16
        Maximum number of observations in a template.
    min_selection_score_ratio : float, default 0.4
        Minimum selection score of an observation, as a fraction of the highest.
    trajectory_step_seconds : float, default 0.09
        Minimum interval between the trajectory boxes added between detection frames.
    max_interpolated_gap_seconds : float, default 0.2
        Longest occlusion across which a trajectory is interpolated.
    """

    record_trajectories: bool = False
    record_snapshots: bool = False

    # Frame sampling. The extra millisecond tolerates rounded timestamps.
    static_interval_seconds: float = 0.501
    motion_interval_seconds: float = 0.251
    motion_threshold: float = 10
    search_interval_seconds: float = 0.06
    max_followed_frames: int = 15
    buffer_interval_seconds: float = 0.03
    buffer_reference_pixels: int = 500_000
    max_prefetch_windows: int = 3

    # Association.
    max_gap_seconds: float = 1.0
    redetection_seconds: float = 0.5
    max_missed_seconds: float = 0.15
    max_speed: float = 5.0
    distance_weight: float = 0.1
    coincidence_iou: float = 0.4
    min_patch_correlation: float = 0.9
    min_upper_face_correlation: float = 0.85

    # Confirmation.
    min_track_seconds: float = 0.15
    min_single_frame_seconds: float = 0.5
    max_fragment_seconds: float = 0.4
    provisional_delay_seconds: float = 0.2
    min_decisive_utility: float = 0.5

    # Observations.
    max_reuse_seconds: float = 0.0
    drift_window_seconds: float = 2.5
    min_pose_score_ratio: float = 0.7
    max_observations: int = 16
    min_selection_score_ratio: float = 0.4

    # Trajectories.
    trajectory_step_seconds: float = 0.09
    max_interpolated_gap_seconds: float = 0.2

    @property
    def max_lost_seconds(self) -> float:
        """The duration after which a lost track is closed."""
        return self.max_gap_seconds + self.redetection_seconds
