"""Print the tables of `evaluate` for a few photos, and check the papers' main results."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

import pytest

import facespan
from benchmarks.accuracy import paper_data, paper_tables
from benchmarks.code_blocks import read_script
from benchmarks.tables import get_rank1
from facespan import estimators

PAGE_DIRECTORY = Path(__file__).parents[2] / "docs" / "benchmarks"

pytestmark = pytest.mark.usefixtures("data_directory")


def create_paper_data(directory, *limits):
    (directory / "docs" / "benchmarks").mkdir(parents=True)
    with chdir(directory):
        paper_data.write_paper_data(*limits)
    return directory


@pytest.fixture(scope="module")
def small_directory(data_directory, tmp_path_factory):
    return create_paper_data(tmp_path_factory.mktemp("small"), 6, 4)


@pytest.mark.parametrize("table_name", paper_tables.TABLES)
def test_table_has_the_columns_of_its_page(table_name, small_directory, monkeypatch, capsys):
    evaluate = facespan.evaluate

    def evaluate_once(*arguments, **options):
        options |= {"splits": 1, "train_people": 3, "draws": min(options.get("draws", 0), 1)}
        return evaluate(*arguments, **options)

    monkeypatch.setattr(facespan, "evaluate", evaluate_once)
    reductions = {
        "YALE_B_REMOVED_COUNT": 2,
        "EIGENFACE_COUNT": 5,
        "PAN_ANGLES": [0],
        "TRAINING_PERSON_COUNTS": [3],
        "SET_TASKS": dict(list(paper_data.SET_TASKS.items())[:3:2]),
    }
    for name, value in reductions.items():
        monkeypatch.setattr(paper_tables, name, value)
    monkeypatch.chdir(small_directory)
    paper_tables.TABLES[table_name]()
    header, _, first_row, *_ = capsys.readouterr().out.splitlines()
    page_lines = (PAGE_DIRECTORY / "papers.md").read_text("utf-8").splitlines()
    assert any({*header.split("|")} <= {*line.split("|")} for line in page_lines)
    assert float(re.findall(r"[\d.]+", first_row)[-1]) > 0


def test_evaluate_commands_recognize_most_probes(small_directory, run_cli, monkeypatch):
    monkeypatch.chdir(small_directory)
    pairs = Path("paper-data/lfw-pairs.txt").read_text("utf-8").splitlines()[1::150]
    Path("pairs.txt").write_text("\n".join(pairs), "utf-8")
    script = read_script(PAGE_DIRECTORY / "recognition.md", "sh").replace("paper-data/lfw-", "")
    script = script.replace("--enroll 'frontal-*'", "--enroll 'frontal-01*'")
    for command in script.replace("'0[0-9][0-9]'", "001").splitlines():
        code, output, _ = run_cli(*shlex.split(command)[1:])
        assert code == 0
        assert float(re.search(r"^(?:Rank 1|Accuracy) +([\d.]+)%", output, re.M)[1]) >= 85


def test_fitted_fusion_keeps_the_accuracy_of_cmsm_beside_a_weak_part(
    data_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(create_paper_data(tmp_path, 24))
    methods = {
        "CMSM": estimators.ConstrainedMutualSubspace(n_removed=296),
        "equal": estimators.ComplementaryMatcher(n_removed=296, weights=(0.5, 0.5)),
        "fitted": estimators.ComplementaryMatcher(n_removed=296),
    }
    options = paper_data.SET_TASKS["Yale B, plain"] | {"splits": 3, "draws": 0}
    rates = get_rank1(facespan.evaluate(methods=methods, **options))
    assert rates["equal"] + 5 < rates["CMSM"] - 1 <= rates["fitted"]
