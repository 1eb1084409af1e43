import io
import sys

from PIL import Image


def test_stored_track_is_listed_with_its_images(api, input_cases_directory, monkeypatch):
    with (input_cases_directory / "plain.mp4").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        *_, row = api.gallery.stream("-", keep=True)
    assert f'"face_id":{row.face_id}' in api.get("/v1/faces").text.replace(" ", "")
    response = api.get(f"/v1/kept/{row.file_id}/image", params={"time": row.time, "size": 240})
    assert response.headers["X-Original-Size"] == "480x360"
    assert Image.open(io.BytesIO(response.content)).size == (240, 180)


def test_verify_accepts_a_person_in_place_of_b(api, input_cases_directory):
    def post_claim(**data):
        photo = (input_cases_directory / "clean.jpg").read_bytes()
        return api.post("/v1/verify", files={"a": photo}, data=data)

    assert post_claim(person="person03").json()["result"] == "same"
    assert post_claim(person="person07").json()["result"] == "different"
    assert post_claim(person="nobody").status_code == 404
    assert "exactly one" in post_claim().text
