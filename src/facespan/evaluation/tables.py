"""The comparison and breakdown tables, shared by the command and the HTML report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from facespan.evaluation.labels import MEASURE_LABELS, format_percentages
from facespan.evaluation.results import Estimate, Evaluation

_COMPARED_MEASURES = "rank_1", "accuracy", "eer", "fnir", "strangers_named", "far", "frr"
_SHORT_LABELS = {"fnir": "FNIR", "strangers_named": "FPIR"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def build_comparison_table(evaluation: Evaluation) -> Table:
    """Tabulate the main measures of every method under every protocol."""
    rows = [
        (
            [name, method],
            {k: v for k, v in results[name].measures.items() if k in _COMPARED_MEASURES},
        )
        for name in evaluation.results
        for method, results in evaluation.comparison.items()
    ]
    return _build_table("Methods on the same test people", ["protocol", "method"], rows)


def build_breakdown_tables(evaluation: Evaluation, protocol: str) -> Iterator[Table]:
    """Tabulate the errors of one protocol by quality and by each user-defined attribute."""
    comparison = evaluation.comparison or {evaluation.method: evaluation.results}
    header = ["group", "pairs" if protocol == "pairs" else "probes", "people", "method"]
    column_count = len(header) if evaluation.comparison else -1
    for attribute, groups in evaluation.results[protocol].breakdown.items():
        rows = [
            (
                [name, f"{group.size:,}", f"{group.people:,}", method][:column_count],
                results[protocol].breakdown[attribute][name].measures,
            )
            for name, group in groups.items()
            for method, results in comparison.items()
        ]
        title = f"By {attribute}, in the {protocol} protocol"
        yield _build_table(title, header[:column_count], rows)


def format_estimate(estimate: Estimate | None) -> str:
    """Return `estimate` and its interval as percentages, or "" for None."""
    return "{:>5}% ({}-{})".format(*format_percentages(estimate)) if estimate else ""


def _build_table(
    title: str, header: list[str], rows: Sequence[tuple[list[str], Mapping[str, Estimate]]]
) -> Table:
    keys = [key for key in MEASURE_LABELS if any(key in measures for _, measures in rows)]
    return Table(
        title,
        header + [_SHORT_LABELS.get(key, MEASURE_LABELS[key][0]) for key in keys],
        [cells + [format_estimate(measures.get(key)) for key in keys] for cells, measures in rows],
    )
