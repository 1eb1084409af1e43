"""Matching runs outside the database lock, and still reflects one revision of the gallery."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from facespan import Gallery
from facespan.identification.matchers import AnnMatcher, ExactMatcher
from facespan.matching import Matcher

PERSON_COUNT = 600
TIMEOUT_SECONDS = 20
EMBEDDINGS = np.random.default_rng(0).standard_normal((PERSON_COUNT, 128))


@pytest.fixture(params=[ExactMatcher, AnnMatcher])
def gallery(request, tmp_path, engine_file, monkeypatch):
    if request.param is AnnMatcher:
        monkeypatch.setattr("facespan.storage.ann_index_store.MIN_INDEXED_PEOPLE", 100)
    with Gallery(tmp_path / "faces.db", engine_file) as gallery:
        gallery.enroll_descriptors([f"p{index}" for index in range(PERSON_COUNT)], EMBEDDINGS)
        assert gallery.search(EMBEDDINGS[0])[0].name == "p0"
        assert isinstance(gallery._resources.matcher_cache._matcher, request.param)
        yield gallery


@pytest.fixture
def schedule_during_matching(gallery, monkeypatch):
    """Return a function that makes the next match wait for a call on another thread."""
    match_probes, scheduled = Matcher.match_probes, []
    with ThreadPoolExecutor(1) as executor:

        def match_after_scheduled_call(*arguments):
            if scheduled:
                executor.submit(scheduled.pop()).result(TIMEOUT_SECONDS)
            return match_probes(*arguments)

        monkeypatch.setattr(Matcher, "match_probes", match_after_scheduled_call)
        yield scheduled.append


def test_search_does_not_block_a_concurrent_search(gallery, schedule_during_matching):
    concurrent_rows = []
    schedule_during_matching(lambda: concurrent_rows.extend(gallery.search(EMBEDDINGS[2])))
    assert gallery.search(EMBEDDINGS[1])[0].name == "p1"
    assert [row.name for row in concurrent_rows] == ["p2"]


def test_search_omits_a_person_removed_during_matching(gallery, schedule_during_matching):
    schedule_during_matching(lambda: gallery.remove("p1"))
    rows = gallery.search(EMBEDDINGS[1:3])
    assert [(row.status, row.name) for row in rows] == [("unknown", None), ("match", "p2")]
    assert rows == gallery.search(EMBEDDINGS[1:3])


def test_search_follows_a_merge_committed_during_matching(gallery, schedule_during_matching):
    def merge_and_synchronize():
        gallery.rename("p1", "p5", merge=True)
        gallery.search(EMBEDDINGS[0])  # updates the matcher that the other thread is using

    schedule_during_matching(merge_and_synchronize)
    assert [row.nearest for row in gallery.search(EMBEDDINGS[1:3])] == ["p5", "p2"]
