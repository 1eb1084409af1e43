"""Prune channels that weight decay has made inactive, which is common in mobile networks."""

import numpy as np
from onnx import NodeProto

from facespan.inference.optimization.graph import Graph, get_attribute

_MIN_RELATIVE_INFLUENCE = 1e-4
"""Influence below which a channel is inactive, relative to the 75th percentile of its layer."""
_CHANNEL_BLOCK_SIZE = 16
"""ONNX Runtime's fastest layout needs channels in multiples of this."""


def prune_inactive_channels(graph: Graph) -> None:
    """Prune each sequence of a dense, a depthwise and a 1x1 convolution."""
    convolutions = graph.find_convolutions()

    def find_next_convolution(conv: NodeProto) -> NodeProto | None:
        node = graph.find_sole_consumer(graph.find_activation(conv)[0], "Conv")
        return node if any(node is other for other in convolutions) else None

    for expansion in convolutions:
        depthwise = find_next_convolution(expansion)
        if not depthwise or not (projection := find_next_convolution(depthwise)):
            continue
        channel_count = len(graph.get_weights(expansion)[0])
        if (
            get_attribute(expansion, "group", 1) == 1
            and get_attribute(depthwise, "group", 1) == channel_count
            and len(graph.get_weights(depthwise)[0]) == channel_count
            and graph.get_weights(projection)[0].shape[1:] == (channel_count, 1, 1)
            and not any(get_attribute(projection, "pads", []))
        ):
            _prune_block(graph, expansion, depthwise, projection)


def _prune_block(
    graph: Graph, expansion: NodeProto, depthwise: NodeProto, projection: NodeProto
) -> None:
    (w1, b1), (w2, b2), (w3, b3) = (
        [array.astype(np.float64) for array in graph.get_weights(conv)]
        for conv in (expansion, depthwise, projection)
    )
    influence = (abs(w1).sum((1, 2, 3)) + abs(b1)) * abs(w2).sum((1, 2, 3)) * abs(w3).sum((0, 2, 3))
    active_count = int((influence > _MIN_RELATIVE_INFLUENCE * np.percentile(influence, 75)).sum())
    retained_count = max(active_count + -active_count % _CHANNEL_BLOCK_SIZE, _CHANNEL_BLOCK_SIZE)
    if retained_count >= len(influence):
        return
    order = np.argsort(-influence, kind="stable")
    retained, pruned = np.sort(order[:retained_count]), order[retained_count:]
    # An inactive channel outputs a constant, which is folded into the projection bias.
    constant = b2[pruned].clip(*graph.find_activation(depthwise)[1:])
    graph.set_weights(expansion, w1[retained], b1[retained])
    graph.set_weights(depthwise, w2[retained], b2[retained])
    bias = b3 + (w3[:, pruned, 0, 0] * constant).sum(axis=1)
    graph.set_weights(projection, w3[:, retained], bias)
    next(a for a in depthwise.attribute if a.name == "group").i = retained_count
