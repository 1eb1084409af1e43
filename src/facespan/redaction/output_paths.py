"""The output path of each input of a redaction."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from facespan.atomic_write import translate_write_errors
from facespan.errors import FacespanError, MediaError, UsageError
from facespan.media.sources.discovery import Inputs, SourceList, is_single_input
from facespan.media.sources.exclusion import Globs
from facespan.media.sources.source import Source
from facespan.output.file_identity import compute_path_key, get_file_id

IMAGE_FORMATS_BY_SUFFIX = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".png": "PNG",
    ".webp": "WEBP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".bmp": "BMP",
}
_JSON_START_PATTERN = re.compile(rb"\Z|[\xef\xbb\xbf\xff\xfe\0\s]*\{[\0\s]*[\"}]")


def plan_targets(
    inputs: Inputs, output_directory: Path, exclude: Globs
) -> tuple[SourceList, dict[Source, Path]]:
    """List the inputs and choose a distinct output path for each, which is never an input.

    A file keeps its path within the directory that was named. Among several inputs, that path
    starts with the directory's name. Files within `output_directory` are not inputs.
    """
    is_list = isinstance(inputs, Iterable) and not is_single_input(inputs)
    items = list(inputs) if is_list else [inputs]  # type: ignore[arg-type]
    source_list = SourceList.from_inputs(items if is_list else inputs, exclude)  # type: ignore[arg-type]
    real_output = Path(os.path.realpath(output_directory))
    paths: dict[Source, Path] = {}
    for source in source_list.sources:
        if source.is_live:
            raise UsageError("a live source cannot be redacted; record a video")
        file, item = Path(source.file or f"input-{source.index}"), items[source.index * is_list]
        root = Path(item) if isinstance(item, str | os.PathLike) else file
        if root == file or not file.is_relative_to(root):
            paths[source] = Path(file.name or "input")
            continue
        real_root = Path(os.path.realpath(root))
        if real_root not in real_output.parents or real_output not in file.resolve().parents:
            paths[source] = Path(real_root.name if len(items) > 1 else "", file.relative_to(root))
    targets = {source: output_directory / path for source, path in _convert_names(paths).items()}
    input_files = {get_file_id(each.content) for each in paths if isinstance(each.content, Path)}
    for target in targets.values():
        if (file_id := get_file_id(target)) and file_id in input_files:
            raise UsageError(f"the output {target} is an input; choose another output directory")
    return source_list, targets


def check_overwrite(target: Path, overwrite: bool) -> None:
    """Refuse to replace `target` without `overwrite`."""
    if not overwrite and os.path.lexists(target):
        raise FacespanError(f"{target} exists; pass --overwrite, or overwrite=True, to replace it")


def check_mask_target(path: Path, targets: dict[Source, Path], overwrite: bool) -> None:
    """Refuse a path for the mask file that a copy, an input or any other kind of file has."""
    keys = {compute_path_key(os.path.realpath(each)) for each in targets.values()}
    if compute_path_key(os.path.realpath(path)) in keys:
        raise UsageError(f"the mask file {path} is also a copy; choose another name")
    if os.path.lexists(path) and not _is_json_object(path):
        raise UsageError(f"{path} exists and is not a mask file; choose another name")
    check_overwrite(path, overwrite)


def _is_json_object(path: Path) -> bool:
    """Return whether a file is empty or starts with a brace, in any Unicode encoding."""
    if not path.is_file():
        return False
    with translate_write_errors(path), path.open("rb") as file:
        return _JSON_START_PATTERN.match(file.read(256)) is not None


def _convert_names(paths: dict[Source, Path]) -> dict[Source, Path]:
    """Give each path the suffix of its output format, and resolve the resulting collisions."""
    suffixes = {source: _choose_suffix(source, path) for source, path in paths.items()}
    used_keys: set[str] = set()
    counters: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    converted = {}
    # A file that keeps its suffix takes precedence in a collision.
    for source in sorted(paths, key=lambda source: suffixes[source] != paths[source].suffix):
        path, suffix = paths[source], suffixes[source]
        stems: Sequence[str] = [path.stem] if suffix == path.suffix else [path.stem, path.name]
        numbers = counters[compute_path_key(str(path.with_suffix(suffix)))]
        for stem in chain(stems, (f"{path.stem}-{number}" for number in numbers)):
            converted[source] = path.with_name(stem + suffix)
            key = compute_path_key(str(converted[source]))
            if key not in used_keys:
                used_keys.add(key)
                break
    return {source: converted[source] for source in paths}


def _choose_suffix(source: Source, path: Path) -> str:
    with suppress(MediaError):  # reading the file reports it
        if source.detect_kind() == "video":
            return path.suffix if path.suffix.lower() == ".mp4" else ".mp4"
    return path.suffix if path.suffix.lower() in IMAGE_FORMATS_BY_SUFFIX else ".jpg"
