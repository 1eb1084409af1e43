"""Multi-face tracking: video frames to one template per track."""

from typing import TYPE_CHECKING

from facespan.lazy_imports import create_member_loader
from facespan.tracking.config import TrackerConfig

if TYPE_CHECKING:
    from facespan.tracking.track_merging import merge_tracks_by_identity
    from facespan.tracking.tracker import track_faces
    from facespan.tracking.trajectory import get_box_at_time

__all__ = ["TrackerConfig", "get_box_at_time", "merge_tracks_by_identity", "track_faces"]
__getattr__ = create_member_loader(
    __name__,
    {
        "get_box_at_time": "facespan.tracking.trajectory",
        "merge_tracks_by_identity": "facespan.tracking.track_merging",
        "track_faces": "facespan.tracking.tracker",
    },
)
