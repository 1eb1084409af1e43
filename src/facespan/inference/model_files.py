"""Locate and verify model files, downloading them from the Hugging Face hub if necessary."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from facespan.atomic_write import stage_file
from facespan.errors import EngineError
from facespan.inference.cache import compute_sha256, get_cache_directory

DownloadCallback = Callable[[str, int, int], None]
"""Called with the file name, the bytes received and the total bytes."""


@dataclass(frozen=True)
class ModelFile:
    """A model file as the table `section` of an engine file declares it; omitted keys are "".

    `file` is a path within `repo`, or relative to `directory`, which holds the engine file.
    """

    section: str
    file: str
    directory: Path
    sha256: str = ""
    repo: str = ""
    revision: str = ""

    @property
    def name(self) -> str:
        return Path(self.file).name

    @property
    def cache_path(self) -> Path:
        return get_cache_directory() / "models" / self.sha256 / self.name


@dataclass(frozen=True)
class ResolvedModel:
    """A local model file whose hash has been computed and verified."""

    section: str
    path: Path
    sha256: str


def resolve_model_files(
    files: Sequence[ModelFile], models_directory: Path | None, progress: DownloadCallback | None
) -> dict[str, ResolvedModel]:
    """Find or download `files`, and return them verified and keyed by section.

    `models_directory` is searched first, and disables downloads.
    """
    resolved = {
        x.section: model for x in files if (model := _find_local_model(x, models_directory))
    }
    missing = [file for file in files if file.section not in resolved]
    if missing and models_directory:
        defect = "lacks a model file" if models_directory.is_dir() else "is not a directory"
        cause = f"the models directory {models_directory} {defect}"
        raise EngineError(_format_missing_files_message(cause, missing))
    for index, file in enumerate(missing):
        try:
            resolved[file.section] = _download_model(file, progress)
        except Exception as error:  # exception types depend on the transport of the hub client
            cause = f"cannot download {file.name}: {_format_root_cause(error)}"
            raise EngineError(_format_missing_files_message(cause, missing[index:])) from error
    return resolved


def _find_local_model(file: ModelFile, models_directory: Path | None) -> ResolvedModel | None:
    """Return the local copy of a model, or None if it has to be downloaded."""
    search_paths = [models_directory / file.name] if models_directory else []
    try:
        search_paths.append(file.directory / Path(file.file).expanduser())
        for path in filter(Path.is_file, search_paths):
            actual_sha256 = compute_sha256(path)
            if file.sha256 and actual_sha256 != file.sha256:
                raise EngineError(
                    f"{path} is corrupt or is a different model: its SHA-256 is {actual_sha256}, "
                    f"but {file.section}.sha256 is {file.sha256}"
                )
            return ResolvedModel(file.section, path, actual_sha256)
        if not file.repo:
            raise EngineError(
                f"{file.section}.file was not found at {' or '.join(map(str, search_paths))}"
            )
        if file.cache_path.is_file() and compute_sha256(file.cache_path) == file.sha256:
            return ResolvedModel(file.section, file.cache_path, file.sha256)
    except (OSError, RuntimeError) as error:  # RuntimeError: ~user does not exist
        raise EngineError(f"cannot read {file.section}.file: {error}") from error
    return None


def _download_model(file: ModelFile, progress: DownloadCallback | None) -> ResolvedModel:
    from shutil import copyfile

    from facespan.inference import hub  # slow to import

    file.cache_path.parent.mkdir(parents=True, exist_ok=True)
    # The file enters the cache only after its hash has been verified.
    with stage_file(file.cache_path) as staged_path:
        shared_path = hub.find_cached_file(file.repo, file.file, file.revision)
        if shared_path and compute_sha256(shared_path) == file.sha256:
            copyfile(shared_path, staged_path)
        else:
            on_progress = functools.partial(progress, file.name) if progress else None
            hub.download_file(file.repo, file.file, file.revision, staged_path, on_progress)
        if (actual_sha256 := compute_sha256(staged_path)) != file.sha256:
            raise EngineError(
                f"its SHA-256 is {actual_sha256}, but {file.section}.sha256 is {file.sha256}"
            )
    return ResolvedModel(file.section, file.cache_path, file.sha256)


def _format_root_cause(error: BaseException) -> str:
    """Format the innermost exception, such as a refused connection, on one line."""
    while error.__cause__:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def _format_missing_files_message(cause: str, files: Sequence[ModelFile]) -> str:
    urls = "".join(
        f"  https://huggingface.co/{f.repo}/resolve/{f.revision}/{f.file}\n" for f in files
    )
    return (
        f"{cause}; this engine needs\n{urls}"
        "save them in one directory, and pass it with --models or FACESPAN_MODELS;\n"
        "or use --engine classic, which needs no files but is much less accurate"
    )
