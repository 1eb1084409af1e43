import os
from itertools import permutations
from pathlib import Path

import pytest

from facespan import UsageError
from facespan.media.sources.discovery import SourceList, list_labeled_directory


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names, content=b"\xff\xd8\xff"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def list_files(inputs=".", exclude=()):
    sources = SourceList.from_inputs(inputs, exclude).sources
    return [Path(source.file).as_posix() for source in sources]


def test_recycle_bins_and_snapshots_are_skipped_unless_given():
    directories = "#recycle", "#snapshot", "@Recycle", "$Recycle.Bin", ".Trash-1000", "@GMT-2020.01"
    create_files(*(f"a/{name}/1.jpg" for name in directories))
    create_files("a/.trashed-1-x.jpg", "a/.pending-1-x.jpg", "a/MVI_1.THM", "a/#1 fan/1.jpg")
    assert list_files() == ["a/#1 fan/1.jpg"]
    assert list(list_labeled_directory("a")) == ["#1 fan"]
    assert list_files("a/#recycle") == ["a/#recycle/1.jpg"]


@pytest.mark.parametrize(
    ("exclude", "expected"),
    [
        ("*.png", ["a/b/2.jpg"]),
        ("b", ["a/1.png"]),
        ("./a/b/", ["a/1.png"]),
        ("b/*", ["a/1.png"]),
        ("**/b/**", ["a/1.png"]),
        ("a/*.png", ["a/b/2.jpg", "a/b/3.png"]),
        ("a/**/*.png", ["a/b/2.jpg"]),
        (["[1-2].*", "x"], ["a/b/3.png"]),
        ("[!1].???", ["a/1.png"]),
        ("a", []),
    ],
)
def test_exclude_matches_trailing_path_components(exclude, expected):
    create_files("a/1.png", "a/b/2.jpg", "a/b/3.png")
    assert list_files("a", exclude) == expected


def test_exclude_accepts_absolute_paths_and_rejects_malformed_patterns(tmp_path):
    create_files("a/1.jpg", "b/1.jpg")
    assert list_files(["a/1.jpg", "b"], str(tmp_path / "a/*")) == ["b/1.jpg"]
    with pytest.raises(UsageError, match="malformed"):
        list_files(exclude="[z-a]")


def test_symbolic_link_loops_hide_nothing():
    create_files("root/a/1.jpg", "outside.jpg")
    Path("root/a/self").symlink_to("self")
    Path("root/self").symlink_to("self")
    Path("root/up").symlink_to("..")
    assert list_files("root") == ["root/a/1.jpg"]
    assert list(list_labeled_directory("root")) == ["a"]


def test_mutually_linked_directories_are_visited_once():
    names = list("abcdef")
    create_files("f/1.jpg")
    for source, target in permutations(names, 2):
        Path(source).mkdir(exist_ok=True)
        Path(source, target).symlink_to(f"../{target}")
    assert list_files() == list_files(names) == ["f/1.jpg"]
    assert len(list_files("a")) == 1
    assert list(list_labeled_directory(".")) == ["f"]


def test_unreadable_directory_is_reported(monkeypatch):
    create_files("a/locked/1.jpg", "a/z.jpg")
    scan_directory = os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda path: scan_directory("missing" if "locked" in path else path)
    )
    assert SourceList.from_inputs("a").unreadable_directories == [str(Path("a/locked"))]
    assert list_files("a") == ["a/locked", "a/z.jpg"]
