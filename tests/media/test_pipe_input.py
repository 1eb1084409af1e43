import json
import os
import sys
from contextlib import ExitStack, suppress
from threading import Thread

import pytest

from facespan.errors import MediaError
from facespan.media.video.stream_reader import read_stream

PATTERN = "-f", "lavfi", "-i", "testsrc2=s=160x120:r=25:d=4", "-bf", 0


@pytest.fixture
def pipe_bytes(monkeypatch):
    """Return a function that replaces standard input with a pipe that delivers some bytes."""

    def write_all(descriptor, content):
        with suppress(BrokenPipeError), os.fdopen(descriptor, "wb") as pipe:
            pipe.write(content)

    with ExitStack() as stack:

        def open_pipe(content):
            reader, writer = os.pipe()
            monkeypatch.setattr(sys, "stdin", stack.enter_context(os.fdopen(reader)))
            Thread(target=write_all, args=[writer, content]).start()

        yield open_pipe


@pytest.mark.parametrize(
    "arguments",
    [
        ["a.ts"],
        ["a.mkv"],
        ["a.mjpeg"],
        ["a.gif"],
        ["a.mp4", "-movflags", "+faststart"],
        ["a.mp4", "-movflags", "frag_keyframe+empty_moov"],
    ],
)
def test_pipe_yields_every_frame_and_ends(ffmpeg, pipe_bytes, arguments):
    pipe_bytes(ffmpeg(arguments[0], *PATTERN, *arguments[1:]).read_bytes())
    times = [frame.time for frame in read_stream("-")]
    assert times == pytest.approx([index / 25 for index in range(100)])


def test_mp4_with_trailing_index_needs_a_file(ffmpeg, pipe_bytes, monkeypatch):
    pipe_bytes((path := ffmpeg("a.mp4", *PATTERN)).read_bytes())
    with pytest.raises(MediaError, match="index at the end"):
        next(read_stream("-"))
    with path.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert len([*read_stream("-")]) == 100


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"a.jpg\n", "not in a video")])
def test_pipe_without_media_names_the_cause(pipe_bytes, content, cause):
    pipe_bytes(content)
    with pytest.raises(MediaError, match=cause):
        next(read_stream("-", wait=True))


def test_terminal_is_refused(monkeypatch):
    controller, device = os.openpty()
    with os.fdopen(controller), os.fdopen(device) as terminal:
        monkeypatch.setattr(sys, "stdin", terminal)
        with pytest.raises(MediaError, match="not a pipe"):
            next(read_stream("-"))


@pytest.mark.parametrize(("file", "name"), [("exif6.jpg", "person07"), ("mpo.jpg", "person15")])
def test_command_identifies_a_piped_photo(
    run_cli, enrolled_gallery_path, input_cases_directory, pipe_bytes, file, name
):
    pipe_bytes((input_cases_directory / file).read_bytes())
    code, output, _ = run_cli("identify", "-", "--format", "jsonl")
    row = json.loads(output)
    assert (code, row["file"], row["name"], row["final"]) == (0, "-", name, True)
