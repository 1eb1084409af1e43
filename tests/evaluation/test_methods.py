"""`evaluate` with methods and groups, on ORL with the classic engine."""

import csv
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import facespan
from facespan.estimators import (
    AnisotropicSmoothing,
    ComplementaryMatcher,
    MutualSubspace,
    SetwiseTransformer,
)
from facespan.evaluation.dataset import LabeledFile, estimate_face_counts
from facespan.evaluation.method_training import create_training_folds, label_methods

OPTIONS = {"engine": "classic", "cropped": True, "enroll": "[12].pgm", "draws": 3}
ARGUMENTS = "--engine", "classic", "--cropped", "--enroll", "[12].pgm", "--draws", 3


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def orl_directory(datasets_directory, tmp_path_factory):
    """Eighteen people with four photos each."""
    directory = tmp_path_factory.mktemp("orl")
    ignore = shutil.ignore_patterns("[5-9].pgm", "10.pgm")
    for number in range(1, 19):
        shutil.copytree(
            datasets_directory / f"orl/s{number}", directory / f"s{number}", ignore=ignore
        )
    return directory


class UnseenRowFilter(TransformerMixin, BaseEstimator):
    """Maps every training row to one point, so that testing on training people gives errors."""

    def fit(self, X, y):
        self.rows_ = {row.tobytes() for row in X}
        return self

    def transform(self, X):
        return np.where([[row.tobytes() in self.rows_] for row in X], 1.0, X)


def test_estimators_are_fitted_on_people_disjoint_from_the_test(orl_directory):
    methods = {
        "filter": UnseenRowFilter(),
        "ridge": make_pipeline(PCA(20), RidgeClassifier()),
        "sets": ComplementaryMatcher(),
    }
    evaluation = facespan.evaluate(orl_directory, protocols="open-set", methods=methods, **OPTIONS)
    measures = {name: each["open-set"].measures for name, each in evaluation.comparison.items()}
    assert list(measures) == ["none", *methods]
    assert measures["filter"]["rank_1"] == measures["none"]["rank_1"]
    assert measures["filter"]["eer"].value == pytest.approx(measures["none"]["eer"].value)
    assert min(each["rank_1"].value for each in measures.values()) > 0.6
    assert "fnir" in measures["filter"] and "fnir" not in measures["ridge"]
    assert "without a calibrated threshold: ridge; sets" in evaluation.notes[0]
    assert not hasattr(methods["filter"], "rows_")
    with pytest.raises(facespan.DataError, match="'PCA' with 6 training people: n_components"):
        facespan.evaluate(orl_directory, methods=PCA(500), **OPTIONS)


def test_constraint_labels_differ_from_gallery_labels(orl_directory):
    shared_labels = []

    class LabelRecorder(MutualSubspace):
        def fit(self, X, y, constraint_labels):
            shared_labels.append({*y} & {*constraint_labels})
            return super().fit(X, y)

    options = OPTIONS | {"protocols": "sets", "draws": 0, "splits": 1}
    facespan.evaluate(orl_directory, methods=LabelRecorder(), **options)
    assert shared_labels
    assert not any(shared_labels)


def test_equivalent_pipelines_of_a_set_classifier_give_equal_scores(orl_directory):
    pca, msm = PCA(10, svd_solver="full"), MutualSubspace()
    methods = {
        "flat": make_pipeline(pca, msm),
        "setwise": make_pipeline(SetwiseTransformer(pca), msm),
        "nested": make_pipeline("passthrough", make_pipeline(pca, msm)),
    }
    options = OPTIONS | {"protocols": "sets", "draws": 0, "splits": 1}
    comparison = facespan.evaluate(orl_directory, methods=methods, **options).comparison
    expected, *others = (comparison[label]["sets"].roc.thresholds for label in methods)
    assert others == [pytest.approx(expected)] * 2


