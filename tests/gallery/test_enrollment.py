import io
import stat

import pytest
from PIL import Image, ImageFilter

from facespan import (
    ConflictError,
    DataError,
    EngineError,
    Gallery,
    GalleryError,
    NotFoundError,
    UsageError,
)


@pytest.fixture
def gallery(enrolled_gallery_path):
    with Gallery(enrolled_gallery_path) as gallery:
        yield gallery


def get_refusal(gallery, *arguments, **options):
    with pytest.raises(DataError) as exc_info:
        gallery.enroll(*arguments, **options)
    return str(exc_info.value)


def test_new_gallery_file_has_owner_only_permissions(tmp_path, input_cases_directory):
    with Gallery(tmp_path / "new.db", "classic") as gallery:
        gallery.enroll("a", input_cases_directory / "clean.jpg")
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o600]


def test_constructor_creates_no_file_on_error(tmp_path):
    with pytest.raises(EngineError):
        Gallery(tmp_path / "new.db", "no-such-engine")
    with pytest.raises(GalleryError, match="no gallery"):
        Gallery(tmp_path / "new.db", create=False)
    assert not list(tmp_path.iterdir())


def test_enroll_is_idempotent_for_the_same_image(
    gallery, enrolled_gallery_path, input_cases_directory
):
    assert len(gallery.enroll("person03", input_cases_directory / "clean.jpg").taken) == 1
    before = enrolled_gallery_path.read_bytes()
    result = gallery.enroll(
        "person03",
        [input_cases_directory / "clean.jpg", Image.open(input_cases_directory / "clean.jpg")],
    )
    assert (len(result.repeated), result.taken, result.refused) == (2, (), ())
    assert enrolled_gallery_path.read_bytes() == before


def test_enroll_requires_a_primary_face_even_with_force(gallery, input_cases_directory):
    assert "no face" in get_refusal(gallery, "new", input_cases_directory / "blank.jpg", force=True)
    assert "no primary face" in get_refusal(
        gallery, "new", input_cases_directory / "group.jpg", force=True
    )
    assert "no face 9" in get_refusal(gallery, "new", input_cases_directory / "group.jpg", face=9)
    assert len(gallery.people()) == 5
    assert gallery.enroll("new", input_cases_directory / "group.jpg", face=2).taken
    assert gallery.identify(input_cases_directory / "group.jpg")[1].name == "new"


@pytest.mark.parametrize(
    ("degrade", "reason"),
    [
        (lambda image: image.reduce(5), "too small"),
        (lambda image: image.filter(ImageFilter.GaussianBlur(7)), "too blurred"),
    ],
)
def test_enroll_rejects_low_quality_face_unless_forced(
    gallery, input_cases_directory, degrade, reason
):
    image = degrade(Image.open(input_cases_directory / "stranger.jpg"))
    assert reason in get_refusal(gallery, "new", image)
    assert gallery.enroll("new", image, force=True).taken


def test_enroll_rejects_duplicate_of_another_person_unless_forced(gallery, known_people_directory):
    Image.open(next((known_people_directory / "person03").iterdir())).save(
        copy := io.BytesIO(), "JPEG", quality=70
    )
    assert "near-duplicate of a sample of person03" in get_refusal(gallery, "b", copy.getvalue())
    assert gallery.enroll("b", copy.getvalue(), force=True).taken


def test_identify_returns_unknown_when_two_people_tie(
    gallery, datasets_directory, known_people_directory
):
    [image] = (known_people_directory / "person03").iterdir()
    assert gallery.enroll(
        "twin",
        next((datasets_directory / "pointing04/Person03").glob("*032*+0+15.jpg")),
        force=True,
    ).taken
    gallery.enroll("copy", image, force=True)
    [row] = gallery.identify(Image.open(image))  # the enrolled file itself has a label
    assert row.status == "unknown"
    assert row.nearest in ("person03", "copy")


def test_enroll_rejects_inconsistent_identity_unless_forced(
    sface_gallery_path, input_cases_directory
):
    photo = input_cases_directory / "stranger.jpg"
    with Gallery(sface_gallery_path) as gallery:
        assert "does not match" in get_refusal(gallery, "person03", photo)
        assert gallery.enroll("person03", photo, force=True).taken


