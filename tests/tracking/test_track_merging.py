import numpy as np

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
