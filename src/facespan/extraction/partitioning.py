"""Division of inputs into units of work."""

from collections.abc import Iterable, Iterator

from facespan.media.sources.source import Source


def partition_sources(
    sources: Iterable[Source], max_count: int, max_bytes: int = 512 << 10
) -> Iterator[list[Source]]:
    """Split sources into consecutive partitions. A source over `max_bytes` forms its own."""
    partition: list[Source] = []
    total_bytes = 0
    for source in sources:
        byte_count = source.get_byte_count()
        total_bytes += byte_count
        if partition and (len(partition) == max_count or total_bytes > max_bytes):
            yield partition
            partition, total_bytes = [], byte_count
        partition.append(source)
    if partition:
        yield partition
