import shutil

import numpy as np
import pytest
from PIL import Image

from facespan import FaceAnalyzer, Gallery
from facespan.media.image.decoding import encode_jpeg, read_image
from facespan.xmp.reader import read_image_regions

pytestmark = pytest.mark.real_data("YuNet and SFace")


@pytest.fixture(scope="module")
def portraits(known_people_directory):
    return [read_image(known_people_directory / f"person{n}/one.jpg") for n in ("03", "07")]


def create_panorama(analyzer, portrait, right_fraction, size=(1024, 512)):
    """Return an image with `right_fraction` of a face at its right edge, the box and the roll."""
    [face] = analyzer.detect_faces(portrait)
    pixels = np.full((size[1], size[0], 3), 170, np.uint8)
    pixels[100 : 100 + portrait.shape[0], : portrait.shape[1]] = portrait
    shift = face.box.x + round(right_fraction * face.box.width)
    return np.roll(pixels, -shift, axis=1), face.box._replace(y=face.box.y + 100), shift


@pytest.mark.parametrize(
    ("right_fraction", "size"),
    [(0.2, (1024, 512)), (0.55, (1024, 512)), (0.7, (1500, 400)), (0.4, (4001, 2000))],
)
def test_face_on_the_seam_is_one_face(sface_gallery, portraits, tmp_path, right_fraction, size):
    pixels, box, _ = create_panorama(
        FaceAnalyzer(sface_gallery.engine), portraits[0], right_fraction, size
    )
    pixels[100:388, 400:784] = portraits[1][:288, :384]
    Image.fromarray(pixels).save(path := tmp_path / "a.jpg", quality=90)
    rows = {row.name: row for row in sface_gallery.identify(path)}
    assert sorted(rows) == ["person03", "person07"]
    x, _, width, _ = rows["person03"].box
    assert x + width == size[0] if right_fraction > 0.5 else x == 0
    assert width == pytest.approx(max(right_fraction, 1 - right_fraction) * box.width, abs=15)
    assert len(FaceAnalyzer(sface_gallery.engine).analyze_image(path)) == 2


def test_small_face_on_the_seam_is_embedded_at_full_resolution(sface_engine, portraits):
    analyzer = FaceAnalyzer(sface_engine)
    portrait = np.asarray(Image.fromarray(portraits[0]).reduce(2))
    pixels, _, shift = create_panorama(analyzer, portrait, 0.5, (4000, 2000))
    contents = [encode_jpeg(each) for each in (pixels, np.roll(pixels, shift + 800, axis=1))]
    [face], [expected] = map(analyzer.analyze_image, contents)
    assert face.embedding @ expected.embedding > 0.85


def test_edges_that_cut_two_people_are_not_joined(sface_engine, portraits):
    analyzer = FaceAnalyzer(sface_engine)
    left, right = (
        create_panorama(analyzer, *each)[0] for each in zip(portraits, (0.3, 0.7), strict=True)
    )
    faces = analyzer.detect_faces(np.hstack([left[:, :512], right[:, 512:]]))
    assert len(faces) == 2


def test_seam_face_is_indexed_and_exported_once(sface_gallery_path, data_directory, tmp_path):
    path = shutil.copyfile(
        data_directory / "inputs/interchange/cases/panorama_seam.jpg", tmp_path / "a.jpg"
    )
    with Gallery(sface_gallery_path) as gallery:
        gallery.index_files(path)
        assert [row.name for row in gallery.find_faces()] == ["person03"]
        gallery.export_xmp()
    [region] = read_image_regions(path).packets[0].regions
    assert region.name == "person03"


@pytest.mark.parametrize("options", [{}, {"only_people": ["person03"]}])
@pytest.mark.parametrize("right_fraction", [0.15, 0.5])
def test_redaction_hides_both_parts(sface_gallery, portraits, tmp_path, right_fraction, options):
    pixels, box, shift = create_panorama(
        FaceAnalyzer(sface_gallery.engine), portraits[0], right_fraction
    )
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    [result] = sface_gallery.redact_files(path, tmp_path / "copies", style="solid", **options)
    copy = np.roll(read_image(tmp_path / "copies/a.png"), shift, axis=1)
    assert not copy[box.y + 5 : box.y + box.height - 5, box.x + 3 : box.x + box.width - 3].any()
    assert result.hidden_count == 1