def test_image_input_gives_the_ranks_of_an_engine_with_the_same_features(orl_directory):
    Path("ast.toml").write_text(
        '[detector]\nkind = "cascade"\n[descriptor]\nkind = "ast"\nthreshold = 0.9'
    )
    options = OPTIONS | {"engine": "ast.toml", "protocols": "single", "estimator_input": "images"}
    evaluation = facespan.evaluate(orl_directory, methods=AnisotropicSmoothing(), **options)
    expected, actual = (each["single"].probes for each in evaluation.comparison.values())
    assert (actual.files, actual.people) == (expected.files, expected.people)
    assert actual.ranks.tolist() == expected.ranks.tolist()
    assert actual.ranks.max() > 1


def test_classifier_gets_open_set_curve_without_training_on_strangers(orl_directory):
    galleries = []

    class RecordingClassifier(MutualSubspace):
        def fit(self, X, y):
            galleries.append([rows.tobytes() for rows in X])
            return super().fit(X, y)

    options = OPTIONS | {"protocols": "open-set", "splits": 2, "train_people": 3}
    evaluation = facespan.evaluate(
        orl_directory, methods=RecordingClassifier(), report="r.html", **options
    )
    result = evaluation.results["open-set"]
    assert list(map(len, galleries)) == [15, 10, 10, 10] * 2
    first, second = ([key in galleries[i + 1] for key in galleries[i]] for i in (0, 4))
    assert first != second  # each split draws its own strangers
    assert (result.counts["splits"], result.counts["people_in_smallest_gallery"]) == (2, 15)
    assert (result.open_set.far[0], result.open_set.far[-1]) == (1, 0)
    assert result.open_set.frr[np.argmax(result.open_set.far <= 0.1)] < 0.6
    assert "FNIR against FPIR, in the open-set protocol" in Path("r.html").read_text()


def test_training_folds_are_disjoint_and_have_the_requested_size():
    people = set("abcdefghi")
    folds = create_training_folds(people, training_count=2)
    assert folds[0] == (["a", "d"], set("bcefhi"))
    splits = create_training_folds(people, training_count=4, split_count=5)
    assert len({fold.test_people for fold in splits}) > 1
    for training_people, test_people in splits:
        assert len(training_people) == 4 and test_people == people - set(training_people)
    assert create_training_folds(people, "xyz", 2) == [(["x", "y"], people)]
    with pytest.raises(facespan.DataError, match=r"train_people=4 exceeds 3, .* set splits"):
        create_training_folds(people, training_count=4)
    with pytest.raises(facespan.DataError, match="exceeds 7, because 2 of the 9 people"):
        create_training_folds(people, training_count=8, split_count=1)
    with pytest.raises(facespan.DataError, match="exceeds 3, the number of people in train"):
        create_training_folds(people, "xyz", 4)


def test_transformer_without_get_params_error_names_base_estimator():
    class Transformer:
        fit = transform = None

    with pytest.raises(facespan.UsageError, match=r"get_params .*BaseEstimator"):
        label_methods(Transformer())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": 2}, "splits requires at least one method"),
        ({"methods": "lda", "splits": 0}, "splits must be an integer"),
        ({"methods": "lda", "train_people": 0.5}, "train_people must be an integer"),
        ({"methods": "lda", "splits": 2, "pairs": "pairs.txt"}, "cannot be combined with pairs"),
        ({"estimator_input": "pixels"}, "estimator_input must be"),
    ],
)
def test_invalid_training_options_are_rejected(options, message):
    with pytest.raises(facespan.UsageError, match=message):
        facespan.evaluate("people", "classic", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "lda", "train_people": 5}, "'lda' requires 6 or more training .* got 5"),
        (
            {"methods": ["msm", "gda"], "train": "train"},
            "'gda' requires 6 .* 2 or more faces, got 1",
        ),
        ({"methods": PCA(), "train": "train", "exclude": "b"}, "requires 2 or more training"),
        ({"methods": "wccn", "train": "single"}, "1 or more training people with 2 or more faces"),
        ({"methods": "wccn", "train_people": 7}, "train_people=7 exceeds 6"),
    ],
)
def test_too_few_training_people_are_refused_before_the_engine_loads(
    orl_directory, options, message
):
    for file in "train/a/1", "train/a/2", "train/b/1", "single/a/1", "single/b/1":
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(orl_directory / "s1" / "1.pgm", f"{file}.pgm")
    with pytest.raises(facespan.DataError, match=message):
        facespan.evaluate(orl_directory, "missing.toml", **options)


