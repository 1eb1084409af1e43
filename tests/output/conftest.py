import av
import pytest


@pytest.fixture
def rotate_video(tmp_path):
    """Return a function that copies a video stream, and adds a display rotation in degrees."""

    def write_rotated_copy(path, degrees):
        with av.open(path) as source, av.open(tmp_path / "rotated.mov", "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            stream.set_display_rotation(degrees)
            for packet in source.demux(video=0):
                if packet.size:
                    packet.stream = stream
                    target.mux(packet)
        return tmp_path / "rotated.mov"

    return write_rotated_copy
