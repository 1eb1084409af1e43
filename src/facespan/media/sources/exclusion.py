"""The paths that a directory scan omits: system files, and the caller's glob patterns."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import PurePath

from facespan.errors import UsageError

Globs = str | Sequence[str]

# Recycle bins, snapshots and thumbnail caches, in lower case. Hidden directories cover Android,
# Linux desktops, macOS, ZFS and Syncthing.
_SYSTEM_DIRECTORY_NAMES = frozenset(
    {
        *("#recycle", "#snapshot", "@eadir", "@sharesnap", "@tmp"),  # Synology
        *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
        *("@snapshot", "@snapshots", "~snapshot", "~snapsht", "recycle bin", "trashbox"),
        *("$recycle.bin", "recycler", "system volume information"),  # Windows
        *("__macosx", "network trash folder", "temporary items"),  # macOS
        *("files_trashbin", "files_versions"),  # Nextcloud
        *("lost+found", "lost.dir"),
    }
)
_SYSTEM_DIRECTORY_PREFIXES = ".", "@gmt-"  # the second names Samba's shadow copies
_SYSTEM_FILE_PREFIXES = ".trashed-", ".pending-", "._"  # Android's trash; AppleDouble
# Metadata, and the thumbnails and proxies that cameras write beside a video.
_SIDECAR_SUFFIXES = ".xmp", ".aae", ".json", ".thm", ".lrv", ".lrf"
_GLOB_TOKEN = re.compile(r"\*\*/?|\[!?[^\]]+\]|.", re.DOTALL)
_WILDCARD_PATTERNS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def is_system_directory(name: str) -> bool:
    """Return whether the directory `name` is hidden, a recycle bin, a snapshot or a cache."""
    name = name.lower()
    return name in _SYSTEM_DIRECTORY_NAMES or name.startswith(_SYSTEM_DIRECTORY_PREFIXES)


def is_system_file(name: str) -> bool:
    """Return whether the file `name` is deleted, incomplete or a sidecar."""
    return name.startswith(_SYSTEM_FILE_PREFIXES) or name.lower().endswith(_SIDECAR_SUFFIXES)


class PathFilter:
    """Match glob patterns against the trailing components of paths.

    ``*``, ``?`` and ``[...]`` match within one component, and ``**`` across components. The paths
    that `is_omitted` are excluded too.
    """

    def __init__(self, globs: Globs = (), is_omitted: Callable[[str], bool] | None = None) -> None:
        self._patterns = [*map(_compile_glob, resolve_globs(globs))]
        self._is_omitted = is_omitted

    def is_excluded(self, path: str) -> bool:
        """Return whether any pattern matches the file or directory `path`."""
        if self._is_omitted and self._is_omitted(path):
            return True
        if not self._patterns:
            return False
        path = _normalize_path(os.path.abspath(path))  # noqa: PTH100 - keeps symbolic links
        return any(pattern.search(path) for pattern in self._patterns)


def resolve_globs(globs: Globs) -> tuple[str, ...]:
    """Return `globs` in a form that does not depend on the working directory."""
    return tuple(
        os.path.abspath(glob) if ".." in PurePath(glob).parts else os.fspath(glob)  # noqa: PTH100
        for glob in ([globs] if isinstance(globs, str) else globs)
    )


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", path.replace(os.sep, "/"))


def _compile_glob(glob: str) -> re.Pattern[str]:
    text = str(PurePath(glob))
    pattern = "".join(map(_translate_token, _GLOB_TOKEN.findall(_normalize_path(text))))
    try:
        return re.compile(rf"(?:^|/){pattern}\Z", re.DOTALL)
    except re.error as error:
        raise UsageError(f"exclude pattern {glob!r} is malformed: {error.msg}") from None


def _translate_token(token: str) -> str:
    if token[0] == "[" and len(token) > 1:
        members = re.escape(token[1:-1]).replace(r"\-", "-")
        return f"[^/{members[1:]}]" if members[0] == "!" else f"[{members}]"
    return _WILDCARD_PATTERNS.get(token) or re.escape(token)
