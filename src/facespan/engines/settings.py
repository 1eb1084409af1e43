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
    """The options that select and load an engine.

    Attributes
    ----------
    engine : str or path-like, optional
        Engine reference. Defaults to ``FACESPAN_ENGINE``.
    models : str or path-like, optional
        Directory of model files. Defaults to ``FACESPAN_MODELS``.
    provider : str, optional
        ONNX Runtime execution provider. Defaults to ``FACESPAN_PROVIDER``.
    download : callable, optional
        Called during a download with the file name, the bytes received and the total bytes.
    """

    engine: PathLike | None = None
    models: PathLike | None = None
    provider: str | None = None
    download: DownloadCallback | None = None

    @property
    def requested_engine(self) -> PathLike | None:
        """The engine reference from the argument or the environment, if any."""
        return self.engine or os.environ.get("FACESPAN_ENGINE") or None

    def load_engine(self, reference: PathLike | None = None) -> Engine:
        """Load an engine with these settings.

        Parameters
        ----------
        reference : str or path-like, optional
            Overrides `requested_engine`. If neither is set, `DEFAULT_ENGINE` is loaded.

        Returns
        -------
        Engine
            The loaded engine.

        Raises
        ------
        EngineError
            If the engine cannot be loaded.
        """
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
