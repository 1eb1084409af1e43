"""Tags do not undo a removal, and a removal suppresses no other tag."""

import pytest
from PIL import ImageOps

from benchmarks.tagged_photos import read_visible_tags, save_photo
from tests.xmp.conftest import index_labels, label_faces, list_people

pytestmark = pytest.mark.real_data("SFace and CFP")


@pytest.mark.parametrize("keep_faces", [False, True])
def test_erased_person_does_not_return(
    open_gallery, compose_group, photo_path, tmp_path, keep_faces
):
    group, gallery = compose_group("Ada", "Bob"), open_gallery()
    save_photo(group.image, photo_path)
    label_faces(gallery, photo_path, "Adelheid", "Bob")
    gallery.export_xmp()
    gallery.rename("Adelheid", "Brunhilde")
    gallery.remove("Brunhilde", **({"keep_faces": True} if keep_faces else {}))
    save_photo(ImageOps.scale(group.image, 0.8), photo_path, 6)
    other = compose_group("Ada", index=1)
    save_photo(other.image, photo_path.with_stem("new"), xmp=other.create_packet(["BRUNHILDE"]))
    gallery.export(tmp_path / "backup.zip")
    (restored := open_gallery()).import_(tmp_path / "backup.zip")
    for each in gallery, restored:
        assert index_labels(each, photo_path) == [None, "Bob"]
        assert list_people(each) == ["Bob"] and not each.find_uncertain_faces()
    assert gallery.index_files(photo_path.with_stem("new"), rescan=True).xmp_suppressed == 1
    for path in [*tmp_path.glob("*.db*"), tmp_path / "backup.zip"]:
        assert b"adelheid" not in (content := path.read_bytes().lower())
        assert b"brunhilde" not in content
    restored.export_xmp()
    assert [name for name, _ in read_visible_tags(photo_path)[0]] == ["Bob"]

    label_faces(gallery, photo_path, "Brunhilde")
    gallery.index_files(photo_path.parent, rescan=True)
    assert index_labels(gallery, photo_path.with_stem("new")) == ["Brunhilde"]


def test_removal_erases_the_suggestions_of_a_name(open_gallery, compose_group, photo_path):
    group, gallery = compose_group("Bob"), open_gallery("Ada")
    save_photo(group.image, photo_path, xmp=group.create_packet(["ADA"]))
    assert gallery.index_files(photo_path).xmp_doubtful == 1
    gallery.remove("Ada")
    assert not gallery.find_uncertain_faces()


@pytest.mark.parametrize("state", ["doubtful", "labeled", "unread", "missing"])
def test_erased_face_does_not_return_under_its_tag(open_gallery, compose_group, photo_path, state):
    group, gallery = compose_group("Ada", "Bob"), open_gallery("Ada")
    packet = group.create_packet(["Grandma", "Bob"])
    save_photo(group.image, photo_path, xmp=packet)
    gallery.index_files(photo_path, xmp=state != "unread")
    if state == "labeled":
        label_faces(gallery, photo_path, "Ada")
    elif state == "missing":
        photo_path.unlink()
    gallery.remove("Ada")
    save_photo(ImageOps.scale(group.image, 0.9), photo_path, xmp=packet)
    result = gallery.index_files(photo_path)
    assert (result.xmp_suppressed, result.xmp_unplaced, result.xmp_doubtful) == (1, 0, 0)
    assert list_people(gallery) == ["Bob"]


def test_erased_face_does_not_get_the_name_of_another_person(
    open_gallery, compose_group, photo_path
):
    group, gallery = compose_group("Ada"), open_gallery("Ada", "Bob")
    save_photo(group.image, photo_path, xmp=group.create_packet(["Bob"]))
    gallery.index_files(photo_path)
    gallery.remove("Ada")
    photo_path.write_bytes(photo_path.read_bytes() + b"\0")
    assert gallery.index_files(photo_path).xmp_suppressed == 1
    other = compose_group("Bob")
    save_photo(other.image, other_path := photo_path.with_stem("other"), xmp=other.create_packet())
    assert index_labels(gallery, other_path) == ["Bob"]


@pytest.mark.parametrize("keep_faces", [False, True])
@pytest.mark.parametrize("recovery", ["correct", "enroll"])
def test_tag_applies_again_after_a_removal(
    open_gallery, compose_group, portraits, photo_path, keep_faces, recovery
):
    group, gallery = compose_group("Ada"), open_gallery()
    save_photo(group.image, photo_path)
    (sidecar := photo_path.with_suffix(".xmp")).write_bytes(group.create_packet(["Adda"]))
    gallery.index_files(photo_path)
    gallery.remove("Adda", keep_faces=keep_faces)
    if recovery == "correct":
        sidecar.write_bytes(group.create_packet([expected := "Ada"]))
    else:
        gallery.enroll(expected := "Adda", portraits["Ada"][1])
    assert gallery.index_files(photo_path, rescan=True).xmp_labels == 1
    assert index_labels(gallery, photo_path) == [expected]


def test_removal_of_a_wrong_sample_suppresses_only_its_tag(open_gallery, compose_group, photo_path):
    wrong, right, gallery = compose_group("Bob"), compose_group("Ada"), open_gallery()
    save_photo(wrong.image, photo_path, xmp=wrong.create_packet(["Ada"]))
    gallery.index_files(photo_path)
    gallery.remove("Ada", sample=1)
    assert not gallery.index_files(photo_path, rescan=True).xmp_labels and not gallery.people()
    save_photo(right.image, right_path := photo_path.with_stem("right"), xmp=right.create_packet())
    assert index_labels(gallery, right_path) == ["Ada"]
