"""The `facespan` command: parse, call the library, present."""

from facespan.cli.app import main

__all__ = ["main"]
