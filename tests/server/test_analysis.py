import base64
import io

import numpy as np
from PIL import Image

from facespan import FaceAnalyzer


def test_analyze_returns_the_faces_of_the_library(api, input_cases_directory):
    path = input_cases_directory / "group.jpg"
    expected = FaceAnalyzer(api.gallery.engine).analyze_image(path)
    result, failure = api.post_files("analyze", path, ("a.txt", b"text"), aligned_crops=True).json()
    assert (result["file"], result["error"], failure["faces"]) == ("group.jpg", None, [])
    assert "not an image" in failure["error"]
    for actual, face in zip(result["faces"], expected, strict=True):
        assert (tuple(actual["box"]), actual["quality"]) == (face.box, face.quality)
        np.testing.assert_allclose(actual["embedding"], face.embedding, atol=1e-6)
        crop = Image.open(io.BytesIO(base64.b64decode(actual["aligned_crop"])))
        np.testing.assert_array_equal(crop, face.aligned_crop)
    headers = {"Content-Type": "image/jpeg"}
    response = api.post("/v1/analyze?min_face_size=999", content=path.read_bytes(), headers=headers)
    assert response.json() == [{"file": "upload", "faces": [], "error": None}]


def test_top_k_lists_candidates(api, input_cases_directory):
    path = input_cases_directory / "clean.jpg"
    for as_set in (False, True):
        [row] = api.post_files("identify", path, top_k=3, as_set=as_set).json()
        assert len(row["candidates"]) == 3
        assert row["candidates"][0] == {key: row[key] for key in ("name", "person_id", "score")}
    assert api.post_files("identify", path, top_k=1001).status_code == 422


def test_metadata_is_replaced_and_validated(api):
    url = f"/v1/people/{min(api.get_person_ids().values())}/metadata"
    assert api.get(url).json() == {}
    assert api.put(url, json={"badge": 17}).status_code == 200
    for content in ("[1]", '{"a": NaN}', f'{{"a": "{"x" * 17_000}"}}'):
        response = api.put(url, content=content, headers={"Content-Type": "application/json"})
        assert response.status_code == 422
    assert api.get(url).json() == {"badge": 17}
    assert api.put("/v1/people/999/metadata", json={}).status_code == 404
