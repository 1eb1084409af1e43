import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import facespan
from facespan.records import SIGHTING_FIELDS

UNSAFE_NAMES = [
    "<img src=x onerror=alert(1)>",
    "../x",
    "a/b",
    "'; DROP TABLE people; --",
    "%2e 사진",
]


def test_identify_returns_the_same_rows_as_the_library(api, input_cases_directory, monkeypatch):
    monkeypatch.chdir(input_cases_directory)
    names = ["group.jpg", "text.jpg", "blank.jpg", "사진.jpg", "hard_cut.mp4", "empty.jpg"]
    expected = json.loads(json.dumps([row.as_dict() for row in api.gallery.identify(names)]))
    batch_rows = api.post_files(
        "identify", *(input_cases_directory / name for name in names)
    ).json()
    single_rows = [
        row
        for name in names
        for row in api.post_files("identify", input_cases_directory / name).json()
    ]
    assert batch_rows == single_rows == expected
    assert {tuple(row) for row in batch_rows} == {SIGHTING_FIELDS}
    assert {row["status"] for row in batch_rows} == {"match", "unknown", "no-face", "error"}
    assert api.get("/v1/kept").json() == api.list_temporary_files() == []


def test_concurrent_identify_results_equal_sequential_results(api, input_cases_directory):
    people = {"clean.jpg": "person03", "exif6.jpg": "person07", "stranger.jpg": None}
    requests = [(file, rate) for file in [*people, "text.jpg"] for rate in (0.01, 1e-9)] * 3

    def identify_image(request):
        [row] = api.post_files(
            "identify", input_cases_directory / request[0], stranger_rate=request[1]
        ).json()
        return row

    sequential_rows = {request: identify_image(request) for request in set(requests)}
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(identify_image, requests)) == [
            sequential_rows[request] for request in requests
        ]
    assert {file: sequential_rows[file, 0.01]["name"] for file in people} == people
    assert (
        sequential_rows["clean.jpg", 1e-9]["threshold"]
        > sequential_rows["clean.jpg", 0.01]["threshold"]
    )


def test_identify_returns_error_rows_for_unreadable_set_member_and_video(
    api, input_cases_directory
):
    files = (
        input_cases_directory / "clean.jpg",
        input_cases_directory / "exif5.jpg",
        input_cases_directory / "text.jpg",
    )
    rows = api.post_files("identify", *files, as_set=True).json()
    assert [(row["status"], row["name"]) for row in rows] == [
        ("match", "person03"),
        ("error", None),
    ]
    [row] = api.post_files("identify", input_cases_directory / "audio_only.mp4").json()
    assert (row["file"], row["error"]) == ("audio_only.mp4", "it has no video stream")


@pytest.mark.parametrize(
    ("other", "result"),
    [("exif5.jpg", "same"), ("exif6.jpg", "different"), ("text.jpg", "undecided")],
)
def test_verify_returns_the_expected_decision(api, input_cases_directory, other, result):
    files = {
        "a": (input_cases_directory / "clean.jpg").read_bytes(),
        "b": (other, (input_cases_directory / other).read_bytes()),
    }
    verification = api.post("/v1/verify", files=files).json()
    assert verification["result"] == result
    assert (other in (verification["reason"] or "")) == (result == "undecided")


def test_enroll_reports_accepted_and_refused_files(api, input_cases_directory, unenrolled_images):
    response = api.post_files(
        "enroll", *unenrolled_images[:2], input_cases_directory / "blank.jpg", data={"name": " V "}
    ).json()
    assert [sample["file"] for sample in response["taken"]] == [
        path.name for path in unenrolled_images[:2]
    ]
    assert response["refused"] == [
        {"file": "blank.jpg", "reason": "no face found", "index": 2, "reason_code": "no_face"}
    ]
    assert api.post_files("identify", unenrolled_images[3]).json()[0]["name"] == "V"
    assert api.get("/v1/people").json()[-1] == {"id": 6, "name": "V", "samples": 2}
    assert api.get("/v1/people/6/samples").json() == response["taken"]
    assert api.get(f"/v1/samples/{response['taken'][0]['id']}/crop").content[:2] == b"\xff\xd8"

    assert api.post_files("enroll", input_cases_directory / "text.jpg", data={"name": "W"}).json()[
        "refused"
    ]
    assert api.post_files(
        "enroll", input_cases_directory / "group.jpg", data={"name": "W"}, face=2
    ).json()["taken"]
    assert (
        api.post_files("identify", input_cases_directory / "stranger.jpg").json()[0]["name"] == "W"
    )


def test_names_with_special_characters_survive_enroll_rename_and_remove(api, unenrolled_images):
    for name in UNSAFE_NAMES:
        assert (
            api.post_files("enroll", unenrolled_images[0], data={"name": name}).json()["name"]
            == name
        )
        assert api.post_files("identify", unenrolled_images[1]).json()[0]["name"] == name
        url = f"/v1/people/{api.get_person_ids()[name]}"
        assert api.patch(url, json={"name": name * 2}).json()["name"] == name * 2
        assert api.delete(url).status_code == 204
        assert api.delete(url).status_code == 404
    assert len(api.get_person_ids()) == 5


def test_rename_requires_merge_flag_and_merged_sample_can_be_moved(api, input_cases_directory):
    ids = api.get_person_ids()
    url, merged_url = (f"/v1/people/{ids[name]}" for name in ("person03", "person07"))
    [sample] = api.get(f"{url}/samples").json()
    assert api.patch(url, json={"name": "person07"}).status_code == 409
    merged = api.patch(url, json={"name": "person07", "merge": True}).json()
    assert merged == {"id": ids["person07"], "name": "person07", "samples": 2}

    moved = api.patch(f"{merged_url}/samples/{sample['id']}", json={"name": "New"}).json()
    assert (
        api.post_files("identify", input_cases_directory / "clean.jpg").json()[0]["name"] == "New"
    )
    assert api.delete(f"{merged_url}/samples/{sample['id']}").status_code == 404
    api.patch(f"/v1/people/{moved['id']}/samples/{sample['id']}", json={"name": "person07"})
    assert "New" not in api.get_person_ids()
    assert api.delete(f"{merged_url}/samples/{sample['id']}").status_code == 204
    assert (
        api.post_files("identify", input_cases_directory / "clean.jpg").json()[0]["status"]
        == "unknown"
    )


def test_identify_reflects_changes_from_another_connection(api, unenrolled_images):
    with facespan.Gallery(api.location) as other:
        assert api.post_files("identify", unenrolled_images[0]).json()[0]["name"] is None
        other.enroll("V", unenrolled_images[1])
        assert api.post_files("identify", unenrolled_images[0]).json()[0]["name"] == "V"
        other.remove("V")
        assert api.post_files("identify", unenrolled_images[0]).json()[0]["name"] is None


def test_list_samples_encodes_non_utf8_file_name(api, unenrolled_images, tmp_path):
    (path := tmp_path / "caf\udce9.jpg").write_bytes(unenrolled_images[0].read_bytes())
    api.gallery.enroll("V", path)
    assert api.get("/v1/people/6/samples").json()[0]["file"] == str(path)


def test_metrics_count_requests_without_person_or_file_names(api, input_cases_directory):
    api.post_files("identify", input_cases_directory / "clean.jpg")
    api.get("/v1/people/person03")
    text = api.get("/metrics").text
    assert 'facespan_requests_total{route="identify",status="200"} 1.0' in text
    assert 'facespan_sightings_total{status="match"} 1.0' in text
    assert "person03" not in text
    assert "clean" not in text
