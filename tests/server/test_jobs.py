import io
from threading import Event

import av
import pytest
from PIL import Image

import facespan
from facespan.media.video import reader as video_reader


@pytest.fixture
def resume_decoding(monkeypatch):
    """An event on which video decoding blocks after frame 10."""
    release, decode = Event(), video_reader.decode_frames

    def decode_with_pause(*arguments, **options):
        for index, frame in enumerate(decode(*arguments, **options)):
            yield frame
            if index == 10:
                release.wait(120)

    monkeypatch.setattr(video_reader, "decode_frames", decode_with_pause)
    yield release
    release.set()


def test_job_returns_the_same_rows_as_identify_and_stores_nothing(api, input_cases_directory):
    job = api.run_job(input_cases_directory / "hard_cut.mp4")
    assert (job["state"], job["progress"], job["preview"]) == ("done", 1, None)
    assert (
        job["sightings"]
        == api.post_files("identify", input_cases_directory / "hard_cut.mp4").json()
    )
    assert api.get(f"/v1/jobs/{job['id']}/preview").status_code == 404
    assert api.get("/v1/kept").json() == api.list_temporary_files() == []


@pytest.mark.parametrize("review", [False, True])
def test_jobs_report_progress_respect_queue_limit_and_can_be_cancelled(
    start_server, input_cases_directory, resume_decoding, review
):
    api = start_server(waiting_jobs=2)
    urls = [
        api.post_files("jobs", input_cases_directory / "plain.mp4", review=review).headers[
            "location"
        ]
        for _ in range(2)
    ]
    api.wait_until(lambda: 0 < api.get(urls[0]).json()["progress"] < 1)
    assert api.post_files("jobs", input_cases_directory / "plain.mp4").status_code == 429
    assert (
        api.post_files("identify", input_cases_directory / "clean.jpg").json()[0]["name"]
        == "person03"
    )
    assert [api.delete(url).status_code for url in reversed(urls)] == [204, 204]
    assert api.get(urls[0]).status_code == 404
    resume_decoding.set()
    api.wait_until(lambda: not api.list_temporary_files())
    assert api.get("/v1/jobs").json() == api.get("/v1/kept").json() == []


def test_job_limit_includes_finished_jobs(start_server, input_cases_directory):
    api = start_server(jobs=1)
    api.run_job(input_cases_directory / "blank.jpg")
    assert (
        "delete some" in api.post_files("jobs", input_cases_directory / "blank.jpg").json()["error"]
    )


@pytest.mark.parametrize("file", ["rotated.heic", "exif6.jpg", "large_close.jpg"])
def test_image_preview_is_upright(api, input_cases_directory, file):
    job = api.run_job(input_cases_directory / file, review=True)
    preview = api.get(f"/v1/jobs/{job['id']}/preview").content
    [row], [preview_row] = job["sightings"], api.gallery.identify(preview)
    scale = job["preview"]["width"] / Image.open(io.BytesIO(preview)).width
    assert preview_row.name == row["name"] is not None
    assert (
        facespan.Box(*row["box"]).overlap(facespan.Box(*(v * scale for v in preview_row.box))) > 0.8
    )
    assert api.list_temporary_files() == ["preview"]


def test_video_preview_is_h264_and_track_has_trajectory(api, input_cases_directory):
    job = api.run_job(input_cases_directory / "mjpeg.avi", review=True)
    with av.open(io.BytesIO(api.get(f"/v1/jobs/{job['id']}/preview").content)) as preview:
        video = preview.streams.video[0].codec_context
        assert (video.name, video.width) == ("h264", job["preview"]["width"])
    [row], [track] = job["sightings"], api.get(f"/v1/jobs/{job['id']}/paths").json()
    assert track["track"] == row["track"]
    assert facespan.Box(*row["box"]).overlap(facespan.Box(*track["path"][0][1])) > 0.5


def test_unreadable_upload_returns_error_row_and_leaves_no_files(api, input_cases_directory):
    for file in ("text.jpg", "truncated.mp4"):
        job = api.run_job(input_cases_directory / file, review=True)
        assert (job["sightings"][-1]["status"], job["preview"]) == ("error", None)
    assert api.get("/v1/kept").json() == api.list_temporary_files() == []


