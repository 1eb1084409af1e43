"""Options shared by several commands, and opening the gallery that they specify."""

from __future__ import annotations

import atexit
import os
import re
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypedDict

import click

import facespan
from facespan.cli.console import ProgressReporter
from facespan.errors import UsageError

DEFAULT_GALLERY = "faces.db"
PATH = click.Path(path_type=Path, readable=False)
PATH_STRING = click.Path(readable=False)
"""A string parameter with shell completion of paths."""
_MEDIA_FILE_PATTERN = re.compile(r".+\.(jpe?g|png|mp4|mov|mkv|avi|webm)", re.IGNORECASE)

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]


class EngineOptions(TypedDict):
    """The values of `engine_options`."""

    engine: str | None
    models: str | None
    provider: str | None


class GalleryOptions(EngineOptions):
    """The values of `gallery_options`."""

    location: str


def create_flag_option(name: str, help: str) -> Decorator:
    """Return a decorator that adds the boolean option `name`, with the text `help`."""
    return click.option(name, is_flag=True, help=help)


def create_format_option(
    *extra_formats: str, default: str | None = "table", help: str = "The output format."
) -> Decorator:
    """Return a decorator that adds --format, with `extra_formats`, `default` and `help`."""
    choices = click.Choice(list(dict.fromkeys(["table", "csv", "jsonl", *extra_formats])))
    return click.option("--format", "output_format", type=choices, default=default, help=help)


def create_sheet_option(default: str) -> Decorator:
    """Return a decorator that adds --sheet, with the path `default`."""
    help = "The contact sheet, a PNG file."
    return click.option(
        "--sheet", type=PATH, metavar="FILE", default=default, show_default=True, help=help
    )


def check_output_directory(
    _: click.Context, parameter: click.Parameter, path: Path | None
) -> Path | None:
    """Return the value `path` of `parameter`; raise `UsageError` if it names a media file."""
    if path and _MEDIA_FILE_PATTERN.fullmatch(path.name) and not path.is_dir():
        raise UsageError(f"{parameter.opts[0]} takes a directory, got the file name {path}")
    return path


def _combine_options(*options: Decorator) -> Decorator:
    return lambda function: reduce(lambda inner, outer: outer(inner), options[::-1], function)


location_option = partial(
    click.option,
    "--gallery",
    "location",
    envvar="FACESPAN_GALLERY",
    metavar="LOCATION",
    type=PATH_STRING,
)
engine_option = partial(
    click.option, "--engine", envvar="FACESPAN_ENGINE", metavar="ENGINE", type=PATH_STRING
)

location = location_option(
    default=DEFAULT_GALLERY, show_default=True, help="A gallery file, or a PostgreSQL URL."
)
runtime_options = _combine_options(
    click.option(
        "--models",
        envvar="FACESPAN_MODELS",
        type=PATH_STRING,
        metavar="DIR",
        help="A directory of model files. Disables downloads.",
    ),
    click.option(
        "--provider",
        envvar="FACESPAN_PROVIDER",
        metavar="NAME",
        help="An ONNX Runtime execution provider.",
    ),
)
engine_options = _combine_options(
    engine_option(
        help="sface, classic or an engine file; the suffix +int8 quantizes it. Default: the"
        " gallery's, else sface."
    ),
    runtime_options,
)
gallery_options = _combine_options(location, engine_options)
# --engine and --models are ignored, so that scripts can pass them to every command.
location_only = _combine_options(
    location,
    *(click.option(name, hidden=True, expose_value=False) for name in ("--engine", "--models")),
)
cropped = create_flag_option("--cropped", "Each image is already a face crop.")
stranger_rate_option = partial(
    click.option,
    "--stranger-rate",
    show_default=True,
    metavar="RATE",
    help="The target false positive identification rate (FPIR).",
)
top_k = click.option("--top-k", type=int, metavar="N", help="Also list the N best-scoring people.")
stranger_rate = stranger_rate_option(default=0.01)
exclude = click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="Omit the files and directories that match. Repeatable.",
)
ray = click.option("--ray", metavar="ADDRESS", help="Process the files on this Ray cluster.")
yes = click.option("--yes", "-y", is_flag=True, help="Skip the confirmation prompt.")


def report_download_progress(file: str, done: int, size: int) -> None:
    """Show that `done` of `size` bytes of the model `file` have been downloaded."""
    if file not in _DOWNLOAD_REPORTERS:
        _DOWNLOAD_REPORTERS[file] = ProgressReporter(f"Downloading {file}")
        # After a failed download, an open bar would leave the terminal's cursor hidden.
        atexit.register(_DOWNLOAD_REPORTERS[file].close)
    _DOWNLOAD_REPORTERS[file](done, size)
    if done >= size:
        _DOWNLOAD_REPORTERS.pop(file).close()


_DOWNLOAD_REPORTERS: dict[str, ProgressReporter] = {}


def find_default_gallery() -> str | None:
    """Return the default gallery's path if it exists, otherwise None."""
    return DEFAULT_GALLERY if Path(DEFAULT_GALLERY).exists() else None


def is_default_gallery_missing() -> bool:
    """Return whether the user named no gallery, and the default one does not exist."""
    source = click.get_current_context().get_parameter_source("location")
    return source is click.core.ParameterSource.DEFAULT and not os.path.lexists(DEFAULT_GALLERY)


def open_gallery(
    location: str,
    engine: str | None = None,
    models: str | None = None,
    provider: str | None = None,
    *,
    create: bool = False,
) -> facespan.Gallery:
    """Open a gallery, showing the progress of model downloads."""
    return facespan.Gallery(
        location,
        engine,
        create=create,
        models=models,
        provider=provider,
        download=report_download_progress,
    )
