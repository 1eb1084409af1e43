"""Engines: configuration files, the registry of detector and embedder kinds, and loading."""

from facespan.engines.engine import Engine
from facespan.engines.loader import load_engine

__all__ = ["Engine", "load_engine"]
