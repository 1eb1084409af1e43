from dataclasses import replace

import numpy as np
import pytest

from benchmarks import datasets
from facespan import Box, Gallery, Sighting, format_srt
from facespan.matching.clustering import cluster_templates
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.matching.unknown_numbering import UnknownNumbering
from facespan.templates import FaceObservation, FaceQuality, FaceTemplate

AXES = np.eye(128, dtype=np.float32)


@pytest.fixture
def scoring_model(engine):
    return create_default_scoring_model(engine)


def create_template(*embeddings, **fields):
    quality = FaceQuality(100, 1, 1, 1)
    observations = (FaceObservation(Box(0, 0, 9, 9), each, quality) for each in embeddings)
    return FaceTemplate(tuple(observations), 1, **fields)


def test_tracks_with_varied_frames_join_at_their_match_score(scoring_model):
    directions = AXES[0], 0.59 * AXES[0] + np.sqrt(1 - 0.59**2) * AXES[1]
    tracks = [
        create_template(*(0.8 * each + sign * 0.6 * AXES[2 + i] for sign in (1, -1)))
        for i, each in enumerate(directions)
    ]
    assert cluster_templates(scoring_model, [[track] for track in tracks]).tolist() == [0, 0]
    numbering = UnknownNumbering(scoring_model)
    assert [numbering.number_faces([track], [None]) for track in tracks] == [[1], [1]]


def test_shared_scene_does_not_join_tracks_of_different_people(scoring_model):
    directions = [np.sqrt(0.4) * AXES[0] + np.sqrt(0.6) * AXES[i] for i in range(1, 7)]
    directions.append(np.sqrt(0.4) * AXES[0] + np.sqrt(0.6) * (0.28 * AXES[6] + 0.96 * AXES[7]))
    assert directions[-1] @ directions[-2] == pytest.approx(0.568)
    tracks = [create_template(each, each) for each in directions]
    assert len(set(cluster_templates(scoring_model, [[track] for track in tracks]))) == 7
    numbering = UnknownNumbering(scoring_model)
    assert [numbering.number_faces([track], [None])[0] for track in tracks] == [*range(1, 8)]


def test_best_of_simultaneous_faces_gets_number(scoring_model):
    numbering = UnknownNumbering(scoring_model)
    numbering.number_faces([create_template(AXES[0])], [None])
    faces = [create_template(0.6 * AXES[0] + 0.8 * AXES[1]), create_template(AXES[0])]
    assert numbering.number_faces(faces, [None, None]) == [2, 1]


def test_least_recent_person_is_evicted_and_numbers_are_not_reused(scoring_model):
    numbering = UnknownNumbering(scoring_model, capacity=2)
    numbers = [
        numbering.number_faces([create_template(AXES[i])], [None]) for i in (0, 1, 0, 2, 0, 1)
    ]
    assert numbers == [[1], [2], [1], [3], [1], [4]]


def test_live_track_keeps_its_provisional_number(scoring_model):
    numbering = UnknownNumbering(scoring_model)
    provisional = create_template(AXES[0], track=1, final=False)
    final = replace(create_template(AXES[1]), track=1)
    assert [numbering.number_faces([each], [None], "a") for each in (provisional, final)] == [
        [1]
    ] * 2


def test_numbers_span_files_and_avoid_stored_cluster_ids(enrolled_gallery_path):
    people = datasets.list_pointing(1)
    paths = [people[name][i] for i in (0, 1) for name in ("Person01", "Person02")]
    with Gallery(enrolled_gallery_path) as gallery:
        assert [row.cluster for row in gallery.identify(paths)] == [1, 2, 1, 2]
        [stored] = gallery.cluster(people["Person02"][:1])
        numbers = [row.cluster for row in gallery.identify(paths)]
    assert numbers == [stored.id + 1, stored.id] * 2


def test_subtitles_show_numbers():
    rows = [Sighting("a.mp4", "unknown", start=0, end=1, cluster=number) for number in (1, 2)]
    assert format_srt(rows).endswith("unknown 1\nunknown 2\n\n")
