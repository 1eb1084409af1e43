"""Engine selection from arguments, with environment variables as defaults."""

import os
from dataclasses import dataclass
from types import UnionType

from facespan.engines import Engine, load_engine
from facespan.errors import UsageError
from facespan.inference.model_files import DownloadCallback

PathLike = str | os.PathLike[str]

DEFAULT_ENGINE = "sface"


@dataclass(frozen=True)
class EngineSettings:
    """The arguments of `Gallery` that select and load an engine."""

    engine: PathLike | Engine | None = None
    models: PathLike | None = None
    provider: str | None = None
    download: DownloadCallback | None = None

    def __post_init__(self) -> None:
        if self.engine is not None:
            _check_engine_type(self.engine)
        _check_type("models", self.models, str | os.PathLike | None, "the path of a directory")
        _check_type("provider", self.provider, str | None, "the name of an execution provider")

    @property
    def requested_engine(self) -> PathLike | Engine | None:
        """The engine from the argument or the environment, if any."""
        return self.engine or os.environ.get("FACESPAN_ENGINE") or None

    def load_engine(self) -> Engine:
        """Load `requested_engine`, or else `DEFAULT_ENGINE`."""
        return self.load_other_engine(self.requested_engine or DEFAULT_ENGINE)

    def load_other_engine(self, engine: PathLike | Engine) -> Engine:
        """Load `engine` with these options. One that is already loaded keeps its own."""
        _check_engine_type(engine)
        if isinstance(engine, Engine):
            return engine
        provider = self.provider or os.environ.get("FACESPAN_PROVIDER") or None
        return load_engine(engine, models=self.models, provider=provider, progress=self.download)


def _check_engine_type(engine: object) -> None:
    expected = "a built-in name, the path of an engine file or the engine of a gallery"
    _check_type("engine", engine, str | os.PathLike | Engine, expected)


def _check_type(name: str, value: object, types: type | UnionType, expected: str) -> None:
    if not isinstance(value, types):
        raise UsageError(f"{name} must be {expected}, not {type(value).__name__}")
