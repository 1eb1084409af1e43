"""The routes that reach the server's files, and their confinement to the roots."""

import io
import os
import shutil
import zipfile
from contextlib import ExitStack

import httpx
import pytest

from facespan import Gallery, UsageError
from facespan.collection import indexing
from facespan.collection.file_copies import NamedFile
from facespan.gallery import import_backup
from facespan.server import create_app
from facespan.server.roots import Roots
from facespan.server.zip_stream import OMISSIONS_NAME, iterate_zip_chunks
from tests.server.conftest import ApiClient, run_server


@pytest.fixture
def root(tmp_path, datasets_directory):
    """A root with `album/0.jpg` and `album/1.jpg`, beside `root-private` with three more photos."""
    photos = sorted((datasets_directory / "cfp" / "002").glob("frontal-*"))
    for index, name in enumerate(["root/album"] * 2 + ["root-private"] * 3):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photos[index], tmp_path / name / f"{index}.jpg")
    return tmp_path / "root"


@pytest.fixture
def outside(root):
    return root.with_name("root-private")


@pytest.fixture
def create_client(root, sface_reference):
    """A function that starts another server on one gallery, whose file lies in the root."""
    with ExitStack() as stack:
        gallery = stack.enter_context(Gallery(root / "faces.db", sface_reference))

        def start_server(**options):
            app = create_app(gallery, ApiClient.token, **{"roots": [root]} | options)
            port = stack.enter_context(run_server(app))
            return stack.enter_context(ApiClient(port, gallery, root / "faces.db", None))

        yield start_server


def run_job(api, route="", **body):
    job = api.post(f"/v1/directories{route}", json=body or None).raise_for_status().json()
    url = f"/v1/directories/jobs/{job['id']}"
    return api.wait_until(lambda: (job := api.get(url).json())["expires"] and job)["result"]


def read_zip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_every_route_is_refused_without_a_root(create_client, root):
    api = create_client(roots=())
    assert not api.get("/v1/limits").json()["has_roots"]
    routes = [
        (method, path)
        for path, operations in api.get("/openapi.json").json()["paths"].items()
        for method in operations
        if path.startswith(("/v1/directories", "/v1/originals", "/v1/backup"))
    ]
    assert len(routes) == 12
    for method, path in routes:
        failure = api.request(method, path).json()
        assert (failure["reason_code"], "--root" in failure["error"]) == ("forbidden", True), path
    with pytest.raises(UsageError, match="existing directory"):
        create_client(roots=root / "absent")


def test_paths_outside_get_one_refusal_whether_they_exist_or_not(create_client, root, outside):
    api = create_client()
    api.gallery.index_files(outside)
    links = {root / "out": outside, root / "dangling": outside / "absent", outside / "in": root}
    for link, target in links.items():
        link.symlink_to(target)
    paths = [outside, outside / "absent", outside / "2.jpg", root.parent, "", "album", f"{root}/\0"]
    paths += [*links, root / "out/absent", root / "out/in", root / "..", root / "../root-private"]
    responses = {
        (response.status_code, response.text)
        for path in map(str, paths)
        for response in (
            api.get("/v1/directories/children", params={"path": path}),
            api.post("/v1/directories", json={"path": path}),
            api.delete("/v1/directories", params={"path": path}),
        )
    }
    assert [status for status, _ in responses] == [403]
    children = api.get("/v1/directories/children", params={"path": str(root)}).json()
    assert children == [str(root / "album")]
    assert api.get("/v1/directories").json()["directories"] == []
    assert api.post("/v1/directories/update").status_code == 404
    assert api.get("/v1/originals").status_code == 403
    assert len(api.gallery.kept.files()) == 3


def test_links_and_files_of_the_command_reach_nothing_outside(create_client, root, outside):
    api, album = create_client(), root / "album"
    gallery = api.gallery
    (outside / "notes.txt").write_text("reading this as XMP is an error")
    (album / "0.jpg.xmp").symlink_to(outside / "notes.txt")
    (album / "link.jpg").symlink_to(outside / "2.jpg")
    (album / "linked").symlink_to(outside)
    result = run_job(api, path=str(album))
    assert (result["added"], result["xmp_errors"], result["failures"]) == (2, [], [])

    assert gallery.index_files(album).xmp_errors  # the command follows all of these links
    (outside / "notes.txt").write_text("")  # an export would fill an empty sidecar
    gallery.label_face([row.face_id for row in gallery.find_faces()], "Ada")
    contents = {path: path.read_bytes() for path in outside.iterdir()}
    result = run_job(api, "/xmp")
    assert result["written"] == 1
    refused = {each["file"]: each["reason_code"] for each in result["failures"]}
    assert refused == {str(album / name): "forbidden" for name in ("0.jpg", "link.jpg")}
    assert {path: path.read_bytes() for path in outside.iterdir()} == contents
    members = read_zip(api.get("/v1/originals").content)
    assert members.keys() == {"0.jpg", "1.jpg", OMISSIONS_NAME}
    assert members[OMISSIONS_NAME].count(b"--root") == 3

    album.rename(outside / "album")
    album.symlink_to(outside / "album")
    assert api.get("/v1/originals").status_code == 403
    assert api.post("/v1/directories/update").status_code == 404
    assert run_job(api, "/xmp")["written"] == 0


