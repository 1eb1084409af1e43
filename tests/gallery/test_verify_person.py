import json

import pytest

from facespan import Gallery, NotFoundError, UsageError


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("clean.jpg", "same"),
        ("plain.mp4", "same"),
        ("exif6.jpg", "different"),
        ("stranger.jpg", "different"),
        ("blank.jpg", "undecided"),
        ("group.jpg", "undecided"),
    ],
)
def test_verify_compares_with_the_samples(sface_gallery, input_cases_directory, file, expected):
    verification = sface_gallery.verify(input_cases_directory / file, person="PERSON03")
    assert verification.result == expected
    assert (verification.reason is None) == (expected != "undecided")


def test_verify_requires_one_enrolled_reference(known_gallery, input_cases_directory):
    photo = input_cases_directory / "clean.jpg"
    with pytest.raises(NotFoundError, match="nobody"):
        known_gallery.verify(photo, person="nobody")
    for arguments in {}, {"b": photo, "person": "person03"}:
        with pytest.raises(UsageError, match="exactly one"):
            known_gallery.verify(photo, **arguments)


def test_labels_and_better_matches_outrank_the_score(enrolled_gallery_path, input_cases_directory):
    photo, stranger = input_cases_directory / "clean.jpg", input_cases_directory / "stranger.jpg"
    with Gallery(enrolled_gallery_path) as gallery:
        own, other = gallery.identify([photo, stranger], keep=True)
        gallery.enroll_descriptors(["Twin"], gallery._store.collection.load_probes([1])[1][0])
        assert gallery.verify(photo, person="person03").result == "undecided"
        gallery.reject_face(own.face_id, "person03")
        rejected = gallery.verify(photo, person="person03")
        assert rejected.result == "different" and rejected.score > rejected.threshold
        gallery.label_face(other.face_id, "person11")
        assert gallery.verify(stranger, person="person11")


def test_command_verifies_a_person(run_cli, enrolled_gallery_path, input_cases_directory):
    command = "verify", input_cases_directory / "clean.jpg", "--format", "jsonl"
    code, output, _ = run_cli(*command, "--person", "person03")
    assert (code, json.loads(output)["result"]) == (0, "same")
    assert run_cli(*command, "--person", "person07").code == 1
    assert run_cli(*command, "--person", "nobody").code == 2
    assert "--person" in run_cli(*command).err
