"""The papers' protocols through `facespan.evaluate`: `python -m benchmarks.accuracy.paper_tables`.

The arguments name the tables to print; the default is all of them. It reads the directory that
`benchmarks.accuracy.paper_data` creates.
"""

import sys
from itertools import groupby

import numpy as np
from sklearn.pipeline import make_pipeline

import facespan
from benchmarks.accuracy import baselines
from benchmarks.accuracy.paper_data import SET_TASKS
from benchmarks.accuracy.papers import plot_open_set_rates, print_open_set_rates
from benchmarks.tables import get_rank1, print_table
from facespan import estimators

YALE_B = {"folder": "paper-data/yaleb", "enroll": "*A+000E+00*", "cropped": True}
YALE_B_REMOVED_COUNT = 296  # the paper's constraint keeps 1,000 of 1,296 dimensions
EIGENFACE_COUNT = 120
PAN_ANGLES = range(-60, 61, 15)
TRAINING_PERSON_COUNTS = 5, 20, 67
_SINGLE_IMAGE_OPTIONS = {"protocols": "single", "estimator_input": "images"}


def print_illumination_table():
    """AST fits nothing, so `train` only keeps all 38 people in the test."""
    methods = {
        "Divided by their blur": estimators.AnisotropicSmoothing(rounds=0),
        "AST": estimators.AnisotropicSmoothing(),
    }
    options = YALE_B | _SINGLE_IMAGE_OPTIONS | {"train": "paper-data/orl"}
    evaluation = facespan.evaluate(engine="paper-data/plain.toml", methods=methods, **options)
    print_table("Pixels", {"Rank 1": get_rank1(evaluation, baseline="Plain")})


def print_transform_table():
    orl = {"folder": "paper-data/orl", "enroll": "1.pgm", "cropped": True}
    rows = {}
    for name, options, features, size in (
        ("Yale B, plain", YALE_B, "plain", EIGENFACE_COUNT),
        ("Yale B, AST", YALE_B, "ast", EIGENFACE_COUNT),
        ("ORL, plain", orl, "plain", 0.95),
    ):
        projections = {
            "PCA": baselines.Eigenfaces(size),
            "LDA": baselines.LinearDiscriminant(size),
            "GDA": estimators.GeneralizedDiscriminantAnalysis(),
            "Feature chain": estimators.RepresentativeFeatureChain(size),
            "Referenced whitening": estimators.ReferencedWhitening(size),
        }
        methods = {key: baselines.add_nearest_neighbor(step) for key, step in projections.items()}
        engine = f"paper-data/{features}.toml"
        evaluation = facespan.evaluate(
            engine=engine, methods=methods, protocols="single", **options
        )
        rows[name] = get_rank1(evaluation)
    print_table("Data", rows)


def print_lighting_table():
    options = YALE_B | _SINGLE_IMAGE_OPTIONS | {"groups": "paper-data/light.csv"}
    rows = {}
    for engine, methods in ("sface", "none"), ("classic", baselines.SINGLE_IMAGE_METHODS):
        evaluation = facespan.evaluate(engine=engine, methods=methods, **options)
        rows |= get_rank1(evaluation, "light", baseline=f"`{engine}`")
    print_table("Method", rows)


def print_pose_table():
    """Enroll each pan angle in turn, and probe with the other angles."""
    rates = {}
    for pan in PAN_ANGLES:
        evaluation = facespan.evaluate(
            "paper-data/pointing",
            "sface",
            enroll=f"person??1??+0{pan:+}.jpg",
            groups="paper-data/pan.csv",
            methods=baselines.SINGLE_IMAGE_METHODS,
            **_SINGLE_IMAGE_OPTIONS,
        )
        for method, row in get_rank1(evaluation, "pan", baseline="`sface`").items():
            probes = {int(angle[:-1]): rate for angle, rate in row.items()}
            rates.setdefault(method, {})[pan] = {a: r for a, r in probes.items() if a != pan}
    rows = {}
    for method, by_pan in rates.items():
        by_magnitude = groupby(sorted(by_pan[0], key=abs), abs)
        rows[method] = {
            f"{key}°": np.mean([*map(by_pan[0].get, pans)]) for key, pans in by_magnitude
        }
        rows[method]["Any gallery pose"] = np.mean([[*row.values()] for row in by_pan.values()])
    print_table("Method", rows)