def test_file_that_becomes_a_link_during_an_update_is_not_kept(
    create_client, root, outside, monkeypatch
):
    def scan_and_replace(*arguments, scan_paths=indexing.scan_paths):
        found = scan_paths(*arguments)
        (root / "album/0.jpg").unlink()
        (root / "album/0.jpg").symlink_to(outside / "2.jpg")
        return found

    monkeypatch.setattr(indexing, "scan_paths", scan_and_replace)
    assert run_job(api := create_client(), path=str(root))["added"] == 1
    assert [row.file for row in api.gallery.find_faces()] == [str(root / "album/1.jpg")]


def test_update_keeps_exclusions_and_reports_moves_and_errors(create_client, root, outside):
    api, album = create_client(), root / "album"
    api.gallery.index_files(root.parent, exclude=["1.jpg", "root-private"])
    (album / "0.jpg").rename(album / "moved.jpg")
    (album / "bad.jpg").write_text("text")
    result = run_job(api, "/update")
    assert (result["added"], result["moved"], len(result["failures"])) == (0, 1, 1)
    assert run_job(api, path=str(album))["added"] == 0
    api.gallery.kept.remove_paths(root.parent)
    [directory] = api.get("/v1/directories").json()["directories"]
    assert (directory["path"], directory["files"], directory["available"]) == (str(album), 1, True)
    api.delete("/v1/directories", params={"path": str(album)}).raise_for_status()
    assert (api.gallery.kept.files(), api.gallery.kept.list_indexed_paths()) == ([], [])


def test_running_job_blocks_other_changes_until_it_is_stopped(create_client, root, monkeypatch):
    monkeypatch.setattr(indexing.Indexer, "index_paths", lambda self, _: self.stop.wait(120))
    api, path = create_client(), {"path": str(root)}
    job_id = api.post("/v1/directories", json=path).json()["id"]
    listing = api.wait_until(lambda: (x := api.get("/v1/directories").json())["directories"] and x)
    assert listing["job_id"] == job_id
    assert api.post("/v1/directories/xmp").status_code == 409
    assert api.delete("/v1/directories", params=path).status_code == 409
    api.delete(f"/v1/directories/jobs/{job_id}").raise_for_status()
    assert api.delete("/v1/directories", params=path).status_code == 204


def test_ticket_authorizes_one_url_on_every_worker_until_it_expires(
    create_client, root, monkeypatch
):
    api, worker = create_client(), create_client(jobs=False)
    api.gallery.index_files(root)
    api.gallery.label_face(api.gallery.find_faces()[0].face_id, "Ada")

    def request_with_ticket(issued_url, url, method="GET"):
        cookie = api.post(issued_url).headers["set-cookie"]
        assert "HttpOnly" in cookie and api.token not in cookie
        headers = {"Cookie": cookie.partition(";")[0]}
        return httpx.request(method, worker.url + url, headers=headers, trust_env=False)

    (path := root.parent / "backup.zip").write_bytes(
        request_with_ticket(*["/v1/backup"] * 2).content
    )
    assert import_backup(path, root.parent / "restored.db") == 1
    url = "/v1/originals?person=1"
    assert (
        read_zip(request_with_ticket(url, url).content)["0.jpg"]
        == (root / "album/0.jpg").read_bytes()
    )
    for arguments in ["/v1/originals"], ["/v1/backup"], ["/v1/people"], [url, "POST"]:
        assert request_with_ticket(url, *arguments).status_code == 401
    monkeypatch.setattr("facespan.server.download_tickets.TICKET_SECONDS", -1)
    assert request_with_ticket(url, url).status_code == 401


def test_zip_survives_odd_names_and_files_that_change_midway(tmp_path, monkeypatch):
    monkeypatch.setattr("facespan.server.zip_stream._CHUNK_BYTES", 1000)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 2000)
    (root := tmp_path / "root").mkdir()
    names = ["truncated", "Zoë 写真.jpg", "\udce9.jpg", "deleted", "link", "fifo"]
    paths = [root / str(index) for index in range(len(names))]
    for path in *paths, tmp_path / "secret":
        path.write_bytes(content := bytes(range(256)) * 20)
        os.utime(path, (0, 0))
    files = [NamedFile(str(path), name, None) for path, name in zip(paths, names, strict=True)]
    chunks = [next(stream := iterate_zip_chunks(files, Roots(root)))]
    paths[0].write_bytes(b"")
    for path in paths[3:]:
        path.unlink()
    paths[4].symlink_to(tmp_path / "secret")
    os.mkfifo(paths[5])
    chunks += stream
    assert max(map(len, chunks)) < len(content) / 2
    members = read_zip(b"".join(chunks))
    assert len(members.pop(OMISSIONS_NAME).splitlines()) == 4
    assert members == {"Zoë 写真.jpg": content, "%E9.jpg": content}
