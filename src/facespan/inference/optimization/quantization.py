"""Static int8 quantization of convolutions, reproducible across machines."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from onnx import NodeProto

from facespan.inference.optimization.calibration_faces import render_calibration_face
from facespan.inference.optimization.graph import Array, Graph, get_attribute
from facespan.inference.session import INPUT_NAME, open_session

MIN_QUANTIZATION_OPSET = 11
"""The oldest opset version that supports the integer operators."""
_CALIBRATION_FACE_COUNT = 24
_RANGE_STEPS_PER_OCTAVE = 4
"""Ranges are rounded up to a logarithmic grid, which removes differences between CPUs."""
_EQUALIZATION_EXPONENT = 0.5
"""Below 1, so that the spread of the ranges is shared with the next convolution's weights."""
_MAX_EQUALIZATION_GAIN = 8

Range = tuple[float, float]


def equalize_prelu_channels(graph: Graph, shape: list[int]) -> None:
    """Rescale the channels between two convolutions and a PRelu toward a common range.

    All channels of a tensor share one quantization step, which is too coarse for those with a
    small range. PRelu commutes with a positive gain, so the second convolution can undo it.
    """
    convolutions = graph.find_convolutions()
    pairs = [
        (first, second)
        for first in convolutions
        if (prelu := graph.find_sole_consumer(first, "PRelu"))
        and (second := graph.find_sole_consumer(prelu, "Conv")) in convolutions
    ]
    if not pairs:
        return
    names = [first.output[0] for first, _ in pairs]
    magnitudes = [
        [abs(v).max(axis=(0, 2, 3)) for v in outputs]
        for outputs in _run_calibration_faces(graph, shape, names)
    ]
    for (first, second), samples in zip(pairs, zip(*magnitudes, strict=True), strict=True):
        peaks = np.array([_round_up(peak) for peak in np.max(samples, axis=0)]) + 1e-12
        gains = np.minimum((peaks.max() / peaks) ** _EQUALIZATION_EXPONENT, _MAX_EQUALIZATION_GAIN)
        weights, bias = graph.get_weights(first)
        graph.set_weights(first, weights * gains.reshape(-1, 1, 1, 1), bias * gains)
        weights, bias = graph.get_weights(second)
        group_gains = gains.reshape(get_attribute(second, "group", 1), -1, 1, 1)
        input_gains = group_gains.repeat(len(weights) // len(group_gains), axis=0)
        graph.set_weights(second, weights / input_gains, bias)


def quantize_graph(graph: Graph, shape: list[int]) -> None:
    """Quantize the convolutions to 8 bits. Other operators stay in floating point."""
    convolutions = graph.find_convolutions()
    if not convolutions:
        raise ValueError("the model has no float32 convolutions")
    # The last convolution may output the embedding itself, so it stays in float32.
    convolutions = convolutions[:-1] or convolutions
    conv_outputs = {conv.output[0]: _get_fused_output(graph, conv) for conv in convolutions}
    conv_inputs = [conv.input[0] for conv in convolutions]
    sum_outputs = [node.output[0] for node in graph.nodes if node.op_type == "Add"]
    sum_outputs = [name for name in sum_outputs if name in conv_inputs]
    writer = _QuantizedNodeWriter(
        graph, _calibrate_ranges(graph, shape, [*conv_inputs, *conv_outputs.values()])
    )

    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        name = node.output[0]
        if name in conv_outputs:
            writer.add_convolution(node, conv_outputs[name])
        elif name in sum_outputs:
            writer.add_quantized_sum(node)
        elif name not in conv_outputs.values():
            graph.nodes.append(node)


def _get_fused_output(graph: Graph, conv: NodeProto) -> str:
    """Return the output after any activation with lower bound 0 (implemented by saturation)."""
    activation, low, _ = graph.find_activation(conv)
    return str((activation if low == 0 else conv).output[0])


def _calibrate_ranges(graph: Graph, shape: list[int], tensors: Iterable[str]) -> dict[str, Range]:
    """Measure the value range of each tensor on the calibration faces."""
    names = sorted(set(tensors))
    extremes = [
        [(-v.min(), v.max()) for v in outputs]
        for outputs in _run_calibration_faces(graph, shape, names)
    ]
    ranges = {
        name: (-_round_up(below), _round_up(above))
        for name, (below, above) in zip(names, np.max(extremes, axis=0).tolist(), strict=True)
    }
    for conv in graph.find_convolutions():
        if (name := _get_fused_output(graph, conv)) in ranges and name != conv.output[0]:
            ranges[name] = 0, min(ranges[name][1], graph.find_activation(conv)[2])
    return ranges


def _run_calibration_faces(
    graph: Graph, shape: list[int], names: list[str]
) -> Iterator[list[Array]]:
    """Yield the values of the tensors `names` for each calibration face."""
    session = open_session(graph.serialize_model(shape, names))
    for seed in range(_CALIBRATION_FACE_COUNT):
        batch = np.repeat(render_calibration_face(seed, *shape[1:3])[None], shape[0], axis=0)
        yield session.run(names, {INPUT_NAME: batch})


def _round_up(value: float) -> float:
    if value <= 0:
        return 0.0
    return float(
        2 ** (math.ceil(math.log2(value) * _RANGE_STEPS_PER_OCTAVE) / _RANGE_STEPS_PER_OCTAVE)
    )


class _QuantizedNodeWriter:
    """Appends integer nodes. Float tensors keep their names for the remaining float consumers."""

    def __init__(self, graph: Graph, ranges: dict[str, Range]):
        self._graph, self._ranges = graph, ranges
        self._quantized_names: dict[str, str] = {}

    def add_convolution(self, conv: NodeProto, output_name: str) -> None:
        """Append a QLinearConv that replaces `conv` and produces `output_name`."""
        weights, bias = (array.astype(np.float64) for array in self._graph.get_weights(conv))
        input_parameters = self._get_scale_and_zero_point(conv.input[0])
        depthwise = weights.shape[:2] == (get_attribute(conv, "group", 1), 1)
        # Without VNNI, x86 adds pairs of products in 16 bits, and 2 * 255 * 64 just fits.
        max_weight = 127 if depthwise else 64
        scales = np.maximum(
            abs(weights).max(axis=(1, 2, 3)) / max_weight, abs(bias) / input_parameters[0] / 2**30
        )
        scales = np.maximum(scales, 1e-12).astype(np.float32)
        output = self._graph.add_node(
            "QLinearConv",
            self._quantize_tensor(conv.input[0]),
            *input_parameters,
            _round_kernels(weights / scales.reshape(-1, 1, 1, 1), max_weight),
            scales,
            np.zeros(len(scales), np.int8),
            *self._get_scale_and_zero_point(output_name),
            np.rint(bias / scales / input_parameters[0]).astype(np.int32),
        )
        self._graph.nodes[-1].attribute.extend(conv.attribute)
        self._dequantize_tensor(output, output_name)

    def add_quantized_sum(self, node: NodeProto) -> None:
        """Append an Add with a quantized output, a pattern that ONNX Runtime fuses."""
        output_name = node.output[0]
        total = self._graph.add_node(node.op_type, *node.input)
        self._dequantize_tensor(
            self._graph.add_node(
                "QuantizeLinear", total, *self._get_scale_and_zero_point(output_name)
            ),
            output_name,
        )

    def _quantize_tensor(self, name: str) -> str:
        if name not in self._quantized_names:
            self._quantized_names[name] = self._graph.add_node(
                "QuantizeLinear", name, *self._get_scale_and_zero_point(name)
            )
        return self._quantized_names[name]

    def _dequantize_tensor(self, quantized_name: str, name: str) -> None:
        self._quantized_names[name] = quantized_name
        self._graph.add_node(
            "DequantizeLinear", quantized_name, *self._get_scale_and_zero_point(name), name=name
        )

    def _get_scale_and_zero_point(self, name: str) -> tuple[Array, Array]:
        """Return the uint8 quantization parameters of a tensor."""
        low, high = self._ranges[name]
        scale = (high - low) / 255 or 1.0
        return np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)


def _round_kernels(weights: Array, max_weight: int) -> Array:
    """Round weights so that each kernel keeps its sum, which avoids a systematic bias."""
    exact = weights.reshape(len(weights), -1)
    rounded = np.rint(exact)
    residual = np.rint((exact - rounded).sum(axis=1, keepdims=True))
    # Correct the sum with the weights that were closest to rounding the other way.
    ranks = ((rounded - exact) * np.sign(residual)).argsort(kind="stable").argsort(kind="stable")
    rounded += np.sign(residual) * (ranks < abs(residual))
    return np.array(rounded.clip(-max_weight, max_weight).reshape(weights.shape), np.int8)
