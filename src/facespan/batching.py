"""Division of a sequence into batches or groups."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")


def split_batches(items: Sequence[Item], batch_size: int) -> Iterator[Sequence[Item]]:
    """Yield consecutive slices of `items` of length `batch_size`; the last may be shorter."""
    for start in range(0, len(items), batch_size):
        yield items[start : start + batch_size]


def group_values(pairs: Iterable[tuple[Key, Item]]) -> dict[Key, list[Item]]:
    """Return the values of each key in `pairs`, both in the order in which they occur."""
    groups: dict[Key, list[Item]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
