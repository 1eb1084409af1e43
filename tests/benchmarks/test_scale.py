import pytest

from benchmarks.speed.scale import LfwEmbeddings, ScaleBenchmark, get_cpu_seconds
from facespan.storage import ann_index_store

pytestmark = pytest.mark.usefixtures("use_mobilefacenet")


def test_scale_benchmark_agrees_with_flat_index_on_small_gallery(
    data_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(ann_index_store, "MIN_INDEXED_PEOPLE", 2000)
    benchmark = ScaleBenchmark(
        tmp_path,
        LfwEmbeddings.load_cached(tmp_path, 20),
        get_cpu_seconds,
        probe_count=20,
        repeats=1,
    )
    search_table, *other_tables = benchmark.iterate_tables([100], [2000])
    rows = [line.split(" | ") for line in search_table.splitlines()[2:]]
    assert [row[6] for row in rows if ", mated" in row[1]] == ["100.00%"] * 2
    assert all("| 2,000 |" in text for text in other_tables)
