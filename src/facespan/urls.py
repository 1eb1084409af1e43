"""Removal of credentials from stream URLs."""

import re

_MASK = "***"
_URL_PATTERN = re.compile(
    # pathlib reduces "://" to ":/" or ":\". A password can contain an unescaped "/", "?" or "@".
    r"(?P<prefix>\s*['\"]?(?P<scheme>[a-z][a-z0-9+]+):[/\\]+)(?P<user>(?:[^?]*|[^/?]*:.*)@)?"
    r"(?P<host>[^/\\?#\s]*)(?P<path>[^?#\s]*)(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
_PLAIN_WORD = r"(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,4})?\d{0,4}"
_PLAIN_SEGMENT = re.compile(
    rf"[a-zA-Z\d]{{0,7}}(?:\.\w{{1,5}})?|{_PLAIN_WORD}(?:[-_]{_PLAIN_WORD}){{0,2}}(?:\.\w{{1,5}})?"
)


def redact_url(url: str) -> str:
    """Mask the parts of a URL that can hold a credential.

    These are the user information, the query, the fragment, the stream key of an RTMP address, and
    each path segment that is longer than 7 characters and is not made of words and short numbers.
    """
    if not (match := _URL_PATTERN.fullmatch(url)):
        return url
    if match["user"] and "?" in match["user"]:  # the "@" may be in the password or in the query
        return match["prefix"] + _MASK
    path = re.sub(
        r"[^/\\]+",
        lambda segment: segment[0] if _PLAIN_SEGMENT.fullmatch(segment[0]) else _MASK,
        match["path"],
    )
    if match["scheme"].lower().startswith("rtmp"):  # the path is /KEY or /APPLICATION/KEY
        path = re.sub(r"^((?:[/\\][^/\\]+)?[/\\])[^/\\].*", rf"\1{_MASK}", path)
    user = f"{_MASK}@" if match["user"] else ""
    rest = match["rest"] and match["rest"][0] + _MASK
    return f"{match['prefix']}{user}{match['host']}{path}{rest}"
