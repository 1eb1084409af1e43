"""Annotated copies of images and videos, without the metadata of the originals."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count, groupby
from pathlib import Path

from PIL import Image

from facespan.array_types import RGBImage
from facespan.atomic_write import atomic_write, translate_write_errors
from facespan.concurrency import parallel_map
from facespan.errors import UsageError
from facespan.extraction.extractor import ExtractionResult
from facespan.media.image.color import read_srgb_image
from facespan.media.image.writer import write_image
from facespan.media.sources.source import Source
from facespan.output.appearances import format_person
from facespan.output.file_identity import compute_path_key, get_file_id
from facespan.output.label_layout import Annotation, draw_annotations
from facespan.output.palette import assign_colors
from facespan.output.text import can_render_text
from facespan.records import Sighting
from facespan.templates import FaceTemplate

_logger = logging.getLogger(__name__)
_MARKER_PREFIX = b"facespan copy of "
_MAX_FULL_LABEL_COUNT = 12  # among more faces, "unknown 3" becomes "?3"


class Annotator:
    """Write ``<name>-annotated.jpg`` or ``.mp4`` files with boxes and names.

    Each page of a multi-page image that has a face becomes ``<name>-page-<n>-annotated.jpg``. Only
    an earlier annotated copy of the same content is ever overwritten, and none of `sources`.
    """

    def __init__(self, output_directory: str | os.PathLike[str], sources: Iterable[Source]) -> None:
        self._output_directory = Path(output_directory)
        self._input_file_ids: set[tuple[int, int]] = set()
        self._counters_by_name: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
        for source in sources:
            if isinstance(source.content, str):
                raise UsageError("a live source cannot be annotated; record a video")
            if isinstance(source.content, Path) and (file_id := get_file_id(source.content)):
                self._input_file_ids.add(file_id)
        with translate_write_errors(self._output_directory):
            self._output_directory.mkdir(parents=True, exist_ok=True)

    def write_copies(
        self, results: Sequence[ExtractionResult], sightings: Sequence[Sequence[Sighting]]
    ) -> None:
        """Write a copy of each readable input. Video templates need trajectories."""
        jobs = [
            (page_result, page_rows, *self._choose_target(page_result))
            for result, rows in zip(results, sightings, strict=True)
            if result.templates or not result.error
            for page_result, page_rows in _split_pages(result, rows)
        ]
        image_jobs = [job for job in jobs if job[2].suffix == ".jpg"]
        list(parallel_map(lambda job: _write_copy(*job), image_jobs))
        for result, rows, target, marker in jobs:
            if target.suffix == ".mp4":  # the encoder is already multithreaded
                _write_copy(result, rows, target, marker)

    def _choose_target(self, result: ExtractionResult) -> tuple[Path, bytes]:
        """Return the output path, and the marker that identifies a copy of this content."""
        source = result.source
        marker = _MARKER_PREFIX + (result.digest or source.compute_digest()).hex()[:16].encode()
        stem = Path(source.file or f"input-{source.index}").stem
        while len(os.fsencode(stem)) > 200:  # file systems allow 255 bytes
            stem = stem[:-1]
        if page := _get_page(result):
            stem += f"-page-{page}"
        suffix = ".jpg" if source.detect_kind() == "image" else ".mp4"
        numbers = self._counters_by_name[compute_path_key(stem + suffix)]
        while True:
            number = next(numbers)
            path = self._output_directory / f"{stem}-annotated{f'-{number}' * (number > 1)}{suffix}"
            file_id = get_file_id(path)
            is_replaceable = not file_id or marker in _read_marker_regions(path)
            if is_replaceable and file_id not in self._input_file_ids:
                return path, marker


def is_annotated_copy(path: Path) -> bool:
    """Return whether `path` has the name pattern and the marker of an `Annotator`'s output."""
    return "-annotated" in path.name and _MARKER_PREFIX in _read_marker_regions(path)


def _get_page(result: ExtractionResult) -> int | None:
    return result.templates[0].page if result.templates else None


def _split_pages(
    result: ExtractionResult, sightings: Sequence[Sighting]
) -> Iterator[tuple[ExtractionResult, Sequence[Sighting]]]:
    """Yield the templates and sightings of each page that has a face, or else the whole input."""
    if _get_page(result) is None:
        yield result, sightings
        return
    digest = result.digest or result.source.compute_digest()
    pairs = zip(result.templates, sightings, strict=False)  # an error row has no template
    for _, page_pairs in groupby(pairs, lambda pair: pair[0].page):
        templates, rows = zip(*page_pairs, strict=True)
        yield replace(result, templates=templates, digest=digest), rows


def _read_marker_regions(path: Path) -> bytes:
    """Return the first 128 and the last 64 bytes of a file, or nothing if it is unreadable."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                header = file.read(128)
                file.seek(-64, os.SEEK_END)
                return header + file.read()
    return b""


def _write_copy(
    result: ExtractionResult, sightings: Sequence[Sighting], target: Path, marker: bytes
) -> None:
    """Write one copy. Names that no font can render become numbers, listed in a text file."""
    content = result.source.content
    assert not isinstance(content, str)
    names = [row.name for row in sightings if row.name and not can_render_text(row.name)]
    legend = {name: f"#{number}" for number, name in enumerate(dict.fromkeys(names), 1)}
    sightings = sightings[: len(result.templates)]  # an error row has no template
    use_short_labels = target.suffix == ".jpg" and len(sightings) > _MAX_FULL_LABEL_COUNT
    styled_rows = zip(result.templates, sightings, assign_colors(sightings), strict=True)
    labels = [
        (template, legend.get(row.name or "") or format_person(row, short=use_short_labels), color)
        for template, row, color in sorted(styled_rows, key=lambda each: not each[1].name)
    ]

    @cache
    def render_annotations(shape: tuple[int, ...]) -> list[tuple[FaceTemplate, Annotation]]:
        return [
            (template, Annotation.from_text(text, color, template.observations[0].box, shape))
            for template, text, color in labels
        ]

    if target.suffix == ".jpg":
        pixels = read_srgb_image(content, _get_page(result)).copy()
        faces = [(each.observations[0].box, a) for each, a in render_annotations(pixels.shape)]
        pixels = draw_annotations(pixels, faces, extend=True)
        write_image(target, Image.fromarray(pixels), "JPEG", quality=92, comment=marker)
    else:
        from facespan.media.video.frames import Frame
        from facespan.media.video.writer import transcode_video
        from facespan.tracking import get_box_at_time

        def draw_frame(pixels: RGBImage, frame: Frame) -> RGBImage:
            faces = [
                (box, annotation)
                for template, annotation in render_annotations(pixels.shape)
                if (box := get_box_at_time(template.trajectory, frame.time))
            ]
            return draw_annotations(pixels, faces)

        assert isinstance(content, Path | bytes)
        with atomic_write(target) as temporary_file:
            if "audio_lost" in transcode_video(content, temporary_file, draw_frame):
                _logger.warning("%r: audio that cannot be decoded is silent", os.fspath(target))
            with temporary_file.open("ab") as file:
                file.write((8 + len(marker)).to_bytes(4) + b"free" + marker)  # an MP4 padding box
    if legend:
        text = "".join(f"{number} {name}\n" for name, number in legend.items())
        with atomic_write(target.with_name(f"{target.name}.txt")) as temporary_file:
            temporary_file.write_text(text, "utf-8")