def test_sole_video_of_a_person_counts_as_several_faces(ffmpeg):
    video = ffmpeg("a.mp4", "-f", "lavfi", "-i", "testsrc2=s=96x64:d=0.2")
    files = [LabeledFile(str(video), "Ada"), LabeledFile("missing.jpg", "Bob")]
    assert estimate_face_counts(files) == {"Ada": 2, "Bob": 1}


def test_high_fnir_of_lda_is_explained(orl_directory):
    options = OPTIONS | {"protocols": "open-set", "splits": 1}
    evaluation = facespan.evaluate(orl_directory, methods="lda", **options)
    note = evaluation.notes[-1]
    assert "lda has an FNIR above 50% with 6 training people: it keeps at most 5 dim" in note


def test_training_directory_gives_the_model_of_adapt(orl_directory):
    for path in orl_directory.iterdir():
        shutil.copytree(path, Path("train" if int(path.name[1:]) > 11 else "test", path.name))
    options = OPTIONS | {"protocols": "open-set"}
    with facespan.Gallery("g.db", options.pop("engine")) as gallery:
        gallery.adapt("train", method="wccn", cropped=True)
        expected = facespan.evaluate("test", gallery=gallery, **options).results["open-set"]
    shutil.copytree("test/s1", "train/s1")
    shutil.copytree("test/s2", "train/alias")
    evaluation = facespan.evaluate("test", "classic", methods="wccn", train="train", **options)
    assert evaluation.results["open-set"].roc.thresholds == pytest.approx(
        expected.roc.thresholds, abs=1e-4
    )
    assert evaluation.notes[0].startswith("8 training files were omitted")


def test_methods_score_each_pair_once(orl_directory):
    lines = [f"s{n} 1 2\ns{n} 3 s{n + 1} 4" for n in range(1, 18)]
    Path("pairs.txt").write_text("\n".join(lines))
    evaluation = facespan.evaluate(
        orl_directory, "classic", cropped=True, pairs="pairs.txt", methods=UnseenRowFilter()
    )
    baseline, filtered = (each["pairs"] for each in evaluation.comparison.values())
    assert (filtered.counts["pairs"], filtered.counts["pairs_with_no_face"]) == (34, 0)
    assert filtered.measures["accuracy"] == baseline.measures["accuracy"]


def test_command_prints_comparison_groups_and_calibration(run_cli, orl_directory):
    Path("groups.csv").write_text("person,site\ns1,<b>north\ns2,<b>north\ns3,south\ns99,south\n")
    arguments = "evaluate", orl_directory, *ARGUMENTS, "--protocol", "sets", "--method", "msm"
    arguments += "--groups", "groups.csv"
    code, out, err = run_cli(*arguments, "--plot", "p.svg", "--report", "r.html")
    rows = [line.split()[:4] for line in out.splitlines()]
    assert code == 0 and "such as s99" in err
    assert [row[1] for row in rows if row[:1] == ["sets"]] == ["none", "msm"]
    assert ["<b>north", "2", "2", "msm"] in rows and ["(none)", "15", "15", "none"] in rows
    calibration = tomllib.loads(out[out.index("# For [descriptor]") :])
    assert calibration == pytest.approx({"threshold": 0.65, "impostor_mean": 0.38}, abs=0.07)
    assert ">msm<" in Path("p.svg").read_text()
    assert "&lt;b&gt;north" in Path("r.html").read_text()

    rows = list(csv.DictReader(run_cli(*arguments, "--format", "csv")[1].splitlines()))
    rates = {
        row["group"]: float(row["value"])
        for row in rows
        if (row["method"], row["measure"]) == ("msm", "rank_1") and row["attribute"] != "quality"
    }
    weighted_sum = 2 * rates["<b>north"] + rates["south"] + 15 * rates["(none)"]
    assert weighted_sum / 18 == pytest.approx(rates[""], abs=1e-5)
