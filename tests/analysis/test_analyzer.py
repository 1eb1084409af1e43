import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

import facespan
from facespan import FaceAnalyzer, MediaError, UsageError


@pytest.fixture(scope="module")
def analyzer(engine_file):
    return FaceAnalyzer(engine_file)


@pytest.fixture(scope="module")
def pixels(input_cases_directory):
    return np.asarray(Image.open(input_cases_directory / "group.jpg"))


@pytest.fixture(scope="module")
def faces(analyzer, pixels):
    return analyzer.analyze_image(pixels)


def stack_embeddings(faces):
    return np.array([face.embedding for face in faces])


def test_faces_have_landmarks_quality_and_the_crop_that_was_embedded(analyzer, pixels, faces):
    assert len(faces) == 4
    assert [face.box for face in faces] == [face.box for face in analyzer.detect_faces(pixels)]
    for face in pickle.loads(pickle.dumps(faces)):
        offsets = face.landmarks - face.box[:2]
        assert ((offsets > 0) & (offsets < face.box[2:])).all()
        assert 0.5 < face.quality <= 1
        [embedding] = analyzer.engine.compute_embeddings([face.aligned_crop])
        np.testing.assert_allclose(embedding, face.embedding, atol=1e-5)


@pytest.mark.parametrize("conversion", [cv2.COLOR_RGB2BGR, cv2.COLOR_RGB2BGRA])
def test_bgr_arrays_give_the_results_of_rgb(analyzer, pixels, faces, conversion):
    actual = analyzer.analyze_image(cv2.cvtColor(pixels, conversion), channel_order="bgr")
    np.testing.assert_array_equal(stack_embeddings(actual), stack_embeddings(faces))


def test_min_face_size_omits_smaller_faces(engine, pixels, faces):
    size = max(min(face.box[2:]) for face in faces)
    actual = FaceAnalyzer(engine, min_face_size=size).detect_faces(pixels)
    assert {min(face.box[2:]) for face in actual} == {size}


@pytest.mark.parametrize("scale", [0.75, 1.0, 1.5])
@pytest.mark.real_data("a trained network")
def test_boxes_with_other_margins_give_similar_embeddings(analyzer, pixels, faces, scale):
    boxes = [
        (x + width * (1 - scale) / 2, y + height * (1 - scale) / 2, width * scale, height * scale)
        for x, y, width, height in (face.box for face in faces[::-1])
    ]
    actual = analyzer.analyze_image(pixels, boxes=np.array(boxes))
    assert np.vecdot(stack_embeddings(actual), stack_embeddings(faces[::-1])).min() > 0.85


def test_given_landmarks_are_used_and_an_empty_box_has_no_confidence(analyzer, pixels, faces):
    [face] = analyzer.analyze_image(pixels, boxes=[faces[1]])
    np.testing.assert_allclose(face.embedding, faces[1].embedding, atol=1e-5)
    blank = np.zeros((90, 90, 3), np.uint8)
    actual = analyzer.analyze_image(blank, boxes=[(-9, 0, 200, 50), (3, 3, 1, 1)])
    assert [(face.box, face.confidence) for face in actual] == [
        ((0, 0, 90, 50), 0),
        ((3, 3, 1, 1), 0),
    ]
    assert analyzer.analyze_image(pixels, boxes=[]) == []


@pytest.mark.parametrize(
    "boxes", [[(0.1, 0.1, 0.2, 0.2)], [(9e9, 0, 5, 5)], [(0, 0, np.nan, 5)], (1, 2, 3, 4), ["a"], 3]
)
def test_invalid_boxes_are_refused(analyzer, pixels, boxes):
    with pytest.raises(UsageError, match="boxes"):
        analyzer.analyze_image(pixels, boxes=boxes)


def test_invalid_arguments_are_refused(analyzer, engine, pixels, input_cases_directory):
    with pytest.raises(UsageError, match="channel_order"):
        analyzer.analyze_image(pixels, channel_order="gbr")
    with pytest.raises(UsageError, match="min_face_size"):
        FaceAnalyzer(engine, min_face_size=-1)
    with pytest.raises(UsageError, match="analyze_image"):
        analyzer.analyze_images(pixels)
    with pytest.raises(MediaError, match="still image"):
        analyzer.analyze_image(input_cases_directory / "plain.mp4")


def test_batch_reports_unreadable_images_by_index(analyzer, pixels):
    errors = {}
    results = analyzer.analyze_images([pixels, b"text", pixels], on_error=errors.__setitem__)
    assert ([*map(len, results)], [*errors]) == ([4, 0, 4], [1])
    with pytest.raises(facespan.MediaError, match=r"images\[1\]"):
        analyzer.analyze_images([pixels, b"text"])
