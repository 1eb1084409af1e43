"""Wall-clock times in results."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import date, datetime

from facespan.errors import UsageError


def format_timestamp(unix_time: float) -> str:
    """Return `unix_time` in ISO 8601 format, in the local time zone."""
    return datetime.fromtimestamp(unix_time).astimezone().isoformat(timespec="milliseconds")


def parse_period(value: str | date, parameter: str) -> tuple[date, date]:
    """Return the first and the last day of a date, or of YYYY, YYYY-MM or YYYY-MM-DD."""
    text = f"{value:%Y-%m-%d}" if isinstance(value, date) else str(value)
    if match := re.fullmatch(r"(\d{4})(?:-(\d\d?)(?:-(\d\d?))?)?", text.strip()):
        year, month, day = match.groups()
        with suppress(ValueError):
            first = date(int(year), int(month or 1), int(day or 1))
            last_month = int(month or 12)
            last_day = int(day or monthrange(first.year, last_month)[1])
            return first, date(first.year, last_month, last_day)
    raise UsageError(f"{parameter} must be YYYY, YYYY-MM or YYYY-MM-DD, got {text!r:.40}")
