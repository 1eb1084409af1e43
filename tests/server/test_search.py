"""The filters of a search, and drawn faces, over HTTP."""

import shutil
from pathlib import Path

from PIL import Image

from tests.collection.test_search_filters import write_date_sidecar


def test_filters_summary_and_drawn_face(api, unenrolled_images, tmp_path):
    (directory := tmp_path / "photos" / "old").mkdir(parents=True)
    for name, source in zip(("old/a.jpg", "b.jpg", "c.jpg"), unenrolled_images, strict=False):
        shutil.copyfile(source, directory.parent / name)
    Image.new("RGB", (99, 99), "gray").save(directory / "blank.png")
    write_date_sidecar(directory / "a.xmp", "1987-06")
    write_date_sidecar(directory.parent / "b.xmp", "2001")
    api.gallery.index_files(directory.parent)

    def find_stems(**params):
        faces = api.get("/v1/faces", params=params).json()["faces"]
        return "".join(sorted({Path(face["file"]).stem for face in faces}))

    assert (find_stems(since="1988"), find_stems(undated=True)) == ("b", "c")
    assert find_stems(directory=f"{directory}/") == "a"
    assert ",1987-06\n" in api.get("/v1/results/faces", params={"until": "1999"}).text
    assert api.get("/v1/faces", params={"since": "1987-13"}).status_code == 422
    assert api.get("/v1/faces", params={"like": 999}).status_code == 404
    assert api.get("/v1/faces/summary").json() == {
        "files": 3,
        "years": [{"year": year, "files": 1} for year in (1987, 2001, None)],
        "directories": [
            {"path": str(directory.parent), "files": 2},
            {"path": str(directory), "files": 1},
        ],
    }
    faces = api.post_files("search", unenrolled_images[0], until="1999").json()["faces"]
    assert [face["captured_at"] for face in faces] == ["1987-06"]
    assert "a" in find_stems(like=faces[0]["face_id"])
    assert api.post_files("search", directory / "blank.png").json()["reason_code"] == "no_face"
    cluster = api.post("/v1/clusters").json()[0]
    summary = api.get("/v1/faces/summary", params={"cluster": cluster["id"]}).json()
    assert summary["files"] == cluster["size"]

    [file] = api.get("/v1/kept", params={"faceless": True}).json()
    assert len(api.get("/v1/kept", params={"after": 1, "limit": 2}).json()) == 2
    url = f"/v1/kept/{file['id']}/faces"
    assert api.post(url, json={"box": [200, 0, 9, 9], "name": "New"}).status_code == 422
    change = api.post(url, json={"box": [10, 10, 50, 50], "name": "New"}).json()
    assert [(x["name"], x["box"]) for x in api.get(url).json()] == [("New", [10, 10, 50, 50])]
    api.put("/v1/labels", json={"labels": change["previous"], "expected": change["current"]})
    assert api.get(url).json() == []
    assert api.get(f"/v1/faces/{change['current'][0]['face_id']}").status_code == 404
