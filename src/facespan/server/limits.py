"""Request limits and the retention period of the service."""

from dataclasses import dataclass, field

from facespan.media.limits import MAX_PIXELS


@dataclass(frozen=True)
class Limits:
    """Request limits and the retention period of the service.

    Parameters
    ----------
    upload_bytes : int
        The maximum body size of a request with files.
    clip_seconds : float
        The maximum duration of a video in a synchronous request.
    job_seconds : float
        The maximum duration of a video in a job.
    uploads : int
        The maximum number of concurrent requests with files.
    waiting_jobs : int
        The maximum number of queued or running jobs.
    jobs : int
        The maximum number of jobs, including finished ones.
    keep_seconds : float
        The retention period of job results, previews and faces indexed for review.

    Attributes
    ----------
    pixels : int
        The maximum pixel count of an image. It is not configurable.
    """

    upload_bytes: int = 4 << 30
    pixels: int = field(default=MAX_PIXELS, init=False)
    clip_seconds: float = 300
    job_seconds: float = 4 * 3600
    uploads: int = 64
    waiting_jobs: int = 32
    jobs: int = 1000
    keep_seconds: float = 3600
