"""Renders an evaluation as one self-contained HTML file without scripts."""

from base64 import b64encode
from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from facespan.atomic_write import atomic_write
from facespan.errors import MediaError, UsageError
from facespan.evaluation import labels, tables
from facespan.evaluation.dataset import create_thumbnail
from facespan.evaluation.plots import render_comparison_plot, render_plots
from facespan.evaluation.results import Evaluation
from facespan.media.sources.source import Source

_SIGNATURE = b'<meta name="generator" content="facespan evaluate">'


def validate_report_path(path: Path) -> None:
    """Check, before the evaluation runs, that `path` is new, empty or an earlier report."""
    if not path.exists():
        _verify_writable(path)
    elif not path.is_file() or not _is_report(path):
        raise UsageError(f"{path} exists and is not a report; choose another path")


def validate_plot_path(path: Path) -> None:
    """Raise `UsageError` unless `path` has the suffix .svg and can be written."""
    if path.suffix.lower() != ".svg" or path.is_dir():
        raise UsageError(f"plot must be the path of an .svg file, got {path}")
    if not path.exists():
        _verify_writable(path)


def write_plot(path: Path, evaluation: Evaluation) -> None:
    """Write the comparison plot of `evaluation` to `path` atomically, as SVG."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(render_comparison_plot(evaluation).svg, "utf-8")


def write_report(path: Path, evaluation: Evaluation) -> None:
    """Write the report atomically, readable only by its owner."""

    def get_relative_path(file: str) -> str:
        is_inside = Path(file).is_relative_to(evaluation.folder)  # a training file is not
        return str(Path(file).relative_to(evaluation.folder)) if is_inside else file

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "relative_path": get_relative_path,
        "base64": _encode_base64,
        "thumbnail": _create_file_thumbnail,
    }
    page = environment.get_template("report.html").render(
        evaluation=evaluation,
        title=Path(evaluation.folder).resolve().name,
        labels=labels,
        tables=tables,
        render_plots=render_plots,
        render_comparison_plot=render_comparison_plot,
    )
    with atomic_write(path) as temporary_path:
        temporary_path.touch(0o600)  # the report contains faces and names
        temporary_path.write_text(page, "utf-8", "backslashreplace")


def _verify_writable(path: Path) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.touch()
    path.unlink()


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(256) or not file.tell()


def _encode_base64(content: bytes | str) -> str:
    return b64encode(content.encode() if isinstance(content, str) else content).decode()


def _create_file_thumbnail(file: str) -> bytes | None:
    """Return a thumbnail of a whole image, or None for a video or an unreadable file."""
    with suppress(MediaError):
        if Source(Path(file)).detect_kind() == "image":
            return create_thumbnail(Path(file))
    return None
