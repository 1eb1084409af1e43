import numpy as np
import pytest

from benchmarks.speed.methods_speed import compute_reference_ast
from facespan.errors import DataError, UsageError
from facespan.methods.illumination import apply_anisotropic_smoothing, compute_pixel_features


def make_random_images(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


@pytest.mark.parametrize("seed", range(8))
def test_smoothing_matches_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    images = make_random_images(40, *rng.integers(12, 60, 2), seed=seed)
    parameters = {
        "size": int(rng.integers(3, 12)),
        "sigma": rng.uniform(0.6, 4),
        "strength": rng.uniform(0, 0.4),
        "delta": rng.uniform(0.1, 1),
        "rounds": seed % 4,
    }
    features = apply_anisotropic_smoothing(images, **parameters)
    np.testing.assert_allclose(features, compute_reference_ast(images, **parameters), atol=1e-4)


def test_smoothing_is_independent_of_batch_dtype_and_layout():
    images = make_random_images(9, 96, 84)
    features = apply_anisotropic_smoothing(images)
    np.testing.assert_allclose(apply_anisotropic_smoothing(images[5:6]), features[5:6], atol=1e-6)
    np.testing.assert_array_equal(
        apply_anisotropic_smoothing(np.asfortranarray(images, float)), features
    )


def test_smoothing_removes_illumination_gradient():
    texture = 200 + make_random_images(1, 96, 84) / 5
    images = np.concatenate([texture, texture * np.linspace(0.2, 1, 84)])
    assert np.dot(*apply_anisotropic_smoothing(images)) > 0.95
    assert np.dot(*compute_pixel_features(images)) < 0.2


@pytest.mark.parametrize("transform", [apply_anisotropic_smoothing, compute_pixel_features])
def test_features_are_standardized_and_zero_for_constant_image(transform):
    images = make_random_images(3, 50, 40)
    images[1], images[2] = 0, 173
    features = transform(images)
    np.testing.assert_allclose([features[0].mean(), features[0] @ features[0]], [0, 1], atol=1e-5)
    assert not features[1:].any()
    assert transform(images[:0]).shape == (0, 1296)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 9), (2, 2, 2)])
def test_smoothing_is_finite_for_tiny_images(shape):
    assert np.isfinite(apply_anisotropic_smoothing(make_random_images(*shape))).all()


@pytest.mark.parametrize(
    "images",
    [
        make_random_images(8, 8),
        make_random_images(1, 0, 8),
        *(np.full((1, 8, 8), value) for value in (np.nan, -1, "a")),
    ],
)
def test_smoothing_raises_data_error_for_invalid_images(images):
    with pytest.raises(DataError, match="grayscale"):
        apply_anisotropic_smoothing(images)


@pytest.mark.parametrize(
    ("name", "value"), [("size", 0), ("sigma", 0), ("delta", 0), ("strength", 2), ("rounds", -1)]
)
def test_smoothing_names_invalid_parameter(name, value):
    with pytest.raises(UsageError, match=name):
        apply_anisotropic_smoothing(make_random_images(1, 8, 8), **{name: value})
