"""Open-set FPIR and TPIR, and template pooling: `python -m benchmarks.accuracy.strangers`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import datasets
from benchmarks.tables import format_table
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.array_types import FloatArray
from facespan.engines import load_engine
from facespan.extraction.extractor import TemplateExtractor
from facespan.extraction.primary_face import find_most_salient
from facespan.matching import Matcher, ScoringModel
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.sources.discovery import SourceList

TARGET_FPIRS = (0.01, 0.05)
Templates = Sequence[np.ndarray]
"""Results of `pack_faces`, or plain embeddings, which have quality 1."""


def pack_faces(embeddings: FloatArray, qualities: Sequence[float]) -> np.ndarray:
    """Join embeddings and qualities, so that every slice of the result keeps them together."""
    faces = np.empty(len(embeddings), [("embedding", "f4", embeddings.shape[1]), ("quality", "f8")])
    faces["embedding"], faces["quality"] = embeddings, qualities
    return faces


def get_embeddings(templates: Templates) -> list[FloatArray]:
    return [faces["embedding"] if faces.dtype.names else faces for faces in templates]


def get_qualities(templates: Templates) -> list[float]:
    return [faces["quality"].mean() if faces.dtype.names else 1.0 for faces in templates]


def create_matcher(scoring_model: ScoringModel, people: dict[int, np.ndarray]) -> Matcher:
    columns = get_embeddings([*people.values()]), get_qualities([*people.values()])
    return Matcher(scoring_model, *(dict(zip(people, column, strict=True)) for column in columns))


def match_templates(matcher: Matcher, templates: Templates, stranger_rate: float = 0.01) -> list:
    return matcher.match_probes(get_embeddings(templates), stranger_rate, get_qualities(templates))


@dataclass(frozen=True)
class PersonEmbeddings:
    """One person's embeddings, with the file, pose and illumination score and quality of each."""

    files: list[Path]
    embeddings: FloatArray
    pose_illumination_scores: FloatArray
    qualities: FloatArray

    @property
    def faces(self) -> np.ndarray:
        return pack_faces(self.embeddings, self.qualities)

    def select_faces(self, is_selected: Callable[[Path], bool]) -> np.ndarray:
        return self.faces[np.array([is_selected(file) for file in self.files])]

    def select_embeddings(self, is_selected: Callable[[Path], bool]) -> FloatArray:
        return self.select_faces(is_selected)["embedding"]


@cache
def extract_person_embeddings(
    engine: str, files: tuple[tuple[Path, ...], ...], cropped: bool
) -> list[PersonEmbeddings]:
    """Embed the primary face of each person's files, skipping files without a face."""
    source_list = SourceList.from_inputs([file for person_items in files for file in person_items])
    extracted_files = TemplateExtractor(FaceAnalyzer(load_engine(engine), cropped)).extract_all(
        source_list.sources
    )
    people = []
    for person_items in files:
        primary_faces = zip(
            person_items,
            map(find_most_salient, islice(extracted_files, len(person_items))),
            strict=True,
        )
        observations = [
            (file, observation)
            for file, template in primary_faces
            if template
            for observation in template.observations
        ]
        if observations:
            embeddings = np.array([observation.embedding for _, observation in observations])
            measures = [observation.quality for _, observation in observations]
            people.append(
                PersonEmbeddings(
                    [file for file, _ in observations],
                    embeddings,
                    np.array([measure.pose_illumination_score for measure in measures]),
                    np.array([measure.utility for measure in measures]),
                )
            )
    return people


def load_person_embeddings(
    engine: str, people: datasets.People, max_people: int | None, cropped=False
) -> list[PersonEmbeddings]:
    return extract_person_embeddings(
        engine, tuple(map(tuple, people.values()))[:max_people], cropped
    )


def load_default_scoring_model(engine: str) -> ScoringModel:
    return create_default_scoring_model(load_engine(engine))


def is_frontal(file: Path) -> bool:
    return file.name.startswith("frontal")


def is_profile(file: Path) -> bool:
    return file.name.startswith("profile")


