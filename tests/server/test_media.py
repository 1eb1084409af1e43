"""Images, frames and formatted results of indexed files."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from facespan.media.video.reader import read_frame_at, read_video


def index_copy(api, path):
    copy = shutil.copy(path, api.location.parent / path.name)
    api.gallery.index_files(copy)
    return copy, api.gallery.find_faces(copy)[0].file_id


def test_image_is_served_only_while_its_indexed_content_exists(api, input_cases_directory):
    path, file_id = index_copy(api, input_cases_directory / "rotated.heic")
    response = api.get(url := f"/v1/kept/{file_id}/image?size=100")
    width, height = map(int, response.headers["x-original-size"].split("x"))
    size = Image.open(io.BytesIO(response.content)).size
    assert size == pytest.approx(np.array([width, height]) * 100 / max(width, height), abs=1)
    assert api.get(f"/v1/kept/{file_id + 1}/image").status_code == 404
    path.touch()
    assert api.get(url).status_code == 200
    shutil.copy(input_cases_directory / "clean.jpg", path)
    assert "has changed" in api.get(url).json()["error"]
    assert api.post(f"/v1/kept/{file_id}/jobs").status_code == 404
    path.unlink()
    assert api.get(url).status_code == 404


@pytest.mark.parametrize("name", ["variable_rate.mp4", "hard_cut.mp4", "mjpeg.avi", "vp9.webm"])
def test_frame_at_rounded_time_equals_sequentially_decoded_frame(input_cases_directory, name):
    frames = list(read_video(input_cases_directory / name, decode_all_frames=True))
    for frame in (*frames[1::13], frames[-1]):
        actual = read_frame_at(input_cases_directory / name, round(frame.time, 3))
        assert np.array_equal(actual.pixels, frame.pixels)
    assert read_frame_at(input_cases_directory / name, 1e6).time == frames[-1].time


def test_downloads_equal_the_output_of_the_command(api, input_cases_directory, run_cli):
    path, file_id = index_copy(api, input_cases_directory / "hard_cut.mp4")
    api.gallery.rename("person07", "=A1")
    for output_format in "csv", "jsonl":
        expected = run_cli("find", "--format", output_format).out
        assert api.get(f"/v1/results/faces?format={output_format}").text == expected
    for output_format in "vtt", "srt", "edl", "fcpxml":
        expected = run_cli("identify", path, "--format", output_format).out
        assert api.get(f"/v1/results/files/{file_id}?format={output_format}").text == expected


def test_deleting_a_job_erases_its_faces_unless_they_are_in_use(api, input_cases_directory):
    path, file_id = index_copy(api, input_cases_directory / "clean.jpg")
    url = api.post(f"/v1/kept/{file_id}/jobs").headers["location"]
    api.wait_until(lambda: api.get(url).json()["preview"])
    api.delete(url)
    assert path.exists()
    jobs = [api.run_job(input_cases_directory / "stranger.jpg", review=True) for _ in range(2)]
    for job, expected_count in zip(jobs, (2, 1), strict=True):
        api.delete(f"/v1/jobs/{job['id']}")
        assert len(api.gallery.kept.files()) == expected_count
    assert api.gallery.kept.get_paths(file_id) == [str(path)]


def test_readable_part_of_a_truncated_upload_is_not_a_cached_result(api, truncated_video):
    job = api.run_job(truncated_video, review=True)
    assert (job["sightings"][-1]["status"], job["preview"]["kind"]) == ("error", "clip")
    assert len(job["faces"]) == len(job["sightings"]) - 1
    assert "truncated" in api.gallery.index_files(truncated_video).failures[0].reason
    api.gallery.remove(job["sightings"][0]["name"])
    assert api.get("/v1/jobs").json() == []
