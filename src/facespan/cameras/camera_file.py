"""Parse and validate camera files. No message quotes a value, because it may hold a password."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

from facespan.errors import DataError, UsageError
from facespan.toml_files import TABLE_RULE, KeyRule, load_toml, match_pattern, validate_table
from facespan.urls import redact_url

_MAX_KEEP_DAYS = 36_500
_NAME_PATTERN = re.compile(r"\w[\w .'-]{0,63}")  # a name is one level of an MQTT topic
_FILE_SCHEMA = dict.fromkeys(["cameras", "events"], TABLE_RULE._replace(required=False))
_CAMERA_SCHEMA = {
    "url": KeyRule(
        'a live source, such as "rtsp://HOST/PATH" or "camera:0"',
        match_pattern(r"[a-z][a-z0-9+]+://.+|camera:.+|/dev/video\d+"),
    ),
    "keep_days": KeyRule(
        f"a number above 0 and up to {_MAX_KEEP_DAYS}; omit it to store no faces",
        lambda value: type(value) in (int, float) and 0 < value <= _MAX_KEEP_DAYS,
        required=False,
    ),
}
_EVENTS_SCHEMA = {
    "webhook": KeyRule("an http:// or https:// URL", match_pattern("https?://.+"), required=False),
    "mqtt": KeyRule("an mqtt:// or mqtts:// URL", match_pattern("mqtts?://.+"), required=False),
}


@dataclass(frozen=True)
class CameraConfig:
    """One ``[cameras.NAME]`` table."""

    name: str
    url: str = field(repr=False)
    keep_days: float | None


@dataclass(frozen=True)
class CameraFile:
    """The cameras, and the URL of each receiver by its key in ``[events]``."""

    cameras: tuple[CameraConfig, ...] = ()
    receiver_urls: Mapping[str, str] = field(default_factory=dict, repr=False)


def read_camera_file(path: Path) -> CameraFile:
    """Read and validate a camera file; a `UsageError` names the key and the cause."""
    try:
        document = load_toml(path, is_secret=True)
        validate_table(document, _FILE_SCHEMA, is_secret=True)
        tables, events = document.get("cameras", {}), document.get("events", {})
        cameras = tuple(_parse_camera(*item) for item in tables.items())
        if len({camera.name for camera in cameras}) < len(cameras):
            raise DataError("two camera names differ only in their Unicode form")
        validate_table(events, _EVENTS_SCHEMA, "events.", is_secret=True)
        urls = {key: _encode_credentials(url, f"events.{key}") for key, url in events.items()}
        if re.search("[+#?]|%2[b3]|%00", urls.get("mqtt", "").rpartition("@")[2], re.IGNORECASE):
            raise DataError("the topic in events.mqtt must not contain +, # or ?")
        return CameraFile(cameras, urls)
    except DataError as error:
        cause = str(error)
    raise UsageError(f"cannot use the camera file {redact_url(str(path))}: {cause}")


def _parse_camera(name: str, table: Any) -> CameraConfig:
    if not _NAME_PATTERN.fullmatch(name := unicodedata.normalize("NFC", name)):
        raise DataError("a camera name must have 1 to 64 letters, digits, spaces or _ - . '")
    if not isinstance(table, dict):
        raise DataError(f"cameras.{name} must be a table; write [cameras.NAME] above its url")
    validate_table(table, _CAMERA_SCHEMA, f"cameras.{name}.", is_secret=True)
    url = _encode_credentials(table["url"], f"cameras.{name}.url")
    return CameraConfig(name, url, table.get("keep_days"))


def _encode_credentials(url: str, key: str) -> str:
    """Percent-encode the user and the password, so that no parser takes a part for the host."""
    if not (match := re.fullmatch(r"([^:]+)://(?:([^/?#]*:[^/]*|[^/?#]*)@)?(.*)", url.strip())):
        return url
    scheme, credentials, address = match.groups()
    try:
        parts = urlsplit(f"//{address}")
        is_valid = parts.port != 0 and (parts.hostname or scheme in ("udp", "rtp"))
    except ValueError:
        is_valid = False
    if not is_valid or (credentials and "@" in address):
        raise DataError(
            f"{key} has no valid host and port; write / in a password as %2F,"
            " and @ after the host as %40"
        )
    user_info = "" if credentials is None else quote(unquote_to_bytes(credentials), ":") + "@"
    return f"{scheme.lower()}://{user_info}{address}"
