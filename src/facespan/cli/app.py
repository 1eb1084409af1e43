"""The entry point: dispatches to a command, and maps exceptions to messages and exit codes."""

import atexit
import gc
import io
import os
import signal
import sys
from _thread import interrupt_main
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from importlib import import_module
from pathlib import Path
from threading import Timer
from types import FrameType

import click

from facespan import __version__
from facespan.cli.console import EXIT_FAILURE, discard_output, print_message
from facespan.errors import FacespanError

_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141  # as shells report SIGINT and SIGPIPE
_COMMANDS = (
    *("demo", "enroll", "identify", "verify", "redact", "people", "metadata", "rename", "remove"),
    *("reindex", "adapt", "evaluate", "index", "find", "label", "cluster", "kept", "export-xmp"),
    *("serve", "export", "import"),
)
_SHARED_MODULES = {  # each other command has a module with its own name
    **dict.fromkeys(("metadata", "rename", "remove", "reindex"), "people"),
    **dict.fromkeys(("export", "import"), "backup"),
    "kept": "cluster",
}


class _LazyCommandGroup(click.Group):
    """Import only the module of the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        cmd_name = "enroll" if cmd_name == "enrol" else cmd_name
        if cmd_name not in _COMMANDS:
            return None
        module = _SHARED_MODULES.get(cmd_name, cmd_name.replace("-", "_"))
        members = vars(import_module(f"facespan.cli.commands.{module}")).values()
        return next(
            member
            for member in members
            if isinstance(member, click.Command) and member.name == cmd_name
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _override_click_errors():
            if not ctx.resilient_parsing:
                _check_repeated_options(self, ctx, args)
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _override_click_errors():
            result = super().invoke(ctx)
            sys.stdout.flush()  # a write error at interpreter shutdown would exit with 120
            return result


@contextmanager
def _override_click_errors() -> Iterator[None]:
    """Avoid Click's exit code 1, which is a verification result, and redact its messages."""
    try:
        yield
    except (KeyboardInterrupt, click.Abort):
        sys.exit(_EXIT_INTERRUPTED)
    except BrokenPipeError:
        discard_output(sys.stdout)
        sys.exit(_EXIT_BROKEN_PIPE)
    except click.ClickException as error:
        error.show(message := io.StringIO())
        print_message(*message.getvalue().removesuffix("\n").split("\n"))
        sys.exit(EXIT_FAILURE)


@click.group(
    cls=_LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option("--gallery", hidden=True)
@click.option("--engine", hidden=True)
@click.option("--models", hidden=True)
@click.version_option(__version__, message="facespan %(version)s")
def _root_command(**settings: str | None) -> None:
    """Recognize enrolled people in images and videos, on a CPU."""
    # These options are accepted before the command name as well as after it.
    for name, value in settings.items():
        if value is not None:
            os.environ[f"FACESPAN_{name.upper()}"] = value


def _handle_termination(number: int, frame: FrameType | None) -> None:
    """Do what the running command does on Ctrl-C, which a shell ignores in a background job."""
    signal.signal(number, lambda *_: None)  # a repeated signal must not interrupt the cleanup
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)


def _repeat_lost_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Interrupt again if a callback, as of PyAV's file input, could not propagate the interrupt."""
    if unraisable.exc_type is KeyboardInterrupt:
        signal.signal(signal.SIGTERM, _handle_termination)
        Timer(0.005, interrupt_main, [signal.SIGTERM]).start()  # after the callback has returned
    else:
        sys.__unraisablehook__(unraisable)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    with suppress(ValueError):  # only the main thread can handle signals
        signal.signal(signal.SIGTERM, _handle_termination)
        sys.unraisablehook = _repeat_lost_interrupt
    # Files are processed on one thread per core, so library threads would oversubscribe the CPU.
    for variable in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(variable, "1")
    # OpenCV would log its decoders' errors, which the file's result already reports.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    gc.set_threshold(100_000)  # above the object count of the imports, which make no garbage
    atexit.register(gc.freeze)  # a final garbage collection would only delay the exit
    # The stream is None if the caller closed its descriptor.
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        _root_command(prog_name="facespan")
    except (FacespanError, OSError) as error:
        print_message(*f"facespan: {error}".split("\n"))
        try:
            sys.stdout.flush()
        except OSError:
            discard_output(sys.stdout)
        sys.exit(EXIT_FAILURE)
    except MemoryError:
        print_message("facespan: out of memory")
        sys.exit(EXIT_FAILURE)
    except Exception:  # Python would exit with 1, which is a verification result
        sys.excepthook(*sys.exc_info())
        sys.exit(EXIT_FAILURE)


def _check_repeated_options(group: click.Group, context: click.Context, args: list[str]) -> None:
    """Reject different values for a single-valued option, of which Click would keep the last."""
    values_by_option: dict[str, set[object]] = defaultdict(set)
    remaining_args = _collect_option_values(group, context, args, values_by_option)
    if remaining_args and (command := group.get_command(context, remaining_args[0])):
        _collect_option_values(command, context, remaining_args[1:], values_by_option)
    for name, values in values_by_option.items():
        if len(values) > 1:
            raise click.UsageError(f"{name} takes one value, got {len(values)} different values")


def _collect_option_values(
    command: click.Command,
    parent: click.Context,
    args: list[str],
    values_by_option: dict[str, set[object]],
) -> list[str]:
    """Parse `args` with the single-valued options made repeatable; return the other arguments."""
    parameters = [copy(parameter) for parameter in command.params]
    single_options = [
        option
        for option in parameters
        if isinstance(option, click.Option)
        and not (option.multiple or option.is_flag or option.count)
    ]
    for option in single_options:
        option.multiple = True
    repeatable_command = click.Command(command.name, params=parameters)
    context = click.Context(
        repeatable_command,
        parent,
        resilient_parsing=True,  # the regular parser reports syntax errors
        allow_interspersed_args=command.allow_interspersed_args,
    )
    values, remaining_args, _ = repeatable_command.make_parser(context).parse_args(list(args))
    for option in single_options:
        values_by_option[option.opts[0]].update(values.get(option.name or "", ()))
    return remaining_args
