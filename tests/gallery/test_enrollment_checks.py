"""The checks that keep other people out of a person's samples and out of a set probe."""

import shutil

import pytest

from facespan import DataError, Gallery


@pytest.fixture
def gallery(sface_gallery_path):
    with Gallery(sface_gallery_path) as gallery:
        yield gallery


@pytest.fixture
def list_photos(datasets_directory):
    """Return a function that lists near-frontal photos of a known person that are not enrolled."""
    return lambda number: sorted(
        (datasets_directory / f"pointing04/Person{number:02}").glob(
            f"*{number:02}2*+0[+-][13][05].jpg"
        )
    )


@pytest.mark.real_data("the scores of a trained network")
def test_face_of_enrolled_person_is_refused_under_another_name(gallery, list_photos):
    photos = list_photos(3)
    result = gallery.enroll("twin", photos)
    assert not result and len(result.refused) == len(photos) > 1
    assert all("matches person03" in failure.reason for failure in result.refused)
    with pytest.raises(DataError, match="matches person03") as exc_info:
        gallery.enroll("person07", photos[0])
    assert exc_info.value.reason_code == "matches_other_person"
    assert gallery.enroll("PERSON03", photos[0]).name == "person03"
    assert gallery.enroll("twin", photos[1], force=True)


def test_directory_cannot_enroll_one_person_under_two_names(
    tmp_path, sface_reference, datasets_directory
):
    photos = [datasets_directory / f"orl/s1/{number}.pgm" for number in (1, 2)]
    for name, photo in zip("ab", photos, strict=True):
        (tmp_path / "people" / name).mkdir(parents=True)
        shutil.copy(photo, tmp_path / "people" / name)
    with Gallery(tmp_path / "new.db", sface_reference) as gallery:
        first, second = gallery.enroll_folder(tmp_path / "people")
    assert first and not second
    assert second.refused[0].reason_code in ("matches_other_person", "duplicate_sample")


@pytest.mark.real_data("the scores of a trained network")
def test_command_reports_selected_face_and_other_person(
    run_cli, sface_gallery_path, input_cases_directory, list_photos
):
    group = input_cases_directory / "group.jpg"
    result = run_cli("enroll", "new", group, "--face", "2", "--force")
    assert result.code == 0 and "Selected face 2 of 4" in result.err
    result = run_cli("enroll", "twin", list_photos(3)[0])
    assert result.code and "matches person03" in result.err and "--force" in result.err


def test_result_identifies_the_primary_face(gallery, datasets_directory):
    for photo in sorted((datasets_directory / "lfw").glob("*/*.jpg"))[:60]:
        if len(rows := gallery.identify(photo)) > 1 and (result := gallery.enroll("new", [photo])):
            [face] = result.faces
            assert (face.face_count, face.box) == (len(rows), rows[face.number - 1].box)
            return
    pytest.fail("no photo has a primary face among several")


def test_set_of_different_people_gets_no_name(gallery, list_photos, datasets_directory):
    mated = [list_photos(number)[0] for number in (3, 7, 11)]
    non_mated = sorted((datasets_directory / "lfw").glob("*/*_0001.jpg"))[:2]
    for photos in (mated, mated[:2], [*non_mated, mated[0]]):
        result = gallery.identify_set(photos)
        assert result.name is None and "several people" in result.error
    assert gallery.verify([*non_mated, mated[0]], mated[0]).result == "undecided"


def test_set_leaves_out_a_minority_of_other_people(gallery, list_photos):
    photos = [list_photos(7)[0], *list_photos(3)]
    result, outlier = gallery.identify_set_with_errors(photos)
    assert (result.name, result.file, outlier.index) == ("person03", str(photos[1]), 0)
