"""Static int8 quantization. The tensors between quantized layers stay in uint8."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from facespan.inference.optimization.activation_ranges import ActivationRanges
from facespan.inference.optimization.graph import Array, Graph, get_attribute

MIN_QUANTIZATION_OPSET = 11
"""The oldest opset version that supports the integer operators."""
_MIN_DENSE_WEIGHT_COUNT = 2**20
"""A smaller dense layer takes too little time to be worth its rounding error."""
_EQUALIZATION_EXPONENT = 0.75
"""Below 1, so that the spread of the ranges is shared with the next convolution's weights."""
_MAX_EQUALIZATION_GAIN = 8
_MAX_WEIGHT_PAIR_SUM = 126
"""Without VNNI, x86 adds the products of two adjacent weights in int16, which 255 * 128 just
fits. Rounding can add 1 to each weight."""

_Parameters = tuple[Array, Array]
"""The scale and the zero point of a uint8 tensor."""


def list_calibration_tensors(graph: Graph, float_layer_count: int = 0) -> list[str]:
    """List the tensors whose ranges quantize all but the first `float_layer_count` convolutions."""
    convolutions = graph.find_convolutions()[float_layer_count:]
    if not convolutions:
        raise ValueError("the model has no float32 convolutions")
    dense_layers = [node for node in graph.nodes if _is_large_dense_layer(graph, node)]
    if not dense_layers:  # the last convolution may output the embedding itself
        convolutions = convolutions[:-1] or convolutions
    sources = {prelu.output[0]: conv.output[0] for conv, prelu in _find_prelus(graph)}
    names = [sources.get(node.input[0], node.input[0]) for node in convolutions + dense_layers]
    names += [_get_fused_output(graph, conv) for conv in convolutions]
    return list(dict.fromkeys(names))


def quantize_graph(graph: Graph, ranges: ActivationRanges) -> None:
    """Quantize each layer that has `ranges` for its input. Other operators stay in float32."""
    ranges = dict(ranges)
    convolutions = graph.find_convolutions()
    prelus = {conv.output[0]: prelu for conv, prelu in _find_prelus(graph)}
    for conv in convolutions:
        if (name := conv.output[0]) in prelus and name in ranges:
            following = graph.find_sole_consumer(prelus[name], "Conv")
            if following and following in convolutions:
                gains = _equalize_channels(graph, conv, following, ranges[name])
                ranges[name] = ranges[name] * gains
            # With one scale for both sides, PRelu does not round positive values again.
            slopes, (below, above) = graph.constants[prelus[name].input[1]].ravel(), ranges[name]
            ranges[name] = ranges[prelus[name].output[0]] = np.array(
                [below * np.maximum(slopes, 1), np.maximum(above, -slopes * below)]
            )
    conv_outputs = {
        conv.output[0]: output
        for conv in convolutions
        if conv.input[0] in ranges and (output := _get_fused_output(graph, conv)) in ranges
    }
    writer = _QuantizedNodeWriter(graph, ranges)
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        name = node.output[0]
        if name in conv_outputs:
            writer.add_convolution(node, conv_outputs[name])
        elif name in conv_outputs.values():
            continue  # an activation that the saturation of its convolution implements
        elif node.op_type == "PRelu" and node.input[0] in conv_outputs.keys() & prelus:
            writer.add_prelu(node)
        elif node.op_type == "Add" and name in ranges:
            writer.add_sum(*node.input, output_name=name)
        elif _is_large_dense_layer(graph, node) and node.input[0] in ranges:
            writer.add_dense_layer(node)
        else:
            graph.nodes.append(node)


def _find_prelus(graph: Graph) -> list[tuple[NodeProto, NodeProto]]:
    """Find each convolution that only feeds a PRelu with one constant slope per channel."""
    return [
        (conv, prelu)
        for conv in graph.find_convolutions()
        if (prelu := graph.find_sole_consumer(conv, "PRelu"))
        and np.shape(graph.constants.get(prelu.input[1], 0))[-3:]
        == (len(graph.get_weights(conv)[0]), 1, 1)
    ]