def print_training_table():
    """Paper 2 trained on 67 people, and only CFP has that many."""
    options = {"folder": "paper-data/cfp", "enroll": "frontal-01*", "groups": "paper-data/view.csv"}
    pixels = baselines.PIXEL_FEATURES["plain pixels"]
    runs = [("Pixels", count, [pixels]) for count in TRAINING_PERSON_COUNTS]
    rows = {}
    for source, count, steps in [*runs, ("SFace", TRAINING_PERSON_COUNTS[-1], [])]:
        evaluation = facespan.evaluate(
            engine="sface",
            protocols="single",
            methods={
                name: baselines.add_nearest_neighbor(*steps, projection)
                for name, projection in baselines.PROJECTIONS.items()
            },
            estimator_input="images" if steps else "embeddings",
            train_people=count,
            **options,
        )
        rows[f"{source}, {count}"] = {
            name: f"{rates['frontal']:.1f} / {rates['profile']:.1f}"
            for name, rates in get_rank1(evaluation, "view").items()
        }
    print_table("Input, training people", rows)


def print_set_table():
    rows = {}
    for name, task in SET_TASKS.items():
        options = {"n_removed": YALE_B_REMOVED_COUNT if name.startswith("Yale B") else None}
        methods = {
            "MSM": estimators.MutualSubspace(),
            "CMSM": estimators.ConstrainedMutualSubspace(**options),
            "LDA": estimators.ComplementaryMatcher(weights=(0, 1), **options),
            "Fused": estimators.ComplementaryMatcher(**options),
        }
        rows[name] = get_rank1(facespan.evaluate(methods=methods, draws=0, **task))
    print_table("Data", rows)


def print_kernel_table():
    methods = {
        "MSM": estimators.MutualSubspace(),
        "Kernel MSM": estimators.KernelMutualSubspace(),
        "CMSM": estimators.ConstrainedMutualSubspace(),
        "Kernel CMSM": estimators.KernelConstrainedMutualSubspace(),
    }
    rows = {}
    for name, task in SET_TASKS.items():
        options = task | {"splits": task["splits"] * 3 // 10, "draws": 0}
        rows[name] = get_rank1(facespan.evaluate(methods=methods, **options))
    print_table("Data", rows)


def print_open_set_table():
    """OpenCV's recognizers are slow, so this uses three folds of four trials each."""
    options = {"n_removed": YALE_B_REMOVED_COUNT}
    classifiers = {
        "CMSM": estimators.ConstrainedMutualSubspace(**options),
        "LDA, one frame": estimators.ComplementaryMatcher(
            frames="first", weights=(0, 1), **options
        ),
        "Fused": estimators.ComplementaryMatcher(**options),
    }
    methods = {
        label: make_pipeline(estimators.AnisotropicSmoothing(), classifier)
        for label, classifier in classifiers.items()
    }
    methods |= {
        f"OpenCV {name}": baselines.OpenCvRecognizer(name) for name in baselines.OPENCV_FACTORIES
    }
    task = SET_TASKS["Yale B, AST"] | {"splits": None, "draws": 4, "estimator_input": "images"}
    evaluation = facespan.evaluate(methods=methods, **task)
    print_open_set_rates(evaluation)
    plot_open_set_rates(evaluation)


TABLES = {
    "illumination": print_illumination_table,
    "transforms": print_transform_table,
    "lighting": print_lighting_table,
    "pose": print_pose_table,
    "training": print_training_table,
    "sets": print_set_table,
    "kernels": print_kernel_table,
    "open-set": print_open_set_table,
}

if __name__ == "__main__":
    for table_name in sys.argv[1:] or TABLES:
        TABLES[table_name]()
