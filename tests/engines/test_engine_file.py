import random
import shutil

import pytest

from facespan import EngineError
from facespan.engines import load_engine
from facespan.engines.engine_file import read_engine_file
from facespan.inference.preprocessing import Preprocessing
from tests.embedding.networks import build_small_network

VALID_TOML = """name = "mine"
[detector]
kind = "yunet"
file = "yunet.onnx"
[descriptor]
kind = "onnx"
file = "net.onnx"
channels = "rgb"
mean = [1, 2, 3.5]
std = 128
threshold = 0.4
"""


def parse_engine_text(directory, content):
    path = directory / "engine.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_engine_file(path)


def test_read_engine_file_returns_declared_values(tmp_path):
    config = parse_engine_text(tmp_path, VALID_TOML)
    model_file, preprocessing = config.embedder.model_file, config.embedder.preprocessing
    assert (config.name, config.threshold, config.detector.model_file.file) == (
        "mine",
        0.4,
        "yunet.onnx",
    )
    assert (model_file.directory, model_file.file) == (tmp_path, "net.onnx")
    assert preprocessing == Preprocessing("rgb", (1, 2, 3.5), (128, 128, 128))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + VALID_TOML,
        VALID_TOML.replace("\n", " \r\n\r\n"),
        VALID_TOML.replace("rgb", "RGB"),
    ],
)
def test_read_engine_file_ignores_bom_line_endings_and_case(tmp_path, content):
    assert parse_engine_text(tmp_path, content) == parse_engine_text(tmp_path, VALID_TOML)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "threshold",
            "treshold",
            "'descriptor.treshold' is not a known key; did you mean threshold",
        ),
        ("name", "zzz", "valid keys: name, detector, descriptor"),
        ("threshold = 0.4", "", "descriptor.threshold is missing"),
        ("0.4", "40", "descriptor.threshold must be a cosine.*got 40"),
        ("0.4", '"0.4"', "descriptor.threshold must be a cosine"),
        ("0.4", "nan", "descriptor.threshold must be a cosine"),
        ("0.4", "0,4", "not valid TOML.*line 11.*threshold = 0,4"),
        ("0.4", "0.4\nimpostor_mean = 0.5", "must be above descriptor.impostor_mean"),
        ("128", "0.229", "descriptor.std must be .* for 0-255 pixels"),
        ("128", "true", "descriptor.std must be"),
        ("2, 3.5", "2", "descriptor.mean must be one number from 0 to 255, or three"),
        ('"rgb"', '"grey"', 'descriptor.channels must be "rgb" or "bgr"'),
        ('"yunet"', '"mtcnn"', 'detector.kind must be "yunet" or "cascade"'),
        ("net.onnx", r"C:\new.onnx", "detector.file must be a file name"),
        ("mine", r"\u001b[2J", r"name must be a line of text, got '\\x1b"),
        ("std", 'repo = "a/b"\nstd', "descriptor.revision is missing"),
        ("std", 'revision = "main"\nstd', "descriptor.revision must be a commit"),
        ("std", 'sha256 = "abc"\nstd', "descriptor.sha256 must be 64"),
        pytest.param("128", "[" * 5000, "too deeply nested", id="deep"),
        pytest.param("128", "9" * 5000, "too long", id="long"),
        pytest.param("128", "128" + " " * 100_000, "over 100,000 bytes", id="large"),
    ],
)
def test_invalid_value_error_names_key_and_cause(tmp_path, old, new, message):
    with pytest.raises(EngineError, match=f"engine.toml: .*{message}"):
        parse_engine_text(tmp_path, VALID_TOML.replace(old, new))


def test_unreadable_file_error_names_cause(tmp_path):
    with pytest.raises(EngineError, match="save it as UTF-8"):
        parse_engine_text(tmp_path, VALID_TOML.encode("utf-16"))
    with pytest.raises(EngineError, match="Is a directory"):
        read_engine_file(tmp_path)


@pytest.mark.parametrize("reference", ["arcface", "", "~nobody-at-all/x", "a\0b", "x" * 300])
def test_unknown_engine_error_lists_builtin_engines(reference):
    with pytest.raises(EngineError, match=r"no engine .*classic, sface or the path"):
        load_engine(reference)


def test_mutated_files_load_or_raise_engine_error(tmp_path, data_directory, cache_directory):
    shutil.copy(
        data_directory / "models" / "face_detection_yunet_2023mar.onnx", tmp_path / "yunet.onnx"
    )
    build_small_network().save(tmp_path / "net.onnx")
    values = [b"-1", b"1e999", b"[]", b"[[1],2,3]", b"{a=1}", b"1979-05-27", b"0x" + b"f" * 5000]
    values += [b'"%s"' % text for text in (b"", b".", b"~x/y", b"engine.toml", b"x" * 300)]
    values += [b'"net.onnx"', b'"yunet.onnx"', b'"pixels"', b'"cascade"', b'"bgr"']
    rng, path, loaded_count = random.Random(0), tmp_path / "engine.toml", 0
    for _ in range(800):
        lines = VALID_TOML.encode().splitlines(keepends=True)
        for _ in range(rng.randint(1, 3)):
            line = lines[index := rng.randrange(len(lines))]
            offset = rng.randint(0, len(line))
            lines[index] = rng.choice(
                [
                    line[:offset] + rng.randbytes(1) + line[offset + 1 :],
                    line[:offset],
                    rng.choice(lines),
                    b"%s= %s\n" % (line.split(b"=")[0], rng.choice(values)),
                ]
            )
        path.write_bytes(b"".join(lines))
        try:
            loaded_count += bool(load_engine(path))
        except EngineError as error:
            assert any(part in str(error) for part in ("engine.toml", "detector.", "descriptor."))
    assert 10 < loaded_count < 1000
