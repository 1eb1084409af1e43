"""Boxes that the user draws, or that XMP has, where the detector found no face."""

import shutil

import numpy as np
import pytest
from PIL import Image

from facespan import Box, FaceAnalyzer, Gallery, MediaError, UsageError
from tests.collection.faces import add_jpeg_comment, write_group_photo

BOX = Box(330, 90, 80, 90)


@pytest.fixture
def photo(tmp_path, get_photos):
    """A photo with a face on the left, and a texture without one at `BOX`."""
    (directory := tmp_path / "photos").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    Image.fromarray(pixels).resize((200, 200)).save(tmp_path / "texture.png")
    return write_group_photo(directory / "photo.jpg", [get_photos(2)[0], tmp_path / "texture.png"])


def list_named_boxes(rows):
    return [(row.name, row.box) for row in rows if row.source == "label" and row.name]


def write_region_sidecar(photo, name, box=BOX, size=(520, 260)):
    x, y = (box.x + box.width / 2) / 520, (box.y + box.height / 2) / 260
    photo.with_name(f"{photo.name}.xmp").write_text(
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
        ' xmlns:r="http://www.metadataworkinggroup.com/schemas/regions/"'
        ' xmlns:a="http://ns.adobe.com/xmp/sType/Area#"'
        ' xmlns:d="http://ns.adobe.com/xap/1.0/sType/Dimensions#"><rdf:Description><r:Regions>'
        f'<r:AppliedToDimensions d:w="{size[0]}" d:h="{size[1]}"/><r:RegionList><rdf:Bag>'
        f'<rdf:li r:Name="{name}" r:Type="Face"><r:Area a:x="{x}" a:y="{y}"'
        f' a:w="{box.width / 520}" a:h="{box.height / 260}"/></rdf:li>'
        "</rdf:Bag></r:RegionList></r:Regions></rdf:Description></rdf:RDF>"
    )


def test_drawn_face_is_a_permanent_label(location, sface_reference, engine_file, photo, tmp_path):
    expected = [("Ada", BOX)]
    with Gallery(location, sface_reference) as gallery:
        change = gallery.add_face(photo, BOX, "Ada")  # indexes the file
        [enrollment], face_id = change.enrollments, change.current[0].face_id
        assert [each.reason_code for each in enrollment.refused] == ["face_not_detected"]
        assert not gallery.label_face(face_id, "Ada", force=True).enrollments[0].taken
        assert gallery.add_face(photo, (335, 95, 80, 90), "Ada").current[0].face_id == face_id
        rows = gallery.identify(photo)
        assert [(row.name, row.face_number) for row in rows] == [(None, 1), ("Ada", None)]

        gallery.index_files(photo.parent, rescan=True)
        assert [row.face_id for row in gallery.find_faces(people="Ada")] == [face_id]
        photo = photo.rename(photo.with_name("moved.jpg"))
        gallery.index_files(photo.parent)
        add_jpeg_comment(photo)
        assert list_named_boxes(gallery.identify(photo)) == expected
        gallery.reindex(engine_file)
        gallery.index_files(photo.parent)
        assert list_named_boxes(gallery.find_faces()) == expected
        gallery.export(tmp_path / "backup.zip")
    with Gallery(tmp_path / "restored.db", engine_file) as gallery:
        gallery.import_(tmp_path / "backup.zip")
        assert list_named_boxes(gallery.identify(photo.read_bytes())) == expected
        gallery.index_files(photo.parent)
        assert list_named_boxes(gallery.find_faces()) == expected
        assert gallery.remove("Ada").faces == 1
        gallery.index_files(photo.parent, rescan=True)
        assert len(gallery.find_faces()) == len(gallery.identify(photo)) == 1


def test_undo_and_other_pixels_remove_a_drawn_face(empty_gallery, photo, get_photos):
    gallery = empty_gallery
    change = gallery.add_face(photo, BOX, "Ada")
    gallery.set_labels(change.previous, expected=change.current)
    assert (len(gallery.find_faces()), gallery.kept.files()[0].faces) == (1, 1)
    assert (len(gallery.identify(photo)), gallery.people()) == (1, [])
    gallery.set_labels(change.current)
    assert list_named_boxes(gallery.find_faces()) == [("Ada", BOX)]
    write_group_photo(photo, [get_photos(2)[0], get_photos(3)[0]])
    gallery.index_files(photo)
    assert [row.name for row in gallery.find_faces()] == [None, None]


