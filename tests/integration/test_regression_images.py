import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.robustness.image_fuzzing import encode_dng, encode_image
from facespan import Box, Gallery, LimitError
from facespan.media.image.decoding import read_image
from facespan.media.sources.source import Source


@pytest.fixture(scope="module")
def cases_directory(data_directory):
    return data_directory / "inputs/regressions/cases"


@pytest.mark.parametrize(
    "name",
    [
        *("missing_eoi.jpg", "truncated_100_bytes.jpg", "malformed_exif.jpg"),
        *("malformed_exif.png", "multi_page.tif", "rgb_12_bits_in_16.png", "nas_share"),
    ],
)
def test_regression_case_gives_expected_names(sface_gallery, cases_directory, name):
    with (cases_directory.parent / "expected.tsv").open() as file:
        expected = {row["file"]: row["expected"] for row in csv.DictReader(file, delimiter="\t")}
    rows = sface_gallery.identify([cases_directory / name])
    assert "+".join(row.name or row.status for row in rows) == expected[name]
    assert [row.page for row in rows] == ([1, 2] if name == "multi_page.tif" else [None])
    if name in ("missing_eoi.jpg", "truncated_100_bytes.jpg"):
        assert rows[0].box.overlap(Box(84, 82, 131, 159)) > 0.8


def test_raw_file_is_identified(sface_gallery, input_cases_directory):
    content = encode_dng(np.rot90(read_image(input_cases_directory / "clean.jpg")), orientation=6)
    assert [row.name for row in sface_gallery.identify(content)] == ["person03"]


def test_each_page_gets_an_annotated_copy(sface_gallery, cases_directory, tmp_path):
    path = cases_directory / "multi_page.tif"
    for _ in range(2):  # the second run replaces the copies
        sface_gallery.identify(path, annotate=tmp_path)
    copies = sorted(tmp_path.iterdir())
    assert [copy.name for copy in copies] == [f"multi_page-page-{n}-annotated.jpg" for n in (1, 2)]
    for page, copy in enumerate(copies, 1):
        is_changed = np.abs(read_image(copy).astype(int) - read_image(path, page)) > 30
        assert 0.002 < is_changed.mean() < 0.05


def test_truncated_tiff_gives_its_whole_pages_and_an_error(sface_gallery, cases_directory):
    pages = [Image.fromarray(read_image(cases_directory / "multi_page.tif", n)) for n in (1, 2)]
    content = encode_image(pages[0], "TIFF", save_all=True, append_images=pages[1:])
    first, second = sface_gallery.identify(content[:-100_000])
    assert (first.name, first.page) == ("person03", 1)
    assert second.error.startswith("page 2: ")


def test_person_on_several_pages_is_named_on_each_and_enrolled(
    sface_gallery_path, input_cases_directory, tmp_path
):
    image = Image.open(input_cases_directory / "stranger.jpg")
    image.save(path := tmp_path / "scan.tif", save_all=True, append_images=[image])
    with Gallery(sface_gallery_path) as gallery:
        assert gallery.enroll("Sam", path).taken
        assert [(row.name, row.page) for row in gallery.identify(path)] == [("Sam", 1), ("Sam", 2)]


def test_oversized_photo_is_refused_before_hashing(input_cases_directory, tmp_path):
    path = Path(shutil.copyfile(input_cases_directory / "clean.jpg", tmp_path / "huge.jpg"))
    with path.open("ab") as file:
        file.truncate(2**31)
    with pytest.raises(LimitError, match="MiB"):
        Source.from_input(path).compute_digest()


def test_commands_skip_recycle_bins_and_excluded_paths(
    run_cli, engine_file, known_people_directory, tmp_path
):
    for name, person in [("Ada", "03"), ("#recycle", "07"), ("private", "11")]:
        shutil.copytree(known_people_directory / f"person{person}", tmp_path / "share" / name)
    options = "--exclude", "private", "--format", "jsonl"
    assert run_cli("enroll", "--folder", "share", "--engine", engine_file, *options).code == 0
    assert [row["name"] for row in run_cli("people", "--format", "jsonl").rows] == ["Ada"]
    assert {row["name"] for row in run_cli("identify", "share", *options).rows} == {"Ada"}
    assert run_cli("verify", "share", "share/Ada", *options).code == 0
    assert run_cli("cluster", "share", *options).rows == []
    with Gallery("faces.db") as gallery:
        assert {row.name for row in gallery.identify("share", exclude="private")} == {"Ada"}
        assert {row.name for row in gallery.stream("share", exclude=["Ada"])} == {None}
