import numpy as np
import pytest

from facespan import Box
from facespan.methods.linalg import normalize_rows
from facespan.templates import FaceObservation, FaceQuality, FaceTemplate
from facespan.tracking import merge_tracks_by_identity


def test_reappearances_merge_among_more_people_than_the_shortlist_holds(engine):
    generator, quality = np.random.default_rng(0), FaceQuality(80, 1, 1, 1, 1)
    centers, tracks = generator.standard_normal((150, 512)), []
    for start, person in enumerate(generator.permutation(2 * len(centers)) // 2):
        embeddings = normalize_rows(centers[person] + 0.4 * generator.standard_normal((3, 512)))
        observations = [FaceObservation(Box(person, 0, 9, 9), each, quality) for each in embeddings]
        tracks.append(FaceTemplate(tuple(observations), generator.random(), start, start + 1))
    merged = merge_tracks_by_identity(engine, tracks)
    people = sorted([each.box.x for each in track.observations] for track in merged)
    assert people == [[person] * 6 for person in range(len(centers))]


@pytest.mark.parametrize(
    ("start", "similarities", "expected_count"),
    [(1, [0.6], 2), (1, [0.7, 0.3], 1), (0.5, [0.7, 0.3], 2), (0.5, [0.95], 1)],
)
@pytest.mark.real_data("the thresholds of a trained network")
def test_simultaneous_tracks_merge_only_as_mirror_images(
    sface_engine, start, similarities, expected_count
):
    def create_track(time, cosines):
        embeddings = np.zeros((len(cosines), sface_engine.dimensions), np.float32)
        embeddings[:, :2] = [(cosine, np.sqrt(1 - cosine**2)) for cosine in cosines]
        quality = FaceQuality(80, 1, 1, 1, 1)
        observations = [FaceObservation(Box(0, 0, 9, 9), each, quality) for each in embeddings]
        return FaceTemplate(tuple(observations), 1, time, time + 1)

    tracks = create_track(0, [1]), create_track(start, similarities)
    assert len(merge_tracks_by_identity(sface_engine, tracks)) == expected_count