def test_box_labels_the_detection_that_is_or_appears_in_it(empty_gallery, photo, monkeypatch):
    gallery, head = empty_gallery, Box(20, 15, 220, 230)
    with monkeypatch.context() as patch:
        patch.setattr(FaceAnalyzer, "search_page", lambda *_: [])
        gallery.add_face(photo, head, "Ada")
    assert list_named_boxes(gallery.find_faces()) == [("Ada", head)]
    gallery.index_files(photo, rescan=True)
    [row] = gallery.find_faces()
    assert (row.name, row.source, row.quality > 0) == ("Ada", "label", True)
    change = gallery.add_face(photo, head, "Bob")
    assert change.removed_people == ("Ada",)
    assert (change.current[0].face_id, len(change.enrollments[0].taken)) == (row.face_id, 1)


def test_invalid_box_changes_nothing(empty_gallery, photo):
    for box in (600, 0, 50, 50), (0, 0, 2, 50), (0, 0, -5, 5), (1, 2, 3), (0, 0, 9, float("nan")):
        with pytest.raises(UsageError, match="box"):
            empty_gallery.add_face(photo, box, "Ada")
    with pytest.raises(MediaError, match="no page 2"):
        empty_gallery.add_face(photo, BOX, "Ada", page=2)
    with pytest.raises(MediaError, match=r"missing\.jpg"):
        empty_gallery.add_face(photo.with_name("missing.jpg"), BOX, "Ada")
    assert (empty_gallery.people(), empty_gallery.kept.files()) == ([], [])


def test_label_command_draws_in_a_video(run_cli, sface_reference, photo, ffmpeg):
    video = ffmpeg("clip.mp4", "-loop", "1", "-i", photo, "-t", "0.6", "-r", "5")
    run_cli("index", video, "--engine", sface_reference)
    command = "label", "--file", video, "--name", "Ada", "--box"
    assert "time must be" in run_cli(*command, "330,90,80,90").err
    assert "four numbers" in run_cli(*command, "330x90").err
    assert "Labeled 1 face as Ada" in run_cli(*command, "330,90,80,90", "--time", "0.3").err
    run_cli("index", video, "--rescan")
    with Gallery() as gallery:
        [row] = gallery.find_faces(people="Ada")
        assert (row.box, row.start, row.end, row.track) == (BOX, 0.2, 0.4, 2)
        gallery.kept.clear()
    result = run_cli("identify", video, "--annotate", "annotated", "--snapshots", "snapshots")
    assert (result.code, "Ada" in result.out) == (0, True)


def test_exported_drawn_face_reaches_another_gallery(empty_gallery, photo, sface_reference):
    empty_gallery.add_face(photo, BOX, "Ada")
    assert empty_gallery.export_xmp().written == 1
    assert empty_gallery.index_files(photo.parent).xmp_labels == 0
    shutil.copytree(photo.parent, edited := photo.parent.with_name("edited"))
    with Image.open(photo) as image:
        image.paste("white", (300, 100, 400, 200))
        image.save(edited / photo.name)
    with Gallery(photo.parent.with_name("other.db"), sface_reference) as gallery:
        result = gallery.index_files([photo.parent, edited])
        assert (result.xmp_labels, result.xmp_unplaced) == (1, 1)
        assert list_named_boxes(gallery.find_faces(photo)) == [("Ada", BOX)]


def test_xmp_region_becomes_a_drawn_face_unless_it_is_stale(empty_gallery, photo):
    def index_sidecar(*arguments, **options):
        write_region_sidecar(photo, *arguments, **options)
        result = empty_gallery.index_files(photo.parent, rescan=True)
        names = [name for name, _ in list_named_boxes(empty_gallery.find_faces())]
        return result.xmp_labels, result.xmp_unplaced, names

    assert index_sidecar("Ada", size=(520, 400)) == (0, 1, [])  # cropped
    assert index_sidecar("Ada", size=(800, 400)) == (0, 1, [])  # the untagged face may be hers
    face = empty_gallery.find_faces()[0].box
    assert index_sidecar("Ada", face._replace(x=520 - face.x - face.width)) == (
        0,
        1,
        [],
    )  # mirrored
    corner = Box(440, 10, 60, 60)
    assert index_sidecar("Ada", corner) == (1, 0, ["Ada"])
    assert index_sidecar("Eve", corner) == (1, 0, ["Eve"])
    empty_gallery.clear_labels(empty_gallery.find_faces(people="Eve")[0].face_id)
    assert index_sidecar("Eve", corner) == (0, 0, [])
    assert index_sidecar("Bob", corner._replace(y=190)) == (1, 0, ["Bob"])
    empty_gallery.remove("Bob")
    assert index_sidecar("Bob", corner._replace(y=190)) == (0, 0, [])
