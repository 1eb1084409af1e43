"""Redaction of files: a pass that finds every face, then a pass that writes the masked copy."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from PIL import Image, TiffImagePlugin

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.array_types import RGBImage
from facespan.atomic_write import atomic_write, translate_write_errors
from facespan.concurrency import parallel_map
from facespan.detection.haar_cascade import HaarCascadeDetector
from facespan.engines import Engine
from facespan.engines.settings import PathLike
from facespan.errors import FacespanError, MediaError, UsageError
from facespan.extraction.extractor import ProgressCallback
from facespan.inference.model_files import DownloadCallback
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.image.decoding import list_pages
from facespan.media.image.writer import write_image
from facespan.media.sources.discovery import Inputs
from facespan.media.sources.exclusion import Globs
from facespan.media.sources.source import Source
from facespan.redaction.association import associate_faces
from facespan.redaction.masks import FrameMasks, plan_masks
from facespan.redaction.moments import Moment, find_moments, merge_moments
from facespan.redaction.output_paths import IMAGE_FORMATS_BY_SUFFIX, plan_targets
from facespan.redaction.records import RedactionResult, ReviewItem
from facespan.redaction.scanning import ScannedFrame, scan_image
from facespan.redaction.selection import Label, PersonSelection
from facespan.redaction.styles import Style, draw_masks

if TYPE_CHECKING:
    from facespan.media.video.frames import Frame

_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 92},
    "WEBP": {"quality": 92},
    "PNG": {"compress_level": 3},
    "TIFF": {"compression": "tiff_adobe_deflate"},
}
_SCAN_FRACTION = 0.8  # of the work for a video


@dataclass
class RedactionPlan:
    """The masks of one video or page, and what to report about them."""

    masks: list[FrameMasks] = field(default_factory=list)
    moments: list[ReviewItem] = field(default_factory=list)
    hidden_count: int = 0
    visible_count: int = 0


@dataclass(frozen=True)
class Redactor:
    """Write copies of images and videos in which all faces, or those of `selection`, are masked."""

    analyzer: FaceAnalyzer
    style: Style = "blur"
    selection: PersonSelection | None = None

    def __post_init__(self) -> None:
        if self.style not in get_args(Style):
            raise UsageError(f"style must be blur, pixelate or solid, got {self.style!r}")

    def redact_files(
        self,
        inputs: Inputs,
        output_directory: PathLike,
        exclude: Globs = (),
        overwrite: bool = False,
        progress: ProgressCallback | None = None,
    ) -> list[RedactionResult]:
        """Write a redacted copy of each input, as the function `redact_files` describes."""
        source_list, targets = plan_targets(inputs, Path(output_directory), exclude)
        results: list[RedactionResult] = []

        def report_progress(fraction: float) -> None:
            if progress:
                progress(len(results) + fraction, len(targets))

        def redact_source(source: Source) -> RedactionResult:
            target = targets[source]
            try:
                if not overwrite and os.path.lexists(target):
                    raise FacespanError(
                        f"{target} exists; pass --overwrite, or overwrite=True, to replace it"
                    )
                plans = (
                    [self._redact_video(source, target, report_progress)]
                    if is_video(source)
                    else self._redact_image(source, target)
                )
            except FacespanError as error:
                if source_list.is_single_input:
                    raise
                return RedactionResult(source.file, error=str(error))
            return self._create_result(source, target, plans)

        def is_video(source: Source) -> bool:
            return targets[source].suffix.lower() == ".mp4"

        # Images run in parallel with each other, and the frames of a video with each other.
        for are_videos, sources in groupby(targets, is_video):
            for result in (map if are_videos else parallel_map)(redact_source, sources):
                results.append(result)
                report_progress(0)
        return results

    def plan_image(self, image: RGBImage, labels: Sequence[Label] = ()) -> RedactionPlan:
        """Compute the masks of an image."""
        faces = scan_image(self.analyzer, image, 0, embed=self.selection is not None)
        return self._plan_frames([ScannedFrame(faces, image.shape[1::-1])], [range(1)], labels)

    def plan_video(
        self, source: Source, progress: Callable[[float], None] = lambda _: None
    ) -> RedactionPlan:
        """Compute the masks of every frame of a video. `progress` receives the scanned fraction."""
        from facespan.media.video.cuts import find_cuts, measure_differences
        from facespan.media.video.reader import get_video_duration, read_video

        def scan_frame(item: tuple[int, tuple["Frame", float]]) -> tuple[ScannedFrame, float]:
            index, (frame, difference) = item
            faces = scan_image(self.analyzer, frame.pixels, index, embed=self.selection is not None)
            size = frame.pixels.shape[1::-1]
            return ScannedFrame(faces, size, frame.time, frame.end_time), difference

        assert isinstance(source.content, Path | bytes)
        duration = get_video_duration(source.content)
        frames, differences = [], []
        with closing(read_video(source.content, decode_all_frames=True)) as decoded_frames:
            items = enumerate(measure_differences(decoded_frames))
            for frame, difference in parallel_map(scan_frame, items):
                frames.append(frame)
                differences.append(difference)
                progress(min(frame.time / duration, 1) if duration else 0)
        # A false cut would end the masks that are held across it.
        bounds = 0, *find_cuts(differences, strict=True), len(frames)
        shots = [range(*pair) for pair in pairwise(bounds)]
        return self._plan_frames(frames, shots, self._find_labels(source))

    def _find_labels(self, source: Source) -> list[Label]:
        return self.selection.find_labels(source) if self.selection else []

    def _plan_frames(
        self, frames: Sequence[ScannedFrame], shots: Sequence[range], labels: Sequence[Label]
    ) -> RedactionPlan:
        plan, thresholds = RedactionPlan(), IdentityThresholds.from_engine(self.analyzer.engine)
        moments: list[Moment] = []
        for shot in shots:
            shot_frames = frames[shot.start : shot.stop]
            tracks = associate_faces(shot_frames, thresholds)
            if self.selection:
                self.selection.name_faces(shot_frames, labels)
                for track in tracks:
                    self.selection.decide_track(track, frames)
            plan.masks += plan_masks(tracks, frames, shot)
            for track in tracks:
                moments += find_moments(track, frames, shot, plan.masks, self.selection)
                if any(face.is_confident for face in track):
                    is_hidden = all(face.state == "hidden" for face in track)
                    plan.hidden_count += is_hidden
                    plan.visible_count += not is_hidden
        plan.moments = merge_moments(moments)
        if not plan.hidden_count + plan.visible_count:
            plan.moments.insert(0, ReviewItem("no_face"))
        return plan

    def _redact_image(self, source: Source, target: Path) -> list[RedactionPlan]:
        assert not isinstance(source.content, str)
        source.detect_kind()  # rejects a FIFO, which reading would block on
        pages, labels = list_pages(source.content), self._find_labels(source)
        plans: list[RedactionPlan] = []

        def iterate_masked_pages() -> Iterator[Image.Image]:
            for number, decode_page in enumerate(pages, 1):
                page, pixels = number if len(pages) > 1 else None, decode_page().copy()
                plan = self.plan_image(pixels, [each for each in labels if each[0].page == page])
                items = [replace(i, start=None, end=None, page=page) for i in plan.moments]
                plans.append(replace(plan, moments=items))
                yield Image.fromarray(draw_masks(pixels, plan.masks[0], self.style))

        image_format = IMAGE_FORMATS_BY_SUFFIX[target.suffix.lower()]
        options = _ENCODER_OPTIONS.get(image_format, {})
        if len(pages) == 1:
            (image,) = iterate_masked_pages()
            _create_parent_directory(target)
            try:
                write_image(target, image, image_format, **options)
            except (OSError, ValueError) as error:  # such as a side that is too long for the format
                raise MediaError(
                    f"the image cannot be encoded as {image_format}: {error}"
                ) from None
        elif image_format == "TIFF":
            _create_parent_directory(target)
            with (
                atomic_write(target) as temporary_path,
                TiffImagePlugin.AppendingTiffWriter(temporary_path, new=True) as writer,
            ):
                for image in iterate_masked_pages():
                    image.save(writer, "TIFF", **options)  # type: ignore[arg-type,unused-ignore]
                    writer.newFrame()
        else:
            raise MediaError(f"a TIFF file of {len(pages)} pages must have the suffix .tif")
        return plans

    def _redact_video(
        self, source: Source, target: Path, progress: Callable[[float], None]
    ) -> RedactionPlan:
        from facespan.media.video.container import open_video
        from facespan.media.video.writer import transcode_video

        assert isinstance(source.content, Path | bytes)
        plan = self.plan_video(source, lambda fraction: progress(_SCAN_FRACTION * fraction))
        frame_count = 0

        def draw_frame(pixels: RGBImage, _: float) -> RGBImage:
            nonlocal frame_count
            if (frame_count := frame_count + 1) > len(plan.masks):
                raise MediaError("the video changed while it was read")
            progress(_SCAN_FRACTION + (1 - _SCAN_FRACTION) * frame_count / len(plan.masks))
            # The decoder can still predict later frames from the buffer of an RGB frame.
            return draw_masks(pixels.copy(), plan.masks[frame_count - 1], self.style)

        with open_video(source.content) as container:
            streams = container.streams
            if len(streams.video) > 1 or len(streams) > 1 + bool(streams.audio):
                plan.moments.insert(0, ReviewItem("streams_dropped"))
        _create_parent_directory(target)
        with atomic_write(target) as temporary_path:
            transcode_video(source.content, temporary_path, draw_frame)
            if frame_count < len(plan.masks):
                raise MediaError("the video changed while it was read")
        return plan

    def _create_result(
        self, source: Source, target: Path, plans: Sequence[RedactionPlan]
    ) -> RedactionResult:
        items = [item for plan in plans for item in plan.moments]
        if isinstance(self.analyzer.engine.detector, HaarCascadeDetector):
            items.insert(0, ReviewItem("weak_detector"))
        return RedactionResult(
            source.file,
            target,
            sum(plan.hidden_count for plan in plans),
            sum(plan.visible_count for plan in plans),
            tuple(items),
        )


def redact_files(
    paths: Inputs,
    output_directory: PathLike,
    engine: PathLike | Engine | None = None,
    *,
    style: Style = "blur",
    exclude: Globs = (),
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    models: PathLike | None = None,
    provider: str | None = None,
    download: DownloadCallback | None = None,
) -> list[RedactionResult]:
    """Write copies of images and videos with every face hidden. It needs no gallery.

    The copies keep their names, directory structure, timing and audio, and have no metadata.

    Parameters
    ----------
    paths : input or iterable of inputs
        Images, videos or directories, in any form that `Gallery` accepts.
    output_directory : str or path-like
        Where to write the copies. It is created if it does not exist.
    engine : str, path-like or Engine, optional
        `sface`, `classic`, an engine file or `Gallery.engine`.
        Defaults to `FACESPAN_ENGINE`, then `sface`.
    style : {"blur", "pixelate", "solid"}, default "blur"
        How masks are filled. `solid` is black.
    exclude : str or sequence of str, optional
        Glob patterns of the files and directories to omit.
    overwrite : bool, default False
        Whether a copy may replace an existing file. It never replaces an input.
    progress : callable, optional
        Called with the completed and the total amount of work.
    models, provider, download
        As in `Gallery`.

    Returns
    -------
    list of RedactionResult
        One result per file, with its error or with what a person should check.

    Raises
    ------
    UsageError
        If `style` is invalid, an input is live, or an output would replace an input.
    FacespanError
        If `paths` is a single file that cannot be read, or whose copy cannot be written.
    """
    analyzer = FaceAnalyzer(engine, models=models, provider=provider, download=download)
    redactor = Redactor(analyzer, style)
    return redactor.redact_files(paths, output_directory, exclude, overwrite, progress)


def _create_parent_directory(target: Path) -> None:
    with translate_write_errors(target):
        target.parent.mkdir(parents=True, exist_ok=True)
