"""Which files hold the XMP of an image, and whether they describe it alone."""

# Indexing looks up the sidecars of each unchanged file, and pathlib would triple the cost.
# ruff: noqa: PTH122, PTH208

import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal
from xml.dom.minidom import Element

from facespan.errors import MediaError
from facespan.media.sources.companions import RAW_SUFFIXES, is_raw_of_still, split_companion_name
from facespan.media.sources.directory_scan import IMAGE_SUFFIXES
from facespan.xmp.packet import get_value, parse_packet, read_sidecar

Relation = Literal["own", "raw", "shared", "unrelated"]
"""What a packet describes: the image, its raw file, any image of its stem, or another file."""

_CACHED_DIRECTORY_COUNT = 32


def find_sidecar(base_path: str) -> str | None:
    """Return `base_path` with the suffix `.xmp` or `.XMP` appended, if that is a file."""
    return next(filter(os.path.isfile, (base_path + ".xmp", base_path + ".XMP")), None)


class SidecarFinder:
    """Finds the metadata files of images, among the paths that `is_allowed` if it is given.

    It caches directory listings, so use it for one run.
    """

    def __init__(self, is_allowed: Callable[[str], bool] | None = None) -> None:
        self._group_by_stem = lru_cache(_CACHED_DIRECTORY_COUNT)(_group_by_stem)
        self._is_allowed = is_allowed

    def can_export(self, image_path: Path) -> bool:
        """Return whether an image is allowed, and so is each path that its sidecar can have."""
        bases = image_path, image_path.with_suffix("")
        sidecars = (f"{base}.{suffix}" for base in bases for suffix in ("xmp", "XMP"))
        return not self._is_allowed or all(map(self._is_allowed, (str(image_path), *sidecars)))

    def list_metadata_files(self, image_path: str) -> list[str]:
        """List the other files whose XMP can describe the image, in order of precedence.

        They are ``photo.jpg.xmp``, ``photo.xmp``, and the sidecars of a raw file with the same
        stem. A DNG file is listed too, because photo managers write into it.
        """
        if self._group_by_stem(os.path.dirname(image_path)) == {}:  # noqa: PTH120
            return []
        paths = [image_path, *filter(_is_raw, self._list_other_images(image_path))]
        bases = dict.fromkeys(base for path in paths for base in (path, os.path.splitext(path)[0]))
        sidecars = [*filter(self._is_allowed, filter(None, map(find_sidecar, bases)))]
        return sidecars + [path for path in paths[1:] if path.lower().endswith(".dng")]

    def read_sidecars(self, *media_paths: str) -> list[bytes]:
        """Return the well-formed sidecars that describe `media_paths`, in order of precedence."""
        packets = []
        for media_path in media_paths:
            for path in self.list_metadata_files(media_path):
                if path.lower().endswith(".xmp"):
                    with suppress(MediaError):  # the import of face regions reports it
                        root = parse_packet(packet := read_sidecar(Path(path)))
                        if self.find_relation(media_path, path, root) != "unrelated":
                            packets.append(packet)
        return packets

    def find_relation(self, image_path: str, metadata_path: str, root: Element) -> Relation:
        """Decide what the packet `root`, from one of `list_metadata_files`, describes."""
        base_path = metadata_path[:-4] if metadata_path.lower().endswith(".xmp") else metadata_path
        images = [image_path, *self._list_other_images(image_path)]
        if base_path in images:
            owners = [base_path]
        else:
            owners = [path for path in images if os.path.splitext(path)[0] == base_path]
            if extension := get_value(root, "photoshop:SidecarForExtension").lower():
                owners = [path for path in owners if path.lower().endswith(f".{extension}")]
            else:  # by convention, the short name is that of the raw file's sidecar
                owners = [*filter(_is_raw, owners)] or owners
        if image_path in owners:
            return "own" if len(owners) == 1 else "shared"
        is_pair = any(
            _is_raw(path) and is_raw_of_still(Path(path), Path(image_path)) for path in owners
        )
        return "raw" if is_pair else "unrelated"

    def _list_other_images(self, image_path: str) -> list[str]:
        directory, name = os.path.split(image_path)
        names = (self._group_by_stem(directory) or {}).get(split_companion_name(name)[0], ())
        paths = (os.path.join(directory, other) for other in names if other != name)  # noqa: PTH118
        return [*filter(self._is_allowed, paths)]


def _group_by_stem(directory: str) -> dict[str, list[str]] | None:
    """Return no groups if `directory` has no XMP or DNG file, and None if it cannot be listed."""
    try:
        names = os.listdir(directory or ".")
    except OSError:
        return None
    groups: dict[str, list[str]] = {}
    if any(name[-4:].lower() in (".xmp", ".dng") for name in names):
        for name in sorted(names):
            stem, suffix = split_companion_name(name)
            group = groups.setdefault(stem, [])
            if suffix in IMAGE_SUFFIXES or suffix in RAW_SUFFIXES:
                group.append(name)
    return groups


def _is_raw(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in RAW_SUFFIXES
