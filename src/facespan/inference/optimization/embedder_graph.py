"""Optimize an embedding network and validate the result against the original model."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from facespan.array_types import RGBImage
from facespan.inference.optimization.activation_ranges import (
    ActivationRanges,
    measure_ranges,
    read_ranges,
)
from facespan.inference.optimization.calibration_faces import render_calibration_face
from facespan.inference.optimization.graph import Array, Graph
from facespan.inference.optimization.layer_fusion import expand_prelus, fold_batch_normalizations
from facespan.inference.optimization.pruning import prune_inactive_channels
from facespan.inference.optimization.quantization import (
    MIN_QUANTIZATION_OPSET,
    list_calibration_tensors,
    quantize_graph,
)
from facespan.inference.preprocessing import Preprocessing
from facespan.inference.session import INPUT_NAME, OUTPUT_NAME, open_session

_MIN_EQUIVALENT_COSINE = 0.99999
"""Minimum cosine similarity of a face's embeddings before and after optimization."""
_MAX_INT8_RELATIVE_ERROR = 0.1
"""Maximum cosine distance caused by int8, relative to the mean distance of different faces."""
_CALIBRATION_SEEDS = range(24)
_VALIDATION_SEEDS = range(100, 106)
"""Seeds of the synthetic validation faces, disjoint from the int8 calibration seeds."""
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _ModelSignature:
    """The input and output of an embedding network."""

    input: str
    output: str
    element_type: int
    channels_first: bool
    shape: list[int]  # of the uint8 input: (batch, height, width, 3)

    @classmethod
    def from_graph(cls, graph: Graph, output: str) -> "_ModelSignature":
        tensor = graph.input.type.tensor_type
        sizes = [max(dimension.dim_value, 0) for dimension in tensor.shape.dim]
        if len(sizes) != 4 or 3 not in (sizes[1], sizes[3]):
            raise ValueError(f"the input must be NCHW or NHWC with 3 channels, got {sizes}")
        if output not in graph.outputs and (output or len(graph.outputs) != 1):
            raise ValueError(f"descriptor.output must name one of its outputs, {graph.outputs}")
        channels_first = sizes[1] == 3
        height, width = (size or 112 for size in (sizes[2:] if channels_first else sizes[1:3]))
        shape = [sizes[0] or 1, height, width, 3]
        output = output or graph.outputs[0]
        return cls(graph.input.name, output, tensor.elem_type, channels_first, shape)


def optimize_embedder_graph(
    path: Path, preprocessing: Preprocessing, int8: bool, ranges_path: Path | None = None
) -> bytes:
    """Return an optimized model from uint8 RGB (batch, height, width, 3) to one vector per face.

    If a float32 optimization fails or changes the embeddings, only the preprocessing is added.
    Without `ranges_path`, `int8` is calibrated on synthetic faces, and its failure raises
    `ValueError`, as does a model that is not an embedding network.
    """
    graph = Graph.from_file(path, MIN_QUANTIZATION_OPSET if int8 else 0)
    signature = _ModelSignature.from_graph(graph, preprocessing.output)
    faces = (render_calibration_face(seed, *signature.shape[1:3]) for seed in _VALIDATION_SEEDS)
    batches = [np.stack([face] * signature.shape[0]) for face in faces]
    expected = _run_reference_model(path, signature, preprocessing, batches)

    def serialize_and_validate(min_cosine: float) -> bytes:
        outputs = _run_graph(graph, signature.shape, batches)
        actual = _normalize_outputs(outputs)
        if not (cosine := (actual * expected).sum(axis=1).min()) >= min_cosine:
            raise ValueError(f"cosine to the original is {cosine:.3f}, below {min_cosine:.3f}")
        # int8 weights fit the CPU's cache, so a batch would only evict the activations.
        if not int8 and (model := _try_dynamic_batch(graph, signature, batches, outputs)):
            return model
        return graph.serialize_model(signature.shape, [OUTPUT_NAME])

    try:
        _simplify_graph(graph, signature, preprocessing)
        if int8 and ranges_path:
            quantize_graph(graph, read_ranges(ranges_path))
        elif int8:
            quantize_graph(graph, _measure_synthetic_ranges(graph, signature.shape))
        expand_prelus(graph)
        if int8:
            mean_distance = 1 - (expected @ expected.T)[np.triu_indices(len(expected), 1)].mean()
            return serialize_and_validate(1 - _MAX_INT8_RELATIVE_ERROR * mean_distance)
        return serialize_and_validate(_MIN_EQUIVALENT_COSINE)
    except Exception as error:  # optimization is optional, so an unsupported graph must still run
        if int8 and ranges_path:
            _logger.warning("Running %s in float32, because int8 failed: %s", path.name, error)
            return optimize_embedder_graph(path, preprocessing, False)
        if int8:
            raise ValueError(f"int8 quantization failed: {error}; remove +int8") from error
    graph = Graph.from_file(path)
    _insert_preprocessing(graph, signature, preprocessing)
    return graph.serialize_model(signature.shape, [OUTPUT_NAME])


