"""The extraction of one partition in another process, on this machine or on a Ray node."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

from facespan.media.sources.source import Source

if TYPE_CHECKING:
    from facespan.extraction.extractor import ExtractionResult, TemplateExtractor


@dataclass(frozen=True)
class RemoteTask:
    """A picklable call of `TemplateExtractor.extract_batch`."""

    pickled_extractor: bytes
    sources: list[Source]

    @classmethod
    def from_partition(
        cls, extractor: TemplateExtractor, partition: Sequence[Source], max_transfer_bytes: int = 0
    ) -> RemoteTask:
        """Return the task of `partition`, with the content of files up to `max_transfer_bytes`."""
        sources = (source.load_content(max_transfer_bytes) for source in partition)
        return cls(pickle.dumps(extractor), [_make_path_absolute(source) for source in sources])

    def __call__(self) -> list[ExtractionResult]:
        """Return the results without their sources; raise `EngineError` if the engine differs."""
        results = _load_extractor(self.pickled_extractor).extract_batch(self.sources)
        return [replace(result, source=Source(b"")) for result in results]


def complete_results(
    extractor: TemplateExtractor, partition: Sequence[Source], results: Sequence[ExtractionResult]
) -> list[ExtractionResult]:
    """Attach their sources to the results of a `RemoteTask`, and retry its failures locally."""
    return [
        extractor.extract_one(source) if result.error else replace(result, source=source)
        for source, result in zip(partition, results, strict=True)
    ]


@lru_cache(maxsize=1)
def _load_extractor(pickled_extractor: bytes) -> TemplateExtractor:
    return cast("TemplateExtractor", pickle.loads(pickled_extractor))


def _make_path_absolute(source: Source) -> Source:
    content = source.content
    return replace(source, content=content.absolute()) if isinstance(content, Path) else source
