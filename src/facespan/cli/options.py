"""Options shared by several commands, and opening the gallery that they specify."""

from __future__ import annotations

import atexit
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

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


@dataclass
class GallerySettings:
    """The values of the gallery and engine options, which a command gets as its first argument."""

    location: str = DEFAULT_GALLERY
    engine: str | None = None
    models: str | None = None
    provider: str | None = None

    @property
    def engine_arguments(self) -> dict[str, Any]:
        """The keyword arguments with which the library loads the engine."""
        runtime = {"models": self.models, "provider": self.provider}
        return {"engine": self.engine, "download": _report_download_progress, **runtime}

    def open_gallery(self, *, create: bool = False) -> facespan.Gallery:
        return facespan.Gallery(self.location, create=create, **self.engine_arguments)

    def inherit_engine(self) -> None:
        """Select the gallery's engine, unless the user selected one."""
        if not self.engine:
            with self.open_gallery() as gallery:
                self.engine = gallery.engine.reference


def create_path_option(name: str, metavar: str, help: str, **attributes: Any) -> Decorator:
    return click.option(name, type=PATH, metavar=metavar, help=help, **attributes)


def create_repeatable_option(name: str, metavar: str, help: str, *parameter: str) -> Decorator:
    """Return a decorator that adds an option with a tuple of values, optionally as `parameter`."""
    return click.option(name, *parameter, multiple=True, metavar=metavar, help=help)


def create_flag_option(name: str, help: str) -> Decorator:
    return click.option(name, is_flag=True, help=help)


def create_format_option(
    *extra_formats: str, default: str | None = "table", help: str = "The output format."
) -> Decorator:
    """Return a decorator that adds --format, with `extra_formats`, `default` and `help`."""
    choices = click.Choice(list(dict.fromkeys(["table", "csv", "jsonl", *extra_formats])))
    return click.option("--format", "output_format", type=choices, default=default, help=help)


def create_sheet_option(default: str) -> Decorator:
    help = "The contact sheet, a PNG file."
    return create_path_option("--sheet", "FILE", help, default=default, show_default=True)


def check_output_directory(
    _: click.Context, parameter: click.Parameter, path: Path | None
) -> Path | None:
    """Return the value `path` of `parameter`; raise `UsageError` if it names a media file."""
    if path and _MEDIA_FILE_PATTERN.fullmatch(path.name) and not path.is_dir():
        raise UsageError(f"{parameter.opts[0]} takes a directory, got the file name {path}")
    return path


def _combine_options(*options: Decorator) -> Decorator:
    return lambda function: reduce(lambda inner, outer: outer(inner), options[::-1], function)


def _create_setting(name: str, metavar: str, help: str, *parameter: str, **extra: Any) -> Decorator:
    """Return an option that stores its value, or its environment variable, in `GallerySettings`."""

    def store_value(context: click.Context, option: click.Parameter, value: str | None) -> None:
        setattr(context.ensure_object(GallerySettings), str(option.name), value)

    extra |= {"metavar": metavar, "help": help, "envvar": f"FACESPAN_{name[2:].upper()}"}
    return click.option(name, *parameter, callback=store_value, expose_value=False, **extra)


def create_location_option(help: str, default: str = "") -> Decorator:
    """Return a decorator that adds --gallery, and passes the `GallerySettings` to the command."""
    extra = {"type": PATH_STRING, "default": default, "show_default": bool(default)}
    option = _create_setting("--gallery", "LOCATION", help, "location", **extra)
    return _combine_options(option, click.make_pass_decorator(GallerySettings))


paths = click.argument("paths", metavar="[PATH]...", type=PATH_STRING, nargs=-1)
location = create_location_option("A gallery file, or a PostgreSQL URL.", DEFAULT_GALLERY)
runtime_options = _combine_options(
    _create_setting(
        "--models", "DIR", "A directory of model files. Disables downloads.", type=PATH_STRING
    ),
    _create_setting("--provider", "NAME", "An ONNX Runtime execution provider."),
)
_ENGINE_HELP = (
    "sface, classic or an engine file; the suffix +int8 quantizes it. Default: the gallery's,"
    " else sface."
)
engine_options = _combine_options(
    _create_setting("--engine", "ENGINE", _ENGINE_HELP, type=PATH_STRING), runtime_options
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
exclude = create_repeatable_option(
    "--exclude", "GLOB", "Omit the files and directories that match. Repeatable."
)
ray = click.option("--ray", metavar="ADDRESS", help="Process the files on this Ray cluster.")
yes = click.option("--yes", "-y", is_flag=True, help="Skip the confirmation prompt.")


def _report_download_progress(file: str, done: int, size: int) -> None:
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
