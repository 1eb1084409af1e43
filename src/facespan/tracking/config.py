"""What tracks record, and the durations that several stages of the tracker share."""

from dataclasses import dataclass

# The longest intervals between detection frames. The extra millisecond tolerates rounded times.
FILE_INTERVAL_SECONDS, LIVE_INTERVAL_SECONDS = 0.501, 0.251
MAX_GAP_SECONDS = 1.0  # of an occlusion within one track
MAX_MISSED_SECONDS = 0.15  # of detector misses within a local search


@dataclass(frozen=True)
class TrackerConfig:
    """Whether each template gets the boxes of its track, and the frame of its best observation."""

    record_trajectories: bool = False
    record_snapshots: bool = False
