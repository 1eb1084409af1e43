"""The papers' figures and numerical checks: python -m benchmarks.accuracy.papers.

`benchmarks.accuracy.paper_tables` prints the accuracy tables.
"""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.linalg import subspace_angles

from benchmarks import datasets
from benchmarks.accuracy.baselines import crop_faces
from benchmarks.accuracy.paper_data import list_pointing_photos
from benchmarks.tables import print_table
from facespan import FaceAnalyzer
from facespan.estimators import (
    AnisotropicSmoothing,
    ConstrainedMutualSubspace,
    KernelConstrainedMutualSubspace,
    KernelMutualSubspace,
    MutualSubspace,
    RepresentativeFeatureChain,
)
from facespan.evaluation.plots import create_axes, render_svg
from facespan.methods.discriminant import fit_lda
from facespan.methods.illumination import compute_pixel_features
from facespan.methods.linalg import normalize_rows
from facespan.methods.subspace import compute_canonical_angles, compute_set_bases

FIGURE_DIRECTORY = Path("docs", "benchmarks")
FEATURE_EXTRACTORS = {
    "plain pixels": compute_pixel_features,
    "AST": AnisotropicSmoothing().transform,
}


def read_grayscale_images(paths):
    """Read images of equal size into an array of shape (n_images, height, width)."""
    return np.stack([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths])


@cache
def load_features(dataset_name, feature_name):
    """Load each person's feature vectors from "yaleb" or "orl", with the reference image first."""
    list_images = {"yaleb": datasets.list_yale_b, "orl": datasets.list_orl}[dataset_name]
    return [
        FEATURE_EXTRACTORS[feature_name](read_grayscale_images(paths))
        for paths in list_images().values()
    ]


def flatten_with_labels(people):
    """Return the items of all people as one list, and the person index of each item."""
    labels = np.arange(len(people)).repeat([len(items) for items in people])
    return [item for items in people for item in items], labels


def compute_max_angle_error(samples, trial_count):
    """Compute the maximum difference from SciPy's angles, in radians, on rank-deficient sets."""
    rng = np.random.default_rng(0)
    max_error = 0.0
    for _ in range(trial_count):
        subsets = [
            rng.choice(samples.astype(float), rng.integers(1, 10), replace=False) for _ in "ab"
        ]
        sets = [np.vstack([x, x[:1], rng.normal(size=(3, len(x))) @ x]) for x in subsets]
        actual, expected = (
            compute_canonical_angles(*compute_set_bases(sets, 13)),
            subspace_angles(*(x.T for x in sets)),
        )
        max_error = max(max_error, np.abs(actual - np.sort(expected)).max())
    return max_error


def compute_max_kernel_error(people):
    """Compute the largest score difference between a linear kernel and MSM or CMSM."""
    halves = [np.array_split(samples[:20].astype(float), 2) for samples in people]
    constraint_sets = flatten_with_labels(halves[::3])[0]
    gallery, probes = zip(*(sets for i, sets in enumerate(halves) if i % 3), strict=True)
    differences = []
    for kernel_class, linear_class, arguments in (
        (KernelMutualSubspace, MutualSubspace, ()),
        (KernelConstrainedMutualSubspace, ConstrainedMutualSubspace, (constraint_sets,)),
    ):
        actual, expected = (
            model.fit(gallery, np.arange(len(gallery)), *arguments).decision_function(probes)
            for model in (kernel_class(kernel="linear"), linear_class())
        )
        differences.append(np.abs(actual - expected).max())
    return max(differences)


