"""SVG plots of the curves of an evaluation."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from matplotlib.typing import ColorType

from facespan.array_types import FloatArray
from facespan.evaluation.results import Evaluation, ProtocolResult
from facespan.methods.metrics import OpenSetCurve

BLUE, ORANGE = "#1f6fb2", "#d1610a"
_PERCENT = FuncFormatter(lambda rate, _: f"{100 * rate:g}%")


class Plot(NamedTuple):
    title: str
    svg: str


def render_plots(result: ProtocolResult) -> Iterator[Plot]:
    axes = create_axes("False accepts (FAR)", "True accepts (TAR)")
    _plot_on_log_axis(axes, result.roc.far, result.roc.tar)
    yield Plot("ROC, one to one", render_svg(axes))

    if result.cmc is not None:
        axes = create_axes("Rank", "Identification rate")
        marker = "." if len(result.cmc) <= 40 else ""
        axes.plot(np.arange(len(result.cmc)) + 1, result.cmc, color=BLUE, marker=marker)
        ticks = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]).tick_values(0, len(result.cmc))
        axes.set_xticks([1, *(tick for tick in ticks if 1 < tick <= len(result.cmc))])
        _format_percent_axis(axes)
        yield Plot("Cumulative match (CMC)", render_svg(axes))

    axes = create_axes("Score", "Fraction of comparisons")
    edges, genuine, impostor = result.scores
    axes.stairs(impostor, edges, fill=True, color=ORANGE, alpha=0.6, label="Different people")
    axes.stairs(genuine, edges, fill=True, color=BLUE, alpha=0.6, label="Same person")
    axes.yaxis.set_major_formatter(_PERCENT)
    axes.margins(y=0.25)
    axes.legend(frameon=False, ncols=2, loc="upper center")
    yield Plot("Scores", render_svg(axes))

    if result.open_set is not None:
        axes = create_axes("Strangers named (FPIR)", "Missed or misnamed (FNIR)")
        left_limit = _plot_on_log_axis(axes, result.open_set.far, compute_fnir(result.open_set))
        if _plot_operating_point(axes, result, left_limit, ORANGE):
            axes.legend()  # the frame distinguishes the legend's marker from the data point
        yield Plot("FNIR against FPIR", render_svg(axes))


def render_comparison_plot(evaluation: Evaluation) -> Plot:
    """Plot the error trade-off of all methods under the last protocol.

    It shows FNIR against FPIR if every method has an open-set curve, and else FRR against FAR.
    """
    protocol = list(evaluation.results)[-1]
    comparison = evaluation.comparison or {evaluation.method: evaluation.results}
    results = [results[protocol] for results in comparison.values()]
    curves = [(x.open_set.far, compute_fnir(x.open_set)) for x in results if x.open_set]
    labels, title = ("Strangers named (FPIR)", "Missed or misnamed (FNIR)"), "FNIR against FPIR"
    is_open_set = len(curves) == len(results)
    if not is_open_set:
        curves = [(result.roc.far, result.roc.frr) for result in results]
        labels, title = ("False accepts (FAR)", "False rejects (FRR)"), "FRR against FAR"
    axes = create_axes(*labels, (7.5, max(4.0, 0.25 * len(curves) + 0.8)))
    left_limits = [
        _plot_on_log_axis(axes, *curve, color=f"C{i % 10}", linestyle=("-", "--", ":")[i // 10 % 3])
        for i, curve in enumerate(curves)
    ]
    axes.set_xlim(max(left_limits), 1)
    names = ["".join(filter(str.isprintable, label))[:50] for label in comparison]
    handles = list(axes.lines)
    point_count = sum(
        _plot_operating_point(axes, result, max(left_limits), line.get_color())
        for result, line in zip(results, handles, strict=True)
        if is_open_set
    )
    if point_count:
        handles += [Line2D([], [], marker=marker, color="gray", linestyle="") for marker in "o<"]
        names += ["Operating point", "The same, at FPIR = 0"]
    axes.set_title(title := f"{title}, in the {protocol} protocol", loc="left")
    legend = axes.legend(handles, names, frameon=False, loc="upper left", bbox_to_anchor=(1.02, 1))
    for text in legend.get_texts():
        text.set_parse_math(False)  # a label is plain text, even with dollar signs
    return Plot(title, render_svg(axes))


def compute_fnir(curve: OpenSetCurve) -> FloatArray:
    """Compute the rank-1 FNIR, which counts both rejections and misidentifications."""
    # The recognition rate is NaN at thresholds that reject every probe.
    return 1 - (1 - curve.frr) * np.nan_to_num(curve.recognition)


def create_axes(x_label: str, y_label: str, size: tuple[float, float] = (4.4, 3.1)) -> Axes:
    """Create a figure of `size` inches with one set of axes in the report's style."""
    axes = Figure(size, layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e8eb")
    axes.set_axisbelow(True)
    return axes


def render_svg(axes: Axes) -> str:
    """Render a figure deterministically."""
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "facespan"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return text.getvalue()


def _plot_on_log_axis(
    axes: Axes, x_rates: FloatArray, y_rates: FloatArray, color: str = BLUE, linestyle: str = "-"
) -> float:
    """Plot with a logarithmic x axis. Return its left limit, at which a rate of 0 is drawn."""
    left_limit = min(float(x_rates[x_rates > 0].min(initial=1)), 0.1) / 2
    visible = slice(np.count_nonzero(x_rates) + 1)
    x, y = np.maximum(x_rates[visible], left_limit), y_rates[visible]
    axes.plot(x, y, color=color, linestyle=linestyle, drawstyle="steps-pre")
    axes.set(xscale="log", xlim=(left_limit, 1))
    axes.xaxis.set_major_formatter(_PERCENT)
    axes.xaxis.set_minor_formatter(NullFormatter())
    _format_percent_axis(axes)
    return left_limit


def _plot_operating_point(
    axes: Axes, result: ProtocolResult, left_limit: float, color: ColorType
) -> bool:
    """Mark the rates at the decision threshold. Return False if the method has no threshold."""
    if not {"strangers_named", "fnir"} <= result.measures.keys():
        return False
    fpir, fnir = (result.measures[name].value for name in ("strangers_named", "fnir"))
    label, marker = ("Operating point", "o") if fpir else ("Operating point (FPIR = 0)", "<")
    axes.plot(max(fpir, left_limit), fnir, marker, color=color, label=label, clip_on=False)
    _format_percent_axis(axes)
    return True


def _format_percent_axis(axes: Axes) -> None:
    """Format the y axis as percentages, spanning the data and at least 5 percentage points."""
    low, high = axes.dataLim.intervaly
    low, high = max(min(low, high - 0.05), 0), min(max(high, low + 0.05), 1)
    axes.set_ylim(low - (high - low) / 25, high + (high - low) / 25)
    axes.yaxis.set_major_formatter(_PERCENT)
