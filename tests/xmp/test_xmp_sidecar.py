import re

import pytest
from PIL import Image

from benchmarks.accuracy import xmp
from benchmarks.tagged_photos import create_packet
from facespan.errors import MediaError
from facespan.records import Box
from facespan.xmp.packet import get_text, list_items, parse_packet
from facespan.xmp.reader import read_image_regions
from facespan.xmp.stale_regions import FaceEvidence, place_tags
from tests.xmp.test_xmp_regions import MARKED_AREA, list_tags

OTHER_BOX = Box(100, 40, 30, 30)


@pytest.fixture
def image_path(tmp_path):
    xmp.write_marked_image(tmp_path / "a.jpg", 1)
    return tmp_path / "a.jpg"


@pytest.fixture
def sidecar(tmp_path):
    return tmp_path / "a.jpg.xmp"


def list_keywords(sidecar):
    return [get_text(item) for item in list_items(parse_packet(sidecar.read_bytes()), "dc:subject")]


def import_names(image_path):
    return list_tags(image_path, [xmp.FACE_BOX, OTHER_BOX])


def test_exiftool_reads_all_orientations_and_scripts(tmp_path, find_program):
    find_program("exiftool")
    assert xmp.count_correct_sidecars(tmp_path) == 8


def test_no_other_field_of_real_packets_changes(tmp_path, datasets_directory, find_program):
    find_program("exiftool")
    total, preserved = xmp.count_preserved_packets(datasets_directory / "xmp-regions", tmp_path)
    assert total == preserved > 30


def test_export_is_idempotent_and_leaves_the_image(image_path, sidecar):
    original = image_path.read_bytes()
    assert not xmp.write_names(image_path) and not sidecar.exists()
    faces = [(xmp.FACE_BOX, "Ada"), (OTHER_BOX, "Ada", True)]
    assert xmp.write_names(image_path, *faces)
    assert not xmp.write_names(image_path, *faces[::-1])
    assert list_keywords(sidecar) == ["Ada"]
    assert image_path.read_bytes() == original


def test_only_its_own_outdated_names_are_removed(image_path, sidecar):
    extra = (
        '<!-- note --><dc:source a="1&#10;2"/>'
        "<dc:subject><rdf:Bag><rdf:li>Ada</rdf:li></rdf:Bag></dc:subject>"
    )
    sidecar.write_bytes(create_packet(extra=extra))
    sidecar.chmod(0o640)
    xmp.write_names(image_path, (xmp.FACE_BOX, "Ada"), (OTHER_BOX, "Bob"))
    xmp.write_names(image_path, (OTHER_BOX, "Eve"))
    assert list_keywords(sidecar) == ["Ada", "Eve"]
    assert [region.name for region in read_image_regions(image_path).packets[0].regions] == ["Eve"]
    assert '<!-- note --><dc:source a="1&#10;2"/>' in sidecar.read_text(encoding="utf-8")
    assert b"Bob" not in sidecar.read_bytes()
    assert sidecar.stat().st_mode & 0o777 == 0o640


def test_matches_never_return_as_labels(image_path, sidecar):
    xmp.write_names(image_path, (xmp.FACE_BOX, "Ada"), (OTHER_BOX, "Bob", True))
    assert import_names(image_path) == [(1, "Bob")]
    # Another program rebuilds the region list with rounded numbers, and embeds it.
    records = re.search(
        "<facespan:Exported.*</facespan:Exported>", sidecar.read_text("utf-8"), re.S
    )
    region = "Ada", [round(value, 2) for value in MARKED_AREA]
    sidecar.write_bytes(create_packet(region, extra=records[0]))
    xmp.write_marked_image(image_path, 1, xmp=create_packet(region))
    assert import_names(image_path) == []
    # A name that a person corrects there is a label, and a later match does not replace it.
    sidecar.write_bytes(create_packet(("Eve", MARKED_AREA), extra=records[0]))
    assert import_names(image_path) == [(0, "Eve")]


def test_only_a_label_is_added_beside_a_foreign_region(image_path, sidecar):
    sidecar.write_bytes(create_packet(("Eve", MARKED_AREA)))
    assert not xmp.write_names(image_path, (xmp.FACE_BOX, "Ada"))
    assert xmp.write_names(image_path, (xmp.FACE_BOX, "Ada", True))
    assert import_names(image_path) == [(0, "Ada"), (0, "Eve")]


@pytest.mark.parametrize("unit", ["normalized", "pixel"])
@pytest.mark.parametrize("scale", [(2, 2), (3, 2)], ids=["resized", "cropped"])
def test_export_states_the_size_and_keeps_other_regions(image_path, sidecar, unit, scale):
    size = Image.open(image_path).size
    old_size = size[0] * scale[0], size[1] * scale[1]
    area = [
        value * old_size[i % 2] if unit == "pixel" else value for i, value in enumerate(MARKED_AREA)
    ]
    packet = create_packet(("Eve", area), size=old_size)
    sidecar.write_bytes(packet.replace(b" stArea:x", f' stArea:unit="{unit}" stArea:x'.encode()))
    for name in "Ada", "Bob":
        assert xmp.write_names(image_path, (OTHER_BOX, name, True))
    image_regions = read_image_regions(image_path)
    foreign, exported = image_regions.packets[0].regions
    assert foreign.applied_size == exported.applied_size == size
    assert foreign.area == pytest.approx(MARKED_AREA, abs=1e-4)
    tags = place_tags(image_regions, FaceEvidence([xmp.FACE_BOX, OTHER_BOX], {}, {}, str))
    assert tags == [(1, "Bob", False), (0, "Eve", scale[0] != scale[1])]


@pytest.mark.parametrize(
    "content",
    [
        b"<x:xmpmeta",
        b"<notes/>",
        create_packet(extra="<dc:subject>text</dc:subject>"),
        create_packet(extra="<a>" * 5000 + "</a>" * 5000),
    ],
    ids=["truncated", "not_xmp", "not_an_array", "deep"],
)
def test_malformed_sidecar_is_not_overwritten(image_path, sidecar, content):
    sidecar.write_bytes(content)
    with pytest.raises(MediaError, match="malformed XMP"):
        xmp.write_names(image_path, (xmp.FACE_BOX, "Ada"))
    assert sidecar.read_bytes() == content


def test_new_sidecar_does_not_override_embedded_keywords(image_path, sidecar):
    keywords = (
        '<dc:subject xmlns:dc="http://purl.org/dc/elements/1.1/">'
        "<rdf:Bag><rdf:li>holiday</rdf:li></rdf:Bag></dc:subject>"
    )
    Image.open(image_path).copy().save(image_path, xmp=create_packet(extra=keywords))
    xmp.write_names(image_path, (OTHER_BOX, "Ada"))
    assert list_keywords(sidecar) == ["holiday", "Ada"]
    xmp.write_names(image_path)
    assert list_keywords(sidecar) == ["holiday"]
