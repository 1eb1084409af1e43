"""Speed of the methods against reference implementations: python -m benchmarks.speed.methods_speed.

Both get the same arrays and one thread, and are timed in CPU seconds. The reference
implementations transcribe the equations and share no code with the library, so the tests also
use them as oracles.
"""

import time
from typing import NamedTuple

import cv2
import numpy as np
from scipy.linalg import eigh, orth, subspace_angles
from scipy.ndimage import gaussian_filter
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.accuracy.papers import flatten_with_labels, load_features, read_grayscale_images
from benchmarks.tables import format_table
from facespan.estimators import (
    AnisotropicSmoothing,
    ConstrainedMutualSubspace,
    RepresentativeFeatureChain,
)
from facespan.methods.illumination import compute_pixel_features

TOLERANCE = 1e-4  # for scores and unit-norm feature vectors


class Comparison(NamedTuple):
    """CPU seconds of both implementations, and the maximum difference between their results."""

    reference_seconds: float
    library_seconds: float
    max_difference: float


def measure_cpu_time(function):
    """Call `function`, and return its result and the CPU seconds used."""
    start = time.process_time()
    return function(), time.process_time() - start


def compute_reference_ast(images, size=36, sigma=1.0, strength=0.25, delta=0.5, rounds=3):
    """Apply the Anisotropic Smoothing Transform, one image at a time."""
    row_weights, column_weights = (
        compute_area_weights(input_size, size) for input_size in images.shape[1:]
    )
    rows = []
    for image in images:
        offset_image = image + 1.0
        n = offset_image / gaussian_filter(offset_image, sigma, mode="nearest")
        for _ in range(rounds):
            padded = np.pad(n, 1, mode="edge")
            neighbors = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
            n = (1 - strength) * n + strength * sum(
                np.exp(-abs(k - n) / delta) * k for k in neighbors
            )
        row = (row_weights @ n @ column_weights.T).ravel()
        row -= row.mean()
        rows.append(row / np.linalg.norm(row))
    return np.array(rows)


def compute_area_weights(input_size, size):
    """Compute the (size, input_size) matrix of one-dimensional area resampling."""
    return (
        np.eye(input_size).repeat(size, axis=0).reshape(size, input_size, input_size).mean(axis=1)
    )


def compute_reference_constraint(sets, rank, n_removed):
    """Compute the constraint subspace: the t smallest eigenvectors of the summed projectors."""
    bases = [np.linalg.svd(rows.astype(float), full_matrices=False)[2][:rank] for rows in sets]
    _, vectors = np.linalg.eigh(sum(basis.T @ basis for basis in bases))
    return vectors[:, : len(vectors) - n_removed].astype(sets[0].dtype)


def compute_reference_subspaces(sets, rank, constraint):
    """Compute each set's basis in the constraint subspace, with shape (t, rank)."""
    bases = (np.linalg.svd(rows, full_matrices=False)[2][:rank] for rows in sets)
    return [orth((basis @ constraint).T) for basis in bases]


def compute_reference_cmsm(probes, references):
    """Compute cos^2 of the smallest canonical angle for all pairs, using SciPy."""
    return np.array([[np.cos(subspace_angles(p, r)[-1]) ** 2 for r in references] for p in probes])


def fit_reference_chain(samples, labels, n_components):
    """Compute the matrix of equations 1 to 11, with each class's first sample as its reference."""
    centered = samples - samples.mean(axis=0)
    feature_count = samples.shape[1]
    eigenfaces = eigh(
        centered.T @ centered, subset_by_index=(feature_count - n_components, feature_count - 1)
    )[1]
    features = centered @ eigenfaces
    first_indices = np.unique(labels, return_index=True)[1]
    non_references, class_indices = (
        np.delete(features, first_indices, axis=0),
        np.delete(labels, first_indices),
    )
    differences = non_references - features[first_indices][class_indices]
    rotation = np.linalg.eigh(differences.T @ differences)[1][:, ::-1]
    non_references, references = non_references @ rotation, features[first_indices] @ rotation
    anchor = n_components // 2
    anchor_distances = (non_references[:, anchor, None] - references[:, anchor]) ** 2
    relative_weights = np.ones(n_components)
    for feature in np.delete(np.arange(n_components), anchor):
        eta = fit_reference_eta(
            (non_references[:, feature, None] - references[:, feature]) ** 2,
            anchor_distances,
            class_indices,
        )
        relative_weights[feature] = eta / np.sqrt(1 - eta**2)
    return eigenfaces @ rotation * relative_weights / np.linalg.norm(relative_weights)


