"""False match and open-set rates.

python -m benchmarks.accuracy.strangers [verification] [lfw] [datasets] [room]
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
                    np.array([measure.overall for measure in measures]),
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


def measure_verification(engine: str, people: datasets.People) -> dict[str, float]:
    """Measure the values of an engine file over all pairs of photos of different people."""
    extracted = load_person_embeddings(engine, people, None)
    embeddings = np.concatenate([person.embeddings for person in extracted])
    labels = np.arange(len(extracted)).repeat([len(person.files) for person in extracted])
    cosines = (embeddings @ embeddings.T)[labels[:, None] < labels]
    return {
        "Pairs": len(cosines),
        "Mean cosine": cosines.mean(),
        "Cosine at an FMR of 0.001": np.quantile(cosines, 0.999),
        "FMR at the engine's threshold": np.mean(cosines >= load_engine(engine).threshold),
    }


def benchmark_verification() -> str:
    results = measure_verification(datasets.get_engine_reference(), datasets.list_dataset("lfw"))
    values = [*results.values()]
    return format_table([*results], [[f"{value:,.8g}" for value in np.round(values, 5)]])


def benchmark_lfw(
    sizes: Sequence[int] = (1, 10, 100, 1000, 3000),
    max_people: int | None = None,
    probe_count: int = 20_000,
) -> str:
    """Use each person's first image for enrollment or as a non-mated probe, the rest as mated."""
    engine = datasets.get_engine_reference()
    people = load_person_embeddings(engine, datasets.list_dataset("lfw"), max_people)
    enrolled = [person.faces[:1] for person in people]
    probes = [split_into_templates(person.faces[1:]) for person in people]
    scoring_model, non_mated = load_default_scoring_model(engine), [[each] for each in enrolled]
    results = (
        evaluate_open_set(scoring_model, enrolled, probes, size, probe_count, non_mated)
        for size in sizes
    )
    rows = [[size, *result.format_cells()] for size, result in zip(sizes, results, strict=True)]
    return format_table(["LFW gallery", *OPEN_SET_COLUMNS], rows)


def benchmark_other_datasets(max_people: int | None = None, probe_count: int = 10_000) -> str:
    engine, rows = datasets.get_engine_reference(), []

    def add_task(title: str, enrolled: Templates, others: Templates, *, as_sets: bool) -> None:
        probes = [[faces] if as_sets else split_into_templates(faces) for faces in others]
        size = 2 * len(enrolled) // 3
        model = load_default_scoring_model(engine)
        result = evaluate_open_set(model, enrolled, probes, size, probe_count)
        rows.append([title, size, *result.format_cells()])

    cfp = load_person_embeddings(engine, datasets.list_dataset("cfp"), max_people)
    orl = load_person_embeddings(engine, datasets.list_orl(), max_people)
    for name, people in (
        ("CFP frontal", [person.select_faces(is_frontal) for person in cfp]),
        ("ORL", [person.faces for person in orl]),
    ):
        for title, count in (("from one", 1), ("from five", 5), ("sets of five", 5)):
            enrolled, others = [f[:count] for f in people], [f[count:] for f in people]
            add_task(f"{name}, {title}", enrolled, others, as_sets=title.startswith("sets"))
    pointing = load_person_embeddings(engine, list_near_frontal_images(), max_people)
    first, second = ([p.select_faces(create_pose_filter(n)) for p in pointing] for n in (1, 2))
    add_task("Pointing'04, from nine", first, second, as_sets=False)
    add_task("Pointing'04, sets of nine", first, second, as_sets=True)
    return format_table(["Task", "Gallery", *OPEN_SET_COLUMNS], rows)


def benchmark_same_room(max_people: int | None = None) -> str:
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


if __name__ == "__main__":
    parts = {
        "verification": benchmark_verification,
        "lfw": benchmark_lfw,
        "datasets": benchmark_other_datasets,
        "room": benchmark_same_room,
    }
    for part in sys.argv[1:] or parts:
        print(parts[part](), end="\n\n", flush=True)
