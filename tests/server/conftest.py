import socket
import tempfile
import time
from contextlib import ExitStack, contextmanager
from threading import Thread

import httpx
import pytest
import uvicorn

import facespan
from facespan.server import Limits, create_app
from facespan.server.protocol import BoundedProtocol


class ApiClient(httpx.Client):
    """An HTTP client with access to its server's gallery and temporary directory."""

    token = "t0ken-for-tests"

    def __init__(self, port, gallery, location, temporary_directory):
        headers = {"Authorization": f"Bearer {self.token}"}
        url = f"http://127.0.0.1:{port}"
        super().__init__(base_url=url, headers=headers, timeout=120, trust_env=False)
        self.url, self.gallery, self.location, self.temporary_directory = (
            url,
            gallery,
            location,
            temporary_directory,
        )

    def post_files(self, route, *files, data=None, **options):
        """POST `files`, each a path or a (name, bytes) pair, with `options` in the query."""
        parts = [("file", f if isinstance(f, tuple) else (f.name, f.read_bytes())) for f in files]
        return self.post(f"/v1/{route}", files=parts, data=data, params=options)

    def get_person_ids(self):
        return {person["name"]: person["id"] for person in self.get("/v1/people").json()}

    def run_job(self, file, **options):
        """Submit a job and return its final state."""
        response = self.post_files("jobs", file, **options).raise_for_status()
        url = self.base_url.join(response.headers["location"])
        return self.wait_until(lambda: (job := self.get(url).json())["expires"] and job)

    def list_temporary_files(self):
        return [path.name for path in self.temporary_directory.rglob("*") if path.is_file()]

    @staticmethod
    def wait_until(condition):
        for _ in range(4000):
            if result := condition():
                return result
            time.sleep(0.03)
        raise AssertionError("timed out waiting for the condition")


@contextmanager
def run_server(app, port=0):
    server = uvicorn.Server(uvicorn.Config(app, http=BoundedProtocol, ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            ApiClient.wait_until(lambda: server.started)
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def start_server(enrolled_gallery_path, tmp_path, monkeypatch):
    """A function that starts a server with the given limits on a gallery of five people."""
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    monkeypatch.setattr("facespan.server.service.CLEANUP_INTERVAL_SECONDS", 0.1)
    with ExitStack() as stack:

        def start_with_limits(**limits):
            location = enrolled_gallery_path
            gallery = stack.enter_context(facespan.Gallery(location))
            port = stack.enter_context(
                run_server(create_app(gallery, ApiClient.token, Limits(**limits)))
            )
            return stack.enter_context(ApiClient(port, gallery, location, temporary_directory))

        yield start_with_limits
    assert not list(temporary_directory.glob("facespan-*"))


@pytest.fixture
def api(start_server):
    return start_server()


@pytest.fixture(scope="session")
def unenrolled_images(datasets_directory):
    """Four images of one person who is not enrolled."""
    return sorted((datasets_directory / "lfw" / "Tony_Blair").iterdir())[:4]


@pytest.fixture
def truncated_video(ffmpeg, input_cases_directory):
    """A video of an enrolled person without the last quarter of its bytes."""
    source = input_cases_directory / "plain.mp4"
    path = ffmpeg("cut.mp4", "-i", source, "-c", "copy", "-movflags", "+faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    return path
