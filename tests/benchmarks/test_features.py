"""A small run of the feature benchmark. It checks that each operation succeeds, not its time."""

import pytest

from benchmarks.speed import features
from benchmarks.speed.feature_workloads import WORKLOADS

pytestmark = pytest.mark.usefixtures("use_mobilefacenet")


def test_workload_is_measured_through_every_interface(data_directory):
    costs = features.measure_workload("gallery", 20)
    assert all("`remove`" in costs[name] for name in features.INTERFACES)
    assert all(min(cost) > 0 for each in costs.values() for cost in each.values())


@pytest.mark.parametrize(("name", "size"), [("video", 1), ("collection", 40), ("xmp", 20)])
def test_python_operations_of_workload_succeed(data_directory, tmp_path, name, size):
    WORKLOADS[name].write_inputs(tmp_path, size)
    assert features.measure_interface(name, "Python", tmp_path)
