"""Small runs of benchmarks.accuracy.papers and benchmarks.speed.methods_speed, on real faces."""

import numpy as np
import pytest
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import baselines, paper_data, papers
from benchmarks.speed import methods_speed
from facespan.methods.linalg import compute_squared_distances


@pytest.fixture(autouse=True)
def _require_data_and_limit_threads(data_directory):
    with threadpool_limits(1):
        yield


def compute_rank1(people):
    """Compute the rank-1 percentage with only each person's first sample enrolled."""
    probes, labels = papers.flatten_with_labels([samples[1:] for samples in people])
    distances = compute_squared_distances(np.array(probes), np.array([x[0] for x in people]))
    return 100 * np.mean(distances.argmin(axis=1) == labels)


def test_ast_identifies_yale_b_from_single_image():
    assert compute_rank1(papers.load_features("yaleb", "AST")) >= 96
    assert compute_rank1(papers.load_features("yaleb", "plain pixels")) == pytest.approx(
        39.4, abs=1
    )


@pytest.mark.parametrize(("method", "min_accuracy"), [("Feature chain", 94.5), ("Whitening", 96)])
def test_referenced_projections_generalize_to_unseen_identities(method, min_accuracy):
    people = papers.load_features("yaleb", "AST")
    projection = clone(baselines.PROJECTIONS[method]).fit(people[::3], range(13))
    test_people = [samples for index, samples in enumerate(people) if index % 3]
    assert compute_rank1(projection.transform(test_people)) >= min_accuracy


def test_linear_kernel_matches_linear_methods_on_real_faces():
    assert papers.compute_max_kernel_error(papers.load_features("orl", "plain pixels")) < 1e-6


def test_chain_rotation_preserves_the_variance_of_the_spectrum(tmp_path):
    people = [paths[:4] for paths in paper_data.list_pointing_photos().values()][:4]
    fractions = papers.plot_spectrum(people, tmp_path)
    assert fractions["Feature chain"].sum() == pytest.approx(fractions["PCA"].sum())
    assert "Feature chain" in (tmp_path / "accuracy-spectrum.svg").read_text()


def test_canonical_angles_match_scipy_on_real_faces():
    assert (
        papers.compute_max_angle_error(
            np.concatenate(papers.load_features("orl", "plain pixels")), 20
        )
        < 1e-6
    )


@pytest.mark.parametrize(
    ("compare", "size"),
    [
        (methods_speed.compare_cmsm, (4, 20)),
        (methods_speed.compare_ast, (100,)),
        (methods_speed.compare_feature_chain, (15, 20)),
    ],
)
def test_optimized_methods_match_reference_implementations(compare, size):
    assert compare(*size).max_difference <= methods_speed.TOLERANCE
