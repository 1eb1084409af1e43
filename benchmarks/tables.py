"""Markdown tables for benchmark reports."""

from collections.abc import Iterable, Sequence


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