def create_pose_filter(series: int, tilt: int = 15, pan: int = 15) -> Callable[[Path], bool]:
    """Return a predicate for the Pointing'04 files of `series` within `tilt` and `pan` degrees."""

    def is_selected(file: Path) -> bool:
        file_series, file_tilt, file_pan = datasets.parse_pose(file)
        return file_series == series and abs(file_tilt) <= tilt and abs(file_pan) <= pan

    return is_selected


def list_near_frontal_images() -> datasets.People:
    """Return the images of both Pointing'04 series within 15 degrees of frontal."""
    first, second = datasets.list_pointing(1), datasets.list_pointing(2)
    return {name: first[name] + second[name] for name in first}


def split_into_templates(embeddings: FloatArray, size: int = 1) -> list[FloatArray]:
    """Split `embeddings` into consecutive templates of `size` rows."""
    return [
        embeddings[start : start + size] for start in range(0, len(embeddings) - size + 1, size)
    ]


class OpenSetResult(NamedTuple):
    """FPIR at each target, and TPIR at the first target and at an oracle threshold, in percent."""

    fpir_percentages: list[float]
    tpir_percentage: float
    oracle_tpir_percentage: float

    def format_cells(self) -> list[object]:
        return [
            *(f"{fpir:.2f}" for fpir in self.fpir_percentages),
            self.tpir_percentage,
            self.oracle_tpir_percentage,
        ]


OPEN_SET_COLUMNS = ["FPIR, target 1%", "FPIR, target 5%", "TPIR, target 1%", "Oracle TPIR"]


def evaluate_open_set(
    scoring_model: ScoringModel,
    enrolled: Templates,
    probes: Sequence[Templates],
    size: int,
    probe_count: int,
    non_mated_probes: Sequence[Templates] | None = None,
) -> OpenSetResult:
    """Sample galleries of `size` people until `probe_count` non-mated searches have run."""
    rng = np.random.default_rng(0)
    false_positives, non_mated_scores, true_positives, mated_scores = [], [], [], []
    while len(false_positives) < probe_count:
        enrolled_ids, unenrolled_ids = (
            part.tolist() for part in np.split(rng.permutation(len(enrolled)), [size])
        )
        matcher = create_matcher(
            scoring_model, {person: enrolled[person] for person in enrolled_ids}
        )
        non_mated = [
            embeddings
            for person in unenrolled_ids
            for embeddings in (non_mated_probes or probes)[person]
        ]
        non_mated = [non_mated[i] for i in rng.permutation(len(non_mated))[: max(size, 50)]]
        results = [match_templates(matcher, non_mated, rate) for rate in TARGET_FPIRS]
        false_positives += [[d.matched for d in each] for each in zip(*results, strict=True)]
        non_mated_scores += [decision.score for decision in results[0]]
        true_ids = [person for person in enrolled_ids for _ in probes[person]]
        decisions = match_templates(
            matcher,
            [embeddings for person in enrolled_ids for embeddings in probes[person]],
            TARGET_FPIRS[0],
        )
        for true_id, decision in zip(true_ids, decisions, strict=True):
            true_positives.append(decision.matched and decision.nearest == true_id)
            mated_scores.append(decision.score if decision.nearest == true_id else -1)
    best = np.array(mated_scores) > np.quantile(non_mated_scores, 1 - TARGET_FPIRS[0])
    return OpenSetResult(
        list(100 * np.mean(false_positives, axis=0)),
        100 * np.mean(true_positives),
        100 * best.mean(),
    )


