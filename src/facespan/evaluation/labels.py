"""Display names and text formatting, shared by the command's table and the HTML report."""

from facespan.evaluation.results import Estimate, Evaluation, MeasuredCalibration, ProtocolResult

PROTOCOL_LABELS = {
    "single": (
        "Single gallery image",
        "One image of each person is enrolled; every other file is a probe.",
    ),
    "sets": (
        "Image sets with strangers",
        "Each subdirectory, each video and a person's remaining images form one probe.",
    ),
    "open-set": ("Open-set identification", "Each file is a mated or non-mated probe."),
    "pairs": ("Pairs list", "Each pair is classified as the same person or different people."),
}

MEASURE_LABELS = {
    "rank_1": ("Rank 1", "the nearest person is the right one"),
    "rank_5": ("Rank 5", "the right person is among the nearest 5"),
    "rank_10": ("Rank 10", "the right person is among the nearest 10"),
    "accuracy": ("Accuracy", "pairs classified correctly, at the other folds' best threshold"),
    "eer": ("EER", "where false accepts equal false rejects, one to one"),
    "tar_at_far_1%": ("TAR at FAR 1%", "true accepts, at 1 false accept in 100"),
    "tar_at_far_0.1%": ("TAR at FAR 0.1%", "true accepts, at 1 false accept in 1,000"),
    "tar_at_far_0.01%": ("TAR at FAR 0.01%", "true accepts, at 1 false accept in 10,000"),
    "named_right": ("Named right (TPIR)", "probes of enrolled people that get the correct name"),
    "fnir": ("FNIR at rank 1", "false negative identification rate: missed plus misnamed"),
    "misnamed": ("Misnamed", "probes of enrolled people that get a wrong name"),
    "missed": ("Missed", "probes of enrolled people that get no name"),
    "strangers_named": (
        "Strangers named (FPIR)",
        "false positive identification rate: probes of people not enrolled that get a name",
    ),
    "recognition_rate": ("Recognition rate", "correct names among those given to enrolled people"),
    "far": ("FAR", "different-person pairs accepted, at facespan's threshold"),
    "frr": ("FRR", "same-person pairs rejected, at facespan's threshold"),
}


def format_percentages(estimate: Estimate) -> list[str]:
    """Format value, low and high as percentages, with two decimals within 1% of 0 or 1."""
    decimals = 2 if 0 < min(estimate.value, 1 - estimate.value) < 0.01 else 1
    return [f"{100 * rate:.{decimals}f}" for rate in estimate]


def format_settings(evaluation: Evaluation) -> str:
    """Summarize the dataset and the settings in one line."""
    adaptation = "not adapted" if evaluation.method == "none" else f"adapted by {evaluation.method}"
    if evaluation.comparison:
        adaptation = "methods fitted on other people"
    return (
        f"{evaluation.people:,} people in {evaluation.files:,} files; engine {evaluation.engine},"
        f" {adaptation}; stranger rate {100 * evaluation.stranger_rate:g}%; seed {evaluation.seed}"
    )


def format_calibration(calibration: MeasuredCalibration) -> str:
    """Format a measured calibration as lines of an engine file."""
    return (
        f"# For [descriptor] in an engine file, from {calibration.pairs:,} non-mated pairs"
        f" of {calibration.people:,} people:\n"
        f"threshold = {calibration.threshold}\nimpostor_mean = {calibration.impostor_mean}"
    )


def format_counts(result: ProtocolResult) -> str:
    """Format the nonzero counts of a protocol, and its standard error if it has one."""
    parts = [f"{name.replace('_', ' ')} {n:,}" for name, n in result.counts.items() if n]
    if result.standard_error is not None:
        parts.append(f"standard error over folds {result.standard_error:.2%}")
    return ", ".join(parts)


def get_measure_labels(evaluation: Evaluation) -> dict[str, tuple[str, str]]:
    """Return the name and description of each measure that a protocol reports, in display order."""
    keys = {key for result in evaluation.results.values() for key in result.measures}
    return {key: label for key, label in MEASURE_LABELS.items() if key in keys}
