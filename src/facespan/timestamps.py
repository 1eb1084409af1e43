"""Wall-clock times in results."""

from datetime import datetime


def format_timestamp(unix_time: float) -> str:
    """Return `unix_time` in ISO 8601 format, in the local time zone."""
    return datetime.fromtimestamp(unix_time).astimezone().isoformat(timespec="milliseconds")
