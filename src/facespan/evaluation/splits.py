"""Splits each person's files into gallery and probe samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from facespan.errors import DataError, UsageError
from facespan.evaluation.dataset import LabeledFile, LabeledSample

Samples = Sequence[LabeledSample]


class GalleryProbeSplit(NamedTuple):
    """Gallery and probe samples, indexed by person.

    A person who is never enrolled has no gallery samples. A probe is one or more samples.
    """

    enrolled: Sequence[Samples]
    probes: Sequence[Sequence[Samples]]


@dataclass(frozen=True)
class SplitPatterns:
    """Glob patterns that assign files to the gallery or to the probes.

    If only one role is given, the other files take the other. If neither is, the split is
    automatic.
    """

    enroll: Sequence[str] = ()
    probe: Sequence[str] = ()

    def select_files(self, files: Sequence[LabeledFile]) -> list[LabeledFile]:
        """Select the files that have a role."""
        for pattern in (*self.enroll, *self.probe):
            if not PurePath(pattern).parts:
                raise UsageError("enroll and probe patterns must not be empty")
            if not any(matches_any_pattern(label, [pattern]) for label in files):
                example = PurePath(*files[0].subdirectories, PurePath(files[0].file).name)
                raise DataError(f"no file matches {pattern!r}; they have names like {example}")
        if self.enroll and self.probe:
            files = [
                label for label in files if matches_any_pattern(label, [*self.enroll, *self.probe])
            ]
        if (self.enroll or self.probe) and len(set(map(self.is_enrollment_file, files))) == 1:
            missing_role = "probe" if self.is_enrollment_file(files[0]) else "enroll"
            raise DataError(f"the patterns leave no file to {missing_role}")
        return list(files)

    def split_samples(
        self, samples: Iterable[LabeledSample], protocol: str, seed: int = 0
    ) -> GalleryProbeSplit:
        """Split the samples for a protocol."""
        people: dict[str, list[LabeledSample]] = {}
        for sample in samples:
            people.setdefault(sample.person, []).append(sample)
        rng = np.random.default_rng(seed)
        enrolled, probes = [], []
        for person_samples in people.values():
            if self.enroll or self.probe:
                gallery_samples: Samples = [
                    sample for sample in person_samples if self.is_enrollment_file(sample.label)
                ]
            else:
                # Deduplicate, because a copy of an enrolled file is a trivial probe.
                person_samples = list(
                    {sample.digest or sample: sample for sample in person_samples}.values()
                )
                gallery_samples = (
                    _select_best_session(person_samples)
                    if protocol == "single"
                    else _sample_half_of_sessions(person_samples, rng)
                )
            files = {sample.file for sample in gallery_samples}
            probe_samples = [sample for sample in person_samples if sample.file not in files]
            enrolled.append(
                _select_best_image(gallery_samples) if protocol == "single" else gallery_samples
            )
            probes.append(
                _group_by_source(probe_samples, separate_images=False)
                if protocol == "sets"
                else _split_into_singletons(probe_samples)
            )
        return GalleryProbeSplit(enrolled, probes)

    def is_enrollment_file(self, label: LabeledFile) -> bool:
        """Return whether the patterns assign `label` to the gallery. True without patterns."""
        return (
            matches_any_pattern(label, self.enroll)
            if self.enroll
            else not matches_any_pattern(label, self.probe)
        )


def matches_any_pattern(label: LabeledFile, patterns: Sequence[str]) -> bool:
    """Return whether one of `patterns` matches the file of `label` or a subdirectory of it."""
    path = PurePath(label.file)
    paths = path, *path.parents[: len(label.subdirectories)]
    return any(candidate.match(pattern) for candidate in paths for pattern in patterns)


def _group_by_source(samples: Samples, *, separate_images: bool) -> list[Samples]:
    """Group by subdirectory and by video. Other images form one group, or one each."""
    groups: dict[object, list[LabeledSample]] = {}
    for sample in samples:
        fallback_key = sample if sample.is_video or separate_images else None
        groups.setdefault(sample.label.subdirectories or fallback_key, []).append(sample)
    return list(groups.values())


def _split_into_singletons(samples: Samples) -> list[Samples]:
    return [[sample] for sample in samples]


def _group_by_session(samples: Samples) -> list[Samples]:
    """Group samples that must share a role, because images of one session are correlated."""
    groups = _group_by_source(samples, separate_images=True)
    return groups if len(groups) > 1 else _split_into_singletons(samples)


def _sample_half_of_sessions(samples: Samples, rng: np.random.Generator) -> Samples:
    groups = _group_by_session(samples)
    chosen = rng.permutation(len(groups))[: len(groups) // 2]
    return list(chain.from_iterable(groups[index] for index in sorted(chosen)))


def _select_best_session(samples: Samples) -> Samples:
    return max(
        _group_by_session(samples),
        key=lambda group: max(sample.pose_illumination_score for sample in group),
    )


def _select_best_image(samples: Samples) -> Samples:
    """Select the image or video frame with the best pose and illumination score."""
    best = max(samples, key=attrgetter("pose_illumination_score"), default=None)
    if best is None or best.embeddings is None:
        return samples
    images = None if best.images is None else best.images[:1]
    return [
        replace(best, embeddings=best.embeddings[:1], qualities=best.qualities[:1], images=images)
    ]
