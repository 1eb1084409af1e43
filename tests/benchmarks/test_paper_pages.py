"""Run the code of the benchmark pages on a few photos, and check the papers' main results."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

import pytest

import facespan
from benchmarks.accuracy import paper_data
from benchmarks.code_blocks import read_script
from benchmarks.tables import get_rank1
from facespan import estimators

PAGE_DIRECTORY = Path(__file__).parents[2] / "docs" / "benchmarks"
# Values that need the full datasets, or that only repeat a loop body.
REDUCTIONS = {
    "296": "2",
    ", 120)": ", 5)",
    "(0, 10, 30, 60, 119)": "(0,)",
    "range(-60, 61, 15)": "(0,)",
    "(5, 20, 67)": "(5,)",
    "(0.2, 0.5, 0.8, 1)": "(1,)",
    "(0.25, 0.5, 0.75, 0.9)": "(0.5,)",
    "((2, 100), (10, 20), (32, 5))": "((2, 100),)",
    "SET_TASKS.items()": "list(SET_TASKS.items())[2:4]",
    "--enroll 'frontal-*'": "--enroll 'frontal-01*'",
    "'0[0-9][0-9]'": "001",
}

pytestmark = pytest.mark.usefixtures("data_directory")


def create_paper_data(directory, *limits):
    (directory / "docs" / "benchmarks").mkdir(parents=True)
    with chdir(directory):
        paper_data.write_paper_data(*limits)
    return directory


@pytest.fixture(scope="module")
def small_directory(data_directory, tmp_path_factory):
    return create_paper_data(tmp_path_factory.mktemp("small"), 6, 4)


def read_reduced_script(page_name, language):
    script = read_script(PAGE_DIRECTORY / f"{page_name}.md", language)
    for original, replacement in REDUCTIONS.items():
        script = script.replace(original, replacement)
    return script


@pytest.mark.parametrize(
    "page_name",
    ["paper-methods", "paper-single-image", "paper-training", "paper-sets", "paper-kernels"],
)
def test_page_code_prints_its_tables(page_name, small_directory, monkeypatch, capsys):
    evaluate = facespan.evaluate

    def evaluate_once(*arguments, **options):
        options |= {"splits": 1, "train_people": 3, "draws": min(options.get("draws", 0), 1)}
        return evaluate(*arguments, **options)

    monkeypatch.setattr(facespan, "evaluate", evaluate_once)
    monkeypatch.chdir(small_directory)
    exec(read_reduced_script(page_name, "python"), {})
    printed_titles = re.findall(r"^\| (.*?) \|.*\n\| ---", capsys.readouterr().out, re.M)
    page = (PAGE_DIRECTORY / f"{page_name}.md").read_text("utf-8")
    assert printed_titles == re.findall(r"^```\n\n\| (.*?) \|", page, re.M)


def test_neural_engine_commands_recognize_most_probes(small_directory, run_cli, monkeypatch):
    monkeypatch.chdir(small_directory)
    pairs = Path("paper-data/lfw-pairs.txt").read_text("utf-8").splitlines()[1::150]
    Path("pairs.txt").write_text("\n".join(pairs), "utf-8")
    for command in read_reduced_script("neural-engine", "sh").splitlines():
        command = command.replace("paper-data/lfw-", "")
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
