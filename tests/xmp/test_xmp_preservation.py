"""An export hides and removes nothing that another program or gallery wrote."""

import json
import shutil
import subprocess

import pytest

from benchmarks.tagged_photos import format_keywords, read_visible_tags, save_photo
from tests.xmp.conftest import index_labels, label_faces, list_faces
from tests.xmp.test_xmp_stale_tags import remove_format_3_fields

pytestmark = pytest.mark.real_data("SFace and CFP")


@pytest.fixture
def group(compose_group, photo_path):
    save_photo((group := compose_group("Ada", "Bob")).image, photo_path)
    return group


def list_names(path):
    regions, keywords = read_visible_tags(path)
    return sorted(name for name, _ in regions), sorted(keywords)


def test_interchange_cases(sface_gallery_path, data_directory, tmp_path, run_cli):
    for name in "xmp_shadowed", "xmp_equivalent_name":
        (tmp_path / name).mkdir()
        for path in (data_directory / "inputs/interchange/cases" / name).iterdir():
            shutil.copyfile(path, tmp_path / name / path.name)
        assert run_cli("index", name).code == run_cli("export-xmp").code == 0
    people = ["person03", "person07"]
    assert list_names(tmp_path / "xmp_shadowed/photo.jpg") == (
        people,
        ["beach", "holiday", *people],
    )
    regions, keywords = list_names(tmp_path / "xmp_equivalent_name/photo.jpg")
    assert len(regions) == len(keywords) == 1


@pytest.mark.parametrize("tag", ["ZOË", "Zoe\u0308", " zoë\u200b "])
def test_equivalent_name_is_not_duplicated(open_gallery, group, photo_path, tag):
    label_faces(gallery := open_gallery(), photo_path, "Zoë")
    packet = group.create_packet([tag], extra=format_keywords(tag))
    photo_path.with_suffix(".jpg.xmp").write_bytes(packet)
    gallery.export_xmp()
    assert list_names(photo_path) == ([tag], [tag])


def test_existing_short_sidecar_is_updated(open_gallery, group, photo_path):
    packet = group.create_packet(["Ada"], extra=format_keywords("holiday"))
    photo_path.with_suffix(".xmp").write_bytes(packet)
    label_faces(gallery := open_gallery(), photo_path, None, "Bob")
    assert gallery.export_xmp().written == 1
    assert not photo_path.with_suffix(".jpg.xmp").exists()
    assert list_names(photo_path) == (["Ada", "Bob"], ["Ada", "Bob", "holiday"])


def test_shared_sidecar_is_copied_and_not_changed(open_gallery, group, photo_path):
    group.image.save(photo_path.with_suffix(".png"))
    packet = group.create_packet(["Ada"], extra=format_keywords("holiday"))
    photo_path.with_suffix(".xmp").write_bytes(packet)
    label_faces(gallery := open_gallery(), photo_path, None, "Bob")
    gallery.export_xmp(photo_path)
    assert photo_path.with_suffix(".xmp").read_bytes() == packet
    assert list_names(photo_path) == (["Ada", "Bob"], ["Bob", "holiday"])


def test_new_sidecar_has_what_it_hides(
    open_gallery, compose_group, group, photo_path, find_program
):
    def run_exiftool(*arguments):
        command = find_program("exiftool"), "-overwrite_original", *arguments
        return subprocess.run(command, capture_output=True, check=True).stdout

    save_photo(group.image, photo_path, xmp=group.create_packet(["Ada"]))
    tags = "XMP:Rating=4", "XMP:Title=Sea", "EXIF:Copyright=© Zoë", "EXIF:Artist=Eve"
    tags += "IPTC:Caption-Abstract=Café", "IPTC:Keywords=beach", "IPTC:Keywords=sun"
    run_exiftool(*(f"-{tag}" for tag in tags), photo_path)
    label_faces(gallery := open_gallery(), photo_path, None, "Bob")
    gallery.export_xmp()
    [fields] = json.loads(run_exiftool("-j", "-validate", "-all", f"{photo_path}.xmp"))
    expected = {"Rating": 4, "Title": "Sea", "Rights": "© Zoë", "Creator": "Eve", "Validate": "OK"}
    expected |= {"Description": "Café", "RegionName": ["Ada", "Bob"]}
    assert {key: fields.get(key) for key in expected} == expected
    assert fields["Subject"] == ["beach", "sun", "Ada", "Bob"]

    # The copy of a region neither outranks a correction nor outlives its photo.
    save_photo(group.image, photo_path, xmp=group.create_packet(["Ann"]))
    assert index_labels(open_gallery(), photo_path) == ["Ann", "Bob"]
    assert index_labels(gallery, photo_path) == ["Ann", "Bob"]
    save_photo(compose_group("Cy", "Dee").image, photo_path)
    assert index_labels(open_gallery(), photo_path) == [None, None]


@pytest.mark.parametrize("writer", ["current", "0.2.0"])
@pytest.mark.parametrize("imports_tags", [True, False])
def test_export_keeps_other_galleries_names(open_gallery, group, photo_path, writer, imports_tags):
    first, second = open_gallery("Bob"), open_gallery()
    label_faces(first, photo_path, "Ada")
    first.export_xmp()
    if writer == "0.2.0":
        remove_format_3_fields(photo_path)
    second.index_files(photo_path, xmp=imports_tags)
    assert second.export_xmp().written == 0
    assert list_names(photo_path) == (["Ada", "Bob"], ["Ada", "Bob"])


def test_gallery_withdraws_what_it_wrote_or_was_told(open_gallery, group, photo_path, tmp_path):
    (first := open_gallery("Bob")).index_files(photo_path)
    first.export_xmp()
    first.export(tmp_path / "backup.zip")
    label_faces(first, photo_path, "Ada")
    first.export_xmp()
    (restored := open_gallery()).import_(tmp_path / "backup.zip")
    restored.index_files(photo_path, xmp=False)
    restored.export_xmp(labels_only=True)
    assert list_names(photo_path) == (["Ada"], ["Ada"])
    restored.index_files(photo_path)
    restored.reject_face(list_faces(restored, photo_path)[0].face_id, "Ada")
    restored.export_xmp(labels_only=True)
    assert list_names(photo_path) == ([], [])


def test_label_outlives_the_match_that_it_confirmed(open_gallery, group, photo_path):
    (first := open_gallery("Ada")).index_files(photo_path)
    first.export_xmp()
    label_faces(second := open_gallery(), photo_path, "Ada")
    second.export_xmp()
    first.export_xmp(labels_only=True)
    assert list_names(photo_path) == (["Ada"], ["Ada"])
    assert index_labels(open_gallery(), photo_path) == ["Ada", None]


def test_rename_replaces_the_names_that_0_2_0_wrote(open_gallery, group, photo_path):
    label_faces(gallery := open_gallery("Bob"), photo_path, "Ada")
    gallery.export_xmp()
    remove_format_3_fields(photo_path)
    gallery.rename("Ada", "Ann")
    gallery.rename("Bob", "Robert")
    gallery.export_xmp()
    assert list_names(photo_path) == (["Ann", "Robert"], ["Ann", "Robert"])
