from benchmarks.accuracy import strangers


def test_open_set_benchmark_reports_low_fpir_and_high_tpir(data_directory, capsys):
    strangers.main(small=True)
    lines = capsys.readouterr().out.splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line]
    cells = {row[0]: row[1:] for row in rows}
    assert float(cells["20"][1]) <= 3
    assert float(cells["20"][3]) >= 85
    assert cells["Pointing'04 strangers named, against five people"] == ["0 of 130"]
    assert cells["Clips named, with their person left out"][0].startswith("0 of ")
    correct_count, total_count = cells["Clips named right, one clip a person enrolled"][0].split(
        " of "
    )
    assert correct_count == total_count != "0"
