"""Labeled datasets: file discovery, and the template of each file's primary face."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facespan.array_types import FloatArray
from facespan.errors import MediaError
from facespan.extraction.extractor import ExtractionResult, ProgressCallback, TemplateExtractor
from facespan.extraction.primary_face import find_most_salient
from facespan.gallery.verification import describe_defect
from facespan.media.image.decoding import ImageInput, encode_jpeg, read_image
from facespan.media.sources.discovery import list_labeled_directory
from facespan.media.sources.exclusion import Globs
from facespan.media.sources.source import Source, detect_media_kind
from facespan.person_names import normalize_name
from facespan.records import EnrollmentFailure
from facespan.templates import average_quality_values
from facespan.tracking import merge_tracks_by_identity

_THUMBNAIL_PIXELS = 128


class LabeledFile(NamedTuple):
    """A file of a labeled dataset. `subdirectories` lie between its person's directory and it."""

    file: str
    person: str
    subdirectories: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class LabeledSample:
    """The primary face of one image or video.

    `embeddings` has shape (n, d), best first. If no face was detected, it is None and
    `pose_illumination_score` is -1. `images` are the aligned grayscale faces, of shape (n, height,
    width). `has_low_quality` means a quality below what `verify` requires.
    """

    label: LabeledFile
    embeddings: FloatArray | None = field(default=None, repr=False)
    pose_illumination_score: float = -1.0
    is_video: bool = False
    digest: bytes = field(default=b"", repr=False)
    thumbnail: bytes | None = field(default=None, repr=False)
    qualities: tuple[float, ...] = ()
    has_low_quality: bool = False
    images: NDArray[Any] | None = field(default=None, repr=False)

    @property
    def file(self) -> str:
        return self.label.file

    @property
    def person(self) -> str:
        return self.label.person


def list_labeled_files(directory: str | os.PathLike[str], exclude: Globs = ()) -> list[LabeledFile]:
    """List the media of a directory of `<name>/` directories or `<name>.jpg` files, by person."""
    return [
        LabeledFile(file, normalize_name(name), PurePath(file).relative_to(directory).parts[1:-1])
        for name, listing in list_labeled_directory(directory, exclude).items()
        for file in (source.file or "" for source in listing.sources)
    ]


def extract_samples(
    extractor: TemplateExtractor,
    files: Sequence[LabeledFile],
    progress: ProgressCallback | None = None,
) -> tuple[list[LabeledSample], list[EnrollmentFailure]]:
    """Extract the primary face of each file, without quality checks."""
    samples, unreadable = [], []
    sources = [Source(Path(label.file), label.file) for label in files]
    for label, result in zip(files, extractor.extract_all(sources, progress), strict=True):
        if result.error:
            unreadable.append(EnrollmentFailure.from_error(label.file, result.error))
            continue
        if len(result.templates) > 1 and result.templates[0].track is not None:
            merged = merge_tracks_by_identity(extractor.analyzer.engine, result.templates)
            result = replace(result, templates=merged)
        samples.append(_create_sample(label, result))
    return samples, unreadable


def _create_sample(label: LabeledFile, result: ExtractionResult) -> LabeledSample:
    if not (template := find_most_salient(result)):
        is_video = result.source.detect_kind() == "video"
        return LabeledSample(label, is_video=is_video, digest=result.digest)
    best = template.observations[0]
    faces = (observation.aligned_face for observation in template.observations)
    images = [cv2.cvtColor(face, cv2.COLOR_RGB2GRAY) for face in faces if face is not None]
    return LabeledSample(
        label,
        template.embeddings,
        best.quality.pose_illumination_score,
        template.track is not None,
        result.digest,
        create_thumbnail(best.crop.jpeg) if best.crop else None,
        tuple(observation.quality.overall for observation in template.observations),
        describe_defect(template.observations) is not None,
        np.stack(images) if images else None,
    )


def estimate_face_counts(files: Sequence[LabeledFile]) -> Counter[str]:
    """Count the `files` of each person. A sole video counts as 2, because it has several faces."""
    face_counts = Counter(label.person for label in files)
    for label in files:
        with suppress(MediaError):
            if face_counts[label.person] == 1 and detect_media_kind(Path(label.file)) == "video":
                face_counts[label.person] = 2
    return face_counts


def count_faces(samples: Iterable[LabeledSample]) -> Counter[str]:
    """Count the embeddings of each person in `samples`, including people who have none."""
    face_counts: Counter[str] = Counter()
    for sample in samples:
        face_counts[sample.person] += 0 if sample.embeddings is None else len(sample.embeddings)
    return face_counts


def concatenate_faces(
    samples: Iterable[LabeledSample], uses_images: bool = False
) -> FloatArray | None:
    """Stack the embeddings or aligned images of samples; None if no sample has a face."""
    arrays = (sample.images if uses_images else sample.embeddings for sample in samples)
    faces = [array for array in arrays if array is not None]
    return np.concatenate(faces) if len(faces) > 1 else next(iter(faces), None)


def compute_mean_quality(samples: Iterable[LabeledSample]) -> float:
    """Return the mean quality of all embeddings of `samples`, or 1 if there is none."""
    qualities = [quality for sample in samples for quality in sample.qualities]
    return average_quality_values(qualities) if qualities else 1.0


def create_thumbnail(source: ImageInput) -> bytes:
    """Return a JPEG image of at most 128 pixels per side, for the report."""
    image = Image.fromarray(read_image(source))
    image.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
    return encode_jpeg(np.asarray(image), 75)
