import ssl
import subprocess
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler

import pytest

from facespan.errors import MediaError
from facespan.media.video.stream_reader import read_stream

TEST_PATTERN_INPUT = "-f", "lavfi", "-i", "testsrc2=s=96x64:r=25:d=0.4"
LOOPBACK_NAME = "-addext", "subjectAltName=IP:127.0.0.1"


@pytest.fixture
def create_certificate(tmp_path, find_program):
    def run_openssl(name, *options):
        path = tmp_path / f"{name}.pem"
        command = [find_program("openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", *options]
        command += ["-out", path, "-keyout", path.with_suffix(".key")]
        subprocess.run(command, check=True, capture_output=True)
        return path

    return run_openssl


@pytest.fixture
def start_https_server(tmp_path, ffmpeg, monkeypatch):
    """Return a function that serves `a.mkv` and `a.m3u8` with a certificate."""
    monkeypatch.delenv("FACESPAN_CA_FILE", raising=False)
    ffmpeg("a.mkv", *TEST_PATTERN_INPUT, "-bf", 0)
    ffmpeg("a.m3u8", *TEST_PATTERN_INPUT, "-bf", 0)
    with ExitStack() as stack:

        def start_server(certificate, handler=None):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            handler = handler or partial(SimpleHTTPRequestHandler, directory=tmp_path)
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            stack.callback(server.shutdown)
            return f"https://127.0.0.1:{server.server_port}"

        yield start_server


@pytest.mark.parametrize("name", ["a.mkv", "a.m3u8"])
@pytest.mark.parametrize("variable", ["FACESPAN_CA_FILE", "SSL_CERT_FILE"])
def test_certificate_from_trusted_ca_opens_only_for_its_host(
    create_certificate, start_https_server, monkeypatch, variable, name
):
    authority = create_certificate("authority")
    issuer = "-CA", authority, "-CAkey", authority.with_suffix(".key")
    monkeypatch.setenv(variable, str(authority))
    url = start_https_server(create_certificate("server", *issuer, *LOOPBACK_NAME))
    assert len(list(read_stream(f"{url}/{name}"))) == 10
    url = start_https_server(create_certificate("other", *issuer))
    with pytest.raises(MediaError, match="mismatch"):
        next(read_stream(f"{url}/{name}"))


@pytest.mark.parametrize("name", ["a.mkv", "a.m3u8"])
@pytest.mark.parametrize("options", [(), ("-addext", "basicConstraints=CA:FALSE"), LOOPBACK_NAME])
def test_self_signed_certificate_opens_only_when_listed(
    create_certificate, start_https_server, monkeypatch, options, name
):
    certificate = create_certificate("camera", *options)
    url = f"{start_https_server(certificate)}/{name}"
    with pytest.raises(MediaError, match=r"self.signed certificate.*FACESPAN_CA_FILE"):
        next(read_stream(url))
    monkeypatch.setenv("FACESPAN_CA_FILE", str(certificate))
    assert len(list(read_stream(url))) == 10
    create_certificate("camera", *options)  # the same name with another key
    with pytest.raises(MediaError, match="not trusted"):
        next(read_stream(url))


def test_encrypted_hls_opens_and_cannot_reference_local_file(
    create_certificate, start_https_server, monkeypatch, ffmpeg, tmp_path
):
    monkeypatch.setenv("FACESPAN_CA_FILE", str(certificate := create_certificate("camera")))
    url = start_https_server(certificate)
    (tmp_path / "hls.key").write_bytes(bytes(range(16)))
    (tmp_path / "key.txt").write_text(f"hls.key\n{tmp_path / 'hls.key'}\n")
    ffmpeg("b.m3u8", *TEST_PATTERN_INPUT, "-bf", 0, "-hls_key_info_file", tmp_path / "key.txt")
    assert len(list(read_stream(f"{url}/b.m3u8"))) == 10
    playlist = tmp_path / "a.m3u8"
    playlist.write_text(playlist.read_text().replace("a0.ts", (tmp_path / "a0.ts").as_uri()))
    with pytest.raises(MediaError):
        next(read_stream(f"{url}/a.m3u8"))


def test_rtsps_uses_the_same_trust(create_certificate, start_https_server, monkeypatch):
    class Handler(StreamRequestHandler):
        def handle(self):
            if self.rfile.readline().startswith(b"OPTIONS"):
                self.wfile.write(b"RTSP/1.0 404 Not Found\r\nCSeq: 1\r\n\r\n")
                self.rfile.read()

    certificate = create_certificate("camera")
    url = start_https_server(certificate, Handler).replace("https", "rtsps")
    with pytest.raises(MediaError, match="not trusted"):
        next(read_stream(url))
    monkeypatch.setenv("FACESPAN_CA_FILE", str(certificate))
    with pytest.raises(MediaError, match="404"):
        next(read_stream(url))


def test_missing_hls_segments_do_not_print_the_address(
    create_certificate, start_https_server, monkeypatch, tmp_path, capfd
):
    monkeypatch.setenv("FACESPAN_CA_FILE", str(certificate := create_certificate("camera")))
    url = start_https_server(certificate).replace("//", "//ada:s3cr3t@")
    playlist = tmp_path / "a.m3u8"
    playlist.write_text(playlist.read_text().replace("a0.ts", "x.ts\n#EXTINF:1,\ny.ts"))
    with pytest.raises(MediaError) as exception_info:
        next(read_stream(f"{url}/a.m3u8"))
    assert "s3cr3t" not in f"{exception_info.value}{capfd.readouterr()}"


def test_invalid_ca_file_is_reported(monkeypatch, tmp_path):
    monkeypatch.setenv("FACESPAN_CA_FILE", str(path := tmp_path / "a.pem"))
    with pytest.raises(MediaError, match="cannot be read: No such file"):
        next(read_stream("https://127.0.0.1:0/"))
    path.write_text("text")
    with pytest.raises(MediaError, match="no valid PEM certificate"):
        next(read_stream("https://127.0.0.1:0/"))


def test_missing_protocol_is_named():
    with pytest.raises(MediaError, match="without the absent protocol"):
        next(read_stream("absent://127.0.0.1:0"))
