"""A name that another program corrects after an export is applied, or offered for review."""

import pytest

from benchmarks.tagged_photos import read_visible_tags, save_photo
from tests.xmp.conftest import index_labels, label_faces, list_suggestions

pytestmark = pytest.mark.real_data("SFace and CFP")


@pytest.fixture
def gallery(open_gallery, compose_group, photo_path):
    save_photo(compose_group("Ada").image, photo_path)
    return open_gallery("Bob")


def rename_exported_region(gallery, photo_path, name):
    assert gallery.export_xmp().written == 1
    sidecar = photo_path.with_suffix(".jpg.xmp")
    old, new = (f"<mwg-rs:Name>{each}<".encode() for each in ("Ada", name))
    sidecar.write_bytes(sidecar.read_bytes().replace(old, new))


def export_names(gallery, photo_path):
    assert not gallery.export_xmp().failures
    return [name for name, _ in read_visible_tags(photo_path)[0]]


def test_correction_is_applied_once(gallery, photo_path):
    label_faces(gallery, photo_path, "Ada")
    rename_exported_region(gallery, photo_path, "Anna")
    assert export_names(gallery, photo_path) == ["Anna"]  # also before it is imported
    assert index_labels(gallery, photo_path) == ["Anna"]
    assert export_names(gallery, photo_path) == read_visible_tags(photo_path)[1] == ["Anna"]
    label_faces(gallery, photo_path, "Ada")
    gallery.index_files(photo_path, rescan=True)
    assert index_labels(gallery, photo_path) == ["Ada"]


def test_corrected_tag_is_doubtful_on_other_pixels(
    gallery, open_gallery, compose_group, photo_path
):
    label_faces(gallery, photo_path, "Ada")
    rename_exported_region(gallery, photo_path, "Anna")
    assert index_labels(gallery, photo_path) == export_names(gallery, photo_path) == ["Anna"]
    assert gallery.export_xmp().written == 0
    assert b"Ada" not in photo_path.with_suffix(".jpg.xmp").read_bytes()
    assert index_labels(open_gallery(), photo_path) == ["Anna"]
    save_photo(compose_group("Cy").image, photo_path)
    assert index_labels(restored_gallery := open_gallery(), photo_path) == [None]
    assert list_suggestions(restored_gallery) == ["Anna"]


@pytest.mark.parametrize("decision", ["label", "enrollment"])
def test_doubtful_correction_is_reviewed(gallery, photo_path, decision):
    if decision == "enrollment":
        gallery.enroll("Ada", photo_path)
    label_faces(gallery, photo_path, "Ada" if decision == "label" else None)
    rename_exported_region(gallery, photo_path, "Bob")
    for _ in range(2):
        assert gallery.index_files(photo_path, rescan=True).xmp_doubtful == 1
        assert list_suggestions(gallery) == export_names(gallery, photo_path) == ["Bob"]
    label_faces(gallery, photo_path, "Ada")
    gallery.index_files(photo_path, rescan=True)
    assert index_labels(gallery, photo_path) == ["Ada"] and not list_suggestions(gallery)


def test_imported_label_is_not_written_beside_a_newer_tag(gallery, compose_group, photo_path):
    sidecar, group = photo_path.with_suffix(".xmp"), compose_group("Ada")
    sidecar.write_bytes(group.create_packet())
    gallery.index_files(photo_path)
    sidecar.write_bytes(group.create_packet(["Anna"]))
    assert export_names(gallery, photo_path) == ["Anna"]