def test_enrolling_cluster_or_face_updates_job_results(
    api, input_cases_directory, unenrolled_images
):
    jobs = [
        api.run_job(path, review=True)
        for path in (*unenrolled_images, input_cases_directory / "stranger.jpg")
    ]
    cluster, singleton_cluster = api.post("/v1/clusters").json()
    assert api.get("/v1/clusters").json() == [cluster, singleton_cluster]
    faces, url = [face["id"] for face in cluster["faces"]], f"/v1/clusters/{cluster['id']}/enroll"
    assert api.get(f"/v1/faces/{faces[0]}/crop").headers["content-type"] == "image/jpeg"
    assert api.post(url, json={"name": "V", "without": faces}).status_code == 422
    taken = api.post(url, json={"name": "V", "without": faces[:1]}).json()["taken"]
    assert {sample["file"] for sample in taken} == {face["file"] for face in cluster["faces"][1:]}
    api.post(f"/v1/faces/{jobs[-1]['faces'][0]}/enroll", json={"name": "S"})
    assert [job["sightings"][0]["name"] for job in api.get("/v1/jobs").json()] == [None, *"VVVS"]
    assert [[face["id"] for face in each["faces"]] for each in api.post("/v1/clusters").json()] == [
        faces[:1]
    ]


def test_removal_from_another_connection_erases_jobs_and_previews(
    api, input_cases_directory, unenrolled_images
):
    unknown_face_job = api.run_job(
        unenrolled_images[0], review=True
    )  # processed before the enrollment
    api.gallery.enroll("V", unenrolled_images[:2])
    unindexed_job, unrelated_job = (
        api.run_job(unenrolled_images[2]),
        api.run_job(input_cases_directory / "clean.jpg", review=True),
    )
    with facespan.Gallery(api.location) as gallery:
        gallery.rename("V", "W")
        assert api.get(f"/v1/jobs/{unindexed_job['id']}").json()["sightings"][0]["name"] == "W"
        gallery.remove("W")
    api.wait_until(lambda: api.list_temporary_files() == ["preview"])  # by the cleanup thread
    assert [job["id"] for job in api.get("/v1/jobs").json()] == [unrelated_job["id"]]
    assert api.get(f"/v1/faces/{unknown_face_job['faces'][0]}/crop").status_code == 404
    assert [file["file"] for file in api.get("/v1/kept").json()] == ["clean.jpg"]


def test_removed_person_is_cleared_from_nearest_field(api, input_cases_directory):
    job = api.run_job(input_cases_directory / "stranger.jpg")
    api.delete(f"/v1/people/{api.get_person_ids()[job['sightings'][0]['nearest']]}")
    [row] = api.get(f"/v1/jobs/{job['id']}").json()["sightings"]
    assert (row["status"], row["nearest"], row["score"]) == ("unknown", None, None)


def test_faces_results_and_previews_expire_after_retention_period(
    start_server, input_cases_directory
):
    api = start_server(keep_seconds=1)
    for review in (True, False):
        api.post_files("jobs", input_cases_directory / "stranger.jpg", review=review)
    api.wait_until(lambda: api.get("/v1/jobs").json() == [])
    api.wait_until(lambda: b"stranger.jpg" not in api.location.read_bytes())
    assert api.list_temporary_files() == []


def test_delete_kept_preserves_permanent_faces_unless_archive_is_set(api, input_cases_directory):
    api.gallery.identify(input_cases_directory / "clean.jpg", keep=True)
    api.run_job(input_cases_directory / "stranger.jpg", review=True)
    api.delete("/v1/kept")
    assert api.get("/v1/jobs").json() == api.list_temporary_files() == []
    assert [file["file"] for file in api.get("/v1/kept").json()] == [
        str(input_cases_directory / "clean.jpg")
    ]
    api.delete("/v1/kept", params={"archive": True})
    assert api.get("/v1/kept").json() == []


@pytest.mark.parametrize("review", [False, True])
def test_job_candidates_follow_renames_and_removals(api, input_cases_directory, review):
    job = api.run_job(input_cases_directory / "clean.jpg", top_k=5, review=review)
    first, second, third, *_ = job["sightings"][0]["candidates"]
    api.delete(f"/v1/people/{second['person_id']}")
    api.patch(f"/v1/people/{third['person_id']}", json={"name": "Ada"})
    candidates = api.get(f"/v1/jobs/{job['id']}").json()["sightings"][0]["candidates"]
    assert [each["name"] for each in candidates[:2]] == [first["name"], "Ada"]
