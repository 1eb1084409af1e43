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
        patterns = *self.enroll, *self.probe
        for pattern in patterns:
            if not PurePath(pattern).parts:
                raise UsageError("enroll and probe patterns must not be empty")
            if not any(matches_any_pattern(label, [pattern]) for label in files):
                example = PurePath(*files[0].subdirectories, PurePath(files[0].file).name)
                raise DataError(f"no file matches {pattern!r}; they have names like {example}")
        if self.enroll and self.probe:
            files = [each for each in files if matches_any_pattern(each, patterns)]
        if patterns and len(set(map(self.is_enrollment_file, files))) == 1:
            missing_role = "probe" if self.is_enrollment_file(files[0]) else "enroll"
            raise DataError(f"the patterns leave no file to {missing_role}")
        return list(files)

    def split_samples(
        self, samples: Iterable[LabeledSample], protocol: str, seed: int = 0
    ) -> GalleryProbeSplit:
        people: dict[str, list[LabeledSample]] = {}
        for sample in samples:
            people.setdefault(sample.person, []).append(sample)
        rng = np.random.default_rng(seed)
        enrolled, probes = [], []
        for own_samples in people.values():
            gallery: Samples
            if self.enroll or self.probe:
                gallery = [
                    sample for sample in own_samples if self.is_enrollment_file(sample.label)
                ]
            else:
                # Deduplicate, because a copy of an enrolled file is a trivial probe.
                own_samples = list(
                    {sample.digest or sample: sample for sample in own_samples}.values()
                )
                is_single = protocol == "single"
                gallery = (
                    _select_best_session(own_samples)
                    if is_single
                    else _sample_half_of_sessions(own_samples, rng)
                )
            files = {sample.file for sample in gallery}
            others = [sample for sample in own_samples if sample.file not in files]
            enrolled.append(_select_best_image(gallery) if protocol == "single" else gallery)
            if protocol == "sets":
                probes.append(_group_by_source(others, separate_images=False))
            else:
                probes.append([[sample] for sample in others])
        return GalleryProbeSplit(enrolled, probes)

    def is_enrollment_file(self, label: LabeledFile) -> bool:
        """Return whether the patterns assign `label` to the gallery. True without patterns."""
        if self.enroll:
            return matches_any_pattern(label, self.enroll)
        return not matches_any_pattern(label, self.probe)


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


def _group_by_session(samples: Samples) -> list[Samples]:
    """Group samples that must share a role, because images of one session are correlated."""
    groups = _group_by_source(samples, separate_images=True)
    return groups if len(groups) > 1 else [[sample] for sample in samples]


def _sample_half_of_sessions(samples: Samples, rng: np.random.Generator) -> Samples:
    groups = _group_by_session(samples)
    chosen = rng.permutation(len(groups))[: len(groups) // 2]
    return list(chain.from_iterable(groups[index] for index in sorted(chosen)))


def _select_best_session(samples: Samples) -> Samples:
    groups = _group_by_session(samples)
    return max(groups, key=lambda group: max(sample.pose_illumination_score for sample in group))


def _select_best_image(samples: Samples) -> Samples:
    """Select the image or video frame with the best pose and illumination score."""
    best = max(samples, key=attrgetter("pose_illumination_score"), default=None)
    if best is None or best.embeddings is None:
        return samples
    images = None if best.images is None else best.images[:1]
    embeddings, qualities = best.embeddings[:1], best.qualities[:1]
    return [replace(best, embeddings=embeddings, qualities=qualities, images=images)]
