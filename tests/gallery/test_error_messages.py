"""Calls that users of other libraries make."""

import sys

import pytest

import facespan
from facespan import MediaError, UsageError


@pytest.mark.parametrize("method", ["identify", "identify_set", "cluster"])
def test_error_of_a_single_input_names_the_file(known_gallery, method):
    with pytest.raises(MediaError, match=r"^absent\.jpg: No such file"):
        getattr(known_gallery, method)("absent.jpg")


def test_swapped_enroll_arguments_are_visible_in_the_error(known_gallery):
    with pytest.raises(MediaError, match=r"^Ada: No such file"):
        known_gallery.enroll("ada.jpg", "Ada")


@pytest.mark.parametrize(
    ("value", "expected_message"), [(0, '"camera:0"'), ("data:image/jpeg;base64,AA", "b64decode")]
)
def test_unsupported_input_names_its_counterpart(known_gallery, value, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        known_gallery.identify(value)


@pytest.mark.skipif(sys.platform != "linux", reason="the device path is specific to Linux")
def test_missing_camera_is_named(known_gallery):
    with pytest.raises(MediaError, match="no camera at /dev/video999"):
        list(known_gallery.stream("camera:999"))


def test_verify_accepts_the_engine_of_a_gallery(known_gallery, input_cases_directory):
    photo = input_cases_directory / "clean.jpg"
    result = facespan.verify(photo, photo, known_gallery.engine)
    assert result.score == pytest.approx(1, abs=1e-3)


def test_completion_lists_lazily_imported_names():
    assert set(facespan.__all__) <= set(dir(facespan))
