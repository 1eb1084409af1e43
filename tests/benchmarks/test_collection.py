from benchmarks.robustness import label_sequences
from benchmarks.speed import collection_scale


def test_random_sequence_keeps_all_labels(data_directory):
    operation_counts = label_sequences.run_sequence(seed=4, step_count=24, photo_count=3)
    assert operation_counts.keys() >= {"label", "kill", "reindex", "restore", "move", "crop"}


def test_scale_benchmark_measures_every_operation(data_directory, tmp_path):
    collection_scale.build_collection(tmp_path, 150, person_count=60)
    results = collection_scale.measure_operations(tmp_path, include_clusters=True)
    assert {"index, no change", "name a cluster"} < results.keys()
