import numpy as np

from facespan.identification import screening
from facespan.matching import ScoringModel
from facespan.methods.linalg import normalize_rows
from facespan.storage.sql_batching import pack_embeddings


def test_best_scores_among_many_people_equal_exhaustive_scores(monkeypatch):
    monkeypatch.setattr(screening, "_MAX_SCORED_PEOPLE", 8)
    generator, model = np.random.default_rng(0), ScoringModel.create_default(0.3)
    centers = generator.standard_normal((40, 128))
    people, probes = (
        [
            normalize_rows(center + generator.standard_normal((count, 128))).astype(np.float32)
            for center, count in zip(centers, generator.integers(1, 4, 40), strict=True)
        ]
        for _ in range(2)
    )
    rows = [(index, index // 2, pack_embeddings(each)) for index, each in enumerate(probes)]
    face_ids, scores = screening.compute_best_scores(model, [rows[:30], [], rows[30:]], people)
    assert face_ids.tolist() == [row[0] for row in rows]
    assert np.allclose(scores, model.compute_scores(probes, people).max(axis=1), atol=1e-5)
