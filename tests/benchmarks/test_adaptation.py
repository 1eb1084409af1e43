from benchmarks.accuracy import adapting


def test_adaptation_retains_model_for_insufficient_data_or_shuffled_labels(data_directory, capsys):
    adapting.main(small=True)
    lines = capsys.readouterr().out.splitlines()
    rows = {line.split(" | ")[0][2:]: line.split(" | ")[1:] for line in lines}
    for name in ("CFP profiles, 3 people", "CFP profiles, shuffled labels"):
        _, method, image_accuracy, *_ = rows[name]
        before, after = map(float, image_accuracy.split(" → "))
        assert method == "none"
        assert before == after > 60