def test_enroll_rejects_outlier_among_images_of_a_new_person(
    tmp_path, sface_reference, datasets_directory, input_cases_directory
):
    images = [
        input_cases_directory / "stranger.jpg",
        *sorted((datasets_directory / "cfp").glob("*/frontal-*"))[:3],
    ]
    with Gallery(tmp_path / "new.db", sface_reference) as gallery:
        result = gallery.enroll("new", images)
    assert (len(result.taken), [failure.index for failure in result.refused]) == (3, [0])


def test_enroll_normalizes_unicode_and_whitespace_in_names(gallery, input_cases_directory):
    gallery.rename("person03", "Jos\u00e9  A")
    gallery.enroll(" Jose\u0301 A\u200b", input_cases_directory / "clean.jpg")
    assert len(gallery.samples("Jos\u00e9 A")) == 2


@pytest.mark.parametrize("name", ["", "  ", "a\x1b[31m", "a\0", "\udcff", "x" * 201])
def test_enroll_raises_usage_error_for_invalid_name(gallery, input_cases_directory, name):
    with pytest.raises(UsageError, match="name"):
        gallery.enroll(name, input_cases_directory / "stranger.jpg")


def test_rename_and_merge_preserve_ids(gallery):
    first, second = gallery.people()[:2]
    samples = gallery.samples(first.name) + gallery.samples(second.name)
    gallery.rename(first.name, "'; DROP TABLE people; --")
    with pytest.raises(ConflictError, match="merge"):
        gallery.rename(second.name, "'; DROP TABLE people; --")
    gallery.rename(second.name, "'; DROP TABLE people; --", merge=True)
    assert gallery.people()[0].id == first.id
    assert gallery.samples("'; DROP TABLE people; --") == samples


def test_remove_deletes_person_with_their_last_sample(gallery, input_cases_directory):
    [old], [new] = (
        gallery.samples("person03"),
        gallery.enroll("person03", input_cases_directory / "clean.jpg").taken,
    )
    with pytest.raises(NotFoundError):
        gallery.remove("person07", sample=new.id)
    gallery.remove("person03", sample=old.id)
    assert gallery.samples("person03") == [new]
    gallery.remove("person03", sample=new.id)
    assert "person03" not in [person.name for person in gallery.people()]


def test_reindex_round_trip_preserves_ids_and_results(
    gallery, enrolled_gallery_path, engine_file, input_cases_directory
):
    people, [before] = gallery.people(), gallery.identify(input_cases_directory / "clean.jpg")
    with pytest.raises(ConflictError, match="reindex"):
        Gallery(enrolled_gallery_path, "classic")
    assert gallery.reindex("classic") == 5
    with Gallery(enrolled_gallery_path) as reopened:
        assert reopened.engine.name == "classic"
        assert reopened.identify(input_cases_directory / "clean.jpg")[0].nearest == "person03"
    assert (gallery.reindex(engine_file), gallery.reindex(engine_file)) == (5, 0)
    [after] = gallery.identify(input_cases_directory / "clean.jpg")
    assert (gallery.people(), after.name) == (people, "person03")
    assert after.score == pytest.approx(before.score, abs=0.03)


def test_reindex_changes_nothing_if_a_sample_has_no_crop(
    gallery, enrolled_gallery_path, input_cases_directory
):
    gallery.enroll("new", input_cases_directory / "stranger.jpg", crops=False)
    before = enrolled_gallery_path.read_bytes()
    with pytest.raises(ConflictError, match=r"no crop.*of new"):
        gallery.reindex("classic")
    assert enrolled_gallery_path.read_bytes() == before


def test_enroll_stores_the_entire_image_for_cropped_input(
    tmp_path, datasets_directory, engine_file
):
    with Gallery(tmp_path / "new.db", "classic") as gallery:
        [sample] = gallery.enroll("s1", datasets_directory / "orl/s1/1.pgm", cropped=True).taken
        assert sample.cropped
        assert Image.open(io.BytesIO(gallery.crop(sample.id))).size == (92, 112)
        gallery.reindex(engine_file)
        assert gallery.identify(datasets_directory / "orl/s1/3.pgm", cropped=True)[0].name == "s1"


def test_enroll_takes_the_same_video_frames_without_crops(gallery, input_cases_directory):
    timestamps = []
    for crops in (True, False):
        with Gallery(":memory:", gallery.engine.reference) as empty_gallery:
            result = empty_gallery.enroll("a", input_cases_directory / "plain.mp4", crops=crops)
        timestamps.append([sample.time for sample in result.taken])
    assert timestamps[0] == timestamps[1]
    assert len(timestamps[0]) > 1
