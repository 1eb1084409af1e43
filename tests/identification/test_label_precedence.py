"""A label outranks the score through every entry point, and names follow the same-photo rule."""

import shutil
from dataclasses import replace

import httpx
import numpy as np
import pytest
from PIL import Image

from facespan import FaceAnalyzer, Gallery
from facespan.server import create_app
from tests.server.conftest import run_server

# Each action applies to a photo that matches person03, and gives the expected name.
ACTIONS = {
    "reject": (lambda gallery, face_id: gallery.reject_face(face_id, "person03"), None),
    "ignore": (lambda gallery, face_id: gallery.ignore_face(face_id), None),
    "rename": (lambda gallery, face_id: gallery.label_face(face_id, "person07"), "person07"),
}


@pytest.fixture
def gallery(sface_gallery_path):
    with Gallery(sface_gallery_path) as gallery:
        yield gallery


@pytest.fixture
def photo(input_cases_directory, tmp_path):
    return shutil.copyfile(input_cases_directory / "clean.jpg", tmp_path / "photo.jpg")


def label_file(gallery, path, action):
    gallery.index_files(path)
    [row] = gallery.iterate_faces(paths=path)
    assert row.name == "person03"
    apply_action, expected_name = ACTIONS[action]
    apply_action(gallery, row.face_id)
    return expected_name


@pytest.mark.parametrize("action", ACTIONS)
def test_label_applies_through_every_entry_point(gallery, photo, run_cli, action):
    expected_name = label_file(gallery, photo, action)
    pixels = np.asarray(Image.open(photo))
    results = {
        "path": gallery.identify(photo),
        "bytes": gallery.identify(photo.read_bytes()),
        "array": gallery.identify(pixels),
        "iterator": gallery.stream(iter([photo])),
        "set": [gallery.identify_set(photo)],
        "set of copies": [gallery.identify_set([photo, photo.read_bytes()])],
        "analyzed face": gallery.search(FaceAnalyzer(gallery.engine).analyze_image(photo)),
    }
    actual = {key: [(row.name, row.source) for row in rows] for key, rows in results.items()}
    for options in [], ["--as-set"]:
        rows = run_cli("identify", photo, "--format", "jsonl", *options).rows
        actual[f"command {options}"] = [(row["name"], row["source"]) for row in rows]
    with run_server(create_app(gallery, "token-for-tests")) as port:
        for as_set in False, True:
            response = httpx.post(
                f"http://127.0.0.1:{port}/v1/identify",
                files={"file": photo.read_bytes()},
                params={"as_set": as_set},
                headers={"Authorization": "Bearer token-for-tests"},
                trust_env=False,
                timeout=60,
            )
            actual[f"HTTP {as_set}"] = [(row["name"], row["source"]) for row in response.json()]
    assert actual == dict.fromkeys(actual, [(expected_name, "label")])  # noqa: RUF024


def test_rejection_applies_to_pushed_frames_and_bare_embeddings(gallery, photo):
    label_file(gallery, photo, "reject")
    tracker, pixels = gallery.create_tracker(), np.asarray(Image.open(photo))
    rows = [row for time in range(3) for row in tracker.update(pixels, time / 2)]
    [face] = FaceAnalyzer(gallery.engine).analyze_image(photo)
    rows += gallery.search(face.embedding)
    assert {(row.name, row.nearest) for row in rows} == {(None, "person03")}


def test_set_with_one_rejected_face_is_not_named(gallery, photo, known_people_directory):
    inputs = [known_people_directory / "person03" / "one.jpg", photo]
    assert gallery.identify_set(inputs).name == "person03"
    label_file(gallery, photo, "reject")
    row = gallery.identify_set(inputs)
    assert (row.status, row.source) == ("unknown", "label")


def test_rejected_track_is_not_named_as_a_set(gallery, input_cases_directory):
    label_file(gallery, video := input_cases_directory / "plain.mp4", "reject")
    row = gallery.identify_set(video)
    assert (row.name, row.nearest, row.source) == (None, "person03", "label")


@pytest.mark.parametrize(
    ("second_score", "shares_image", "expected_name"),
    [(0.5, True, None), (0.9, True, "person03"), (0.5, False, "person03")],
)
@pytest.mark.real_data("SFace")
def test_second_face_of_an_image_needs_a_wide_margin(
    gallery, known_people_directory, second_score, shares_image, expected_name
):
    [face] = FaceAnalyzer(gallery.engine).analyze_image(known_people_directory / "person03/one.jpg")
    noise = np.random.default_rng(0).normal(size=len(face.embedding))
    noise -= (noise @ face.embedding) * face.embedding
    noise *= np.sqrt(1 - second_score**2) / np.linalg.norm(noise)
    second = replace(
        face,
        embedding=second_score * face.embedding + noise,
        image_id=face.image_id if shares_image else "other",
    )
    assert [row.name for row in gallery.search([second, face])] == [expected_name, "person03"]
