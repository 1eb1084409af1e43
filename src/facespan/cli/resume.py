"""Resumption of a results file: its rows, its state, and the files that are left to process."""

import csv
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from facespan.atomic_write import atomic_write
from facespan.cli.console import format_count, print_message
from facespan.errors import DataError
from facespan.media.sources.paths import find_deleted_paths, is_under, iterate_ancestors
from facespan.media.sources.source import Source
from facespan.output import row_formats
from facespan.records import SIGHTING_FIELDS
from facespan.storage.path_store import FileStatus
from facespan.storage.resume_store import InputState, ResumeStore, open_resume_store

_MIN_COLUMN_COUNT = 13  # later releases append columns
_FIRST_CSV_CELL = re.compile(r'(?:"[^"]*")+|[^,]*')


@contextmanager
def open_resume_state(output: Path, settings_digest: str) -> Iterator["ResumeState"]:
    """Lock the results file `output`, and open its state, the SQLite file `.NAME.resume`.

    `settings_digest` covers everything except the input file that determines a row.
    """
    output = output.resolve()
    with open_resume_store(output) as store:
        yield ResumeState(output, store, settings_digest)


class ResumeState:
    """The version of each file in a results file, and the base directory of its relative paths.

    A version consists of the settings digest and the file's size and timestamps. It is recorded
    before the file is read, so a file that changes during a run is processed again by the next.
    """

    def __init__(self, output: Path, store: ResumeStore, settings_digest: str) -> None:
        self._output, self._store = output, store
        self._settings_digest = settings_digest
        self._resolve_directory = lru_cache(1024)(os.path.realpath)
        self._directory = str(Path.cwd())
        stored_directory = store.read_working_directory()
        self._previous_directory = (
            os.path.realpath(output.parent / stored_directory)
            if stored_directory
            else self._directory
        )

    def record_sources(self, sources: Sequence[Source]) -> None:
        """Store the working directory and the current version of each of `sources`."""
        states = (
            (self._build_key(source.file), self._read_state(source.file))
            for source in sources
            if source.file and not source.is_live
        )
        directory = self._directory
        with suppress(ValueError):  # Windows has no relative path between drives
            # A relative path stays valid when the results are moved together with the inputs.
            directory = os.path.relpath(directory, self._output.parent)
        self._store.write_run(directory, states)

    def prepare_resume(
        self, output_format: str, sources: Sequence[Source], input_paths: Sequence[str]
    ) -> list[Source]:
        """Remove the outdated rows from the results file, and return the sources to process.

        Those are the `sources` without current rows, then the other files with outdated rows.
        `input_paths` are the arguments that `sources` were expanded from.
        """
        if not self._output.exists():
            return list(sources)
        files, failed_keys, last_key = {}, set(), None
        for key, file, has_failed, _ in self._read_rows(output_format):
            last_key = key
            if key:
                files[key] = file
                if has_failed:
                    failed_keys.add(key)
        source_keys = [self._build_key(source.file or "") for source in sources]
        input_keys = set(source_keys)
        files |= {
            key: source.file or ""
            for key, source in zip(source_keys, sources, strict=True)
            if key in files
        }
        if last_key and last_key not in failed_keys:  # its rows may be incomplete
            self._store.clear_version(last_key)
        stored = defaultdict(InputState, self._store.read_inputs())
        versions = {key: self._read_state(file).version for key, file in files.items()}

        missing_keys = {key for key, version in versions.items() if version is None}
        deleted_keys = self._find_deleted_files(missing_keys, files, stored, input_paths)
        # The error row of a missing input or of a directory describes only its own run.
        deleted_keys |= {
            key
            for key in failed_keys
            if (key in missing_keys and key in input_keys) or Path(files[key]).is_dir()
        }
        unavailable_keys = missing_keys - deleted_keys
        outdated_keys = {
            key
            for key in files.keys() - missing_keys - deleted_keys
            if versions[key] != stored[key].version or (key in failed_keys and key in input_keys)
        }
        self._rewrite_rows(output_format, outdated_keys | deleted_keys)

        complete_keys = files.keys() - outdated_keys - deleted_keys - unavailable_keys
        complete_count = sum(key in complete_keys for key in source_keys)
        print_message(f"Resuming: {format_count(complete_count, 'file')} already processed.")
        if unavailable_keys:
            print_message(
                f"Cannot find {format_count(len(unavailable_keys), 'file')} of an earlier run,"
                " whose drive may be unmounted; those rows are unchanged and may be outdated."
            )
        # An unavailable input directory is a source too, and would add an error row.
        skipped_keys = complete_keys.union(*map(iterate_ancestors, unavailable_keys))
        pairs = zip(sources, source_keys, strict=True)
        pending = [source for source, key in pairs if key not in skipped_keys]
        others = [files[key] for key in files if key in outdated_keys and key not in input_keys]
        return pending + [Source(Path(file), file) for file in others]

    def _find_deleted_files(
        self,
        missing_keys: set[str],
        files: Mapping[str, str],
        stored: Mapping[str, InputState],
        input_paths: Sequence[str],
    ) -> set[str]:
        """Return those of `missing_keys` that were deleted from `input_paths`."""
        roots = {
            key if (key := self._build_key(path)) in files else self._build_key(f"{path}{os.sep}.")
            for path in input_paths
        }
        candidates = (key for key in missing_keys if is_under(key, roots))
        return find_deleted_paths(candidates, {key: stored[key].device for key in files}, roots)

    def _read_rows(self, output_format: str) -> Iterator[tuple[str | None, str, bool, str]]:
        """Yield each row's key (None if live), path from this directory, error flag and text."""
        has_moved = self._previous_directory != self._directory
        for file, has_failed, text in _read_result_rows(self._output, output_format):
            if Source.from_input(file).is_live:
                yield None, file, has_failed, text
                continue
            if has_moved:
                file = str(Path(self._previous_directory, file))
                text = _replace_file_field(text, output_format, file)
            yield self._build_key(file), file, has_failed, text

    def _rewrite_rows(self, output_format: str, outdated_keys: set[str]) -> None:
        with (
            atomic_write(self._output) as temporary_path,
            temporary_path.open(
                "w", encoding="utf-8", errors="backslashreplace", newline=""
            ) as stream,
        ):
            temporary_path.chmod(self._output.stat().st_mode)
            if output_format == "csv":
                stream.write(row_formats.format_csv_line(SIGHTING_FIELDS))
            rows = self._read_rows(output_format)
            stream.writelines(text for key, _, _, text in rows if key not in outdated_keys)

    def _build_key(self, file: str) -> str:
        """Return a canonical path that is unchanged by a round trip through the results file."""
        directory, name = os.path.split(os.path.join(self._directory, file))  # noqa: PTH118
        path: str = self._resolve_directory(directory).rstrip(os.sep) + os.sep + name
        return os.path.normcase(os.path.normpath(path)).encode(errors="backslashreplace").decode()

    def _read_state(self, file: str) -> InputState:
        if not (status := FileStatus.from_path(file)):
            return InputState()
        return InputState(f"{self._settings_digest} {status[:3]}", status.device)


