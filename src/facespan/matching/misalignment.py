"""A search over small misalignments of a probe, for embedders that are sensitive to them."""

from collections.abc import Sequence

import numpy as np

from facespan.array_types import FloatArray
from facespan.embedding.base import EmbeddingWarper
from facespan.methods.linalg import normalize_rows

SHORTLIST_SIZE = 64  # people against whom the warps are compared
THRESHOLD_GAIN = 3.0  # per unit of penalty, because the search also raises non-mated scores


def realign_templates(
    templates: Sequence[FloatArray], references: FloatArray, warper: EmbeddingWarper
) -> tuple[list[FloatArray], FloatArray]:
    """Apply to each probe the warp under which it is most similar to some reference.

    `references` come from ``warper.prepare_references``. The second result is the amount by which
    to raise each probe's threshold, which is 0 if it is not warped.
    """
    probes = normalize_rows(np.stack([rows.mean(axis=0) for rows in templates]))
    cosines = probes @ references.T
    count = min(SHORTLIST_SIZE, len(references))
    shortlists = np.argpartition(cosines, -count, axis=1)[:, -count:]
    realigned, offsets = list(templates), np.zeros(len(templates))
    for index, (probe, shortlist) in enumerate(zip(probes, shortlists, strict=True)):
        candidates = references[shortlist]
        scores = warper.score_warps(probe, candidates).max(axis=1)
        if best := int(np.argmax(scores - warper.penalties)):
            realigned[index] = warper.apply_warp(templates[index], best)
            direction = normalize_rows(realigned[index].mean(axis=0, keepdims=True))[0]
            gain = (candidates @ direction).max() - cosines[index].max()
            # The offset never exceeds the gain, so that it never rejects a matching probe.
            offsets[index] = min(THRESHOLD_GAIN * warper.penalties[best], max(gain, 0))
    return realigned, offsets
