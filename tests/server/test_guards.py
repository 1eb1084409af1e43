import os
import socket
import struct
import zlib
from contextlib import contextmanager

import httpx
import pytest

from facespan.errors import GalleryError, UsageError
from facespan.server import create_app

MULTIPART_CONTENT_TYPE = "multipart/form-data; boundary=b"
PART_HEADER = b'--b\r\nContent-Disposition: form-data; name="file"; filename="x"\r\n\r\n'


@contextmanager
def send_headers_only(api, token, length=10_000):
    """Send an upload's headers without a body, and yield a function that reads the status."""
    with socket.create_connection(("127.0.0.1", api.base_url.port), 60) as connection:
        connection.sendall(
            f"POST /v1/identify HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
            f"Content-Type: {MULTIPART_CONTENT_TYPE}\r\nContent-Length: {length}\r\n\r\n".encode()
        )
        yield lambda: int(connection.recv(4096).split()[1])


def test_every_route_except_health_requires_the_token(api):
    with httpx.Client(base_url=api.url, trust_env=False) as anonymous_client:
        paths = anonymous_client.get("/openapi.json").json()["paths"]
        assert anonymous_client.get("/health").json()["status"] == "ok"
        assert len(paths) > 15
        for path in paths.keys() - {"/health"}:
            for method in paths[path]:
                response = anonymous_client.request(method, path.replace("{", "").replace("}", ""))
                assert (response.status_code, response.json()["reason_code"]) == (
                    401,
                    "unauthorized",
                )
                assert response.headers["www-authenticate"] == "Bearer"
        for header in (f"Bearer {api.token}x", f"Basic {api.token}", "Bearer", b"Bearer \xe9"):
            assert (
                anonymous_client.get("/v1/people", headers={"Authorization": header}).status_code
                == 401
            )
        assert anonymous_client.get("/page/%2e%2e/app.py").status_code == 404
    with send_headers_only(api, "wrong") as read_status:
        assert read_status() == 401


def test_oversized_headers_close_the_connection(api):
    with pytest.raises(httpx.TransportError):
        api.get("/health", headers={"Cookie": "x" * (1 << 20)})
    assert api.get("/health", headers={"Cookie": "x" * (1 << 14)}).status_code == 200


def test_create_app_rejects_empty_token(api):
    with pytest.raises(UsageError, match="token"):
        create_app(api.gallery, "")


def test_oversized_body_returns_413_with_or_without_content_length(start_server):
    api = start_server(upload_bytes=2 << 20)
    with send_headers_only(api, api.token, 3 << 20) as read_status:
        assert read_status() == 413
    chunks = iter([PART_HEADER, *[bytes(1 << 16)] * 48])
    response = api.post(
        "/v1/identify", content=chunks, headers={"Content-Type": MULTIPART_CONTENT_TYPE}
    )
    assert response.status_code == 413
    assert response.json() == {
        "error": "request body exceeds the limit of 2 MiB",
        "reason_code": "limit_exceeded",
    }
    assert api.patch("/v1/people/1", json={"name": "x" * (1 << 20)}).status_code == 413
    assert api.list_temporary_files() == []


