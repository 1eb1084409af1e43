"""The `evaluate` entry point, which runs the protocols on a labeled dataset."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from numbers import Integral
from pathlib import Path
from typing import Literal

from facespan.analysis.analyzer import FaceAnalyzer
from facespan.engines import Engine
from facespan.engines.settings import EngineSettings, PathLike
from facespan.errors import DataError, UsageError, create_missing_extra_error
from facespan.evaluation.dataset import (
    LabeledSample,
    count_faces,
    estimate_face_counts,
    extract_samples,
    list_labeled_files,
)
from facespan.evaluation.engine_calibration import measure_engine_calibration
from facespan.evaluation.fitted_method import FittedMethod
from facespan.evaluation.groups import load_groups
from facespan.evaluation.identification import PARTITION_COUNTS
from facespan.evaluation.lfw_pairs_parser import read_pairs
from facespan.evaluation.method_training import (
    MAX_SPLIT_COUNT,
    Methods,
    TrainingFold,
    create_training_folds,
    explain_high_fnir,
    label_methods,
    validate_training_counts,
)
from facespan.evaluation.protocol_suite import ProtocolSuite
from facespan.evaluation.results import Evaluation
from facespan.evaluation.splits import SplitPatterns
from facespan.extraction.extractor import ProgressCallback, TemplateExtractor
from facespan.gallery import Gallery
from facespan.inference.model_files import DownloadCallback
from facespan.matching import ScoringModel, validate_stranger_rate
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.media.sources.exclusion import Globs

PROTOCOLS = (*PARTITION_COUNTS, "pairs")
MAX_DRAWS = 1000


def evaluate(
    folder: PathLike,
    engine: PathLike | Engine | None = None,
    *,
    gallery: Gallery | PathLike | None = None,
    plain: bool = False,
    protocols: str | Sequence[str] = (),
    enroll: str | Sequence[str] = (),
    probe: str | Sequence[str] = (),
    pairs: PathLike | None = None,
    cropped: bool = False,
    stranger_rate: float = 0.01,
    draws: int | None = None,
    seed: int = 0,
    report: PathLike | None = None,
    models: PathLike | None = None,
    provider: str | None = None,
    download: DownloadCallback | None = None,
    progress: ProgressCallback | None = None,
    exclude: Globs = (),
    methods: Methods = (),
    train: PathLike | None = None,
    groups: PathLike | Mapping[str, Mapping[str, object]] | None = None,
    plot: PathLike | None = None,
    train_people: int | None = None,
    splits: int | None = None,
    estimator_input: Literal["embeddings", "images"] = "embeddings",
) -> Evaluation:
    """Measure recognition accuracy on a labeled dataset. Nothing is enrolled or stored.

    Parameters
    ----------
    folder : PathLike
        The dataset, laid out as ``<name>/*``.
    engine : PathLike | Engine | None
        An engine name, an engine file or `Gallery.engine`. The default is the engine of `gallery`,
        or the default engine.
    gallery : Gallery | PathLike | None
        Supplies the engine and the adapted scoring model. Its people are not used.
    plain : bool
        Ignore the gallery's adaptation.
    protocols : str | Sequence[str]
        Any of "single", "sets", "open-set" and "pairs". The default is "pairs" if `pairs` is
        given, and otherwise every protocol that the files allow.
    enroll, probe : str | Sequence[str]
        Glob patterns for the gallery files and the probe files.
    pairs : PathLike | None
        A pairs file in the LFW format.
    cropped : bool
        Treat each image as a face crop.
    stranger_rate : float
        The target false positive identification rate (FPIR).
    draws : int | None
        The number of open-set trials, from 0 to 1000. The default depends on the probe count.
    seed : int
        Seeds the splits, the trials and the confidence intervals.
    report : PathLike | None
        The path of an HTML report to write. It requires the "report" extra.
    models, provider, download
        As in `FaceAnalyzer`.
    progress : ProgressCallback | None
        Receives the completed and total file counts.
    exclude : str or sequence of str, optional
        Glob patterns of the files and directories to omit.
    methods : str, estimator, list or dict
        The methods to compare with the unadapted engine: names that `Gallery.adapt` accepts, "auto"
        for its automatic choice, or scikit-learn estimators. The keys of a dict are labels. Each is
        fitted on every third of the people in turn, and tested on the others.
    train : PathLike | None
        A labeled directory on which to fit `methods` instead. People in `folder` are omitted.
    groups : PathLike | Mapping[str, Mapping[str, object]] | None
        A CSV file, or ``{attribute: {person or file: group}}``, by which to break down the errors.
    plot : PathLike | None
        The path of an SVG file for the error curves of all methods. It requires the "report" extra.
    train_people : int | None
        The number of people on whom `methods` are fitted.
    splits : int | None
        The number of random splits into training and test people, from 1 to 1000, which replace
        the three fixed splits.
    estimator_input : {"embeddings", "images"}
        What the estimators in `methods` receive: the engine's embeddings, or its aligned faces as
        uint8 grayscale images of shape (n, height, width).

    Returns
    -------
    Evaluation
        The result of each protocol.

    Raises
    ------
    UsageError
        If an option is invalid.
    DataError
        If the pairs or groups are invalid, or the dataset is too small for a protocol or method.
    """
    requested, patterns = _to_list(protocols), SplitPatterns(_to_list(enroll), _to_list(probe))
    protocol_names = _select_protocols(requested, patterns, pairs is not None)
    _validate_options(stranger_rate, draws, seed)
    labeled_methods = label_methods(methods)
    _validate_training_options(bool(labeled_methods), train, train_people, splits, pairs)
    if estimator_input not in ("embeddings", "images"):
        raise UsageError(
            f"estimator_input must be 'embeddings' or 'images', got {estimator_input!r}"
        )
    has_images = estimator_input == "images"
    if report is not None or plot is not None:
        try:
            import facespan.evaluation.report as report_writer
        except ModuleNotFoundError as error:
            raise create_missing_extra_error("report") from error
        if report is not None:
            report_writer.validate_report_path(Path(report))
        if plot is not None:
            report_writer.validate_plot_path(Path(plot))

    files = list_labeled_files(folder, exclude)
    pair_list = None if pairs is None else read_pairs(pairs, files)
    file_groups, unmatched_keys = ({}, []) if groups is None else load_groups(groups, files)
    training_files = [] if train is None else list_labeled_files(train, exclude)
    split_files = set() if protocol_names == ["pairs"] else set(patterns.select_files(files))
    required_files = split_files.union(*(pair_list.pairs if pair_list else ()))
    test_files = [label for label in files if label in required_files]

    def create_folds(test_counts: Counter[str], train_counts: Counter[str]) -> list[TrainingFold]:
        other_people = None if train is None else train_counts.keys() - test_counts.keys()
        folds = create_training_folds(test_counts, other_people, train_people, splits, seed)
        validate_training_counts(labeled_methods, folds, test_counts + train_counts)
        return folds

    if labeled_methods:  # refuses too few people before the slow extraction
        create_folds(estimate_face_counts(test_files), estimate_face_counts(training_files))
    loaded_engine, scoring_model, fitted_on = _load_engine_and_model(
        gallery, EngineSettings(engine, models, provider, download)
    )
    default_model = create_default_scoring_model(loaded_engine)
    if plain:
        scoring_model, fitted_on = default_model, set()
    method_label = scoring_model.method
    baseline_label = "none" if method_label == "none" else f"gallery ({method_label})"
    if labeled_methods.get(baseline_label, baseline_label) != baseline_label:
        raise UsageError(f"the method label {baseline_label!r} is reserved for the baseline")
    analyzer = FaceAnalyzer(
        loaded_engine, cropped, include_crops=report is not None, include_aligned_faces=has_images
    )
    extractor = TemplateExtractor(analyzer, face_selection="primary", compute_digests=True)
    samples, unreadable = extract_samples(extractor, test_files, progress)
    no_face = tuple(sample.file for sample in samples if sample.embeddings is None)
    people = {sample.person for sample in samples}

    notes, training_samples, comparison = [], [], {}
    if train is not None:
        other_files = [label for label in training_files if label.person not in people]
        other_samples, failures = extract_samples(extractor, other_files, progress)
        unreadable += failures
        test_digests = {sample.digest for sample in samples}
        training_samples = [sample for sample in other_samples if sample.digest not in test_digests]
        if omitted_count := len(training_files) - len(training_samples) - len(failures):
            notes.append(
                f"{omitted_count:,} training files were omitted, because they have the name of a"
                " person under test or the content of a file under test."
            )
    suite = ProtocolSuite(
        samples,
        [sample for sample in samples if sample.label in split_files],
        training_samples or samples,
        patterns,
        pair_list,
        file_groups,
        default_model,
        has_images,
        stranger_rate,
        draws,
        seed,
    )
    folds = []
    if labeled_methods:
        folds = create_folds(count_faces(samples), count_faces(training_samples))
    baseline = [FittedMethod(scoring_model, fold.test_people) for fold in folds]
    results, skipped = {}, {}
    for name in protocol_names:
        try:
            results[name] = suite.run_protocol(name, baseline or [FittedMethod(scoring_model)])
        except DataError as error:
            skipped[name] = str(error)
    if not results or (requested and skipped):
        details = f"; of {len(required_files)} files, {len(no_face)} have no face"
        details += f" and {len(unreadable)} cannot be read"
        cause = next(iter(skipped.values())) + (details if no_face or unreadable else "")
        raise DataError(f"too little data in {os.fspath(folder)}: {cause}")

    if labeled_methods:
        comparison[baseline_label] = results
        uncalibrated_labels = []
        for label, method in labeled_methods.items():
            if label != baseline_label:
                comparison[label], is_calibrated = suite.evaluate_method(
                    label, method, folds, results
                )
                uncalibrated_labels += [] if is_calibrated else [label]
                notes += explain_high_fnir(label, method, folds, comparison[label], results)
        if uncalibrated_labels:
            notes.append(
                "No decision is measured for methods without a calibrated threshold:"
                f" {'; '.join(uncalibrated_labels)}."
            )
        method_label = next(iter(labeled_methods))
        results = comparison[method_label]
    if unmatched_keys:
        notes.append(
            f"{len(unmatched_keys):,} of the keys in the groups match no person or file,"
            f" such as {unmatched_keys[0]}."
        )

    training_overlap = sorted(people & fitted_on)
    evaluation = Evaluation(
        folder=os.fspath(folder),
        engine=loaded_engine.name,
        method=method_label,
        cropped=cropped,
        seed=seed,
        stranger_rate=stranger_rate,
        people=len(people),
        files=len(required_files),
        results=results,
        no_face=no_face,
        unreadable=tuple(unreadable),
        fitted_on=tuple(training_overlap),
        notes=(*_build_notes(samples, training_overlap, skipped), *notes),
        comparison=comparison,
        calibration=measure_engine_calibration(samples, seed),
    )
    if report is not None:
        report_writer.write_report(Path(report), evaluation)
    if plot is not None:
        report_writer.write_plot(Path(plot), evaluation)
    return evaluation


def _to_list(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _select_protocols(
    requested: Sequence[str], patterns: SplitPatterns, has_pairs: bool
) -> list[str]:
    for name in requested:
        if name not in PROTOCOLS:
            raise UsageError(f"unknown protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    if "pairs" in requested and not has_pairs:
        raise UsageError("the pairs protocol needs a pairs list")
    selected = {*requested, "pairs"} if has_pairs else requested or PARTITION_COUNTS
    names = [name for name in PROTOCOLS if name in selected]
    if names == ["pairs"] and (patterns.enroll or patterns.probe):
        raise UsageError("a pairs list names its own files, so it takes no enroll or probe pattern")
    return names


def _validate_options(stranger_rate: float, draws: int | None, seed: int) -> None:
    validate_stranger_rate(stranger_rate)
    if not 0 <= (draws or 0) <= MAX_DRAWS:
        raise UsageError(f"draws must be in [0, {MAX_DRAWS}], got {draws}")
    if seed < 0:
        raise UsageError(f"seed must be non-negative, got {seed}")


def _validate_training_options(
    has_methods: bool,
    train: PathLike | None,
    train_people: int | None,
    splits: int | None,
    pairs: PathLike | None,
) -> None:
    for name, value in (("train", train), ("train_people", train_people), ("splits", splits)):
        if value is not None and not has_methods:
            raise UsageError(f"{name} requires at least one method to fit")
    if train_people is not None and not (isinstance(train_people, Integral) and train_people >= 2):
        raise UsageError(f"train_people must be an integer of at least 2, got {train_people!r}")
    if splits is not None and not (isinstance(splits, Integral) and 1 <= splits <= MAX_SPLIT_COUNT):
        raise UsageError(f"splits must be an integer in [1, {MAX_SPLIT_COUNT}], got {splits!r}")
    if splits is not None and pairs is not None:
        raise UsageError("splits cannot be combined with pairs, because each pair is scored once")


def _load_engine_and_model(
    gallery: Gallery | PathLike | None, settings: EngineSettings
) -> tuple[Engine, ScoringModel, set[str]]:
    """Return the engine, the scoring model and the names of the model's training identities."""
    if gallery is None:
        engine = settings.load_engine()
        return engine, create_default_scoring_model(engine), set()
    with ExitStack() as stack:
        if not isinstance(gallery, Gallery):
            gallery = stack.enter_context(Gallery(gallery, create=False, **vars(settings)))
        elif settings.engine:
            raise UsageError("engine cannot be given with an open gallery, which has its own")
        return gallery.engine, *gallery.face_space()


def _build_notes(
    samples: Sequence[LabeledSample], training_overlap: Sequence[str], skipped: dict[str, str]
) -> tuple[str, ...]:
    notes = [f"The protocol {name} was skipped: {cause}." for name, cause in skipped.items()]
    if training_overlap:
        notes.append(
            f"The scoring model was fitted on {len(training_overlap):,} of the people under test,"
            f" such as {training_overlap[0]}, so expect worse figures on other people"
            " and new images."
        )
    digests = Counter(sample.digest for sample in samples)
    if duplicates := [sample.file for sample in samples if digests[sample.digest] > 1]:
        notes.append(f"{len(duplicates):,} files have an identical copy, such as {duplicates[0]}.")
    return tuple(notes)