def plot_spectrum(people, output_directory=FIGURE_DIRECTORY):
    """Plot and return the variance fraction along each unit-norm axis (Chen et al., figure 1)."""
    paths, labels = flatten_with_labels(people)
    images = [
        cv2.cvtColor(max(faces, key=lambda face: face.box.width).aligned_crop, cv2.COLOR_RGB2GRAY)
        for faces in FaceAnalyzer(datasets.get_engine_reference()).analyze_images(paths)
    ]
    rows = compute_pixel_features(crop_faces(np.stack(images))).astype(float)
    chain = RepresentativeFeatureChain().fit(rows, labels)
    features = (rows - chain.mean_) @ chain.components_.T
    projections = {
        "PCA": features,
        "LDA": features @ normalize_rows(fit_lda(features, labels).matrix.T).T,
        "Feature chain": features @ chain.rotation_,
    }
    total = rows.var(axis=0).sum()
    fractions = {name: np.sort(x.var(axis=0))[::-1] / total for name, x in projections.items()}
    axes = create_axes("Feature, by decreasing variance", "Fraction of the variance", (5.5, 3.4))
    for name, values in fractions.items():
        axes.semilogy(np.arange(len(values)) + 1, values, label=name)
    axes.legend(frameon=False)
    (output_directory / "accuracy-spectrum.svg").write_text(render_svg(axes), "utf-8")
    return fractions


def get_open_set_curves(evaluation):
    """Return the `OpenSetCurve` of each compared method in the "sets" protocol."""
    comparison = evaluation.comparison
    return {label: comparison[label]["sets"].open_set for label in comparison if label != "none"}


def print_open_set_rates(evaluation):
    """Print the rejection and recognition rates at the lowest threshold that meets each FPIR."""
    rows = {}
    for label, curve in get_open_set_curves(evaluation).items():
        targets = {"No rejection": 1, "FPIR 10%": 0.1, "FPIR 1%": 0.01}
        indices = {name: np.argmax(curve.far <= fpir) for name, fpir in targets.items()}
        rows[label] = {
            name: f"{100 * curve.frr[i]:.1f} / {100 * curve.recognition[i]:.1f}"
            for name, i in indices.items()
        }
    print_table("Rejection rate / recognition rate", rows)


def plot_open_set_rates(evaluation, output_directory=FIGURE_DIRECTORY):
    """Plot the rejection and recognition rates against the FPIR (Huang et al., figures 3 and 4)."""
    error_ticks = np.array([0, 1, 3, 10, 30, 100])
    frr, recognition = (
        create_axes("FPIR, %", y_label, (6.4, 3.4))
        for y_label in ("Rejection rate, %", "Recognition rate, %")
    )
    fpirs = np.geomspace(0.01, 1, 41)
    for label, curve in get_open_set_curves(evaluation).items():
        indices = np.argmax(curve.far <= fpirs[:, None], axis=1)
        style = "--" if label.startswith("OpenCV") else "-"
        frr.semilogx(100 * fpirs, 100 * curve.frr[indices], style, label=label)
        recognition.semilogx(
            100 * fpirs, 100 - 100 * curve.recognition[indices], style, label=label
        )
    frr.set_ylim(-0.1, 110)
    recognition.set_ylim(110, -0.1)
    for name, axes, tick_labels in (
        ("frr", frr, error_ticks),
        ("recognition", recognition, 100 - error_ticks),
    ):
        axes.set_yscale("symlog", linthresh=1, linscale=0.5)  # separates rates near zero
        axes.set_xticks(error_ticks[1:], error_ticks[1:])
        axes.set_yticks(error_ticks, tick_labels)
        axes.minorticks_off()
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
        (output_directory / f"accuracy-{name}.svg").write_text(render_svg(axes), "utf-8")


def main():
    fractions = plot_spectrum(list(list_pointing_photos().values()))
    rows = {
        name: {"Features": len(x), "Above 0.01": (x > 0.01).sum(), "Below 0.001": (x < 0.001).sum()}
        for name, x in fractions.items()
    }
    print_table("Space", rows)
    above_count = (fractions["Feature chain"] > fractions["PCA"]).sum()
    print(f"The chain's spectrum is above PCA's at {above_count} features.")
    error = compute_max_angle_error(np.concatenate(load_features("yaleb", "plain pixels")), 200)
    print(f"Canonical angles of rank-deficient sets are within {error:.0e} radians of SciPy's.")
    error = max(
        compute_max_kernel_error(load_features(dataset_name, feature_name))
        for dataset_name in ("yaleb", "orl")
        for feature_name in FEATURE_EXTRACTORS
    )
    print(f"A linear kernel is within {error:.0e} of MSM and CMSM.")


if __name__ == "__main__":
    main()
