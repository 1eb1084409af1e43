from benchmarks.accuracy import clustering


def test_accuracy_benchmark_reports_high_precision_and_recall_on_lfw_subset(data_directory, capsys):
    clustering.benchmark_accuracy(splits=1, people=150)
    precision, recall = map(float, capsys.readouterr().out.strip(" |\n").split("|")[-2:])
    assert (precision > 0.95, recall > 0.8) == (True, True)


def test_rerun_benchmark_reports_every_image(data_directory, capsys):
    clustering.benchmark_rerun(20)
    assert "| 20 |" in capsys.readouterr().out
