from collections import deque

import pytest

from facespan.concurrency import prefetch_in_order


def test_prefetch_in_order_bounds_pending_tasks():
    tasks = iter(range(10))
    results = prefetch_in_order(tasks, deque.popleft, lambda: 3)
    assert [next(results), next(results)] == [0, 1]
    results.close()
    assert next(tasks) == 4


def test_prefetch_in_order_raises_submission_error_after_earlier_results():
    results = []
    with pytest.raises(ValueError, match="invalid literal"):
        results.extend(prefetch_in_order(map(int, "01x3"), deque.popleft, lambda: 8))
    assert results == [0, 1]
