"""The same-photo rule, on orthogonal embeddings."""

import numpy as np
import pytest

from facespan.matching.cooccurrence import differs_from_any, find_distinct_groups
from facespan.records import Box
from facespan.templates import FaceObservation, FaceQuality, FaceTemplate
from tests.matching.test_quality import MODEL


def create_template(person, *span, page=None):
    embedding = np.eye(8, dtype=np.float32)[person]
    observation = FaceObservation(Box(0, 0, 9, 9), embedding, FaceQuality(80, 1, 1, 1))
    return FaceTemplate((observation,), 1, *span, page=page)


def list_groups(templates):
    vectors = np.concatenate([template.embeddings for template in templates])
    return [group.tolist() for group in find_distinct_groups(MODEL, templates, vectors)]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (create_template(0), create_template(1), True),
        (create_template(0), create_template(0), False),  # as in a mirror
        (create_template(0, 0, 2), create_template(1, 1, 3), True),
        (create_template(0, 0, 1), create_template(1, 1, 2), False),
        (create_template(0, page=1), create_template(1, page=2), False),
    ],
)
def test_only_simultaneous_dissimilar_faces_must_differ(first, second, expected):
    assert differs_from_any(MODEL, first, [second]) == expected
    groups = list_groups([first, second])
    assert ([0, 1] in groups) == expected


def test_long_track_is_grouped_with_each_track_that_it_overlaps():
    tracks = [create_template(0, 0, 9), create_template(1, 1, 2), create_template(2, 3, 4)]
    assert list_groups(tracks) == [[0, 1], [0, 2]]