def _is_large_dense_layer(graph: Graph, node: NodeProto) -> bool:
    return (
        node.op_type == "Gemm"
        and len(node.input) == 3
        and all(name in graph.constants for name in node.input[1:])
        and graph.constants[node.input[1]].size >= _MIN_DENSE_WEIGHT_COUNT
        and get_attribute(node, "transB", 0) == 1
        and get_attribute(node, "alpha", 1) == get_attribute(node, "beta", 1) == 1
    )


def _get_fused_output(graph: Graph, conv: NodeProto) -> str:
    """Return the output after any activation with lower bound 0 (implemented by saturation)."""
    activation, low, _ = graph.find_activation(conv)
    return str((activation if low == 0 else conv).output[0])


def _equalize_channels(graph: Graph, first: NodeProto, second: NodeProto, limits: Array) -> Array:
    """Rescale the channels between two convolutions toward a common range; return the gains.

    All channels of a tensor share one quantization step, which is too coarse for those with a
    small range. The PRelu between them commutes with a positive gain, so `second` can undo it.
    """
    peaks = (limits / (limits.mean(axis=1, keepdims=True) + 1e-12)).max(axis=0) + 1e-12
    gains: Array = (peaks.max() / peaks) ** _EQUALIZATION_EXPONENT
    gains = np.minimum(gains, _MAX_EQUALIZATION_GAIN)
    weights, bias = graph.get_weights(first)
    graph.set_weights(first, weights * gains.reshape(-1, 1, 1, 1), bias * gains)
    weights, bias = graph.get_weights(second)
    group_gains = gains.reshape(get_attribute(second, "group", 1), -1, 1, 1)
    input_gains = group_gains.repeat(len(weights) // len(group_gains), axis=0)
    graph.set_weights(second, weights / input_gains, bias)
    return gains


class _QuantizedNodeWriter:
    """Appends integer nodes. Float tensors keep their names for the remaining float consumers."""

    def __init__(self, graph: Graph, ranges: ActivationRanges):
        self._graph = graph
        self._parameters = {
            name: _compute_parameters(*limits.max(axis=1)) for name, limits in ranges.items()
        }
        self._quantized_names: dict[str, str] = {}

    def add_convolution(self, conv: NodeProto, output_name: str) -> None:
        """Append a QLinearConv that replaces `conv` and produces `output_name`."""
        weights, bias = self._graph.get_weights(conv)
        attributes = {a.name: get_attribute(conv, a.name, None) for a in conv.attribute}
        self._add_integer_convolution(conv.input[0], output_name, weights, bias, attributes)

    def add_prelu(self, prelu: NodeProto) -> None:
        """Append ``x + (1 - a) * relu(-x)``, because ONNX Runtime has no integer PRelu."""
        x, factors = prelu.input[0], 1 - self._graph.constants[prelu.input[1]].ravel()
        scale, zero_point = map(float, self._parameters[x])
        peak = scale * max(zero_point * abs(factors).max(), 255)
        term = self._scale_channels(x, -abs(factors), _compute_parameters(0, peak))
        if factors.min() < 0:
            below = scale * zero_point * -factors.min()
            term = self._scale_channels(term, np.sign(factors), _compute_parameters(below, peak))
        self.add_sum(x, term, output_name=prelu.output[0])

    def add_sum(self, *terms: str, output_name: str) -> None:
        """Append an Add with a quantized output, a pattern that ONNX Runtime fuses."""
        total = self._graph.add_node("Add", *terms)
        quantized = self._graph.add_node("QuantizeLinear", total, *self._parameters[output_name])
        self._dequantize_tensor(quantized, output_name)

    def add_dense_layer(self, gemm: NodeProto) -> None:
        """Append an integer matrix product with a float32 output."""
        graph, (weights, bias) = self._graph, self._graph.get_weights(gemm)
        input_scale, zero_point = self._parameters[gemm.input[0]]
        scales = _compute_weight_scales(weights, depthwise=False)
        rounded = np.rint(weights / scales[:, None]).astype(np.int8).T
        x = self._quantize_tensor(gemm.input[0])
        x = graph.add_node("MatMulInteger", x, rounded, zero_point)
        x = graph.add_node("Cast", x, to=TensorProto.FLOAT)
        x = graph.add_node("Mul", x, scales * input_scale)
        graph.add_node("Add", x, bias, name=gemm.output[0])

    def _scale_channels(self, name: str, gains: Array, parameters: _Parameters) -> str:
        output_name = f"{name}/scaled"
        self._parameters[output_name] = parameters
        self._add_integer_convolution(
            name, output_name, gains.reshape(-1, 1, 1, 1), 0 * gains, {"group": len(gains)}
        )
        return output_name

    def _add_integer_convolution(
        self, name: str, output_name: str, weights: Array, bias: Array, attributes: dict[str, Any]
    ) -> None:
        input_scale = self._parameters[name][0]
        depthwise = weights.shape[:2] == (attributes.get("group", 1), 1)
        min_scales = abs(bias) / input_scale / 2**30  # the bias must fit in int32
        scales = np.maximum(_compute_weight_scales(weights, depthwise), min_scales)
        output = self._graph.add_node(
            "QLinearConv",
            self._quantize_tensor(name),
            *self._parameters[name],
            _round_kernels(weights / scales.reshape(-1, 1, 1, 1)),
            scales,
            np.zeros(len(scales), np.int8),
            *self._parameters[output_name],
            np.rint(bias / scales / input_scale).astype(np.int32),
            **attributes,
        )
        self._dequantize_tensor(output, output_name)

    def _quantize_tensor(self, name: str) -> str:
        if name not in self._quantized_names:
            parameters = self._parameters[name]
            self._quantized_names[name] = self._graph.add_node("QuantizeLinear", name, *parameters)
        return self._quantized_names[name]

    def _dequantize_tensor(self, quantized_name: str, name: str) -> None:
        self._quantized_names[name] = quantized_name
        self._graph.add_node("DequantizeLinear", quantized_name, *self._parameters[name], name=name)


def _compute_parameters(below: float, above: float) -> _Parameters:
    """Return the parameters that map the interval from -`below` to `above` to uint8."""
    scale = (below + above) / 255 or 1.0
    return np.array(scale, np.float32), np.array(round(below / scale), np.uint8)


def _compute_weight_scales(weights: Array, depthwise: bool) -> Array:
    """Return the smallest step for each output channel at which no integer kernel overflows."""
    rows = weights.reshape(len(weights), -1)
    peaks = abs(rows).max(axis=1)
    if not depthwise:
        is_paired = rows.shape[1] == weights.shape[1] and rows.shape[1] % 2 == 0
        # The pairs of a spatial kernel depend on the layout, so any two weights may be adjacent.
        sums = abs(rows[:, ::2] + rows[:, 1::2]).max(axis=1) if is_paired else 2 * peaks
        peaks = np.maximum(peaks, sums * (127 / _MAX_WEIGHT_PAIR_SUM))
    return np.asarray(np.maximum(peaks / 127, 1e-12), np.float32)


def _round_kernels(weights: Array) -> Array:
    """Round weights so that each kernel keeps its sum, which avoids a systematic bias."""
    exact = weights.reshape(len(weights), -1)
    rounded = np.rint(exact)
    residual = np.rint((exact - rounded).sum(axis=1, keepdims=True))
    # Correct the sum with the weights that were closest to rounding the other way.
    ranks = ((rounded - exact) * np.sign(residual)).argsort(kind="stable").argsort(kind="stable")
    rounded += np.sign(residual) * (ranks < abs(residual))
    return np.array(rounded.clip(-127, 127).reshape(weights.shape), np.int8)
