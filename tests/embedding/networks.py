"""Small ONNX networks with random weights, in the forms that exporters write."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class NetworkBuilder:
    """Builds a sequential graph. `output_name` is the output of the last node."""

    def __init__(self, shape=(1, 3, 112, 112), element_type=TensorProto.FLOAT):
        self.rng = np.random.default_rng(0)
        self.input = helper.make_tensor_value_info("data", element_type, shape)
        self.nodes, self.weights, self.output_name, self.channels = [], [], "data", 3

    def add_constant(self, value):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        self.weights.append(numpy_helper.from_array(value, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def add_node(self, op_type, *extra_inputs, **attributes):
        inputs = [
            self.output_name,
            *(v if isinstance(v, str) else self.add_constant(v) for v in extra_inputs),
        ]
        self.output_name = f"{op_type}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [self.output_name], **attributes))
        return self

    def add_conv(self, channels, size, stride=1, group=1, gains=1.0):
        shape = channels, self.channels // group, size, size
        weights = self.rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        self.channels = channels
        geometry = {"strides": [stride] * 2, "pads": [size // 2] * 4, "kernel_shape": [size] * 2}
        return self.add_node(
            "Conv", weights * np.reshape(gains, (-1, 1, 1, 1)), group=group, **geometry
        )

    def add_batch_norm(self, epsilon=1e-3):
        gain, variance = self.rng.uniform(0.7, 1.3, (2, self.channels))
        shift, mean = self.rng.normal(0, 0.1, (2, self.channels))
        return self.add_node("BatchNormalization", gain, shift, mean, variance, epsilon=epsilon)

    def add_prelu(self, low=-0.3, high=0.5):
        return self.add_node("PRelu", self.rng.uniform(low, high, (self.channels, 1, 1)))

    def add_dense(self, side, length=128):
        weights = self.rng.normal(0, 0.05, (length, self.channels * side * side))
        self.channels = length
        return self.add_node("Flatten").add_node("Gemm", weights, np.zeros(length), transB=1)

    def save(self, path, *, opset=11, outputs=(), weights_as_inputs=False):
        weight_inputs = [
            helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in self.weights
        ]
        graph = helper.make_graph(
            self.nodes,
            "network",
            [self.input, *(weight_inputs if weights_as_inputs else [])],
            [
                helper.make_tensor_value_info(n, TensorProto.FLOAT, None)
                for n in (*outputs, self.output_name)
            ],
            self.weights,
        )
        opsets = [helper.make_opsetid("", opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=6), path)
        return path


def build_small_network(builder=None):
    builder = builder or NetworkBuilder()
    return builder.add_conv(8, 3, 4).add_node("Relu").add_conv(8, 3, 4).add_dense(7, 32)
