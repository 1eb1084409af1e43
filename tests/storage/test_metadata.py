import numpy as np
import pytest

from facespan import ConflictError, Gallery, NotFoundError, UsageError
from tests.storage.contents import generate_embeddings, read_stored_bytes

METADATA = {"badge": 2**70, "tags": ["é\0\ud800", None, {"rate": 0.1}], "note": "secret-note"}


@pytest.fixture
def people(gallery):
    gallery.enroll_descriptors(["Ada", "Bob"], generate_embeddings(2))
    gallery.set_metadata("ada", METADATA)
    return gallery


def test_metadata_survives_rename_and_backup(people, tmp_path):
    people.rename("Ada", "Eve")
    people.export(tmp_path / "backup.zip")
    with Gallery(":memory:", "classic") as restored:
        restored.import_(tmp_path / "backup.zip")
        assert [restored.get_metadata(name) for name in ("Eve", "Bob")] == [METADATA, {}]


def test_metadata_is_erased_with_the_person(people, location):
    assert b"secret-note" in read_stored_bytes(location)
    people.remove("Ada")
    assert b"secret-note" not in read_stored_bytes(location)
    with pytest.raises(NotFoundError):
        people.get_metadata("Ada")


def test_merge_prefers_the_values_of_the_remaining_person(people):
    people.set_metadata("Bob", {"note": "x" * 16_360})
    with pytest.raises(ConflictError, match="metadata"):
        people.rename("Ada", "Bob", merge=True)
    people.set_metadata("Bob", {"badge": 1})
    people.rename("Ada", "Bob", merge=True)
    assert people.get_metadata("Bob") == METADATA | {"badge": 1}


def test_moving_the_last_sample_leaves_the_metadata_with_its_person(people):
    people.move("Ada", people.samples("Ada")[0].id, "Bob")
    assert (people.get_metadata("Ada"), people.get_metadata("Bob")) == (METADATA, {})


def test_invalid_metadata_changes_nothing(people):
    cycle = {}
    cycle["self"] = cycle
    for value in ([1], {1: 2}, {"a": np.nan}, {"a": b""}, {"a": "x" * 17_000}, cycle):
        with pytest.raises(UsageError, match="metadata"):
            people.set_metadata("Ada", value)
    assert people.get_metadata("Ada") == METADATA