def calibrate_embedder_graph(
    path: Path, preprocessing: Preprocessing, crops: Sequence[RGBImage], float_layer_count: int
) -> ActivationRanges:
    """Measure the ranges for int8 on `crops`, except in the first convolutions."""
    graph = Graph.from_file(path, MIN_QUANTIZATION_OPSET)
    signature = _ModelSignature.from_graph(graph, preprocessing.output)
    _simplify_graph(graph, signature, preprocessing)
    names = list_calibration_tensors(graph, float_layer_count)
    return measure_ranges(graph, signature.shape, names, crops)


def _simplify_graph(graph: Graph, signature: _ModelSignature, preprocessing: Preprocessing) -> None:
    _insert_preprocessing(graph, signature, preprocessing)
    fold_batch_normalizations(graph)
    prune_inactive_channels(graph)


def _measure_synthetic_ranges(graph: Graph, shape: list[int]) -> ActivationRanges:
    crops = [render_calibration_face(seed, *shape[1:3]) for seed in _CALIBRATION_SEEDS]
    return measure_ranges(graph, shape, list_calibration_tensors(graph), crops)


def _run_graph(graph: Graph, shape: list[int], batches: list[RGBImage]) -> list[Array]:
    session = open_session(graph.serialize_model(shape, [OUTPUT_NAME]))
    return [session.run([OUTPUT_NAME], {INPUT_NAME: batch})[0] for batch in batches]


def _try_dynamic_batch(
    graph: Graph, signature: _ModelSignature, batches: list[RGBImage], expected: list[Array]
) -> bytes | None:
    """Serialize `graph` with a dynamic batch size, if its outputs still equal `expected`."""
    for node in graph.nodes:
        shape = graph.constants.get(node.input[1]) if node.op_type == "Reshape" else None
        if shape is not None and shape[:1].tolist() == signature.shape[:1]:
            node.input[1] = graph.add_constant(np.array([0, *shape[1:]]))  # 0 copies the size
    model = graph.serialize_model(["batch", *signature.shape[1:]], [OUTPUT_NAME])
    with suppress(Exception):  # the graph may depend on its batch size in other ways
        [actual] = open_session(model).run(None, {INPUT_NAME: np.concatenate(batches)})
        # An embedding must not depend on the other faces of its batch, even in its last bit.
        if np.array_equal(actual.ravel(), np.ravel(expected)):
            return model
    return None


def _run_reference_model(
    path: Path, signature: _ModelSignature, preprocessing: Preprocessing, batches: list[RGBImage]
) -> Array:
    """Compute the embeddings of the validation faces with the unmodified model."""
    session, outputs = open_session(path), []
    for batch in batches:
        x = batch[..., :: -1 if preprocessing.channels == "bgr" else 1]
        x = (x - np.array(preprocessing.mean)) / preprocessing.std
        x = x.transpose(0, 3, 1, 2) if signature.channels_first else x
        network_input = x.astype(helper.tensor_dtype_to_np_dtype(signature.element_type))
        outputs += session.run([signature.output], {signature.input: network_input})
    shape = outputs[0].shape
    dimensions = max(shape[1:] or shape or [1])
    if dimensions < 2 or outputs[0].size != signature.shape[0] * dimensions:
        raise ValueError(f"the output must be one vector per face, got shape {list(shape)}")
    embeddings = _normalize_outputs(outputs)
    # A constant embedding would match every probe to the same identity.
    if not (embeddings @ embeddings.T).min() < _MIN_EQUIVALENT_COSINE:
        raise ValueError(
            "the embeddings are constant or not finite; check descriptor.mean and descriptor.std"
        )
    return embeddings


def _normalize_outputs(outputs: list[Array]) -> Array:
    """Flatten each output to an L2-normalized row. A zero output becomes NaN."""
    rows = np.array(outputs, np.float64).reshape(len(outputs), -1)
    with np.errstate(all="ignore"):
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _insert_preprocessing(
    graph: Graph, signature: _ModelSignature, preprocessing: Preprocessing
) -> None:
    """Prepend the preprocessing to the graph, where it runs without the GIL."""
    body, graph.nodes = graph.nodes, []
    x = graph.add_node("Cast", INPUT_NAME, to=TensorProto.FLOAT)
    if preprocessing.channels == "bgr":
        x = graph.add_node("Gather", x, np.array([2, 1, 0]), axis=3)
    row_shape = signature.shape[2:]  # row-sized constants keep the inner loops long
    x = graph.add_node("Sub", x, np.full(row_shape, preprocessing.mean, np.float32))
    x = graph.add_node("Mul", x, 1 / np.full(row_shape, preprocessing.std, np.float32))
    x = graph.add_node("Transpose", x, perm=[0, 3, 1, 2]) if signature.channels_first else x
    graph.add_node("Cast", x, to=signature.element_type, name=signature.input)
    graph.nodes += body
    graph.add_node("Cast", signature.output, to=TensorProto.FLOAT, name=OUTPUT_NAME)
