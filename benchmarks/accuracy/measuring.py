"""Run the evaluation protocols on explicit file lists, for splits that patterns cannot express."""

import tempfile
from pathlib import Path

import facespan
from benchmarks import datasets
from facespan.analysis.analyzer import FaceAnalyzer
from facespan.evaluation.dataset import LabeledFile, extract_samples
from facespan.evaluation.fitted_method import FittedMethod
from facespan.evaluation.identification import IdentificationProtocol
from facespan.evaluation.splits import GalleryProbeSplit
from facespan.extraction.extractor import TemplateExtractor
from facespan.matching.scoring_model import create_default_scoring_model


def extract_samples_by_person(engine, people, *, cropped=False):
    """Extract the samples of `people`, a mapping from name to paths, keyed by name."""
    files = [LabeledFile(str(path), name) for name, paths in people.items() for path in paths]
    samples = {name: [] for name in people}
    for sample in extract_samples(TemplateExtractor(FaceAnalyzer(engine, cropped)), files)[0]:
        samples[sample.person].append(sample)
    return samples


def evaluate_identification(engine, gallery_samples, probe_samples, *, as_sets=False):
    """Return each measure in percent. Probes of people outside the gallery are non-mated."""
    names = list(gallery_samples | probe_samples)
    probes_by_person = [probe_samples.get(name, []) for name in names]
    split = GalleryProbeSplit(
        [gallery_samples.get(name, []) for name in names],
        [
            [samples] if as_sets else [[sample] for sample in samples]
            for samples in probes_by_person
        ],
    )
    result = IdentificationProtocol(
        [FittedMethod(create_default_scoring_model(engine))]
    ).evaluate_split(split)
    return {name: 100 * estimate.value for name, estimate in result.measures.items()}


def evaluate_lfw_pairs(engine, stride=1):
    """Evaluate every `stride`-th of LFW's 6,000 pairs."""
    datasets_directory = datasets.get_data_directory() / "data"
    lines = (datasets_directory / "lfw-pairs.txt").read_text("utf-8").splitlines()[1::stride]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "pairs.txt").write_text("\n".join(lines), "utf-8")
        return facespan.evaluate(
            datasets_directory / "lfw", engine, pairs=Path(directory, "pairs.txt")
        )
