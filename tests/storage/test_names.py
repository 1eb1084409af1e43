"""Names that differ only by letter case or invisible characters, and the reserved name."""

from contextlib import closing

import pytest

from facespan import ConflictError, Gallery, UsageError
from facespan.storage.connection import connect_database
from facespan.storage.people import insert_people
from tests.storage.contents import add_scoring_model, generate_embeddings


def list_sample_counts(gallery):
    return {person.name: person.samples for person in gallery.people()}


def test_variants_of_a_name_join_the_existing_person(gallery, create_location, tmp_path):
    names = ["Zoë Strauß", "ZOË STRAUSS", "zoë strauß", "Zoe\u200d\u0308 Strau\xadß\ufe0f", "Zoe"]
    gallery.enroll_descriptors(names[:2], generate_embeddings(2))
    gallery.export(tmp_path / "backup.zip")
    with Gallery(create_location(), gallery.engine.reference) as restored:
        restored.import_(tmp_path / "backup.zip")
        restored.enroll_descriptors(names[2:], generate_embeddings(3, seed=1))
        assert list_sample_counts(restored) == {"Zoë Strauß": 4, "Zoe": 1}


def test_rename_move_and_remove_resolve_variants(gallery):
    gallery.enroll_descriptors(["ada", "Bob", "Bob", "Cy"], generate_embeddings(4))
    add_scoring_model(gallery, ["Bob"])
    gallery.rename("ada", "Ada")
    with pytest.raises(ConflictError, match="'Ada' is already enrolled"):
        gallery.rename("Cy", "ADA")
    gallery.rename("cy", "ADA", merge=True)
    gallery.move("BOB", 2, "ada")
    assert list_sample_counts(gallery) == {"Ada": 3, "Bob": 1}
    gallery.remove("ADA")
    assert (list_sample_counts(gallery), gallery.method) == ({"Bob": 1}, "none")


@pytest.fixture
def legacy_gallery(gallery, location):
    """A gallery with names that format 1 allowed."""
    with (
        closing(connect_database(location, create=False)) as database,
        database.write_transaction(),
    ):
        insert_people(database, [101, 102, 103], ["Ada", "ada", "unknown"])
    gallery.enroll_descriptors(["ada", "Ada", "Ada", "unknown"], generate_embeddings(4))
    return gallery


def test_stored_names_are_preserved_and_exact_match_wins(legacy_gallery):
    assert list_sample_counts(legacy_gallery) == {"Ada": 2, "ada": 1, "unknown": 1}
    legacy_gallery.remove("ada")
    assert len(legacy_gallery.samples("ADA")) == 2


def test_variant_of_several_names_is_ambiguous(legacy_gallery, input_cases_directory):
    gallery, photo = legacy_gallery, input_cases_directory / "clean.jpg"
    [row] = gallery.identify(photo, keep=True)
    for operation in (
        lambda: gallery.remove("ADA"),
        lambda: gallery.count_removal("ADA"),
        lambda: gallery.rename("ADA", "Eve"),
        lambda: gallery.rename("unknown", "ADA", merge=True),
        lambda: gallery.move("unknown", 4, "ADA"),
        lambda: gallery.set_metadata("ADA", {"badge": 1}),
        lambda: gallery.enroll("ADA", photo, force=True),
        lambda: gallery.enroll_descriptors(["ada", "ADA"], generate_embeddings(2, seed=1)),
        lambda: gallery.label_face(row.face_id, "ADA"),
        lambda: gallery.reject_face(row.face_id, "ADA"),
        lambda: gallery.find_faces(people="ADA"),
        lambda: gallery.identify(photo, person="ADA"),
    ):
        with pytest.raises(UsageError, match="ambiguous, because 'Ada' and 'ada'"):
            operation()
    assert list_sample_counts(gallery) == {"Ada": 2, "ada": 1, "unknown": 1}


def test_remove_deletes_a_model_that_was_trained_on_a_variant_of_the_name(gallery):
    gallery.enroll_descriptors(["Ada"], generate_embeddings(1))
    add_scoring_model(gallery, ["ADA"])
    gallery.rename("Ada", "Eve")
    gallery.remove("Eve")
    assert gallery.method == "none"


@pytest.mark.parametrize("name", ["unknown", "Un\u2060known", "\u200e\u3164"])
def test_reserved_and_invisible_names_are_rejected(gallery, input_cases_directory, name):
    gallery.enroll_descriptors(["a", "a"], generate_embeddings(2))
    for operation in (
        lambda: gallery.enroll(name, input_cases_directory / "clean.jpg", force=True),
        lambda: gallery.enroll_descriptors(["b", name], generate_embeddings(2)),
        lambda: gallery.rename("a", name),
        lambda: gallery.move("a", 1, name),
    ):
        with pytest.raises(UsageError, match=r"reserved|no visible"):
            operation()
    assert list_sample_counts(gallery) == {"a": 2}
