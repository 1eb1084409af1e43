"""Root paths, mounting, worker processes, CORS and raw request bodies."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from fastapi import FastAPI

from facespan import Gallery, UsageError
from facespan.server import create_app
from tests.server.conftest import ApiClient, run_server


@pytest.fixture
def gallery(enrolled_gallery_path):
    with Gallery(enrolled_gallery_path) as gallery:
        yield gallery


@contextmanager
def open_client(app):
    with run_server(app) as port, ApiClient(port, None, None, None) as client:
        yield client


@pytest.mark.parametrize("deployment", ["root_path", "mount"])
def test_app_works_under_a_path_prefix(gallery, input_cases_directory, deployment):
    app = root_app = create_app(gallery, ApiClient.token)
    if deployment == "mount":
        (root_app := FastAPI()).mount("/faces", app)
    else:
        app.root_path = "/faces"
    files = {"file": (input_cases_directory / "clean.jpg").read_bytes() + bytes(2 << 20)}
    with closing(app.state.service_provider), open_client(root_app) as client:
        anonymous = {"Authorization": ""}
        for path in "", "health", "openapi.json", "page/main.js":
            assert client.get(f"/faces/{path}", headers=anonymous).status_code == 200, path
        assert client.get("/faces/v1/people", headers=anonymous).status_code == 401
        response = client.post("/faces/v1/identify?stranger_rate=0.01", files=files)
        assert response.json()[0]["name"] == "person03"
        location = client.post("/faces/v1/jobs", files=files).headers["location"]
        assert location.startswith("/faces/v1/jobs/")
        assert client.get(location).status_code == 200


def test_second_uvicorn_worker_is_refused_at_startup(tmp_path):
    (tmp_path / "example.py").write_text(
        "from facespan import Gallery\nfrom facespan.server import create_app\n"
        "app = create_app(Gallery('faces.db', 'classic'), 'token')"
    )
    result = subprocess.run(
        [sys.executable, "-m", "uvicorn", "example:app", "--workers", "2", "--port", "0"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert "pass jobs=False" in result.stderr


def test_app_without_jobs_omits_job_routes_and_page(gallery):
    with open_client(create_app(gallery, ApiClient.token, jobs=False)) as client:
        statuses = [client.get(path).status_code for path in ("/v1/people", "/v1/jobs/1", "/")]
        assert statuses == [200, 404, 404]
        assert "/v1/jobs" not in client.get("/openapi.json").json()["paths"]


@pytest.mark.parametrize("origins", [[], ["https://App.example/"]])
def test_cors_allows_only_configured_origins_and_still_requires_token(gallery, origins):
    with open_client(create_app(gallery, ApiClient.token, cors_origins=origins)) as client:
        for origin in "https://app.example", "https://other.example":
            headers = {"Origin": origin, "Authorization": ""}
            preflight = client.options(
                "/v1/people/1", headers=headers | {"Access-Control-Request-Method": "DELETE"}
            )
            response = client.get("/v1/people", headers=headers)
            expected = origin if origins and "app" in origin else None
            assert (preflight.status_code == 200) == bool(expected)
            assert response.status_code == 401
            assert response.headers.get("access-control-allow-origin") == expected


@pytest.mark.parametrize("origin", ["*", "app.example", "https://app.example/page", "null"])
def test_create_app_rejects_malformed_origin(origin):
    with pytest.raises(UsageError, match="scheme://host"):
        create_app(None, "token", cors_origins=[origin])


def test_raw_body_equals_multipart_upload(start_server, input_cases_directory):
    api, content = (
        start_server(upload_bytes=1 << 20),
        (input_cases_directory / "group.jpg").read_bytes(),
    )
    expected = api.post_files("identify", ("upload", content)).json()
    headers = {"Content-Type": "image/jpeg"}
    for body in content, iter([content[:100], content[100:]]):
        assert api.post("/v1/identify", content=body, headers=headers).json() == expected
    assert api.post("/v1/jobs", content=content, headers=headers).status_code == 202
    assert api.post("/v1/identify", content=b"", headers=headers).json()[0]["status"] == "error"
    oversized_body = iter([bytes(1 << 20), b"0"])
    assert api.post("/v1/identify", content=oversized_body, headers=headers).status_code == 413
