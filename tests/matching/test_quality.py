import numpy as np
import pytest

from facespan.matching import Matcher, ScoringModel
from facespan.methods.linalg import normalize_rows

MODEL = ScoringModel.create_default(0.39)


def compute_threshold(people, probe, reference_quality, probe_quality):
    matcher = Matcher(MODEL, dict(enumerate(people)), dict.fromkeys(range(99), reference_quality))
    return matcher.match_probes(probe, qualities=[probe_quality])[0].threshold


@pytest.mark.parametrize("seed", range(3))
def test_threshold_rises_only_if_both_sides_have_low_quality(make_templates, seed):
    people, probe = make_templates(30, seed=seed), make_templates(1, seed=99)
    clean = compute_threshold(people, probe, 1, 1)
    assert compute_threshold(people, probe, 0, 1) == compute_threshold(people, probe, 1, 0) == clean
    thresholds = [compute_threshold(people, probe, quality, quality) for quality in (0.6, 0.3, 0)]
    assert clean < thresholds[0] < thresholds[1] < thresholds[2] < 1


def test_non_mated_probes_of_a_dense_group_stay_unknown(make_templates):
    direction = np.eye(64)[0] * 0.6
    group = normalize_rows(make_templates(1020, seed=1) + direction).astype(np.float32)
    people = [*make_templates(200), *group[:20]]
    decisions = Matcher(MODEL, dict(enumerate(people))).match_probes(group[20:])
    assert np.mean([decision.matched for decision in decisions]) <= 0.02
