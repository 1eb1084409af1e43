from itertools import combinations

import numpy as np
import pytest

from facespan import Box, Sighting
from facespan.media.image.decoding import read_image
from facespan.output.label_layout import Annotation, draw_annotations, place_labels
from facespan.output.palette import MATCH_COLOR, assign_colors


def create_faces(boxes, shape, text="Marie Sklodowska-Curie"):
    return [(box, Annotation.from_text(text, MATCH_COLOR, box, shape)) for box in boxes]


def assert_nothing_covered(faces, shape):
    labels, is_complete = place_labels(faces, shape)
    assert is_complete
    assert not any(a.overlap(b) for a, b in combinations(labels, 2))
    assert not any(label.overlap(box) for label in labels for box, _ in faces)
    assert all(0 <= x <= shape[1] - w and 0 <= y <= shape[0] - h for x, y, w, h in labels)


def test_labels_of_group_photo_cover_nothing(datasets_directory, engine):
    image = read_image(datasets_directory / "solvay-1927.jpg")
    boxes = [face.box for face in engine.detect_faces(image)]
    assert len(boxes) >= 29
    assert_nothing_covered(create_faces(boxes, image.shape), image.shape)


@pytest.mark.parametrize("seed", range(3))
def test_labels_of_dense_faces_do_not_overlap(seed):
    corners = np.random.default_rng(seed).integers(0, (600, 200), (60, 2)).tolist()
    faces = create_faces([Box(x, y, 24, 30) for x, y in corners], (480, 640), "Ada Lovelace")
    assert_nothing_covered(faces, (480, 640))


def test_image_that_face_fills_gains_strip_for_label():
    faces = create_faces([Box(0, 0, 92, 112)], (112, 92))
    pixels = draw_annotations(np.full((112, 92, 3), 7, np.uint8), faces, extend=True)
    assert (pixels[3:109, 3:89] == 7).all()
    assert (pixels[115:] == MATCH_COLOR).all(axis=2).any()


def test_label_keeps_its_side_between_frames():
    [(box, annotation)] = create_faces([Box(100, 0, 50, 50)], (240, 320))
    place_labels([(box, annotation)], (240, 320))
    [label], _ = place_labels([(box._replace(y=60), annotation)], (240, 320))
    assert label.y == 110


def test_colors_are_stable_and_distinct():
    def create_rows(person_ids, clusters):
        named = [Sighting(None, "match", f"p{i}", person_id=i) for i in person_ids]
        return named + [Sighting(None, "unknown", cluster=number) for number in clusters]

    assert assign_colors(create_rows([2, 5], [1]))[1:] == assign_colors(create_rows([5], [1]))
    assert len(set(assign_colors(create_rows([1, 13, 25], [12, 24])))) == 5
    group_colors = assign_colors(create_rows([1, 13, 25], range(1, 40)))
    assert len(set(group_colors[:3])) == 3
    assert set(group_colors[:3]).isdisjoint(group_colors[3:])
