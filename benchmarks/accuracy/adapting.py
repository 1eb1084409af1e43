"""Accuracy and cost of `adapt` on unseen identities: `python -m benchmarks.accuracy.adapting`."""

import resource
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import datasets
from benchmarks.accuracy.strangers import (
    PersonEmbeddings,
    Templates,
    create_pose_filter,
    evaluate_open_set,
    is_frontal,
    is_profile,
    load_default_scoring_model,
    load_person_embeddings,
    split_into_templates,
)
from benchmarks.tables import format_table
from facespan.adaptation import LabeledFaces, select_scoring_model
from facespan.matching import ScoringModel
from facespan.methods.linalg import normalize_rows


class Task(NamedTuple):
    """Training identities, and the gallery and probes of disjoint test identities."""

    train_identities: Sequence[LabeledFaces]
    enrolled: Templates
    image_probes: Sequence[Templates]
    sets: Sequence[Templates]


def make_labeled_faces(rows: np.ndarray, pose_illumination_scores: np.ndarray) -> LabeledFaces:
    """Build ungrouped samples whose reference has the highest pose and illumination score."""
    return LabeledFaces(
        rows,
        np.arange(len(rows)) == pose_illumination_scores.argmax(),
        np.full(len(rows), -1),
        pose_illumination_scores,
    )


def convert_to_training_set(people: Sequence[PersonEmbeddings]) -> list[LabeledFaces]:
    return [
        make_labeled_faces(person.embeddings, person.pose_illumination_scores) for person in people
    ]


def make_task(
    train_identities: Sequence[LabeledFaces], enrolled: Templates, probes: Templates
) -> Task:
    """Build a task with single-image probes and probe sets of up to four images."""
    sets = [split_into_templates(rows, min(len(rows), 4) or 1) for rows in probes]
    return Task(train_identities, enrolled, [split_into_templates(rows) for rows in probes], sets)


def make_threefold_tasks(
    people: Sequence[PersonEmbeddings], enrolled: Templates, probes: Templates
) -> list[Task]:
    """Build three tasks, each training on a third of the people and testing on the rest."""
    return [
        make_task(
            convert_to_training_set(people[k::3]),
            *([rows for i, rows in enumerate(sets) if i % 3 != k] for sets in (enrolled, probes)),
        )
        for k in range(3)
    ]