def _read_result_rows(path: Path, output_format: str) -> Iterator[tuple[str, bool, str]]:
    """Yield the `file` field, the error flag and the text of each complete row of a results file.

    CSV rows of an earlier release are padded to the current columns. A file that `identify` did
    not write in `output_format` raises `DataError`.
    """
    is_csv = output_format == "csv"
    text, start_line, padding = "", 1, ""
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            for line_number, line in enumerate(stream, 1):
                text += line
                if not text.endswith("\n") or (is_csv and text.count('"') % 2):
                    continue  # a truncated row, or a file name with a line break
                if is_csv and start_line == 1:
                    columns = tuple(text.rstrip().split(","))
                    if columns != SIGHTING_FIELDS[: max(len(columns), _MIN_COLUMN_COUNT)]:
                        raise ValueError
                    padding = "," * (len(SIGHTING_FIELDS) - len(columns))
                elif text.strip():
                    text = text.rstrip("\r\n") + padding + "\n"
                    row = _parse_csv_row(text) if is_csv else json.loads(text)
                    if not isinstance(row["file"], str):
                        raise TypeError
                    yield row["file"], row["status"] == "error", text
                text, start_line = "", line_number + 1
        expected_prefix = row_formats.format_csv_line(SIGHTING_FIELDS) if is_csv else '{"file": '
        if start_line == 1 and not expected_prefix.startswith(text[: len(expected_prefix)]):
            raise ValueError
    except (ValueError, LookupError, TypeError, RecursionError, csv.Error):
        raise DataError(
            f"{path}, line {start_line}: expected {output_format} output of facespan identify"
        ) from None


def find_max_cluster(path: Path, output_format: str) -> int:
    """Return the highest `cluster` in the `output_format` file `path`, or 0 if it has none."""
    parse_row = _parse_csv_row if output_format == "csv" else json.loads
    rows = _read_result_rows(path, output_format) if path.exists() else ()
    values = (str(parse_row(text).get("cluster")) for _, _, text in rows)
    return max((int(value) for value in values if value.isdecimal()), default=0)


def _replace_file_field(text: str, output_format: str, file: str) -> str:
    """Return the row `text`, in `output_format`, with `file` as its `file` field."""
    if output_format == "jsonl":
        return row_formats.format_row(json.loads(text) | {"file": file}, output_format)
    return _FIRST_CSV_CELL.sub(lambda _: row_formats.format_csv_line([file])[:-1], text, count=1)


def _parse_csv_row(text: str) -> dict[str, str]:
    cells = map(row_formats.unescape_csv_cell, next(csv.reader([text])))
    return dict(zip(SIGHTING_FIELDS, cells, strict=True))
