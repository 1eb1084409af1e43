"""Calls that users of other libraries make."""

import base64
import sys

import numpy as np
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


def test_base64_photo_is_not_quoted_as_a_path(known_gallery, input_cases_directory):
    text = base64.b64encode((input_cases_directory / "clean.jpg").read_bytes()).decode()
    with pytest.raises(UsageError, match=r"^input is base64 text; pass the bytes"):
        known_gallery.identify(text)


def test_numpy_integers_are_valid_ids(enrolled_gallery_path):
    with facespan.Gallery(enrolled_gallery_path) as gallery:
        first, second, *_ = gallery.people()
        [first_sample], [second_sample] = gallery.samples(first.name), gallery.samples(second.name)
        assert gallery.names(np.array([first.id])) == {first.id: first.name}
        assert gallery.crop(np.int32(first_sample.id)) == gallery.crop(first_sample.id)
        gallery.move(first.name, np.int64(first_sample.id), second.name)
        gallery.remove(second.name, sample=np.int64(second_sample.id))
        assert gallery.samples(second.name) == [first_sample]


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
