"""Fault injection, fuzzing, model-based checks and installation checks."""
