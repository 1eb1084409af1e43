from benchmarks.accuracy import library


def read_rows(capsys):
    return [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]


def test_search_agrees_with_identify(data_directory, capsys):
    library.benchmark_agreement(4)
    assert [(row[2], float(row[3]) < 1e-5) for row in read_rows(capsys)] == [("0", True)] * 2


def test_external_boxes_cause_no_misidentification(data_directory, capsys):
    library.benchmark_boxes(2)
    assert {row[3] for row in read_rows(capsys)} == {"0"}


def test_exact_ranking_has_full_recall(data_directory, capsys):
    library.benchmark_candidates([200], 5)
    assert [row[2] for row in read_rows(capsys)[1:]] == ["100.0%"] * 2


def test_stream_memory_is_bounded(data_directory, capsys):
    library.benchmark_stream(8)
    assert float(read_rows(capsys)[0][-1]) < 64
