import random
import shutil
import subprocess

import pytest
from PIL import Image

from benchmarks.accuracy.xmp import count_read_regions, write_marked_image, write_names
from benchmarks.tagged_photos import create_packet
from facespan.errors import LimitError, MediaError
from facespan.media.image.decoding import read_image
from facespan.media.image.header import read_image_header
from facespan.records import Box
from facespan.xmp.area import Area
from facespan.xmp.packet import MAX_XMP_TAGS, parse_packet
from facespan.xmp.reader import read_image_regions
from facespan.xmp.regions import parse_face_regions
from facespan.xmp.stale_regions import FaceEvidence, place_tags

MARKED_AREA = 40 / 160, 30 / 96, 20 / 160, 40 / 96


def list_tags(path, boxes):
    """Return the distinct face indices and names of the tags that are not suspect."""
    tags = place_tags(read_image_regions(path), FaceEvidence(boxes, {}, {}, str))
    return [*dict.fromkeys(tag[:2] for tag in tags if not tag.is_suspect)]


@pytest.fixture
def regions_directory(datasets_directory):
    return datasets_directory / "xmp-regions"


def test_every_region_agrees_with_exiftool(regions_directory):
    expected_count, read_count, equal_count = count_read_regions(regions_directory)
    assert expected_count == read_count == equal_count > 100


def test_real_rotated_photos_name_the_right_faces(regions_directory):
    boxes = [Box(545, 110, 70, 110), Box(270, 165, 80, 100)]
    paths = [*regions_directory.glob("immich/*"), *regions_directory.glob("**/photo.*.jpg")]
    assert len(paths) == 8
    for path in paths:
        pairs = list_tags(path, boxes)
        assert sorted(pairs) == [(0, "Pierre Curie"), (1, "Marie Curie")]


