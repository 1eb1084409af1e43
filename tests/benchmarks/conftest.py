import os

import pytest


def pytest_runtest_setup(item):
    """Skip benchmarks of faces without the real data, because they assert measured figures."""
    if "data_directory" in item.fixturenames and not os.environ.get("FACESPAN_DATA"):
        pytest.skip("needs the benchmark's dataset; set FACESPAN_DATA")


@pytest.fixture
def use_mobilefacenet(monkeypatch):
    """Select the cheaper engine, for a benchmark whose test does not depend on scores."""
    monkeypatch.setenv("FACESPAN_BENCHMARK_ENGINE", "mobilefacenet")
