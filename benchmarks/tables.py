"""Markdown tables for benchmark reports."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from statistics import fmean, stdev


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a Markdown table. Floats get one decimal; pass strings for other formats."""
    cells = [
        [f"{value:.1f}" if isinstance(value, float) else str(value) for value in row]
        for row in rows
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])


def print_table(title, rows):
    """Print ``{row: {column: value}}`` as a Markdown table, with `title` over the row names."""
    columns = list(next(iter(rows.values())))
    cells = [[name, *(row[column] for column in columns)] for name, row in rows.items()]
    print(format_table([title, *columns], cells), end="\n\n", flush=True)


def get_rank1(evaluation, attribute=None, baseline=None):
    """Return each method's rank-1 percentage in an evaluation of one protocol.

    With `attribute`, each value is ``{group: percentage}``. The unadapted engine is included
    only if `baseline` gives it a label.
    """
    rates = {}
    for label, results in evaluation.comparison.items():
        (result,) = results.values()
        groups = result.breakdown[attribute] if attribute else {None: result}
        values = {name: 100 * group.measures["rank_1"].value for name, group in groups.items()}
        if label := baseline if label == "none" else label:
            rates[label] = values if attribute else values[None]
    return rates


def get_probe_ranks(evaluation, label):
    """Return the `ProbeRanks` of one method in an evaluation of one protocol."""
    (result,) = evaluation.comparison[label].values()
    return result.probes


def format_paired_gain(evaluation, label, baseline, patterns):
    """Format the rank-1 gain of a method over `baseline`, with its standard error over people.

    Only the probes whose file matches one of the glob `patterns` count.
    """
    first, second = (get_probe_ranks(evaluation, name) for name in (label, baseline))
    gains = defaultdict(list)
    for person, file, rank, baseline_rank in zip(*first, second.ranks, strict=True):
        if any(map(PurePath(file).match, patterns)):
            gains[person].append(100 * (int(rank == 1) - int(baseline_rank == 1)))
    means = [fmean(values) for values in gains.values()]
    return f"{fmean(means):+.1f} ± {stdev(means) / len(means) ** 0.5:.1f}"
