"""Redaction of files: the masks of each are found or loaded, and then rendered."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import get_args

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.concurrency import parallel_map
from facespan.engines import Engine
from facespan.engines.settings import PathLike
from facespan.errors import FacespanError, UsageError
from facespan.extraction.extractor import ProgressCallback
from facespan.inference.model_files import DownloadCallback
from facespan.media.sources.discovery import Inputs
from facespan.media.sources.exclusion import Globs
from facespan.media.sources.source import Source
from facespan.redaction.finding import FoundMasks, MaskFinder
from facespan.redaction.mask_file import MaskFile, write_mask_file
from facespan.redaction.masks import FileMasks
from facespan.redaction.output_paths import check_mask_target, check_overwrite, plan_targets
from facespan.redaction.records import RedactionResult
from facespan.redaction.rendering import Style, render_source

_SCAN_FRACTION = 0.8  # of the work for a video


@dataclass(frozen=True)
class Redactor:
    """Writes copies of images and videos with the masks that `mask_source` finds or lists."""

    mask_source: MaskFinder | MaskFile
    style: Style = "blur"

    def redact_files(
        self,
        inputs: Inputs,
        output_directory: PathLike,
        exclude: Globs = (),
        overwrite: bool = False,
        progress: ProgressCallback | None = None,
        save_masks: PathLike | None = None,
    ) -> list[RedactionResult]:
        """Write a redacted copy of each input, as the function `redact_files` describes."""
        if self.style not in get_args(Style):
            raise UsageError(f"style must be blur, pixelate or solid, got {self.style!r}")
        source_list, targets = plan_targets(inputs, Path(output_directory), exclude)
        if save_masks is not None:
            if isinstance(self.mask_source, MaskFile):
                raise UsageError("masks cannot be combined with save_masks")
            check_mask_target(Path(save_masks), targets, overwrite)
        results: list[RedactionResult] = []
        entries: dict[Source, FileMasks] = {}

        def report_progress(fraction: float) -> None:
            if progress:
                progress(len(results) + fraction, len(targets))

        def redact_source(source: Source) -> RedactionResult:
            try:
                check_overwrite(target := targets[source], overwrite)
                found = self._redact_source(source, target, report_progress)
            except FacespanError as error:
                if source_list.is_single_input:
                    raise
                return RedactionResult(source.file, error=str(error))
            if save_masks is not None:
                entries[source] = found.entry
            counts = found.hidden_count, found.visible_count
            return RedactionResult(source.file, target, *counts, found.review_items)

        # Images run in parallel with each other, and the frames of a video with each other.
        for are_videos, sources in groupby(targets, lambda s: targets[s].suffix.lower() == ".mp4"):
            for result in (map if are_videos else parallel_map)(redact_source, sources):
                results.append(result)
                report_progress(0)
        if save_masks is not None and entries:
            write_mask_file(Path(save_masks), (entries[s] for s in targets if s in entries))
        return results

    def _redact_source(
        self, source: Source, target: Path, progress: Callable[[float], None]
    ) -> FoundMasks:
        if isinstance(self.mask_source, MaskFile):
            entry, offset = self.mask_source.find_entry(source), 0.0
            hidden_count = sum(mask.hidden for mask in entry.masks)
            found = FoundMasks(entry, (), hidden_count, len(entry.masks) - hidden_count)
        else:
            offset = _SCAN_FRACTION
            found = self.mask_source.find_masks(source, lambda done: progress(offset * done))
        items = render_source(
            source, found.entry, target, self.style, lambda x: progress(offset + (1 - offset) * x)
        )
        return replace(found, review_items=(*items, *found.review_items))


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
    save_masks: PathLike | None = None,
    masks: PathLike | None = None,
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
    save_masks : str or path-like, optional
        Also write the masks to this JSON file. Replacing one needs `overwrite`.
    masks : str or path-like, optional
        Render the masks of this file, with no detection. No engine is loaded.

    Returns
    -------
    list of RedactionResult
        One result per file, with its error or with what a person should check.

    Raises
    ------
    UsageError
        If `style` is invalid, an input is live, or an output would replace an input.
    DataError
        If the file `masks` is invalid, or does not fit a single file in `paths`.
    FacespanError
        If `paths` is a single file that cannot be read, or whose copy cannot be written.
    """
    if masks is None:
        analyzer = FaceAnalyzer(engine, models=models, provider=provider, download=download)
        redactor = Redactor(MaskFinder(analyzer), style)
    else:
        redactor = Redactor(MaskFile(Path(masks)), style)
    return redactor.redact_files(paths, output_directory, exclude, overwrite, progress, save_masks)