def benchmark_lfw(sizes: Sequence[int], max_people: int | None, probe_count: int) -> str:
    """Use each person's first image for enrollment or as a non-mated probe, the rest as mated."""
    people, scoring_model = (
        load_person_embeddings(
            datasets.get_engine_reference(), datasets.list_dataset("lfw"), max_people
        ),
        load_default_scoring_model(datasets.get_engine_reference()),
    )
    enrolled, probes = (
        [p.faces[:1] for p in people],
        [split_into_templates(p.faces[1:]) for p in people],
    )
    table_rows = []
    for size in sizes:
        for threshold_offset in (0, -0.05, 0.05) if size >= 100 else (0,):
            threshold = scoring_model.calibration.threshold + threshold_offset
            shifted_model = replace(
                scoring_model, calibration=replace(scoring_model.calibration, threshold=threshold)
            )
            result = evaluate_open_set(
                shifted_model, enrolled, probes, size, probe_count, [[e] for e in enrolled]
            )
            table_rows.append(
                [
                    size,
                    f"{threshold_offset:+.2f}" if threshold_offset else "",
                    *result.format_cells(),
                ]
            )
    return format_table(["LFW gallery", "Engine threshold offset", *OPEN_SET_COLUMNS], table_rows)


def benchmark_other_datasets(max_people: int | None, probe_count: int) -> str:
    def iterate_tasks() -> Iterator[tuple[str, str, Templates, Sequence[Templates]]]:
        engine_file = datasets.get_engine_reference()
        cfp = [
            p.select_faces(is_frontal)
            for p in load_person_embeddings(engine_file, datasets.list_dataset("cfp"), max_people)
        ]
        yield (
            "CFP frontal, from one",
            engine_file,
            [r[:1] for r in cfp],
            [split_into_templates(r[1:]) for r in cfp],
        )
        yield (
            "CFP frontal, from five",
            engine_file,
            [r[:5] for r in cfp],
            [split_into_templates(r[5:]) for r in cfp],
        )
        yield "CFP frontal, sets of five", engine_file, [r[:5] for r in cfp], [[r[5:]] for r in cfp]
        for engine in (engine_file, "classic"):
            people = load_person_embeddings(engine, list_near_frontal_images(), max_people)
            enrolled, second_series = (
                [p.select_faces(create_pose_filter(series)) for p in people] for series in (1, 2)
            )
            yield (
                "Pointing'04, from nine",
                engine,
                enrolled,
                [split_into_templates(embeddings) for embeddings in second_series],
            )
            yield (
                "Pointing'04, sets of nine",
                engine,
                enrolled,
                [[embeddings] for embeddings in second_series],
            )
            orl = [
                p.faces
                for p in load_person_embeddings(
                    engine, datasets.list_orl(), max_people, cropped=True
                )
            ]
            yield (
                "ORL, from one",
                engine,
                [r[:1] for r in orl],
                [split_into_templates(r[1:]) for r in orl],
            )
            yield (
                "ORL, from five",
                engine,
                [r[:5] for r in orl],
                [split_into_templates(r[5:]) for r in orl],
            )
            yield "ORL, sets of five", engine, [r[:5] for r in orl], [[r[5:]] for r in orl]

    table_rows = []
    for task, engine, enrolled, probes in iterate_tasks():
        size = 2 * len(enrolled) // 3
        result = evaluate_open_set(
            load_default_scoring_model(engine), enrolled, probes, size, probe_count
        )
        table_rows.append([task, Path(engine).stem, size, *result.format_cells()])
    return format_table(["Task", "Engine", "Gallery", *OPEN_SET_COLUMNS], table_rows)


def benchmark_shared_conditions(max_people: int | None) -> str:
    """Count matches among people recorded with the same camera and background."""
    engine_file = datasets.get_engine_reference()
    known = {
        p.name: sorted(p.iterdir())
        for p in (datasets.get_data_directory() / "inputs/known").iterdir()
    }
    matcher = create_matcher(
        load_default_scoring_model(engine_file),
        dict(enumerate(p.faces for p in load_person_embeddings(engine_file, known, None))),
    )
    non_mated = {
        n: files
        for n, files in datasets.list_dataset("pointing04").items()
        if n.lower() not in known
    }
    image_decisions = match_templates(
        matcher,
        [
            embeddings
            for p in load_person_embeddings(engine_file, non_mated, max_people)
            for embeddings in split_into_templates(p.faces)
        ],
    )

    video_templates = [
        [person.select_faces(file.__eq__) for file in sorted(set(person.files))]
        for person in load_person_embeddings(
            engine_file, datasets.list_dataset("clips"), max_people and 3
        )
    ]
    true_positives, false_positives = [], []
    for rotation in range(max(map(len, video_templates))):
        enrolled = {
            person: person_items[rotation % len(person_items)]
            for person, person_items in enumerate(video_templates)
        }
        matcher = create_matcher(load_default_scoring_model(engine_file), enrolled)
        for person, person_items in enumerate(video_templates):
            results = match_templates(
                matcher, [template for template in person_items if template is not enrolled[person]]
            )
            true_positives += [
                decision.matched and decision.nearest == person for decision in results
            ]
            false_positives += [
                decision.matched
                for decision in match_templates(matcher.with_changes({}, [person]), person_items)
            ]
    counts = {
        "Pointing'04 strangers named, against five people": [d.matched for d in image_decisions],
        "Clips named right, one clip a person enrolled": true_positives,
        "Clips named, with their person left out": false_positives,
    }
    return format_table(
        ["Test", "Count"], [[k, f"{sum(v)} of {len(v)}"] for k, v in counts.items()]
    )


