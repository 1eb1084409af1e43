"""Equivalent replacements for layers that are slow or prevent other optimizations."""

import numpy as np

from facespan.inference.optimization.graph import Array, Graph, get_attribute


def fold_batch_normalizations(graph: Graph) -> None:
    """Fold each batch normalization into the preceding convolution.

    Every convolution also gets a bias, which the other optimizations require.
    """
    for conv in graph.find_convolutions():
        weights = graph.constants[conv.input[1]]
        if not any(conv.input[2:]):
            conv.input[2:] = [graph.add_constant(np.zeros(len(weights), weights.dtype))]
        batch_norm = graph.find_sole_consumer(conv, "BatchNormalization")
        if batch_norm and all(name in graph.constants for name in batch_norm.input[1:]):
            gain, shift, mean, variance = (graph.constants[name] for name in batch_norm.input[1:])
            gain = gain / np.sqrt(variance + get_attribute(batch_norm, "epsilon", 1e-5))
            bias = (graph.constants[conv.input[2]] - mean) * gain + shift
            graph.set_weights(conv, weights * gain.reshape(-1, 1, 1, 1), bias)
            conv.output[0] = batch_norm.output[0]
            graph.nodes = [node for node in graph.nodes if node is not batch_norm]


def expand_prelus(graph: Graph) -> None:
    """Replace PRelu, which is slow in ONNX Runtime, with depthwise convolutions and Relu.

    ``prelu(x) = a * x + (1 - a) * relu(x)``, whose sum ONNX Runtime fuses into a convolution.
    """
    channel_counts = {
        conv.output[0]: len(graph.get_weights(conv)[0]) for conv in graph.find_convolutions()
    }

    def scale_channels(x: str, gains: Array) -> str:
        weights = gains.reshape(-1, 1, 1, 1)
        return graph.add_node("Conv", x, weights, np.zeros_like(gains), group=len(gains))

    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        slopes = graph.constants.get(node.input[1]) if node.op_type == "PRelu" else None
        if slopes is None or slopes.shape[-3:] != (channel_counts.get(node.input[0]), 1, 1):
            graph.nodes.append(node)
            continue
        x, slopes = node.input[0], slopes.ravel()
        rectified = graph.add_node("Relu", scale_channels(x, abs(1 - slopes)))
        if slopes.max() > 1:
            rectified = scale_channels(rectified, np.sign(1 - slopes))
        graph.add_node("Add", scale_channels(x, slopes), rectified, name=node.output[0])
