"""Clustering accuracy on LFW, peak memory, and the speed of rerunning on indexed files."""

import resource
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import datasets
from benchmarks.processes import run_facespan
from benchmarks.tables import format_table
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.engines import load_engine
from facespan.extraction.extractor import TemplateExtractor
from facespan.extraction.primary_face import find_most_salient
from facespan.matching.clustering import cluster_templates
from facespan.matching.linkage import cluster_average_linkage
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.matching.thresholds import IdentityThresholds
from facespan.matching.unknown_numbering import UnknownNumbering
from facespan.media.sources.discovery import SourceList
from facespan.templates import FaceTemplate


def extract_labeled_templates(people):
    """Return the default scoring model, each image's primary face and its person index."""
    engine = load_engine(datasets.get_engine_reference())
    extracted_files = TemplateExtractor(FaceAnalyzer(engine)).extract_all(
        SourceList.from_inputs([p for paths in people for p in paths]).sources
    )
    y_true = [person_index for person_index, paths in enumerate(people) for _ in paths]
    labeled_templates = [
        (f, n) for f, n in zip(map(find_most_salient, extracted_files), y_true, strict=True) if f
    ]
    return (
        create_default_scoring_model(engine),
        [f for f, _ in labeled_templates],
        np.array([n for _, n in labeled_templates]),
    )


def compute_pairwise_precision_recall(labels, y_true):
    """Return the precision and recall of `labels` over all pairs of faces."""

    def count_pairs(*columns):
        counts = np.unique(np.column_stack(columns), axis=0, return_counts=True)[1]
        return (counts * (counts - 1)).sum()

    return count_pairs(labels, y_true) / count_pairs(labels), count_pairs(
        labels, y_true
    ) / count_pairs(y_true)


def benchmark_accuracy(splits=10, people=None):
    """Tune the strictness on a random half of the people and evaluate on the other half."""
    scoring_model, templates, y_true = extract_labeled_templates(
        list(datasets.list_dataset("lfw").values())[:people]
    )
    # Strictness is a fraction of the interval from the verification threshold to 1.
    verification_threshold = scoring_model.calibration.threshold
    default_strictness = round(
        (IdentityThresholds(verification_threshold).clustering - verification_threshold)
        / (1 - verification_threshold),
        6,
    )

    def evaluate_subset(mask, strictness):
        files = [
            [template] for template, is_selected in zip(templates, mask, strict=True) if is_selected
        ]
        return compute_pairwise_precision_recall(
            cluster_templates(
                scoring_model,
                files,
                verification_threshold + strictness * (1 - verification_threshold),
            ),
            y_true[mask],
        )

    held_out, default, selected_values = [], [], []
    for seed in range(splits):
        tuning_mask = (np.random.default_rng(seed).random(y_true.max() + 1) < 0.5)[y_true]
        grid = np.arange(0.15, 0.41, 0.02)
        selected_values.append(
            next((s for s in grid if evaluate_subset(tuning_mask, s)[0] >= 0.995), grid[-1])
        )
        held_out.append(evaluate_subset(~tuning_mask, selected_values[-1]))
        default.append(evaluate_subset(~tuning_mask, default_strictness))
    rows = {
        f"chosen on the other half ({np.mean(selected_values):.3f} on average)": np.mean(
            held_out, axis=0
        ),
        f"the default ({default_strictness}), on the same halves": np.mean(default, axis=0),
        f"the default, on all {y_true.max() + 1:,} people at once": evaluate_subset(
            y_true >= 0, default_strictness
        ),
    }
    cells = [(name, *(f"{value:.3f}" for value in row)) for name, row in rows.items()]
    print(format_table(["Strictness", "Precision", "Recall"], cells), end="\n\n")


