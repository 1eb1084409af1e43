"""No wrong names on faces that share a condition, through the public API."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

import facespan
from facespan import Gallery


@pytest.fixture
def gallery(each_engine_reference, tmp_path):
    with Gallery(tmp_path / "faces.db", each_engine_reference) as gallery:
        yield gallery


@pytest.fixture(scope="module")
def regression_directory(data_directory):
    return data_directory / "inputs" / "regressions" / "cases"


@pytest.mark.parametrize("condition", ["blurred", "masked"])
def test_cluster_never_mixes_people_in_one_condition(gallery, regression_directory, condition):
    clusters = gallery.cluster(regression_directory / f"cluster_{condition}")
    people = [{Path(face.file).name[:8] for face in cluster.faces} for cluster in clusters]
    assert len(set.union(*people)) == 6
    assert all(len(names) == 1 for names in people)


def test_cluster_joins_one_person_in_a_collage(gallery, regression_directory):
    [cluster] = gallery.cluster(regression_directory / "cluster_collage")
    assert len(cluster.faces) == 3


@pytest.mark.parametrize("condition", ["blurred", "masked"])
def test_forced_low_quality_sample_causes_no_false_match(gallery, regression_directory, condition):
    directory = regression_directory / f"cluster_{condition}"
    gallery.enroll("Ada", directory / "person03_pan+0.jpg", force=True)
    named = {Path(row.file).name for row in gallery.identify(directory) if row.name}
    assert "person03_pan+0.jpg" in named
    assert {name[:8] for name in named} == {"person03"}


def test_one_named_face_of_a_group_photo_names_no_other(gallery, datasets_directory):
    photo = datasets_directory / "solvay-1927.jpg"
    gallery.enroll("Ada", photo, face=9, force=True)
    rows = gallery.identify(photo)
    assert [number for number, row in enumerate(rows, 1) if row.name] == [9]
    assert all(row.score < row.threshold for row in rows if not row.name)


def test_mirror_image_keeps_the_name(gallery, known_people_directory):
    image = Image.open(next((known_people_directory / "person03").iterdir())).convert("RGB")
    gallery.enroll("Ada", image)
    rows = gallery.identify(np.hstack([image, ImageOps.mirror(image)]))
    assert [row.name for row in rows] == ["Ada", "Ada"]


def test_verify_is_undecided_for_two_low_quality_faces(each_engine_reference, regression_directory):
    directory = regression_directory / "cluster_masked"
    for other in ("person03_pan+15.jpg", "person07_pan+0.jpg"):
        result = facespan.verify(
            directory / "person03_pan+0.jpg", directory / other, each_engine_reference
        )
        assert (result.result, "both faces have low quality" in result.reason) == (
            "undecided",
            True,
        )


def test_quality_falls_with_blur_and_leaves_the_threshold(gallery, known_people_directory):
    image = Image.open(next((known_people_directory / "person03").iterdir()))
    gallery.enroll("Ada", image)
    rows = gallery.identify([image.filter(ImageFilter.GaussianBlur(sigma)) for sigma in (0, 3, 6)])
    assert rows[0].quality > 0.95 > rows[1].quality > rows[2].quality
    assert rows[2].threshold == pytest.approx(rows[0].threshold, abs=0.01)
