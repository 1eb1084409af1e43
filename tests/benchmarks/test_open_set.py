import pytest

from benchmarks import datasets
from benchmarks.accuracy import strangers

PERSON_COUNT = 150


def parse_table(table):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    return {row[0]: row[1:] for row in rows}


def test_engine_file_states_the_measured_non_mated_scores(sface_engine):
    people = dict([*datasets.list_dataset("lfw").items()][:PERSON_COUNT])
    results = strangers.measure_verification(sface_engine.reference, people)
    assert 0.0005 <= results["FMR at the engine's threshold"] <= 0.0015
    assert results["Mean cosine"] == pytest.approx(sface_engine.impostor_mean, abs=0.01)


def test_gallery_of_100_people_names_members_and_few_strangers(data_directory):
    [fpir, _, tpir, _] = parse_table(strangers.benchmark_lfw([100], PERSON_COUNT, 1500))["100"]
    assert float(fpir) <= 1.2
    assert float(tpir) >= 95


def test_strangers_in_the_room_of_the_enrolled_people_get_no_name(data_directory):
    cells = parse_table(strangers.benchmark_same_room(max_people=1))
    assert cells["Pointing'04 strangers named, against five people"] == ["0 of 130"]
    assert cells["Clips named, with their person left out"][0].startswith("0 of ")
    correct, total = cells["Clips named right, one clip a person enrolled"][0].split(" of ")
    assert correct == total != "0"


def test_other_datasets_report_every_task(data_directory):
    cells = parse_table(strangers.benchmark_other_datasets(max_people=3, probe_count=10))
    assert float(cells["ORL, from five"][3]) == float(cells["CFP frontal, sets of five"][3]) == 100