def benchmark_pooling(max_people: int | None) -> str:
    """Compare the rank-1 accuracy of the default template score with common alternatives."""
    engine_file = datasets.get_engine_reference()
    cfp = load_person_embeddings(engine_file, datasets.list_dataset("cfp"), max_people)
    pointing_people = load_person_embeddings(
        engine_file, datasets.list_dataset("pointing04"), max_people and 2
    )

    def has_large_yaw(file: Path) -> bool:
        series, _, pan = datasets.parse_pose(file)
        return series == 2 and abs(pan) >= 60

    profiles, sweeps = (
        [[p.select_faces(is_profile)] for p in cfp],
        [split_into_templates(p.select_faces(has_large_yaw), 3) for p in pointing_people],
    )
    tasks = {
        "CFP, four profiles against ten frontal": (
            [p.select_faces(is_frontal) for p in cfp],
            profiles,
        ),
        "CFP, four profiles against one": (
            [p.select_faces(is_frontal)[:1] for p in cfp],
            profiles,
        ),
        "Pointing'04, three frames against nine": (
            [p.select_faces(create_pose_filter(1)) for p in pointing_people],
            sweeps,
        ),
        "Pointing'04, three frames against one": (
            [p.select_faces(create_pose_filter(1, 0, 0)) for p in pointing_people],
            sweeps,
        ),
    }
    scoring_model, table_rows = load_default_scoring_model(engine_file), []
    mean_pooling_model = replace(scoring_model, subspace_weight=0)
    for task, (enrolled, probes) in tasks.items():
        y_true = np.array(
            [person for person, person_items in enumerate(probes) for _ in person_items]
        )
        templates = get_embeddings([faces for person_items in probes for faces in person_items])
        enrolled = get_embeddings(enrolled)
        frames = [
            mean_pooling_model.compute_scores(split_into_templates(embeddings), enrolled)
            for embeddings in templates
        ]
        best = np.array([scores.max(axis=0) for scores in frames])
        votes = np.array([np.bincount(f.argmax(axis=1), minlength=len(enrolled)) for f in frames])
        score_matrices = (
            best,
            votes + best / 10,
            mean_pooling_model.compute_scores(templates, enrolled),
            scoring_model.compute_scores(templates, enrolled),
        )
        table_rows.append(
            [task, *(100 * np.mean(scores.argmax(axis=1) == y_true) for scores in score_matrices)]
        )
    return format_table(["Sets", "Best frame", "Voting", "Mean pooling", "Default"], table_rows)


def main(small: bool = False) -> None:
    max_people, probe_count = (6, 100) if small else (None, 20_000)
    sizes = (1, 20) if small else (1, 2, 5, 10, 100, 1000, 3000)
    print(benchmark_lfw(sizes, max_people and 40, probe_count), end="\n\n", flush=True)
    print(benchmark_other_datasets(max_people, probe_count // 2), end="\n\n", flush=True)
    print(benchmark_shared_conditions(max_people and 1), end="\n\n", flush=True)
    print(benchmark_pooling(max_people))


if __name__ == "__main__":
    main()
