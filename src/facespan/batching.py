"""Division of a sequence into batches."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def split_batches(items: Sequence[Item], batch_size: int) -> Iterator[Sequence[Item]]:
    """Yield consecutive slices of `items` of length `batch_size`; the last may be shorter."""
    for start in range(0, len(items), batch_size):
        yield items[start : start + batch_size]
