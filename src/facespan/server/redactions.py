"""Redaction jobs: an upload whose masks a client edits, and the tasks that run on it."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePath, PureWindowsPath

import numpy as np
from PIL import Image

from facespan.errors import DataError
from facespan.identification.resources import GalleryResources
from facespan.media.image.decoding import encode_jpeg, list_pages, read_image
from facespan.media.sources.source import Source
from facespan.records import Box
from facespan.redaction.finding import FoundMasks
from facespan.redaction.mask_file import parse_mask_document
from facespan.redaction.masks import FileMasks, Keyframe, Mask
from facespan.redaction.named_people import create_finder
from facespan.redaction.output_paths import IMAGE_FORMATS_BY_SUFFIX
from facespan.redaction.people import MaskedPerson
from facespan.redaction.records import ReviewItem
from facespan.redaction.rendering import MaskTimeline, Style, render_source
from facespan.server.job_queue import BackgroundJob
from facespan.server.previews import write_preview
from facespan.server.schemas import Preview
from facespan.tracking.geometry import SAME_FACE_IOU, scale_box

_PREVIEW_FRACTION = 0.2  # of the progress for a video
_PORTRAIT_SIDE, _PORTRAIT_SCALE = 160, 1.3


@dataclass(eq=False)
class RedactionJob(BackgroundJob):
    """Finds the masks of the upload at `path`, and then holds their edited form, `entry`."""

    path: Path
    source: Source
    is_video: bool
    found: FoundMasks = field(init=False)
    entry: FileMasks = field(init=False)
    preview: Preview | None = None
    frame_times: list[float] = field(default_factory=list)
    page_count: int = 1
    portraits: list[bytes] = field(default_factory=list)

    def find_masks(self, resources: GalleryResources) -> None:
        """Write the preview, and find a hidden mask for every face."""
        offset = _PREVIEW_FRACTION * self.is_video
        self.preview = write_preview(
            self.source, self.path.with_name("preview"), lambda x: self.report_progress(offset * x)
        )
        if self.is_video:
            from facespan.media.video.reader import read_video

            for frame in read_video(self.path, decode_all_frames=True):
                self.report_progress(offset)
                self.frame_times.append(round(frame.time, 6))
        else:
            self.page_count = len(list_pages(self.path))
        self.found = create_finder(resources, group_people=True).find_masks(
            self.source, lambda fraction: self.report_progress(offset + (1 - offset) * fraction)
        )
        self.portraits = [*self._render_portraits()]
        self.set_person_ids(resources.store, {mask.name for mask in self.found.entry.masks})
        self.entry, self.keeps_files = self.found.entry, True

    def load_masks(self, content: bytes) -> None:
        """Replace the masks with those that the mask file `content` lists for this upload."""
        entries, own = parse_mask_document(content).files, self.found.entry
        matches = [each for each in entries if (each.sha256 or "").lower() == own.sha256] or [
            each
            for each in entries
            if not each.sha256 and _get_base_name(each) == _get_base_name(own)
        ]
        if len({each.masks for each in matches}) != 1:
            cause = "lists different masks for" if matches else "does not list"
            raise DataError(f"the mask file {cause} {own.file}, whose sha256 is {own.sha256}")
        if self.is_video:
            MaskTimeline(matches[0].masks)  # refuses a keyframe without a time
        self.entry = own.model_copy(update={"masks": matches[0].masks})

    def list_people(self) -> list[MaskedPerson]:
        """Return each person with their remaining masks; a loaded file can reuse a mask id."""
        found_masks = {mask.id: mask for mask in self.found.entry.masks}
        foreign_ids = {
            mask.id
            for mask in self.entry.masks
            if mask.id in found_masks and not _is_part_of(mask, found_masks[mask.id])
        }
        return [
            replace(person, mask_ids=tuple(i for i in person.mask_ids if i not in foreign_ids))
            for person in self.found.people
        ]

    def get_copy_name(self) -> str:
        """Return the file name of the copy, whose suffix selects its format."""
        path = PurePath(self.entry.file)
        suffix = path.suffix if path.suffix.lower() in IMAGE_FORMATS_BY_SUFFIX else ".jpg"
        suffix = ".mp4" if self.is_video else ".tif" if self.page_count > 1 else suffix
        return f"{path.stem}-redacted{suffix}"

    def _render_portraits(self) -> Iterator[bytes]:
        @lru_cache(1)
        def decode_image(time: float | None, page: int | None) -> Image.Image:
            if time is None:
                return Image.fromarray(read_image(self.path, page))
            from facespan.media.video.reader import read_frame_at

            return Image.fromarray(read_frame_at(self.path, time).render_pixels())

        for person in self.found.people:
            x, y, width, height = scale_box(person.box, _PORTRAIT_SCALE)
            image = decode_image(person.time, person.page).crop((x, y, x + width, y + height))
            image.thumbnail((_PORTRAIT_SIDE, _PORTRAIT_SIDE))
            yield encode_jpeg(np.asarray(image))


@dataclass(eq=False)
class RedactionTask(BackgroundJob):
    """Follows a box through its shot, or renders the masks `entry` to `copy_path`."""

    parent: RedactionJob = field(kw_only=True)
    keyframes: tuple[Keyframe, ...] = ()
    review_items: list[ReviewItem] = field(default_factory=list)
    entry: FileMasks | None = None
    copy_path: Path | None = None

    def follow_box(self, time: float, box: Box, backward: bool) -> None:
        """Set `keyframes`, with a moment to check wherever the subject was lost."""
        from facespan.redaction.following import follow_box

        times: set[float] = set()

        def count_frame(time: float) -> None:
            times.add(time)
            self.report_progress(min(len(times) / len(self.parent.frame_times), 1))

        self.keyframes, spans = follow_box(
            self.parent.path, time, box, count_frame, backward=backward
        )
        self.review_items = [ReviewItem("face_lost", round(a, 3), round(b, 3)) for a, b in spans]

    def render_copy(self, style: Style) -> None:
        assert self.entry and self.directory
        path = self.directory / f"copy{PurePath(self.parent.get_copy_name()).suffix}"
        self.review_items = render_source(
            self.parent.source, self.entry, path, style, self.report_progress
        )
        self.copy_path, self.keeps_files = path, True


def _get_base_name(entry: FileMasks) -> str:
    return unicodedata.normalize("NFC", PureWindowsPath(entry.file).name)  # accepts both separators


def _is_part_of(mask: Mask, found: Mask) -> bool:
    """Return whether `mask` starts and ends on the face of `found`."""
    for keyframe in mask.keyframes[0], mask.keyframes[-1]:
        time, first = keyframe.time or 0, found.keyframes[0]
        box = first.box if first.time is None else found.get_box(time, time + 0.002)
        if not box or box.overlap(keyframe.box) < SAME_FACE_IOU:
            return False
    return mask.page == found.page
