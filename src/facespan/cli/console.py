"""Messages, confirmation prompts and progress, all on standard error."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock, Timer
from typing import TYPE_CHECKING, Self, TextIO

import click

from facespan.errors import DataError
from facespan.output.row_formats import escape_control_characters
from facespan.urls import redact_url

if TYPE_CHECKING:
    from rich.progress import Progress

    from facespan.records import EnrollmentFailure

EXIT_PARTIAL_FAILURE, EXIT_FAILURE = 1, 2
"""The exit codes for a failure of some inputs and of the whole command."""
SLOW_ERASURE_SECONDS = 1.0


def print_message(*lines: str) -> None:
    """Print each of `lines` to standard error, without control characters or credentials."""
    for line in lines:
        _write_text(escape_control_characters(redact_arguments(line)) + "\n", sys.stderr)


def print_output(text: str, end: str = "\n") -> None:
    """Print `text` and `end` to standard output. A closed pipe does not change the exit code."""
    _write_text(text + end, sys.stdout)


def redact_arguments(message: str) -> str:
    """Return `message` with the credentials of the command-line URLs that it quotes masked."""
    if ":/" not in message and ":\\" not in message:  # a message per path would be quadratic
        return message
    for argument in sys.argv[1:]:
        if "://" in argument:
            url = argument.partition("=")[2] if argument.startswith("--") else argument
            for spelling in url, str(Path(url)):
                message = message.replace(spelling, redact_url(spelling))
    return message


def discard_output(stream: TextIO) -> None:
    """Redirect `stream` to the null device, so that flushing it at exit cannot fail."""
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


def _write_text(text: str, stream: TextIO) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as error:
        discard_output(stream)
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` with its noun. `plural` defaults to `singular` followed by s."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def create_no_media_error(paths: Iterable[str]) -> DataError:
    """Return the error for the arguments `paths`, which contain no image or video."""
    return DataError(f"found no images or videos in {', '.join(paths)}")


def report_skipped_files(count: int) -> None:
    """Report that `count` non-media files were skipped, unless it is 0."""
    if count:
        print_message(f"Skipped {format_count(count, 'file')}: not an image or video.")


def report_failures(failures: Iterable[EnrollmentFailure]) -> None:
    print_message(*(f"Skipped {failure.file}: {failure.reason}" for failure in failures))


def exit_on_failures(*, completed: int, failed: int) -> None:
    """Exit if any input `failed`: with 1 if others were `completed`, otherwise with 2."""
    if failed:
        sys.exit(EXIT_PARTIAL_FAILURE if completed else EXIT_FAILURE)


def confirm_or_exit(question: str, yes: bool) -> None:
    """Ask `question` on a terminal unless `yes` is true; exit with 2 if it is declined."""
    if (
        not yes
        and sys.stdin.isatty()
        and not click.confirm(escape_control_characters(question), err=True)
    ):
        print_message("Nothing was changed.")
        sys.exit(EXIT_FAILURE)


@contextmanager
def report_slow_erasure() -> Iterator[None]:
    """Print a message if the context lasts long. VACUUM does not report how far it is."""
    message = "Erasing: the gallery is being rewritten, so that no trace of the data remains..."
    timer = Timer(SLOW_ERASURE_SECONDS, print_message, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class ProgressReporter:
    """A progress callback that draws a bar on a terminal, or else prints a line every 10 s."""

    def __init__(self, title: str, *, enabled: bool = True) -> None:
        self._title = escape_control_characters(title)
        self._is_terminal = sys.stderr.isatty()
        self._interval_seconds = 0.2 if self._is_terminal else 10
        self._next_update_time = (
            time.monotonic() + max(self._interval_seconds, 0.5) if enabled else float("inf")
        )
        self._bar: Progress | None = None
        self._lock = Lock()

    def __call__(self, completed: float, total: float) -> None:
        with self._lock:
            if time.monotonic() < self._next_update_time:
                return
            self._next_update_time = time.monotonic() + self._interval_seconds
            if self._is_terminal:
                self._update_bar(completed, total)
            else:
                # One long video advances by fractions of a file.
                fraction = completed / total if total else 0
                print_message(
                    f"{self._title}: {int(completed):,} of {int(total):,} ({fraction:.0%})"
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the bar and ignore further updates."""
        with self._lock:
            self._next_update_time = float("inf")
            if self._bar:
                self._bar.stop()

    def _update_bar(self, completed: float, total: float) -> None:
        if not self._bar:
            from rich import console, markup, progress

            self._bar = progress.Progress(
                console=console.Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bar.add_task(markup.escape(self._title))
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=completed, total=total)
