"""Pairwise precision and recall of clustering, on photos and on tracks."""

import sys

import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.engines import load_engine
from facespan.extraction.extractor import TemplateExtractor
from facespan.extraction.primary_face import find_most_salient
from facespan.matching.clustering import cluster_templates
from facespan.matching.scoring_model import create_default_scoring_model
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


def benchmark_accuracy():
    scoring_model, templates, y_true = extract_labeled_templates(
        list(datasets.list_dataset("lfw").values())
    )
    labels = cluster_templates(scoring_model, [[template] for template in templates])
    cells = [f"{value:.3f}" for value in compute_pairwise_precision_recall(labels, y_true)]
    print(format_table(["Precision", "Recall"], [cells]), end="\n\n")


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
    engine, rows = load_engine(datasets.get_engine_reference()), []
    scoring_model = create_default_scoring_model(engine)
    for title, pairs in load_tracks(engine).items():
        files, y_true = [[track] for track, _ in pairs], [person for _, person in pairs]
        numbering = UnknownNumbering(scoring_model)
        online = [numbering.number_faces(file, [None])[0] for file in files]
        results = [
            compute_pairwise_precision_recall(labels, y_true)
            for labels in (cluster_templates(scoring_model, files), online)
        ]
        rows.append((title, len(files), *(f"{p:.2f} / {r:.2f}" for p, r in results)))
    print(format_table(["Data", "Tracks", "`cluster`", "`identify`"], rows), end="\n\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["accuracy", "tracks"]:
        {"accuracy": benchmark_accuracy, "tracks": benchmark_tracks}[name]()
