"""The dates and the XMP in the container of a video."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from facespan.media.video.container import open_video

_LOCAL_DATE_KEYS = "com.apple.quicktime.creationdate", "date_recorded"
# A clock that was never set starts at an epoch, and FFmpeg can shift QuickTime's to 2036.
_EPOCH_PREFIXES = "1904-01-01", "1969-12-31", "1970-01-01", "2001-01-01T00:00:00", "2036-01-01"


def read_video_metadata(content: Path | bytes) -> tuple[list[bytes], list[str]]:
    """Return the XMP packets and the unparsed dates, those in local time first."""
    with open_video(content, header_only=True) as container:
        sources = *(stream.metadata for stream in container.streams.video), container.metadata
        tags = {key.lower(): value for source in sources for key, value in source.items()}
    created = tags.get("creation_time", "").partition(";")[0]  # FFmpeg joins repeated tags
    with suppress(KeyError, ValueError, OverflowError):  # without an offset, it is left as written
        zone = datetime.strptime(tags["com.samsung.android.utc_offset"], "%z").tzinfo
        created = datetime.fromisoformat(created).astimezone(zone).isoformat()
    # `date` has the local time of a camera, but only the year of a published work.
    dates = sorted([tags.get("date", ""), created], key=lambda date: "T" not in date)
    dates = [*(tags.get(key, "") for key in _LOCAL_DATE_KEYS), *dates]
    return [tags.get("xmp", "").encode()], [x for x in dates if not x.startswith(_EPOCH_PREFIXES)]
