"""Greedy one-to-one assignment."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value", bound=Hashable)


def assign_greedily(ranked_pairs: Iterable[tuple[Key, Value]]) -> dict[Key, Value]:
    """Accept each pair whose key and value are both unassigned."""
    assignments: dict[Key, Value] = {}
    assigned_values: set[Value] = set()
    for key, value in ranked_pairs:
        if key not in assignments and value not in assigned_values:
            assignments[key] = value
            assigned_values.add(value)
    return assignments
