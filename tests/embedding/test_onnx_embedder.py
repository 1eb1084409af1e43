import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from facespan import EngineError, FaceDetection
from facespan.engines import load_engine
from facespan.inference.optimization import embedder_graph
from facespan.inference.preprocessing import Preprocessing
from facespan.inference.session import open_session
from facespan.media.image.decoding import read_image
from tests.embedding.networks import NetworkBuilder, build_small_network

NO_SCALING = Preprocessing("rgb", (0, 0, 0), (1, 1, 1))
pytestmark = pytest.mark.usefixtures("cache_directory")


@pytest.fixture(scope="module")
def crops(engine, known_people_directory):
    images = [read_image(path) for path in sorted(known_people_directory.rglob("*.jpg"))[::2][:3]]
    return np.array(
        [engine.embedder.align_face(image, engine.detect_faces(image)[0]) for image in images]
    )


def normalize_rows(rows):
    rows = np.reshape(rows, (len(rows), -1))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def run_original_model(path, inputs):
    """Run the unoptimized model on one input at a time."""
    session = open_session(path)
    return normalize_rows([session.run(None, {"data": np.float32(x[None])})[-1] for x in inputs])


def preprocess_crops(crops):
    return (crops.transpose(0, 3, 1, 2) - 127.5) / 128


def list_operators(model):
    return [node.op_type for node in onnx.load_from_string(model).graph.node]


@pytest.mark.parametrize("slopes", [(-0.3, 0.5), (0.1, 1.4)])
def test_batch_normalizations_and_prelus_are_replaced(tmp_path, write_engine_file, crops, slopes):
    builder = NetworkBuilder().add_conv(8, 3, 4).add_batch_norm().add_prelu(*slopes)
    builder.add_conv(8, 3, 4, group=8).add_batch_norm().add_prelu(*slopes).add_dense(7)
    path = builder.save(tmp_path / "net.onnx", weights_as_inputs=True)
    actual = load_engine(write_engine_file(path)).compute_embeddings(crops)
    assert actual == pytest.approx(run_original_model(path, preprocess_crops(crops)), abs=1e-5)
    optimized = list_operators(embedder_graph.optimize_embedder_graph(path, NO_SCALING, False))
    assert {"PRelu", "BatchNormalization"}.isdisjoint(optimized)


@pytest.mark.parametrize("slopes", [(-0.3, 0.5), (0.5, 1.5)])
def test_int8_prelu_network_is_accepted_and_close_to_float32(
    tmp_path, write_engine_file, crops, slopes
):
    builder = (
        NetworkBuilder().add_conv(16, 3, 4, gains=np.geomspace(0.05, 1, 16)).add_prelu(*slopes)
    )
    builder.add_conv(32, 3, 4, group=16).add_prelu(*slopes).add_conv(8, 1).add_dense(7)
    path = write_engine_file(builder.save(tmp_path / "net.onnx"))
    expected, actual = (
        load_engine(f"{path}{suffix}").compute_embeddings(crops) for suffix in ("", "+int8")
    )
    assert np.vecdot(expected, actual).min() > 0.998


def corrupt_weights(graph):
    conv = graph.find_convolutions()[0]
    graph.constants[conv.input[1]] = abs(graph.constants[conv.input[1]])


@pytest.mark.parametrize("fault", [corrupt_weights, lambda graph: graph.constants["unforeseen"]])
def test_faulty_optimization_falls_back_to_original_graph(
    tmp_path, write_engine_file, crops, monkeypatch, fault
):
    monkeypatch.setattr(embedder_graph, "expand_prelus", fault)
    path = build_small_network().save(tmp_path / "net.onnx")
    actual = load_engine(write_engine_file(path)).compute_embeddings(crops)
    assert actual == pytest.approx(run_original_model(path, preprocess_crops(crops)), abs=1e-5)
    with pytest.raises(EngineError, match=r"remove \+int8"):
        load_engine(f"{write_engine_file(path)}+int8")


def test_pruning_removes_inactive_channels_and_preserves_embeddings(
    tmp_path, write_engine_file, crops
):
    gains = np.where(np.arange(48) % 3, 1e-9, 1)
    builder = (
        NetworkBuilder()
        .add_conv(48, 3, 4, gains=gains)
        .add_node("Clip", 0.0, 6.0)
        .add_conv(48, 3, 4, group=48)
    )
    path = (
        builder.add_batch_norm()
        .add_node("Relu")
        .add_conv(8, 1)
        .add_dense(7)
        .save(tmp_path / "net.onnx")
    )
    optimized = onnx.load_from_string(
        embedder_graph.optimize_embedder_graph(path, NO_SCALING, False)
    )
    assert [16, 3, 3, 3] in [list(weights.dims) for weights in optimized.graph.initializer]
    actual = load_engine(write_engine_file(path)).compute_embeddings(crops)
    assert actual == pytest.approx(run_original_model(path, preprocess_crops(crops)), abs=1e-5)


