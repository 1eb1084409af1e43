import io
import json
from threading import Event

import numpy as np
import pytest
from PIL import Image, ImageSequence

import facespan
from benchmarks import scenes
from facespan.media.image.decoding import read_image
from facespan.media.video.reader import read_video


def wait_for_job(api, response):
    """Return the URL and the final body of the job that `response` accepted."""
    url = response.raise_for_status().headers["location"]
    return url, api.wait_until(lambda: (job := api.get(url).json())["expires"] and job)


def render_copy(api, url):
    task_url, task = wait_for_job(api, api.post(f"{url}/rendering?style=solid"))
    assert task["error"] is None
    return api.get(f"{task_url}/copy").raise_for_status()


def put_masks(api, url, masks, **fields):
    return api.put(f"{url}/masks", json={"files": [{"masks": masks, **fields}]})


@pytest.fixture
def short_video(known_subjects, tmp_path):
    appearance = scenes.create_static_appearance(known_subjects[0], 0, 0.4, 0.5)
    return scenes.Scene([appearance], (192, 128), 10).write_video(tmp_path / "clip.mp4")


def test_photo_masks_round_trip_with_the_library(api, input_cases_directory, tmp_path):
    photo = tmp_path / "café.png"
    Image.fromarray(read_image(input_cases_directory / "clean.jpg")).save(photo)
    url, redaction = wait_for_job(api, api.post_files("redactions", photo))
    [person] = redaction["people"]
    assert person["name"] == api.gallery.identify(photo)[0].name is not None
    assert Image.open(io.BytesIO(api.get(f"{url}/people/0/portrait").content)).height > 40
    assert api.get(f"{url}/people/1/portrait").status_code == 404
    assert [each["id"] for each in api.get("/v1/redactions").json()] == [redaction["id"]]
    assert api.get("/v1/jobs").json() == []

    (mask_file := tmp_path / "masks.json").write_bytes(api.get(f"{url}/masks").content)
    [result] = facespan.redact_files(photo, tmp_path / "out", masks=mask_file, style="solid")
    copy = render_copy(api, url)
    assert copy.content == result.output.read_bytes()
    assert "caf%C3%A9-redacted.png" in copy.headers["content-disposition"]

    document = json.loads(mask_file.read_bytes())
    for mask in document["files"][0]["masks"]:
        mask["hidden"] = False
    content = json.dumps(document).encode("utf-16") + " ".encode("utf-16-le") * (1 << 20)
    api.put(f"{url}/masks", content=content).raise_for_status()
    assert api.get(copy.url).status_code == 409
    assert np.array_equal(read_image(render_copy(api, url).content), read_image(photo))
    assert api.get(copy.url).status_code == 404

    api.gallery.remove(person["name"])
    assert person["name"] not in api.get(url).text + api.get(f"{url}/masks").text

    # A loaded mask that reuses the id of a person's mask must not become visible with them.
    foreign_mask = {"id": person["mask_ids"][0], "keyframes": [{"box": [0, 0, 9, 9]}]}
    put_masks(api, url, [foreign_mask], file="photos\\cafe\u0301.png").raise_for_status()
    assert foreign_mask["id"] not in api.get(url).json()["people"][0]["mask_ids"]
    api.delete(url).raise_for_status()
    assert api.get(url).status_code == 404 and api.list_temporary_files() == []


def test_video_box_is_followed_and_invalid_masks_change_nothing(api, short_video):
    content, headers = short_video.read_bytes(), {"Content-Type": "video/mp4"}
    url, _ = wait_for_job(api, api.post("/v1/redactions", content=content, headers=headers))
    assert api.get(f"{url}/frames").json() == [0, 0.1, 0.2, 0.3]
    initial_masks, untimed_mask = api.get(f"{url}/masks").text, {"keyframes": [{"box": [1] * 4}]}
    for response, cause in [
        (put_masks(api, url, [], file="other.mp4"), "does not list"),
        (put_masks(api, url, [], file="upload", sha256="0" * 64), "does not list"),
        (put_masks(api, url, [{**untimed_mask, "hiden": True}], file="upload"), "hiden"),
        (put_masks(api, url, [untimed_mask], file="upload"), "needs a time"),
        (api.put(f"{url}/masks", content=b"{"), "not valid JSON"),
        (api.post(f"{url}/following", json={"time": 0, "box": [1, 2]}), "box"),
        (api.post(f"{url}/rendering?style=none"), "style"),
    ]:
        assert response.status_code == 422 and cause in response.json()["error"]
    assert api.get(f"{url}/masks").text == initial_masks

    body = {"time": 0.2, "box": [10, 10, 30, 30]}
    _, task = wait_for_job(api, api.post(f"{url}/following", json=body))
    put_masks(api, url, [{"keyframes": task["keyframes"]}], file="upload").raise_for_status()
    frames = [each.pixels for each in read_video(render_copy(api, url).content)]
    assert len(frames) > 1
    assert all(each[16:34, 16:34].max() < 24 < each[50:80, 85:105].mean() for each in frames)


def test_pages_of_a_tiff_file_have_their_own_masks(api):
    pages, file = [Image.new("RGB", size, "white") for size in ((40, 30), (20, 50))], io.BytesIO()
    pages[0].save(file, "TIFF", save_all=True, append_images=pages[1:])
    url, redaction = wait_for_job(api, api.post_files("redactions", ("scan", file.getvalue())))
    assert redaction["page_count"] == 2
    assert api.get(f"{url}/preview?page=2").headers["x-original-size"] == "20x50"
    put_masks(api, url, [{"page": 2, "keyframes": [{"box": [0, 0, 9, 9]}]}], file="scan")
    copy = Image.open(io.BytesIO(render_copy(api, url).content))
    assert [page.getpixel((4, 4))[0] for page in ImageSequence.Iterator(copy)] == [255, 0]
    _, failed = wait_for_job(api, api.post_files("redactions", ("text.jpg", b"text")))
    assert failed["state"] == "failed" and failed["error"]
    assert api.get(f"/v1/redactions/{failed['id']}/masks").status_code == 409


def test_tasks_share_the_job_limits_and_end_with_their_redaction(
    start_server, short_video, monkeypatch
):
    api, is_running = start_server(waiting_jobs=1), Event()
    url, redaction = wait_for_job(api, api.post_files("redactions", short_video))
    assert api.get(url).json()["expires"] > redaction["expires"]

    def block_until_canceled(source, entry, target, style, progress):
        target.touch()
        is_running.set()
        api.wait_until(lambda: progress(0.5))

    monkeypatch.setattr("facespan.server.redactions.render_source", block_until_canceled)
    task_url = api.post(f"{url}/rendering").headers["location"]
    assert is_running.wait(120)
    assert api.get(f"{task_url}/copy").status_code == 409
    assert api.post_files("jobs", short_video).status_code == 429
    api.delete(url).raise_for_status()
    api.wait_until(lambda: not api.list_temporary_files())
    assert start_server(job_seconds=0.2).post_files("redactions", short_video).status_code == 413