def generate_cfp_tasks(max_identities: int | None) -> Iterator[tuple[str, str, list[Task]]]:
    neural_engine = datasets.get_engine_reference()
    cfp = load_person_embeddings(neural_engine, datasets.list_dataset("cfp"), max_identities)
    train_identities, test_identities = (
        convert_to_training_set(cfp[: len(cfp) * 2 // 5]),
        cfp[len(cfp) * 2 // 5 :],
    )
    enrolled, profiles = (
        [p.select_embeddings(is_frontal) for p in test_identities],
        [p.select_embeddings(is_profile) for p in test_identities],
    )
    yield "CFP profiles", neural_engine, [make_task(train_identities, enrolled, profiles)]
    halves = [rows[:5] for rows in enrolled], [rows[5:] for rows in enrolled]
    yield "CFP frontal", neural_engine, [make_task(train_identities, *halves)]
    yield (
        "CFP profiles, 3 people",
        neural_engine,
        [make_task(train_identities[:3], enrolled, profiles)],
    )
    rows = np.random.default_rng(0).permutation(
        np.concatenate([p.embeddings for p in train_identities])
    )
    shuffled = [
        make_labeled_faces(person_samples, np.ones(len(person_samples)))
        for person_samples in np.array_split(rows, len(train_identities))
    ]
    yield "CFP profiles, shuffled labels", neural_engine, [make_task(shuffled, enrolled, profiles)]


def generate_other_tasks() -> Iterator[tuple[str, str, list[Task]]]:
    neural_engine = datasets.get_engine_reference()
    lfw = load_person_embeddings(neural_engine, datasets.list_dataset("lfw"), None)
    test_identities = [person.embeddings for person in lfw[1::2] if len(person.embeddings) > 1]
    halves = [rows[:1] for rows in test_identities], [rows[1:] for rows in test_identities]
    yield "LFW", neural_engine, [make_task(convert_to_training_set(lfw[::2]), *halves)]
    for engine in (neural_engine, "classic"):
        yale = load_person_embeddings(engine, datasets.list_yale_b(), None, cropped=True)
        yield (
            "Yale B",
            engine,
            make_threefold_tasks(
                yale, [p.embeddings[:1] for p in yale], [p.embeddings[1:] for p in yale]
            ),
        )
    orl = load_person_embeddings("classic", datasets.list_orl(), None, cropped=True)
    yield (
        "ORL",
        "classic",
        make_threefold_tasks(orl, [p.embeddings[:5] for p in orl], [p.embeddings[5:] for p in orl]),
    )
    first, second = (datasets.list_pointing(series, tilt=30, pan=30) for series in (1, 2))
    pointing_faces = load_person_embeddings(
        "classic", {name: first[name] + second[name] for name in first}, None
    )
    enrolled, probes = (
        [p.select_embeddings(create_pose_filter(1)) for p in pointing_faces],
        [p.select_embeddings(create_pose_filter(2, 30, 30)) for p in pointing_faces],
    )
    pairs = [
        make_task(
            convert_to_training_set(
                [person for i, person in enumerate(pointing_faces) if (i + k) % 15 < 7]
            ),
            *([rows for i, rows in enumerate(s) if (i + k) % 15 >= 7] for s in (enrolled, probes)),
        )
        for k in (0, 5, 10)
    ]
    yield "Pointing'04", "classic", pairs


def compute_rank1_accuracy(
    model: ScoringModel, enrolled: Templates, probes: Sequence[Templates]
) -> float:
    """Compute rank-1 accuracy in percent; `probes[i]` holds the probe sets of `enrolled[i]`."""
    y_true = [person for person, person_samples in enumerate(probes) for _ in person_samples]
    scores = model.compute_scores(
        [rows for person_samples in probes for rows in person_samples], enrolled
    )
    return float(100 * np.mean(scores.argmax(axis=1) == y_true))


def evaluate_adaptation(
    tasks: Sequence[Task], default_model: ScoringModel, method: str | None, probe_count: int
) -> list[object]:
    """Return the selected methods, then rank-1 accuracy, TPIR and FPIR before and after."""
    selected_methods, metrics = [], []
    for train_identities, enrolled, image_probes, sets in tasks:
        result = select_scoring_model(train_identities, default_model, default_model, method=method)
        selected_methods.append(result.method)
        metrics.append([])
        for model in (default_model, result.space or default_model):
            ranks = [
                compute_rank1_accuracy(model, enrolled, probes) for probes in (image_probes, sets)
            ]
            size = 2 * len(enrolled) // 3
            image_rates, set_rates = (
                evaluate_open_set(model, enrolled, p, size, probe_count)
                for p in (image_probes, sets)
            )
            fpir_percentages = image_rates.fpir_percentages[0], set_rates.fpir_percentages[0]
            metrics[-1].append([*ranks, image_rates.tpir_percentage, *fpir_percentages])
    changes = [f"{before:.1f} → {after:.1f}" for before, after in np.mean(metrics, axis=0).T]
    return [", ".join(dict.fromkeys(selected_methods)), *changes]


def measure_adaptation_cost(identity_count: int, dimensions: int) -> list[object]:
    """Measure CPU seconds and peak MiB on ten synthetic embeddings per identity."""
    rng = np.random.default_rng(0)
    illumination_axes = rng.standard_normal((8, dimensions), np.float32)

    def make_identity() -> LabeledFaces:
        noise = rng.standard_normal((11, dimensions), np.float32)
        rows = noise[0] + noise[1:] + rng.standard_normal((10, 8), np.float32) @ illumination_axes
        return make_labeled_faces(normalize_rows(rows), rng.random(10))

    train_identities, model, start = (
        [make_identity() for _ in range(identity_count)],
        ScoringModel.create_default(0.5),
        time.process_time(),
    )
    select_scoring_model(train_identities, model, model)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return [identity_count, dimensions, time.process_time() - start, peak]


def main(small: bool = False) -> None:
    probe_count = 50 if small else 2000
    header = ["Task", "Engine", "Method", "Rank 1, photos", "Rank 1, sets", "TPIR"]
    rows = []
    for name, engine, tasks in [
        *generate_cfp_tasks(15 if small else None),
        *(() if small else generate_other_tasks()),
    ]:
        rows.append(
            [
                name,
                Path(engine).stem,
                *evaluate_adaptation(tasks, load_default_scoring_model(engine), None, probe_count),
            ]
        )
    print(
        format_table([*header, "FPIR, photos", "FPIR, sets"], rows),
        end="\n\n",
        flush=True,
    )

    classic_dimensions = load_person_embeddings("classic", datasets.list_orl(), 1, cropped=True)[
        0
    ].embeddings.shape[1]
    jobs = [(6, 16)] if small else [(1000, 128), (1000, classic_dimensions)]
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        costs = [pool.submit(measure_adaptation_cost, *job).result() for job in jobs]
    print(format_table(["People", "Dimensions", "CPU seconds", "Peak MiB"], costs))


if __name__ == "__main__":
    main()