def test_lightroom_regions_coincide_in_all_orientations(regions_directory):
    for path in regions_directory.glob("pigallery2/orientation/*"):
        regions = read_image_regions(path)
        assert regions.size == (1200, 1800)
        area = (
            regions.packets[0].regions[0].area.apply_orientation(regions.packets[0].orientations[0])
        )
        assert area == pytest.approx((0.44057, 0.64208, 0.10246, 0.07377), abs=1e-4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic", "avif"])
def test_embedded_regions_in_all_orientations(tmp_path, find_program, suffix):
    (packet_path := tmp_path / "packet").write_bytes(create_packet(("Ada", MARKED_AREA)))
    paths = [tmp_path / f"{orientation}.{suffix}" for orientation in range(1, 9)]
    boxes = [write_marked_image(path, index + 1) for index, path in enumerate(paths)]
    subprocess.run([find_program("exiftool"), "-q", f"-xmp<={packet_path}", *paths], check=True)
    assert len(set(boxes)) == 8
    for path, box in zip(paths, boxes, strict=True):
        regions = read_image_regions(path)
        area = (
            regions.packets[0].regions[0].area.apply_orientation(regions.packets[0].orientations[0])
        )
        assert area.to_box(regions.size).overlap(box) > 0.9


def test_header_size_equals_the_decoded_size(datasets_directory, input_cases_directory):
    names = "photo.bmp", "photo.gif", "rotated.heic", "grey16.tif", "really_png.jpg", "mpo.jpg"
    paths = [input_cases_directory / name for name in names]
    for path in (*paths, *datasets_directory.glob("camera-raw/*.dng")):
        assert read_image_header(path).size == read_image(path).shape[1::-1]


def test_extended_jpeg_xmp(tmp_path, find_program):
    box = write_marked_image(path := tmp_path / "a.jpg", 1)
    others = [(f"Person {index}", (0.9, 0.9, 0.01, 0.01)) for index in range(500)]
    (source := tmp_path / "source.xmp").write_bytes(create_packet(*others, ("Ada", MARKED_AREA)))
    command = find_program("exiftool"), "-q", "-m", "-tagsfromfile", source, "-RegionInfo", path
    subprocess.run(command, check=True)
    assert path.read_bytes().count(b"/xmp/extension/\0") > 1
    assert list_tags(path, [box]) == [(0, "Ada")]


def test_sidecar_precedence_and_malformed_packet(tmp_path):
    path = tmp_path / "a.jpg"
    box = write_marked_image(path, 6, xmp=create_packet(("Embedded", MARKED_AREA)))
    (tmp_path / "a.XMP").write_bytes(create_packet(("Short", MARKED_AREA)))
    (tmp_path / "a.jpg.xmp").write_bytes(create_packet(("Long", MARKED_AREA)))
    pairs = list_tags(path, [box])
    assert pairs == [(0, "Long"), (0, "Short"), (0, "Embedded")]

    (tmp_path / "a.jpg.xmp").write_bytes(b"<x:xmpmeta")
    extra = "<photoshop:SidecarForExtension>CR2</photoshop:SidecarForExtension>"
    (tmp_path / "a.XMP").write_bytes(create_packet(("Other", MARKED_AREA), extra=extra))
    regions = read_image_regions(path)
    assert list_tags(path, [box]) == [(0, "Embedded")]
    assert "a.jpg.xmp: malformed XMP" in regions.errors[0]


def test_upright_coordinates_and_regions_without_a_person_name(tmp_path):
    box = write_marked_image(path := tmp_path / "a.jpg", 6)
    area = Area.from_box(box, (96, 160))
    for name, expected in [
        (" Ada  L ", [(0, "Ada L")]),
        ("Unknown", []),
        ("", []),
        ("a" * 201, []),
    ]:
        (tmp_path / "a.xmp").write_bytes(create_packet((name, area), ("Bob", (0.9, 0.9, 0.1, 0.1))))
        assert list_tags(path, [box]) == expected


def test_pixel_units_decimal_commas_and_invalid_areas():
    packet = create_packet(("A", ("0,5",) * 4), ("B", ("nan",) * 4), ("C", (0.5, 0.5, 0, 1)))
    assert [r.area for r in parse_face_regions(parse_packet(packet + b"\0")).values()] == [
        (0.5,) * 4
    ]
    packet = create_packet(("A", (50, 100, 10, 10))).replace(b"/>", b' stArea:unit="pixel"/>')
    dimensions = b'<mwg-rs:AppliedToDimensions stDim:w="100" stDim:h="200"/><mwg-rs:RegionList>'
    packet = packet.replace(b"<mwg-rs:RegionList>", dimensions).decode().encode("utf-16")
    assert [r.area for r in parse_face_regions(parse_packet(packet)).values()] == [
        (0.5, 0.5, 0.1, 0.05)
    ]


def test_entities_and_oversized_packets_are_refused():
    with pytest.raises(MediaError, match="document type"):
        parse_packet(b'<!DOCTYPE a [<!ENTITY b "c">]>' + create_packet(("&b;", MARKED_AREA)))
    with pytest.raises(LimitError, match="XML tags"):
        parse_packet(create_packet(extra="<a/>" * MAX_XMP_TAGS))


def test_mutated_sidecars_are_reported_and_never_damaged(tmp_path, regions_directory):
    rng = random.Random(0)
    seeds = [path.read_bytes() for path in sorted(regions_directory.rglob("*.xmp"))]
    Image.new("L", (100, 100)).save(path := tmp_path / "a.png")
    sidecar, face = tmp_path / "a.png.xmp", (Box(0, 0, 9, 9), "Ada")
    refused_count = 0
    for _ in range(60):
        lines = rng.choice(seeds).splitlines(keepends=True)
        index = rng.randrange(len(lines))
        line, offset = lines[index], rng.randrange(len(lines[index]))
        token = rng.choice([b"-", b"e999", b"&#10;", b"\xff", b"<", b"nan", b","])
        lines[index] = rng.choice([b"", rng.choice(lines), line[:offset] + token + line[offset:]])
        sidecar.write_bytes(content := b"".join(lines))
        list_tags(path, [Box(30, 20, 20, 20)])
        try:
            write_names(path, face)
        except MediaError:
            refused_count += 1
            assert sidecar.read_bytes() == content
        else:
            assert not write_names(path, face)
    assert 8 < refused_count < 52


def test_mutated_images_raise_only_media_errors(tmp_path, regions_directory):
    rng = random.Random(0)
    for name in ("test_png.png", "title_caption/digikam.jpg", "live_photo/IMG_7943.HEIC"):
        path = shutil.copyfile(regions_directory / "pigallery2" / name, tmp_path / "image")
        original, read_count = path.read_bytes(), 0
        for _ in range(25):
            content = bytearray(original)
            content[rng.randrange(len(content))] = rng.randrange(256)
            path.write_bytes(content)
            try:
                read_count += bool(read_image_regions(path).packets)
            except MediaError:
                continue
        assert read_count
