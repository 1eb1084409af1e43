"""Measures the score statistics that an engine file states."""

import math
from collections.abc import Sequence

import numpy as np

from facespan.adaptation.calibration import NonMatedScores, estimate_calibration
from facespan.evaluation.dataset import LabeledSample
from facespan.evaluation.results import MeasuredCalibration
from facespan.methods.linalg import encode_labels

MIN_PERSON_COUNT = 10
MAX_FACE_COUNT = 1400  # gives about a million pairs


def measure_engine_calibration(
    samples: Sequence[LabeledSample], seed: int = 0
) -> MeasuredCalibration | None:
    """Estimate `threshold` and `impostor_mean` from the cosines between different people.

    Low-quality faces are excluded, because matching raises their threshold separately. The result
    is None if fewer than `MIN_PERSON_COUNT` people remain.
    """
    faces = [
        (sample.person, sample.embeddings[0])
        for sample in samples
        if sample.embeddings is not None and not sample.has_low_quality
    ]
    faces = [faces[i] for i in np.random.default_rng(seed).permutation(len(faces))[:MAX_FACE_COUNT]]
    people = [person for person, _ in faces]
    if (person_count := len(set(people))) < MIN_PERSON_COUNT:
        return None
    labels, embeddings = encode_labels(people, len(people)), np.stack([row for _, row in faces])
    cosines = (embeddings @ embeddings.T)[labels[:, None] < labels]
    types, is_train_identity = np.zeros(len(cosines), np.int64), np.zeros(len(cosines), bool)
    non_mated = NonMatedScores(cosines, cosines, types, is_train_identity)
    calibration = estimate_calibration(non_mated, math.comb(person_count, 2))
    return MeasuredCalibration(
        round(calibration.threshold, 3), round(calibration.mean, 3), person_count, len(cosines)
    )
