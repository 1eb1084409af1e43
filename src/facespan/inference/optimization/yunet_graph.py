"""Optimize the YuNet graph."""

from itertools import pairwise
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto

from facespan.inference.optimization.graph import Array, Graph
from facespan.inference.session import INPUT_NAME, OUTPUT_NAME


def optimize_yunet_graph(path: Path) -> bytes:
    """Convert YuNet to a model from uint8 RGB (batch, height, width, 3) to (batch * cells, 16).

    The cells of each image have the strides 8, 16 and 32 in that order. A row holds the score
    twice, then the center, the extent and the five landmarks as (x, y), in units of the stride.
    """
    graph = Graph.from_file(path)
    heads = [[f"{head}_{s}" for head in ("cls", "obj", "bbox", "kps")] for s in (8, 16, 32)]
    if not {name for names in heads for name in names} <= set(graph.outputs):
        raise ValueError("the model lacks the outputs of YuNet (2023mar), such as cls_8")
    input_conv = next(node for node in graph.nodes if graph.input.name in node.input)
    rgb_kernels = graph.constants[input_conv.input[1]][:, ::-1]  # the model expects BGR
    input_conv.input[1] = graph.add_constant(rgb_kernels)
    planes = graph.add_node("Transpose", INPUT_NAME, perm=[0, 3, 1, 2])
    input_conv.input[0] = graph.add_node("Cast", planes, to=TensorProto.FLOAT)
    cells = graph.add_node("Concat", *(_fuse_heads(graph, names) for names in heads), axis=1)
    _activate_cells(graph, graph.add_node("Reshape", cells, np.array([-1, 16])))
    return graph.serialize_model(["batch", "height", "width", 3], [OUTPUT_NAME])


def _activate_cells(graph: Graph, cells: str) -> None:
    """Compute scores and extents in the graph, where they need no GIL."""
    class_logit, object_logit, center, log_extent, landmarks = (
        graph.add_node("Slice", cells, *np.array([[start], [end], [1]]))
        for start, end in pairwise((0, 1, 2, 4, 6, 16))
    )
    probabilities = (graph.add_node("Sigmoid", logit) for logit in (class_logit, object_logit))
    score = graph.add_node("Sqrt", graph.add_node("Mul", *probabilities))
    extent = graph.add_node("Exp", log_extent)
    graph.add_node("Concat", score, score, center, extent, landmarks, axis=1, name=OUTPUT_NAME)


def _fuse_heads(graph: Graph, names: list[str]) -> str:
    """Fuse four heads, each a 1x1 and a depthwise convolution, into a faster 16-channel one."""
    depthwise = []
    for name in names:
        while (node := graph.find_producer(name)).op_type != "Conv":
            name = node.input[0]
        depthwise.append(node)
    pointwise = [graph.find_producer(node.input[0]) for node in depthwise]

    def concatenate_parameters(nodes: list[NodeProto]) -> list[Array]:
        return [np.concatenate([graph.constants[n.input[i]] for n in nodes]) for i in (1, 2)]

    x = graph.add_node("Conv", pointwise[0].input[0], *concatenate_parameters(pointwise))
    x = graph.add_node("Conv", x, *concatenate_parameters(depthwise), group=16, pads=[1] * 4)
    x = graph.add_node("Transpose", x, perm=[0, 2, 3, 1])
    return graph.add_node("Reshape", x, np.array([0, -1, 16]))
