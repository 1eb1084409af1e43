"""Engine selection from arguments, with environment variables as defaults."""

import os
from dataclasses import dataclass
from pathlib import Path

from facespan.engines import Engine, load_engine
from facespan.inference.model_files import DownloadCallback

PathLike = str | os.PathLike[str]

DEFAULT_ENGINE = "sface"


@dataclass(frozen=True)
class EngineSettings:
    """The arguments of `Gallery` that select and load an engine."""

    engine: PathLike | None = None
    models: PathLike | None = None
    provider: str | None = None
    download: DownloadCallback | None = None

    @property
    def requested_engine(self) -> PathLike | None:
        """The engine reference from the argument or the environment, if any."""
        return self.engine or os.environ.get("FACESPAN_ENGINE") or None

    def load_engine(self, reference: PathLike | None = None) -> Engine:
        """Load `reference`, or else `requested_engine`, or else `DEFAULT_ENGINE`."""
        return load_engine(
            reference or self.requested_engine or DEFAULT_ENGINE,
            models=self.models_directory,
            provider=self.provider_name,
            progress=self.download,
        )

    @property
    def models_directory(self) -> Path | None:
        """The model directory from the argument or the environment, if any."""
        models = self.models or os.environ.get("FACESPAN_MODELS")
        return Path(models).expanduser() if models else None

    @property
    def provider_name(self) -> str | None:
        """The execution provider from the argument or the environment, if any."""
        return self.provider or os.environ.get("FACESPAN_PROVIDER") or None