def build_branching_network():
    builder = NetworkBuilder().add_conv(8, 3, 4)
    result = helper.make_tensor_value_info("inner", TensorProto.FLOAT, None)
    branch = helper.make_graph(
        [helper.make_node("Relu", [builder.output_name], ["inner"])], "b", [], [result]
    )
    builder.output_name = builder.add_constant(True)
    return builder.add_node("If", then_branch=branch, else_branch=branch).add_dense(28)


INPUT_LAYOUTS = {
    "dynamic batch": lambda: build_small_network(NetworkBuilder(["n", 3, 112, 112])),
    "fixed batch of 2": lambda: build_small_network(NetworkBuilder([2, 3, 112, 112])),
    "dynamic size": lambda: build_small_network(NetworkBuilder(["n", 3, "h", "w"])),
    "channels last": lambda: build_small_network(
        NetworkBuilder([1, 112, 112, 3]).add_node("Transpose", perm=[0, 3, 1, 2])
    ),
    "half precision": lambda: build_small_network(
        NetworkBuilder(element_type=TensorProto.FLOAT16).add_node("Cast", to=1)
    ),
}


@pytest.mark.parametrize("layout", INPUT_LAYOUTS)
def test_embeddings_are_independent_of_input_layout(tmp_path, write_engine_file, crops, layout):
    expected = run_original_model(
        build_small_network().save(tmp_path / "plain.onnx"), preprocess_crops(crops)
    )
    engine = load_engine(write_engine_file(INPUT_LAYOUTS[layout]().save(tmp_path / "net.onnx")))
    assert engine.compute_embeddings(crops) == pytest.approx(expected, abs=1e-5)
    assert engine.compute_embeddings([]).shape == (0, 32)


def test_network_with_subgraphs_matches_original_model(tmp_path, write_engine_file, crops):
    path = build_branching_network().save(tmp_path / "net.onnx")
    actual = load_engine(write_engine_file(path)).compute_embeddings(crops)
    assert actual == pytest.approx(run_original_model(path, preprocess_crops(crops)), abs=1e-5)


def test_mean_and_std_follow_channel_order(tmp_path, write_engine_file, crops):
    path, mean, std = (
        build_small_network().save(tmp_path / "net.onnx", opset=8),
        [10, 100, 200],
        [30, 60, 90],
    )
    actual = load_engine(
        write_engine_file(path, channels="bgr", mean=mean, std=std)
    ).compute_embeddings(crops)
    inputs = ((crops[..., ::-1] - np.array(mean)) / std).transpose(0, 3, 1, 2)
    assert actual == pytest.approx(run_original_model(path, inputs), abs=1e-5)


def test_output_key_is_required_for_multiple_outputs(tmp_path, write_engine_file, crops):
    builder = build_small_network()
    path = builder.save(tmp_path / "net.onnx", outputs=["Relu1"])
    for keys in ({}, {"output": "other"}):
        with pytest.raises(
            EngineError, match=rf"descriptor\.output must name .*{builder.output_name}"
        ):
            load_engine(write_engine_file(path, **keys))
    actual = load_engine(write_engine_file(path, output=builder.output_name)).compute_embeddings(
        crops
    )
    assert actual == pytest.approx(run_original_model(path, preprocess_crops(crops)), abs=1e-5)


def test_align_face_crops_sides_for_narrow_input(
    tmp_path, write_engine_file, engine, input_cases_directory
):
    path = (
        NetworkBuilder([1, 3, 112, 96])
        .add_conv(2, 3, 16)
        .add_node("Flatten")
        .save(tmp_path / "net.onnx")
    )
    image = read_image(input_cases_directory / "clean.jpg")
    [face] = engine.detect_faces(image)
    narrow = load_engine(write_engine_file(path)).embedder.align_face(image, face)
    assert abs(narrow.astype(int) - engine.embedder.align_face(image, face)[:, 8:-8]).max() <= 2


def test_align_face_antialiases_large_faces(engine):
    stripes = np.zeros((900, 900, 3), np.uint8)
    stripes[:, ::2] = 255
    face = FaceDetection(
        None, np.array([(38, 52), (74, 52), (56, 72), (42, 92), (71, 92)]) * 7.0, 1
    )
    assert engine.embedder.align_face(stripes, face)[10:-10, 10:-10].std() < 50


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (
            lambda: NetworkBuilder([1, 1, 64, 64]).add_node("Flatten"),
            "NCHW or NHWC with 3 channels",
        ),
        (
            lambda: NetworkBuilder().add_conv(4, 3, 4),
            r"one vector per face, got shape \[1, 4, 28, 28\]",
        ),
        (
            lambda: build_small_network().add_node("Mul", 0.0).add_node("Add", 1.0),
            "constant or not finite",
        ),
        (lambda: build_small_network().add_node("Log"), "constant or not finite"),
        (lambda: build_small_network().add_node("Unheard"), "Unheard"),
    ],
)
def test_load_engine_rejects_non_embedding_network(tmp_path, write_engine_file, network, cause):
    with pytest.raises(EngineError, match=rf"descriptor\.file.*{cause}"):
        load_engine(write_engine_file(network().save(tmp_path / "net.onnx")))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_load_engine_rejects_non_onnx_file(tmp_path, write_engine_file, content):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(EngineError, match="not an ONNX model"):
        load_engine(write_engine_file("net.onnx"))


