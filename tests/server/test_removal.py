"""Removal through HTTP, and the files that a removed person shares with others."""

import shutil

import pytest


@pytest.mark.parametrize("is_indexed", [True, False])
def test_shared_photo_can_be_uploaded_after_a_removal(api, input_cases_directory, is_indexed):
    photo = input_cases_directory / "group.jpg"
    if is_indexed:
        api.gallery.index_files(photo)
    first_job = api.run_job(photo, review=True)
    removed = max(first_job["sightings"], key=lambda row: row["score"])
    api.delete(f"/v1/people/{removed['person_id']}").raise_for_status()
    assert api.get(f"/v1/jobs/{first_job['id']}").status_code == 404

    job = api.run_job(photo, review=True)
    expected_ids = [key for key in first_job["faces"] if key != removed["face_id"]]
    assert job["faces"] == expected_ids != []
    assert api.get(f"/v1/jobs/{job['id']}/preview").status_code == 200
    assert [row.face_id for row in api.gallery.iterate_faces(uploads=True)] == expected_ids

    other = max(job["sightings"], key=lambda row: row["score"])
    api.gallery.label_face(other["face_id"], other["name"])
    api.gallery.remove(other["name"])
    assert api.get("/v1/jobs").json() == []


def test_shared_video_can_be_played_after_a_removal(api, input_cases_directory):
    api.gallery.index_files(
        shutil.copy(input_cases_directory / "hard_cut.mp4", api.location.parent)
    )
    removed, remaining = api.gallery.find_faces()
    api.gallery.label_face(removed.face_id, removed.name)
    api.gallery.remove(removed.name)
    url = api.post(f"/v1/kept/{remaining.file_id}/jobs").headers["location"]
    job = api.wait_until(lambda: (job := api.get(url).json())["expires"] and job)
    assert (job["preview"] or {}).get("kind") == "clip"
    assert job["faces"] == [row.face_id for row in api.gallery.find_faces()] == [remaining.face_id]
    assert [path["track"] for path in api.get(f"{url}/paths").json()] == [remaining.track]


def test_keep_faces_leaves_the_faces_and_their_job(api, input_cases_directory):
    job = api.run_job(input_cases_directory / "clean.jpg", review=True)
    url = f"/v1/people/{job['sightings'][0]['person_id']}"
    assert api.get(f"{url}/removal?keep_faces=true").json()["faces"] == 0
    assert api.delete(f"{url}?keep_faces=true").status_code == 204
    [row] = api.get(f"/v1/jobs/{job['id']}").json()["sightings"]
    assert (row["status"], row["face_id"]) == ("unknown", job["faces"][0])
