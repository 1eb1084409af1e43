"""A mutable representation of an ONNX model."""

import math
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from facespan.inference.session import INPUT_NAME

Array = NDArray[Any]


class Graph:
    """An editable graph: nodes in topological order and constants by name."""

    def __init__(self, model: ModelProto):
        self.constants = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        del model.graph.initializer[:]
        self._model = model = deepcopy(model)  # only a copy releases the memory of the weights
        self.nodes: list[NodeProto] = []
        for node in model.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            else:
                self.nodes.append(node)
        inputs = [value for value in model.graph.input if value.name not in self.constants]
        if len(inputs) != 1:
            raise ValueError(f"the model must have 1 input, got {len(inputs)}")
        self.input = inputs[0]
        self.outputs = [value.name for value in model.graph.output]
        self._name_count = 0

    @classmethod
    def from_file(cls, path: Path, opset: int = 0) -> "Graph":
        """Load a self-contained model with one input, and upgrade it to at least `opset`."""
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
        except Exception as error:
            raise ValueError("it is not an ONNX model") from error
        if not model.graph.node:
            raise ValueError("it is not an ONNX model")
        # External data would not be covered by the hash in the engine identity.
        if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
            raise ValueError("the model uses external data; save it as a single file")
        if any(not opset_id.domain and opset_id.version < opset for opset_id in model.opset_import):
            model = onnx.version_converter.convert_version(model, opset)
        return cls(model)

    def add_node(
        self, op_type: str, *inputs: str | Array, name: str = "", **attributes: Any
    ) -> str:
        """Append a node and return its output name. An array in `inputs` becomes a constant."""
        names = [x if isinstance(x, str) else self.add_constant(x) for x in inputs]
        name = name or self._generate_name()
        self.nodes.append(helper.make_node(op_type, names, [name], **attributes))
        return name

    def add_constant(self, value: Array) -> str:
        name = self._generate_name()
        self.constants[name] = value
        return name

    def find_producer(self, name: str) -> NodeProto:
        for node in self.nodes:
            if name in node.output:
                return node
        raise ValueError(f"no node produces the tensor {name!r}")

    def find_sole_consumer(self, node: NodeProto, *op_types: str) -> NodeProto | None:
        """Find the only consumer of `node`, if it is in `op_types` and has it as first input."""
        consumers = [other for other in self.nodes if node.output[0] in _list_inputs(other)]
        if len(consumers) != 1 or consumers[0].op_type not in op_types:
            return None
        return consumers[0] if consumers[0].input[0] == node.output[0] else None

    def find_convolutions(self) -> list[NodeProto]:
        """Find the 2-D convolutions with constant float32 weights."""
        return [
            node
            for node in self.nodes
            if node.op_type == "Conv"
            and all(name in self.constants for name in node.input[1:] if name)
            and self.constants[node.input[1]].ndim == 4
            and self.constants[node.input[1]].dtype == np.float32
        ]

    def get_weights(self, conv: NodeProto) -> tuple[Array, Array]:
        """Return the kernels, (outputs, inputs / groups, height, width), and the bias."""
        return self.constants[conv.input[1]], self.constants[conv.input[2]]

    def set_weights(self, conv: NodeProto, weights: Array, bias: Array) -> None:
        conv.input[1:] = [self.add_constant(value.astype(np.float32)) for value in (weights, bias)]

    def find_activation(self, conv: NodeProto) -> tuple[NodeProto, float, float]:
        """Return the Relu or Clip after `conv`, or else `conv`, and the bounds of its output."""
        node = self.find_sole_consumer(conv, "Relu", "Clip")
        if node is None or not all(name in self.constants for name in node.input[1:]):
            return conv, -math.inf, math.inf
        bounds = [get_attribute(node, "min", -math.inf), get_attribute(node, "max", math.inf)]
        for index, name in enumerate(node.input[1:]):
            bounds[index] = self.constants[name].item()
        return node, 0.0 if node.op_type == "Relu" else bounds[0], bounds[1]

    def serialize_model(self, shape: Sequence[int | str], outputs: list[str]) -> bytes:
        """Serialize the subgraph that computes `outputs` from a uint8 input of `shape`."""
        required = self._find_required_tensors(outputs)
        graph = helper.make_graph(
            [node for node in self.nodes if required.intersection(node.output)],
            "facespan",
            [helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, shape)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        )
        model = helper.make_model(
            graph,
            ir_version=max(self._model.ir_version, 4),
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )
        for name, value in self.constants.items():  # last, because each `make_` function copies
            if name in required:
                model.graph.initializer.append(numpy_helper.from_array(value, name))
        serialized: bytes = model.SerializeToString()
        return serialized

    def _find_required_tensors(self, outputs: list[str]) -> set[str]:
        producers = {name: node for node in self.nodes for name in node.output}
        required, pending = set(), list(outputs)
        while pending:
            if (name := pending.pop()) not in required:
                required |= {name}
                pending += _list_inputs(producers[name]) if name in producers else []
        return required

    def _generate_name(self) -> str:
        self._name_count += 1
        return f"facespan/{self._name_count}"


def _list_inputs(node: NodeProto) -> list[str]:
    """List the inputs of a node, including those of its subgraphs."""
    children = (child for attribute in node.attribute for child in attribute.g.node)
    return [*node.input, *(name for child in children for name in _list_inputs(child))]


def get_attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)