def test_load_engine_rejects_external_weights(tmp_path, write_engine_file):
    path = build_small_network().save(tmp_path / "net.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True)
    with pytest.raises(EngineError, match="uses external data"):
        load_engine(write_engine_file(path))


def test_identity_depends_only_on_model_content_and_preprocessing(tmp_path, write_engine_file):
    path = build_small_network().save(tmp_path / "net.onnx", opset=9)
    first = load_engine(write_engine_file(path)).identity
    moved = shutil.copy(path, tmp_path / "moved.onnx")
    assert load_engine(write_engine_file(moved, std=128.0, set_weight=1)).identity == first
    others = [
        load_engine(write_engine_file(path, std=127.5)),
        load_engine(write_engine_file(path, channels="bgr")),
        load_engine(f"{write_engine_file(path)}+int8"),
        load_engine(write_engine_file(build_small_network().save(moved))),
    ]
    assert len({first, *(other.identity for other in others)}) == 5


def test_corrupt_or_unwritable_graph_cache_preserves_embeddings(
    tmp_path, write_engine_file, cache_directory, crops
):
    def embed_crops(name):
        path = build_small_network().save(tmp_path / name)
        return load_engine(write_engine_file(path)).compute_embeddings(crops)

    expected = embed_crops("a.onnx")
    [graph] = (cache_directory / "graphs").iterdir()
    graph.write_bytes(graph.read_bytes()[:-4000] + bytes(4000))
    assert (embed_crops("b.onnx") == expected).all()
    for name, damage_file in ("empty", Path.touch), ("missing", lambda _: None):
        weights_paths = list((cache_directory / "weights").iterdir())
        assert weights_paths
        for weights_path in weights_paths:
            weights_path.unlink()
            damage_file(weights_path)
        assert (embed_crops(f"{name}.onnx") == expected).all()
    shutil.rmtree(cache_directory)
    cache_directory.touch()
    assert (embed_crops("c.onnx") == expected).all()


def test_graph_cache_has_one_entry_per_model_and_options(
    tmp_path, write_engine_file, cache_directory
):
    builder = build_small_network()
    path = builder.save(tmp_path / "net.onnx", outputs=["Flatten3"])
    variants = [{}, {"channels": "bgr"}, {"mean": 100}, {"std": 64}, {"output": "Flatten3"}]
    for keys in variants:
        load_engine(write_engine_file(path, **{"output": builder.output_name} | keys))
    load_engine(f"{write_engine_file(path, output=builder.output_name)}+int8")
    load_engine(
        write_engine_file(shutil.copy(path, tmp_path / "copy.onnx"), output=builder.output_name)
    )
    assert len(list((cache_directory / "graphs").iterdir())) == len(variants) + 1


def test_int8_requires_convolutions(tmp_path, write_engine_file):
    builder = (
        NetworkBuilder()
        .add_node("AveragePool", kernel_shape=[16, 16], strides=[16, 16])
        .add_dense(7)
    )
    with pytest.raises(EngineError, match="no float32 convolutions"):
        load_engine(f"{write_engine_file(builder.save(tmp_path / 'net.onnx'))}+int8")
    with pytest.raises(EngineError, match="classic has no network"):
        load_engine("classic+int8")


def test_provider_accepts_short_and_full_names_without_fallback(engine, engine_file):
    for name in ("cpu", "CPUExecutionProvider"):
        assert load_engine(engine_file, provider=name).identity == engine.identity
    with pytest.raises(EngineError, match=r"no provider 'abacus'; available: .*CPUExecution"):
        load_engine(engine_file, provider="abacus")


def test_network_that_mixes_its_batch_runs_one_face_at_a_time(tmp_path, write_engine_file, crops):
    builder = NetworkBuilder().add_conv(8, 3, 16).add_node("ReduceMean", axes=[0]).add_dense(7)
    path = builder.save(tmp_path / "net.onnx")
    actual = load_engine(write_engine_file(path)).compute_embeddings(crops)
    assert actual == pytest.approx(run_original_model(path, preprocess_crops(crops)), abs=1e-5)