def load_tracks(engine):
    """Return (template, person) pairs by dataset. Several photos of a person simulate a track."""
    first, second = (datasets.list_pointing(series, tilt=0, pan=45) for series in (1, 2))
    lfw = [paths for paths in datasets.list_dataset("lfw").values() if len(paths) >= 6][:80]
    groups = {
        "Pointing'04": [[first[name], second[name]] for name in first],
        "LFW": [[paths[:3], paths[3:6]] for paths in lfw],
        "Webcam videos": [
            [[p] for p in paths] for paths in datasets.list_dataset("clips").values()
        ],
    }
    extractor = TemplateExtractor(FaceAnalyzer(engine))

    def build_track(paths):
        results = extractor.extract_all(SourceList.from_inputs(paths).sources)
        faces = filter(None, map(find_most_salient, results))
        return FaceTemplate(tuple(each for face in faces for each in face.observations), 1)

    return {
        title: [(build_track(paths), n) for n, person in enumerate(people) for paths in person]
        for title, people in groups.items()
    }


def benchmark_tracks():
    """Cluster tracks offline, as `cluster` does, and online, as `identify` does."""
    rows = []
    for path in sorted((datasets.get_data_directory() / "models").glob("*.toml")):
        scoring_model = create_default_scoring_model(engine := load_engine(path))
        for title, pairs in load_tracks(engine).items():
            files, y_true = [[track] for track, _ in pairs], [person for _, person in pairs]
            numbering = UnknownNumbering(scoring_model)
            online = [numbering.number_faces(file, [None])[0] for file in files]
            results = [
                compute_pairwise_precision_recall(labels, y_true)
                for labels in (cluster_templates(scoring_model, files), online)
            ]
            rows.append((path.stem, title, len(files), *(f"{p:.2f} / {r:.2f}" for p, r in results)))
    print(format_table(["Network", "Data", "Tracks", "`cluster`", "`identify`"], rows), end="\n\n")


def _cluster_synthetic_embeddings(count):
    rng = np.random.default_rng(0)
    people = rng.standard_normal((count // 10, 128), np.float32)
    rows = people[(len(people) * rng.random(count) ** 3).astype(int)]  # long-tailed sizes
    rows += 0.7 * rng.standard_normal(rows.shape, np.float32)
    start = time.perf_counter()
    cluster_average_linkage(rows / np.linalg.norm(rows, axis=1, keepdims=True), 0.45)
    return count, time.perf_counter() - start, resource.getrusage(0).ru_maxrss // 1024


def benchmark_memory():
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(_cluster_synthetic_embeddings, [5_000, 50_000]))
    print(format_table(["Synthetic descriptors", "Seconds", "Peak MiB"], rows), end="\n\n")


def benchmark_rerun(count=5_000):
    image_paths = [path for paths in datasets.list_dataset("lfw").values() for path in paths][
        :count
    ]
    with TemporaryDirectory() as directory:
        (collection_directory := Path(directory, "archive")).mkdir()
        for path in image_paths:
            shutil.copy(path, collection_directory)
        gallery = (
            "--gallery",
            Path(directory, "faces.db"),
            "--engine",
            datasets.get_engine_reference(),
        )
        identify = "identify", collection_directory, "--keep", "--format", "jsonl", *gallery
        run_facespan("enroll", "first", image_paths[0], *gallery)
        first_run = run_facespan(*identify)
        run_facespan("enroll", "second", image_paths[-1], "--force", "--face", 1, *gallery)
        cached_run = min(run_facespan(*identify) for _ in range(3))
    assert len(first_run.stdout.splitlines()) == len(cached_run.stdout.splitlines()) >= count
    row = (
        count,
        first_run.seconds,
        f"{cached_run.seconds:.2f}",
        f"{first_run.seconds / cached_run.seconds:.1f}x",
    )
    print(format_table(["Photos", "First run, s", "Rerun, s", "Ratio"], [row]))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["memory", "accuracy", "tracks", "rerun"]:
        {
            "accuracy": benchmark_accuracy,
            "memory": benchmark_memory,
            "rerun": benchmark_rerun,
            "tracks": benchmark_tracks,
        }[name]()
