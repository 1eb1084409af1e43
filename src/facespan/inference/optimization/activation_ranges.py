"""The activation ranges that calibrate int8 quantization."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from facespan.array_types import RGBImage
from facespan.inference.optimization.graph import Array, Graph
from facespan.inference.session import INPUT_NAME, open_session

ActivationRanges = dict[str, Array]
"""For each tensor, the magnitudes of each channel's negative and positive limit: (2, channels)."""

_FACE_PERCENTILE = 99
"""A rare extreme value saturates, so that it does not widen the quantization step."""


def measure_ranges(
    graph: Graph, shape: list[int], names: Sequence[str], crops: Sequence[RGBImage]
) -> ActivationRanges:
    """Measure the tensors `names`. One that is not a feature map counts as one channel."""
    session = open_session(graph.serialize_model(shape, list(names)))
    limits: dict[str, list[list[Array]]] = {name: [] for name in names}
    for crop in crops:
        outputs = session.run(names, {INPUT_NAME: np.stack([crop] * shape[0])})
        for name, output in zip(names, outputs, strict=True):
            channels = output[0].reshape(output.shape[1] if output.ndim == 4 else 1, -1)
            limits[name].append([-channels.min(axis=1), channels.max(axis=1)])
    # Two significant digits hide the differences between CPUs.
    round_limits = np.vectorize(lambda value: float(f"{max(value, 0):.2g}"))
    return {
        name: round_limits(np.percentile(values, _FACE_PERCENTILE, axis=0))
        for name, values in limits.items()
    }


def read_ranges(path: Path) -> ActivationRanges:
    return {name: np.array(limits) for name, limits in json.loads(path.read_bytes()).items()}
