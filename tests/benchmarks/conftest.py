import os

import pytest


def pytest_runtest_setup(item):
    """Skip benchmarks of faces without the real data, because they assert measured figures."""
    if "data_directory" in item.fixturenames and not os.environ.get("FACESPAN_DATA"):
        pytest.skip("needs the benchmark's dataset; set FACESPAN_DATA")
