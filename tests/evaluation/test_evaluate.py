"""`evaluate` on real faces, from the library and the command."""

import csv
import json
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image, ImageFilter

import facespan
from facespan import DataError, FacespanError, UsageError

SPLIT_PATTERNS = {"enroll": "frontal-*", "probe": "profile-*"}
FAST_OPTIONS = "--enroll", "frontal-01*", "--probe", "frontal-02*", "--draws", 3


@pytest.mark.real_data("CFP's profiles")
def test_evaluate_runs_three_protocols_by_default_and_writes_no_files(
    run_cli, dataset_directory, engine_file, tmp_path
):
    code, out, _ = run_cli("evaluate", dataset_directory, "--engine", engine_file)
    assert code == 0
    assert "6 people in 30 files; engine mobilefacenet, not adapted" in out
    rows = {line.split("  ")[0]: line for line in out.splitlines()}
    assert rows["measure"].split() == ["measure", "single", "sets", "open-set"]
    assert rows["Rank 1"].count("%") == 3 and "100.0%" in rows["Rank 1"]
    assert rows["Strangers named (FPIR)"].count("%") == 2
    assert rows["FNIR at rank 1"].count("%") == 3
    assert "FRR" not in out
    assert not list(tmp_path.iterdir())


@pytest.mark.real_data("CFP's profiles")
def test_evaluate_matches_identify_on_adapted_gallery(dataset_directory, sface_reference, tmp_path):
    with facespan.Gallery(tmp_path / "g.db", sface_reference) as gallery:
        for person in dataset_directory.iterdir():
            gallery.enroll(person.name, sorted(person.glob("frontal-*")), force=True)
        gallery.adapt(method="whitening")
        images = sorted(dataset_directory.glob("*/profile-*"))
        identifications = [(gallery.identify_set([path]), path.parent.name) for path in images]
        evaluation = facespan.evaluate(
            dataset_directory, gallery=gallery, draws=0, **SPLIT_PATTERNS
        )
        with pytest.raises(UsageError, match="cannot be given with an open gallery"):
            facespan.evaluate(dataset_directory, "classic", gallery=gallery)
    result = evaluation.results["open-set"]
    assert (
        result.measures["rank_1"].value
        == sum(s.nearest == name for s, name in identifications) / 12
    )
    assert (
        result.measures["missed"].value == sum(s.name is None for s, _ in identifications) / 12 > 0
    )
    for error_case in result.mistakes:
        identification, name = identifications[
            [str(path) for path in images].index(error_case.probe.file)
        ]
        assert error_case.threshold == identification.threshold
        assert (error_case.score == pytest.approx(identification.score, abs=1e-5)) == (
            identification.nearest == name
        )
    assert (evaluation.method, len(evaluation.fitted_on)) == ("whitening", 6)
    assert "fitted on 6 of the people under test" in evaluation.notes[0]

    before = facespan.evaluate(
        dataset_directory,
        gallery=tmp_path / "g.db",
        plain=True,
        enroll="*l-01*",
        probe="frontal-02*",
        draws=0,
    )
    assert (before.engine, before.method, before.fitted_on) == ("sface", "none", ())


