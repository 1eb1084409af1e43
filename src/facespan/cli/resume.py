"""The state that makes a results file resumable, and the selection of the files to process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from facespan.atomic_write import atomic_write
from facespan.cli.console import format_count, print_message
from facespan.cli.result_reader import read_result_rows, replace_file_field
from facespan.media.sources.source import Source
from facespan.output import row_formats
from facespan.records import SIGHTING_FIELDS
from facespan.storage.resume_store import ResumeStore, open_resume_store


@contextmanager
def open_resume_state(output: Path, settings_digest: str) -> Iterator["ResumeState"]:
    """Lock the results file `output`, and open its state, the SQLite file `.NAME.resume`.

    Parameters
    ----------
    output : Path
        The results file, which need not exist.
    settings_digest : str
        A digest of everything except the input file that determines a row.

    Yields
    ------
    ResumeState
        The state. The lock is released when the context exits or the process dies.

    Raises
    ------
    ConflictError
        If another run holds the lock.
    FacespanError
        If the state cannot be read or written.
    """
    output = output.resolve()
    with open_resume_store(output) as store:
        yield ResumeState(output, store, settings_digest)


class ResumeState:
    """The version of each file in a results file, and the base directory of its relative paths.

    A version consists of the settings digest and the file's size and timestamps. It is recorded
    before the file is read, so a file that changes during a run is processed again by the next.

    Parameters
    ----------
    output : Path
        The results file.
    store : ResumeStore
        The locked store.
    settings_digest : str
        See `open_resume_state`.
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
        versions = (
            (self._build_key(source.file), self._read_version(source.file))
            for source in sources
            if source.file and not source.is_live
        )
        directory = self._directory
        with suppress(ValueError):  # Windows has no relative path between drives
            # A relative path stays valid when the results are moved together with the inputs.
            directory = os.path.relpath(directory, self._output.parent)
        self._store.write_run(directory, versions)

    def prepare_resume(
        self, output_format: str, sources: Sequence[Source], input_paths: Sequence[str]
    ) -> list[Source]:
        """Remove the outdated rows from the results file, and return the sources to process.

        Parameters
        ----------
        output_format : {"csv", "jsonl"}
            The format of the results file.
        sources : sequence of Source
            The inputs of this run.
        input_paths : sequence of str
            The arguments that `sources` were expanded from. The rows of files that were deleted
            from these directories are removed.

        Returns
        -------
        list of Source
            The `sources` that have no current rows, then the other files with outdated rows.

        Raises
        ------
        DataError
            If the results file was not written by `identify` in `output_format`.
        """
        if not self._output.exists():
            return list(sources)
        files_by_key: dict[str, str] = {}
        failed_keys, last_key = set(), None
        for key, file, has_failed, _ in self._read_rows(output_format):
            last_key = key
            if key:
                files_by_key[key] = file
                if has_failed:
                    failed_keys.add(key)
        source_keys = [self._build_key(source.file or "") for source in sources]
        input_files = dict(zip(source_keys, (source.file for source in sources), strict=True))
        input_roots = [self._build_key(f"{path}{os.sep}") for path in input_paths]
        stored_versions = self._store.read_versions()

        outdated_keys, other_sources, missing_count = set(), [], 0
        for key, file in files_by_key.items():
            version = self._read_version(input_files.get(key) or file)
            may_be_truncated = key == last_key and key not in failed_keys
            is_outdated = version != stored_versions.get(key) or may_be_truncated
            if key in input_files:
                if is_outdated or key in failed_keys:
                    outdated_keys.add(key)
            elif version is None:
                if key.startswith(tuple(input_roots)):
                    outdated_keys.add(key)
                else:  # possibly on an unmounted disk
                    missing_count += 1
            elif is_outdated:
                outdated_keys.add(key)
                other_sources.append(Source(Path(file), file))
        self._rewrite_rows(output_format, outdated_keys)

        pending_sources = [
            source
            for source, key in zip(sources, source_keys, strict=True)
            if key not in files_by_key or key in outdated_keys
        ]
        complete_count = len(sources) - len(pending_sources)
        print_message(f"Resuming: {format_count(complete_count, 'file')} already processed.")
        if missing_count:
            print_message(
                f"Cannot find {format_count(missing_count, 'file')} of an earlier run;"
                " those rows are unchanged and may be outdated."
            )
        return pending_sources + other_sources

    def _read_rows(self, output_format: str) -> Iterator[tuple[str | None, str, bool, str]]:
        """Yield each row's key (None if live), path from this directory, error flag and text."""
        has_moved = self._previous_directory != self._directory
        for file, has_failed, text in read_result_rows(self._output, output_format):
            if Source.from_input(file).is_live:
                yield None, file, has_failed, text
                continue
            if has_moved:
                file = str(Path(self._previous_directory, file))
                text = replace_file_field(text, output_format, file)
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
        return os.path.normcase(path).encode(errors="backslashreplace").decode()

    def _read_version(self, file: str) -> str | None:
        try:
            status = Path(file).stat()
        except (OSError, ValueError):
            return None
        # A replacement can preserve the modification time, but not the status change time.
        return f"{self._settings_digest} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