def test_pixel_and_duration_limits_return_413(start_server, input_cases_directory):
    api = start_server(clip_seconds=1, job_seconds=2)
    png = bytearray((input_cases_directory / "one_pixel.png").read_bytes())
    png[16:24] = struct.pack(">II", 30_000, 30_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    oversized_image, video = (
        ("huge.png", bytes(png)),
        ("clip", (input_cases_directory / "plain.mp4").read_bytes()),
    )
    for file, message in ((oversized_image, "250"), (video, "1 s")):
        for response in (
            api.post_files("identify", file),
            api.post_files("enroll", file, data={"name": "x"}),
            api.post("/v1/verify", files={"a": file, "b": file}),
        ):
            assert response.status_code == 413
            assert response.json()["reason_code"] == "limit_exceeded"
            assert message in response.json()["error"]
    assert api.post_files("jobs", video).status_code == 413
    rows = api.post_files("identify", oversized_image, input_cases_directory / "clean.jpg").json()
    assert [row["status"] for row in rows] == ["error", "match"]
    assert api.get("/v1/limits").json()["clip_seconds"] == 1
    assert api.list_temporary_files() == []


def test_every_multipart_route_accepts_more_than_the_json_limit(api):
    paths = [
        path
        for path, operations in api.get("/openapi.json").json()["paths"].items()
        if "multipart/form-data" in str(operations.get("post", {}).get("requestBody"))
    ]
    assert "/v1/analyze" in paths
    for path in paths:
        response = api.post(path, files={"unknown": ("a.txt", b"a" * (2 << 20))})
        assert response.status_code == 422, path


def test_upload_limit_returns_429_until_an_upload_ends(start_server, input_cases_directory):
    api = start_server(uploads=1)
    with send_headers_only(api, api.token):
        api.get("/health")
        response = api.post_files("identify", input_cases_directory / "blank.jpg")
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert response.json()["reason_code"] == "too_many_requests"
        assert api.get("/v1/people").status_code == 200
    api.wait_until(
        lambda: api.post_files("identify", input_cases_directory / "blank.jpg").status_code == 200
    )


def test_body_read_timeout_returns_408(api, monkeypatch):
    monkeypatch.setattr("facespan.server.middleware.BODY_READ_TIMEOUT_SECONDS", 0.05)
    with send_headers_only(api, api.token) as read_status:
        assert read_status() == 408


def test_identify_does_not_read_paths_or_playlist_entries(api, input_cases_directory, monkeypatch):
    response = api.post(
        "/v1/identify", files={"file": (None, str(input_cases_directory / "clean.jpg"))}
    )
    assert response.status_code == 422
    assert "paths and URLs are not read" in response.json()["error"]

    monkeypatch.setattr("facespan.server.temporary_storage.MAX_IN_MEMORY_BYTES", 0)
    playlist = (
        f"#EXTM3U\n#EXTINF:3,\n{input_cases_directory / 'plain.mp4'}\n#EXT-X-ENDLIST\n".encode()
    )
    script = f"ffconcat version 1.0\nfile {input_cases_directory / 'plain.mp4'}\n".encode()
    files = (
        ("a.m3u8", playlist),
        ("a.ffconcat", script),
        (str(input_cases_directory), b"x"),
        input_cases_directory / "clean.jpg",
    )
    rows = api.post_files("identify", *files).json()
    assert [row["status"] for row in rows] == ["error", "error", "error", "match"]
    assert str(api.temporary_directory) not in str(rows)
    assert api.list_temporary_files() == []


def test_invalid_request_returns_status_reason_code_and_message(api, input_cases_directory):
    image = input_cases_directory / "blank.jpg"
    reason_codes = {
        400: "malformed_request",
        404: "not_found",
        405: "method_not_allowed",
        409: "conflict",
        422: "invalid_argument",
    }
    for response, status, message in [
        (api.post_files("identify", image, stranger_rate=2), 422, "stranger_rate: "),
        (api.post_files("identify", image, data={"stranger_rate": "0.1"}), 422, "in the query"),
        (api.post_files("enroll", image, data={"name": " "}), 422, "empty"),
        (api.post("/v1/identify"), 422, "file: field required"),
        (
            api.post(
                "/v1/identify", content=b"x", headers={"Content-Type": MULTIPART_CONTENT_TYPE}
            ),
            400,
            "part",
        ),
        (api.get("/v1/people/99/samples"), 404, "no person with id 99"),
        (
            api.post_files("identify", image, **{"stranger-rate": 0.1}),
            422,
            "accepts stranger_rate,",
        ),
        (api.post_files("jobs", image, image), 422, "a job takes one file"),
        (api.post("/v1/identify", data={"\xff\xd8": ""}), 422, "curl -F"),
        (api.patch("/v1/people/1", data={"name": "x"}), 422, "Content-Type"),
        (api.get("/docs"), 404, "not found"),
        (api.put("/v1/people"), 405, "not allowed"),
        (api.patch("/v1/people/1", json={"name": "person07"}), 409, "person07"),
    ]:
        assert (response.status_code, response.json()["reason_code"]) == (
            status,
            reason_codes[status],
        )
        assert message in response.json()["error"]


@pytest.mark.parametrize(
    ("error", "status", "reason_code"),
    [
        (GalleryError("/secret"), 503, "gallery_unavailable"),
        (OSError(28, "full", "/secret"), 503, "temporary_storage_unavailable"),
        (KeyError("/secret"), 500, "internal_error"),
    ],
)
def test_server_error_details_are_logged_but_not_returned(
    api, input_cases_directory, caplog, monkeypatch, error, status, reason_code
):
    def raise_error(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(
            "facespan.identification.matcher_cache.MatcherCache.match_probes", raise_error
        )
        responses = [
            api.post_files("identify", *[input_cases_directory / "clean.jpg"] * n) for n in (1, 2)
        ]
        job = api.run_job(input_cases_directory / "clean.jpg")
    assert [response.status_code for response in responses] == [status, status]
    assert (job["state"], job["error"]) == ("failed", responses[0].json()["error"])
    assert job["reason_code"] == responses[0].json()["reason_code"] == reason_code
    assert "secret" not in job["error"]
    assert "secret" in caplog.text
    assert api.post_files("identify", input_cases_directory / "clean.jpg").status_code == 200


def test_unreadable_gallery_returns_503_until_restored(api, input_cases_directory):
    original_bytes = api.location.read_bytes()
    api.location.write_bytes(bytes(len(original_bytes)))
    for response in (
        api.get("/health"),
        api.post_files("identify", input_cases_directory / "clean.jpg"),
    ):
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert api.location.name not in response.text
    api.location.write_bytes(original_bytes)
    assert (
        api.post_files("identify", input_cases_directory / "clean.jpg").json()[0]["name"]
        == "person03"
    )


def test_temporary_directory_is_private_and_stale_ones_are_removed(api):
    [own_directory] = api.temporary_directory.iterdir()
    assert own_directory.stat().st_mode & 0o777 == 0o700
    (stale_directory := api.temporary_directory / "facespan-serve-left").mkdir()
    os.utime(stale_directory, (0, 0))
    api.wait_until(lambda: not stale_directory.exists())
    assert own_directory.exists()
