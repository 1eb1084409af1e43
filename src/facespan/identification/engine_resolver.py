"""Selects the engine of a gallery, and prevents mixing the embeddings of different engines."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from facespan.engines import Engine
from facespan.engines.settings import EngineSettings
from facespan.errors import ConflictError, EngineError
from facespan.identification.quality_migration import (
    measure_face_qualities,
    measure_sample_qualities,
)
from facespan.matching import ScoringModel
from facespan.matching.scoring_model import create_default_scoring_model
from facespan.matching.serialization import deserialize_scoring_model
from facespan.storage.gallery_store import EngineRecord, GalleryStore


def create_engine_record(engine: Engine) -> EngineRecord:
    return EngineRecord(engine.name, engine.reference, engine.identity, engine.threshold)


class EngineResolver:
    """Loads the engine on demand, and reloads it after another process has switched engines."""

    def __init__(
        self, store: GalleryStore, settings: EngineSettings, engine: Engine | None
    ) -> None:
        self.settings = settings
        self._store, self._engine = store, engine
        self._has_sample_qualities = self._has_face_qualities = False
        # The service loads the model for each request with an unknown face.
        self._deserialize_model = lru_cache(maxsize=1)(deserialize_scoring_model)

    def resolve_engine(self) -> Engine:
        """Return the requested engine, or else the engine that the store records.

        The first call also measures the quality of samples and faces from format 1, so it must be
        outside a transaction.
        """
        stored = self._store.get_engine()
        engine = self._engine
        if self.settings.requested_engine or not stored:
            engine = engine or self.settings.load_engine()
        elif not engine or engine.identity != stored.identity:
            try:
                engine = self.settings.load_other_engine(stored.reference)
            except EngineError as error:
                raise EngineError(f"The gallery's engine is {stored.name}. {error}") from error
        if stored and stored.identity != engine.identity:
            self.check_compatibility(engine)
        self._engine = engine
        # A gallery without samples may still import a format 1 backup.
        if not self._has_sample_qualities and self._store.samples.get_dimensions():
            measure_sample_qualities(self._store, engine)
            self._has_sample_qualities = True
        if not self._has_face_qualities:
            measure_face_qualities(self._store, engine)
            self._has_face_qualities = True
        return engine

    def switch_engine(self, engine: Engine) -> None:
        """Make `engine` the requested engine, after the samples were re-embedded with it."""
        self.settings = replace(self.settings, engine=engine.reference)
        self._engine = engine

    def check_compatibility(self, engine: Engine) -> None:
        """Raise `ConflictError` if the store has embeddings of another engine than `engine`."""
        stored = self._store.get_engine()
        if stored and stored.identity != engine.identity and not self._store.is_empty():
            requested = "other files or settings" if stored.name == engine.name else engine.name
            raise ConflictError(
                f"this gallery was created with the engine {stored.name}, not with {requested};"
                f" to switch engines, run: facespan reindex --engine {engine.reference}"
            )

    def bind_engine(self, engine: Engine) -> None:
        """Check `engine`, and record it and its current path as the gallery's engine.

        Call it inside every write transaction that stores embeddings.
        """
        record = create_engine_record(engine)
        with self._store.write_transaction():
            self.check_compatibility(engine)
            if self._store.get_engine() != record:
                self._store.set_engine(record)

    def load_scoring_model(self, engine: Engine) -> ScoringModel:
        """Return the adapted scoring model, or else the default model of `engine`."""
        if serialized := self._store.scoring_models.load_model_bytes():
            model = self._deserialize_model(serialized)
            if model.method != "none":  # its stored form lacks the engine's search calibration
                return model.with_engine_settings(engine)
        return create_default_scoring_model(engine)
