from pathlib import PurePath

import numpy as np
import pytest

from facespan import DataError, UsageError
from facespan.evaluation.dataset import LabeledFile, LabeledSample
from facespan.evaluation.splits import SplitPatterns


def make_samples(*files):
    """Return one person's samples, with increasing pose and illumination scores."""
    return [
        LabeledSample(
            LabeledFile(f"dir/Ada/{file}", "Ada", PurePath(file).parts[:-1]),
            np.ones((3 if file.endswith("mp4") else 1, 2)),
            pose_illumination_score=index,
            is_video=file.endswith("mp4"),
        )
        for index, file in enumerate(files)
    ]


def split_file_names(patterns, samples, protocol, seed=0):
    [enrolled], [probes] = patterns.split_samples(samples, protocol, seed)
    return [
        [sample.file.removeprefix("dir/Ada/") for sample in group] for group in (enrolled, *probes)
    ]


def test_sets_protocol_groups_probes_by_subdirectory_and_video():
    samples = make_samples("id.jpg", "a/1.jpg", "a/2.jpg", "x.mp4", "y.mp4", "1.jpg", "2.jpg")
    sets = [["a/1.jpg", "a/2.jpg"], ["x.mp4"], ["y.mp4"], ["1.jpg", "2.jpg"]]
    assert split_file_names(SplitPatterns(["id.*"]), samples, "sets") == [["id.jpg"], *sets]
    assert len(split_file_names(SplitPatterns(["id.*"]), samples, "open-set")) == 7


@pytest.mark.parametrize(
    "patterns",
    [
        SplitPatterns(["a"]),
        SplitPatterns(["a/*"]),
        SplitPatterns(["*/a/*.jpg"]),
        SplitPatterns(probe=["b"]),
        SplitPatterns(["a"], ["*"]),
    ],
)
def test_patterns_match_files_or_subdirectories_with_disjoint_roles(patterns):
    assert split_file_names(patterns, make_samples("a/1.jpg", "b/1.jpg"), "sets") == [
        ["a/1.jpg"],
        ["b/1.jpg"],
    ]


def test_automatic_split_keeps_subdirectory_in_one_role():
    samples = make_samples("a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg")
    galleries = {
        tuple(split_file_names(SplitPatterns(), samples, "open-set", seed)[0]) for seed in range(9)
    }
    assert galleries == {("a/1.jpg", "a/2.jpg"), ("b/1.jpg", "b/2.jpg")}
    assert split_file_names(SplitPatterns(), samples, "single") == [
        ["b/2.jpg"],
        ["a/1.jpg"],
        ["a/2.jpg"],
    ]
    assert split_file_names(SplitPatterns(), samples[:2], "single") == [["a/2.jpg"], ["a/1.jpg"]]


def test_single_protocol_enrolls_one_video_frame():
    [[enrolled]], _ = SplitPatterns().split_samples(make_samples("x.mp4", "y.mp4"), "single")
    assert len(enrolled.embeddings) == 1


def test_person_with_one_file_is_only_probe_or_only_enrolled():
    assert split_file_names(SplitPatterns(), make_samples("1.jpg"), "open-set") == [[], ["1.jpg"]]
    assert split_file_names(SplitPatterns(), make_samples("1.jpg"), "single") == [["1.jpg"]]


def test_automatic_split_removes_duplicate_files():
    samples = [
        LabeledSample(sample.label, sample.embeddings, digest=b"same")
        for sample in make_samples("1.jpg", "2.jpg")
    ]
    assert split_file_names(SplitPatterns(), samples, "single") == [["2.jpg"]]


def test_select_files_omits_files_without_role():
    files = [sample.label for sample in make_samples("1.jpg", "2.jpg", "3.jpg")]
    assert SplitPatterns(["1.*"], ["3.*"]).select_files(files) == files[::2]


@pytest.mark.parametrize(
    ("patterns", "error", "message"),
    [
        (
            SplitPatterns(["*.png"]),
            DataError,
            r"no file matches '\*.png'; they have names like 1.jpg",
        ),
        (SplitPatterns(["Ada"]), DataError, "no file matches"),
        (SplitPatterns(["*"]), DataError, "no file to probe"),
        (SplitPatterns(probe=["*"]), DataError, "no file to enroll"),
        (SplitPatterns([""]), UsageError, "empty"),
    ],
)
def test_select_files_rejects_invalid_patterns(patterns, error, message):
    with pytest.raises(error, match=message):
        patterns.select_files([sample.label for sample in make_samples("1.jpg", "2.jpg")])