def test_evaluate_applies_quality_like_identify_and_verify(
    dataset_directory, sface_reference, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for path in dataset_directory.glob("00[1-4]/frontal-0[12].jpg"):
        Path("blurred", path.parent.name).mkdir(parents=True, exist_ok=True)
        image = Image.open(path)
        blurred = image.filter(ImageFilter.GaussianBlur(image.width / 35))
        blurred.save(Path("blurred", path.parent.name, path.name))
    with facespan.Gallery("g.db", sface_reference) as gallery:
        for path in sorted(Path("blurred").glob("*/frontal-01.jpg")):
            gallery.enroll(path.parent.name, path, force=True)
        evaluation = facespan.evaluate("blurred", sface_reference, enroll="*01.jpg", draws=0)
        result = evaluation.results["open-set"]
        assert result.mistakes and "below 0.5" in result.breakdown["quality"]
        for case in result.mistakes:
            identification = gallery.identify_set([case.probe.file])
            assert case.threshold == pytest.approx(identification.threshold, abs=1e-3)
    Path("pairs.txt").write_text("001 1 2\n002 1 2\n001 1 002 2\n002 1 003 1")
    mistakes = (
        facespan.evaluate("blurred", sface_reference, pairs="pairs.txt").results["pairs"].mistakes
    )
    assert mistakes
    for case in mistakes:
        verification = facespan.verify(case.probe.file, case.other.file, sface_reference)
        assert (bool(verification), verification.threshold) == (False, case.threshold)


def test_evaluate_uses_default_gallery_engine_unless_overridden(
    run_cli, dataset_directory, engine_file
):
    with facespan.Gallery("faces.db", engine_file) as gallery:
        gallery.enroll("Ada", dataset_directory / "001" / "frontal-01.jpg")
    assert "engine mobilefacenet" in run_cli("evaluate", dataset_directory, *FAST_OPTIONS)[1]
    code, out, err = run_cli(
        "evaluate", dataset_directory, *FAST_OPTIONS, "--engine", "classic", "--cropped"
    )
    assert (code, "engine classic" in out, "has a different engine" in err) == (0, True, True)
    assert (
        "reindex"
        in run_cli("evaluate", dataset_directory, "--engine", "classic", "--gallery", "faces.db")[2]
    )
    assert run_cli("evaluate", dataset_directory, "--gallery", "typo.db")[0] == 2


def test_evaluate_is_reproducible_across_output_formats(run_cli, dataset_directory, engine_file):
    def run_evaluate(output_format, seed):
        return run_cli(
            "evaluate",
            dataset_directory,
            *FAST_OPTIONS,
            "--engine",
            engine_file,
            "--format",
            output_format,
            "--seed",
            seed,
        )[1]

    first, other = (json.loads(run_evaluate("json", seed)) for seed in (1, 2))
    assert list(first["results"]) == ["single", "open-set"]
    assert "sets was skipped" in first["notes"][0]
    assert first["results"] != other["results"]
    rows = list(csv.DictReader(run_evaluate("csv", 1).splitlines()))
    assert len(rows) > 10
    for row in rows:
        expected = first["results"][row["protocol"]]["measures"][row["measure"]]
        assert {end: float(row[end]) for end in expected} == expected


def test_evaluate_counts_undetected_faces_as_misses_and_skips_unreadable_files(
    run_cli, dataset_directory, engine_file
):
    shutil.copytree(dataset_directory, "own")
    Image.new("RGB", (200, 200), "grey").save("own/001/frontal-02.jpg")
    shutil.copyfile("own/001/frontal-02.jpg", "own/002/frontal-02.jpg")
    Path("own/003/frontal-02.jpg").write_bytes(b"damaged")
    code, out, err = run_cli(
        "evaluate", "own", *FAST_OPTIONS, "--engine", engine_file, "--format", "json"
    )
    output = json.loads(out)
    assert code == 1
    assert output["results"]["single"]["measures"]["rank_1"]["value"] == 3 / 5
    assert output["no_face"] == ["own/001/frontal-02.jpg", "own/002/frontal-02.jpg"]
    for expected in (
        "Skipped own/003/frontal-02.jpg",
        "in 2 files",
        "identical copy",
        "--cropped",
    ):
        assert expected in err


def test_sets_protocol_treats_video_as_one_probe(sface_reference, tmp_path, datasets_directory):
    for person, videos in (("signer-c", ("book", "learn")), ("signer-e", ("hungry",))):
        (tmp_path / person).mkdir()
        for video in videos:
            (tmp_path / person / video).symlink_to(
                datasets_directory / "clips" / person / f"{video}.mkv"
            )
    result = facespan.evaluate(tmp_path, sface_reference, protocols="sets", probe="learn").results[
        "sets"
    ]
    assert result.counts["probes"] == result.measures["rank_1"].value == 1


def test_pairs_protocol_scores_match_verify(run_cli, dataset_directory, sface_reference, tmp_path):
    shutil.copytree(dataset_directory, "own", ignore=shutil.ignore_patterns("profile-*"))
    shutil.copyfile(dataset_directory / "005" / "frontal-03.jpg", "own/003/frontal-03.jpg")
    lines = "001 1 2", "002 1 2", "003 1 3", "001 1 002 2", "002 1 003 1", "001 2 003 1"
    (tmp_path / "pairs.txt").write_text("\n".join(lines))
    evaluation = facespan.evaluate("own", sface_reference, pairs="pairs.txt")
    [error_case] = evaluation.results["pairs"].mistakes
    verification = facespan.verify(
        "own/003/frontal-01.jpg", "own/003/frontal-03.jpg", sface_reference
    )
    assert (error_case.score, error_case.threshold) == (verification.score, verification.threshold)
    assert (error_case.kind, evaluation.files) == ("false non-match", 6)
    code, out, _ = run_cli(
        "evaluate", "own", "--pairs", "pairs.txt", "--engine", sface_reference, "--report", "r.html"
    )
    assert (code, "Accuracy" in out, "standard error" in out) == (0, True, True)
    assert "False non-matches" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocols": "all"}, "unknown protocol 'all'"),
        ({"protocols": "pairs"}, "needs a pairs list"),
        ({"pairs": "pairs.txt", "enroll": "*"}, "takes no enroll"),
        ({"pairs": "no-such-list.txt"}, "No such file"),
        ({"stranger_rate": float("nan")}, "between 0 and 1"),
        ({"draws": -1}, r"draws must be in \[0, 1000\], got -1"),
        ({"seed": -1}, "seed must be non-negative"),
        ({"enroll": "*.png"}, "no file matches"),
        ({"report": "no/such/folder.html"}, "cannot write"),
        ({"methods": "magic"}, "no method 'magic'"),
        ({"methods": [object()]}, "must be a method name or a scikit-learn estimator"),
        ({"train": "."}, "requires at least one method"),
        ({"plot": "plot.png"}, "an .svg file"),
        ({"groups": "no-such-file.csv"}, "No such file"),
        ({"report": __file__}, "is not a report"),
    ],
)
def test_evaluate_rejects_invalid_options_before_loading_engine(
    dataset_directory, options, message
):
    with pytest.raises(FacespanError, match=message):
        facespan.evaluate(dataset_directory, "no-such-engine", **options)


def test_evaluate_reports_missing_extra_before_loading_engine(dataset_directory, monkeypatch):
    monkeypatch.delitem(sys.modules, "facespan.evaluation.report", raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(FacespanError, match='"report" extra'):
        facespan.evaluate(dataset_directory, "no-such-engine", report="r.html")


@pytest.mark.real_data("CFP's profiles")
def test_evaluate_raises_data_error_for_insufficient_data(
    known_people_directory, dataset_directory, engine_file
):
    with pytest.raises(DataError, match="no person has both an enrollment file and a probe"):
        facespan.evaluate(known_people_directory, engine_file)
    with pytest.raises(DataError, match="2 people with a face to enroll are required, got 1"):
        facespan.evaluate(dataset_directory, engine_file, enroll="001/f*", probe="001/p*")
