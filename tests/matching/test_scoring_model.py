import io

import numpy as np
import pytest
from scipy.linalg import subspace_angles

from facespan.errors import DataError
from facespan.matching import ScoringModel
from facespan.matching.calibration import Calibration, TailParameters
from facespan.matching.serialization import deserialize_scoring_model, serialize_scoring_model
from facespan.matching.transforms import ResidualWhitening
from facespan.methods.linalg import LinearMap

ADAPTED_MODEL = ScoringModel(
    "whitening+cmsm",
    Calibration(0.0, 0.4, TailParameters(np.zeros(4), np.full(4, 0.1), np.ones(4))),
    0.3,
    ResidualWhitening(np.zeros(64), np.eye(64)[:5], np.full(5, 0.5)),
    np.eye(64)[:2],
)


def serialize_with_changes(**changes):
    arrays = dict(np.load(io.BytesIO(serialize_scoring_model(ADAPTED_MODEL)))) | changes
    file = io.BytesIO()
    np.savez(file, **{name: value for name, value in arrays.items() if value is not None})
    return file.getvalue()


def test_verify_pair_returns_cosine_and_engine_threshold_for_single_images(make_templates):
    a, b = make_templates(2)
    model = ScoringModel.create_default(0.39, subspace_weight=0.5)
    assert model.verify_pair(a, b) == pytest.approx(((a @ b.T).item(), 0.39), abs=1e-6)
    assert model.compute_scores([a], [-a, make_templates(1, 2)[0]])[0, 0] == pytest.approx(-1)


def test_verify_pair_fuses_mean_cosine_and_smallest_canonical_angle(make_templates):
    a, b = make_templates(2, 3)
    means = [rows.sum(axis=0) / np.linalg.norm(rows.sum(axis=0)) for rows in (a, b)]
    expected = 0.75 * means[0] @ means[1] + 0.25 * np.cos(subspace_angles(a.T, b.T).min())
    model = ScoringModel.create_default(0.39, subspace_weight=0.25)
    assert model.verify_pair(a, b)[0] == pytest.approx(expected, abs=1e-5)
    assert model.verify_pair(a, b) == model.verify_pair(b, a)


def test_verify_pair_raises_threshold_for_homogeneous_templates(make_templates):
    a, b = make_templates(2)
    model = ScoringModel.create_default(0.39)
    assert model.verify_pair(a.repeat(16, 0), b.repeat(16, 0))[1] > model.verify_pair(a, b)[1] + 0.1


def test_residual_whitening_scales_axes_and_preserves_complement():
    whitening = ResidualWhitening.from_linear_map(
        LinearMap(np.zeros(3), np.array([[1.0, 0], [0, 4], [0, 0]]))
    )
    assert whitening.transform(np.eye(3)) == pytest.approx(np.diag([0.25, 1, 1]))


def test_compute_scores_returns_empty_matrix_without_probes(make_templates):
    assert ADAPTED_MODEL.compute_scores([], make_templates(3)).shape == (0, 3)


def test_adapted_model_rejects_wrong_dimension():
    with pytest.raises(DataError, match="expects 64 dimensions, got 8"):
        ADAPTED_MODEL.verify_pair(np.ones((1, 8)), np.ones((1, 8)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 99}, "format 99"),
        ({"scales": None}, "lacks the array 'scales'"),
        ({"axes": np.ones((5, 8))}, "axes must be .* with shape"),
        ({"centre": np.full(64, np.nan)}, "centre"),
        ({"method": np.array([len], object)}, "cannot be read"),
        ({"method": "a\x1b[2J"}, "printable string"),
        ({"tails": np.zeros((3, 4))}, "must be positive"),
        ({"threshold": 1.5}, "threshold < 1, got 1.5"),
        ({"set_weight": 2.0}, "set_weight .* got 2.0"),
    ],
)
def test_deserialize_rejects_invalid_arrays(changes, message):
    with pytest.raises(DataError, match=message):
        deserialize_scoring_model(serialize_with_changes(**changes))


@pytest.mark.parametrize("length", [0, 10, 500, -30])
def test_deserialize_rejects_truncated_data(length):
    with pytest.raises(DataError, match="cannot be read"):
        deserialize_scoring_model(serialize_scoring_model(ADAPTED_MODEL)[:length])