def fit_reference_eta(feature_distances, anchor_distances, class_indices):
    """Solve equations 4 to 6 for squared distances (n_samples, n_classes) by golden section."""

    def evaluate_eta(eta):
        distances = np.sqrt(eta**2 * feature_distances + (1 - eta**2) * anchor_distances)
        genuine_distances = distances[np.arange(len(class_indices)), class_indices][:, None]
        ratios = genuine_distances / np.maximum(distances, 1e-12)
        return ratios[distances < genuine_distances].sum(), abs(eta - equal), eta

    equal, golden, low, high = 0.5**0.5, (5**0.5 - 1) / 2, 0.01, 0.99
    left, right = (
        evaluate_eta(high - golden * (high - low)),
        evaluate_eta(low + golden * (high - low)),
    )
    for _ in range(12):
        if left < right:
            high, right = right[2], left
            left = evaluate_eta(high - golden * (high - low))
        else:
            low, left = left[2], right
            right = evaluate_eta(low + golden * (high - low))
    return min(left, right, evaluate_eta(equal))[2]


def compare_cmsm(probe_count=200, identity_count=1000):
    """Time CMSM scoring of ten-image Yale B sets with r = 9 and t = 1000, excluding enrollment."""
    rng = np.random.default_rng(0)
    yale = load_features("yaleb", "AST")

    def sample_sets(set_count, offset):
        return [
            rng.choice(yale[12 + i % 26][offset::2], 10, replace=False) for i in range(set_count)
        ]

    gallery, sets = sample_sets(identity_count, 0), sample_sets(probe_count, 1)
    constraint_sets = [
        samples[start : start + 10] for samples in yale[:12] for start in (0, 20, 40)
    ]
    cmsm = ConstrainedMutualSubspace(n_removed=296).fit(
        gallery, np.arange(identity_count), constraint_sets
    )
    constraint = compute_reference_constraint(constraint_sets, 9, 296)
    references = compute_reference_subspaces(gallery, 9, constraint)
    expected, reference_seconds = measure_cpu_time(
        lambda: compute_reference_cmsm(compute_reference_subspaces(sets, 9, constraint), references)
    )
    scores, library_seconds = measure_cpu_time(lambda: cmsm.decision_function(sets))
    return Comparison(reference_seconds, library_seconds, np.abs(scores - expected).max())


def compare_ast(image_count=2400):
    """Time AST on 84x96 Yale B images."""
    images = read_grayscale_images(
        flatten_with_labels(list(datasets.list_yale_b().values()))[0][:image_count]
    )
    expected, reference_seconds = measure_cpu_time(lambda: compute_reference_ast(images))
    features, library_seconds = measure_cpu_time(lambda: AnisotropicSmoothing().transform(images))
    return Comparison(reference_seconds, library_seconds, np.abs(features - expected).max())


def compare_feature_chain(identity_count=200, n_components=120):
    """Time fitting on ten frontal CFP images per person, comparing axes up to sign."""
    paths_by_person = [paths[:10] for paths in datasets.list_dataset("cfp").values()][
        :identity_count
    ]
    paths, labels = flatten_with_labels(paths_by_person)
    samples = np.concatenate(
        [compute_pixel_features(read_grayscale_images([path])) for path in paths], dtype=float
    )
    expected, reference_seconds = measure_cpu_time(
        lambda: fit_reference_chain(samples, labels, n_components)
    )
    chain, library_seconds = measure_cpu_time(
        lambda: RepresentativeFeatureChain(n_components).fit(samples, labels)
    )
    matrix = chain.map_.matrix
    signs = np.sign(np.sum(matrix * expected, axis=0))
    return Comparison(reference_seconds, library_seconds, np.abs(matrix * signs - expected).max())


def main():
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        comparisons = {
            "CMSM, 200 probe sets against 1,000 people": compare_cmsm(),
            "AST on 2,400 faces": compare_ast(),
            "Fitting the feature chain, 200 people": compare_feature_chain(),
        }
    rows = [
        [
            task,
            f"{reference_seconds:.2f}",
            f"{library_seconds:.2f}",
            f"{reference_seconds / library_seconds:.1f}x",
            f"{max_difference:.0e}",
        ]
        for task, (reference_seconds, library_seconds, max_difference) in comparisons.items()
    ]
    print(format_table(["Work", "Direct, s", "facespan, s", "Ratio", "Largest difference"], rows))
    if not all(comparison.max_difference <= TOLERANCE for comparison in comparisons.values()):
        raise SystemExit("A result differs from its reference implementation.")


if __name__ == "__main__":
    main()
