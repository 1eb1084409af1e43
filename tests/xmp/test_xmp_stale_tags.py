"""A tag that the image has outlived gives no label, and a valid one does."""

import shutil
import subprocess

import pytest
from PIL import Image, ImageOps

from benchmarks.robustness import xmp_sequences
from benchmarks.tagged_photos import TILE_PIXELS, save_photo
from tests.xmp.conftest import (
    Group,
    index_labels,
    label_faces,
    list_faces,
    list_people,
    list_suggestions,
)

pytestmark = pytest.mark.real_data("SFace and CFP")


@pytest.fixture
def copy_case(data_directory, tmp_path):
    cases = data_directory / "inputs/interchange/cases"
    return lambda name: shutil.copytree(
        cases / name, tmp_path / name, copy_function=shutil.copyfile
    )


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("xmp_stale_crop", [None, None]),
        ("xmp_upright_regions", ["person03", "person07"]),
        ("xmp_acdsee", ["person03", "person07"]),
        ("xmp_raw_pair", ["person03"]),
    ],
)
def test_interchange_cases(open_gallery, copy_case, case, expected):
    (directory := copy_case(case)).chmod(0o755)
    gallery = open_gallery()
    assert index_labels(gallery, next(directory.glob("*.jpg"))) == expected
    assert list_people(gallery) == [*filter(None, expected)]


@pytest.mark.parametrize(
    ("schema", "kept_property"),
    [
        *(("mwg", "nothing"), ("mwg", "aspect_ratio"), ("mwg", "size")),
        *(("acdsee", "nothing"), ("microsoft", "nothing")),
    ],
)
def test_crop_gives_no_wrong_label(open_gallery, compose_group, photo_path, schema, kept_property):
    group = compose_group("Ada", "Bob", "Cy", "Dee")
    width, height = group.image.size
    margin = 0 if kept_property == "nothing" else height // 8
    image = group.image.crop((TILE_PIXELS, margin, width, height - margin))
    if kept_property == "size":
        image = image.resize((width, height))
    save_photo(image, photo_path, xmp=group.create_packet(schema=schema))
    assert index_labels(gallery := open_gallery(), photo_path) == [None] * 3
    assert not gallery.people() and gallery.find_uncertain_faces()


def test_crop_of_a_real_group_gives_no_label(open_gallery, datasets_directory, photo_path):
    image = Image.open(datasets_directory / "solvay-1927.jpg").convert("RGB")
    image = ImageOps.scale(image, 1400 / image.width)
    image = image.crop((0, 0, image.width // 2, image.height))
    boxes = [row.box for row in open_gallery().identify(save_photo(image, photo_path))]
    packet = Group(image, tuple(f"person {n}" for n in range(len(boxes))), boxes).create_packet()
    save_photo(image.crop((90, 0, *image.size)), photo_path, xmp=packet)
    labels = index_labels(open_gallery(), photo_path)
    assert len(labels) > 5 and not any(labels)


def test_resized_photo_is_imported(open_gallery, compose_group, photo_path):
    group, writer = compose_group("Ada", "Bob"), open_gallery()
    save_photo(group.image, photo_path, xmp=group.create_packet(["Ada"]))
    label_faces(writer, photo_path, None, "Bob")
    writer.export_xmp()
    save_photo(ImageOps.scale(group.image, 0.63), photo_path, xmp=group.create_packet(["Ada"]))
    assert index_labels(open_gallery(), photo_path) == ["Ada", "Bob"]


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "upright"])
def test_every_orientation(open_gallery, compose_group, photo_path, is_stored):
    group, gallery = compose_group("Ada", "Bob", top_step=15), open_gallery()
    paths = {key: photo_path.with_stem(str(key)) for key in range(1, 9)}
    for orientation, path in paths.items():
        # Each photo has its own names, so that recognition cannot confirm them.
        names = f"Ada {orientation}", f"Bob {orientation}"
        packet = group.create_packet(names, orientation if is_stored else 1)
        save_photo(group.image, path, orientation, packet)
    for orientation, path in paths.items():
        assert index_labels(gallery, path) == [f"Ada {orientation}", f"Bob {orientation}"]


def test_recognition_decides_between_symmetric_coordinates(open_gallery, compose_group, photo_path):
    group = compose_group("Ada", "Bob")
    group = group._replace(boxes=[(50, 45, 120, 130), (270, 45, 120, 130)])
    save_photo(group.image, photo_path, 3, group.create_packet())
    assert index_labels(open_gallery(), photo_path) == [None, None]
    assert index_labels(open_gallery("Ada"), photo_path) == ["Ada", "Bob"]


def test_heic_regions_follow_irot(open_gallery, compose_group, photo_path, find_program):
    import pillow_heif

    group, path = compose_group("Ada", "Bob", top_step=15), photo_path.with_suffix(".heic")
    stored, exif = group.image.transpose(Image.Transpose.ROTATE_90), Image.Exif()
    exif[0x112] = 6
    pillow_heif.from_bytes("RGB", stored.size, stored.tobytes()).save(path, exif=exif.tobytes())
    subprocess.run([find_program("exiftool"), "-q", "-overwrite_original", "-exif:all=", path])
    path.with_suffix(".xmp").write_bytes(group.create_packet(orientation=6))
    assert index_labels(open_gallery(), path) == ["Ada", "Bob"]


@pytest.mark.parametrize("writer", ["export", "0.2.0", "other_program"])
@pytest.mark.parametrize("edit", ["mirror", "overwrite"])
def test_edit_gives_no_name_to_a_stranger(open_gallery, compose_group, photo_path, writer, edit):
    group, gallery = compose_group("Ada", "Bob"), open_gallery()
    save_photo(group.image, photo_path)
    if writer == "other_program":
        photo_path.with_suffix(".xmp").write_bytes(group.create_packet(["Ada"]))
        gallery.index_files(photo_path)
    else:
        label_faces(gallery, photo_path, "Ada")
        gallery.export_xmp()
    if writer == "0.2.0":
        remove_format_3_fields(photo_path)
    is_mirrored = edit == "mirror"
    image = ImageOps.mirror(group.image) if is_mirrored else compose_group("Cy", "Dee").image
    save_photo(image, photo_path)
    assert index_labels(gallery, photo_path) == [None, "Ada" if is_mirrored else None]
    assert [person.samples for person in gallery.people()] == [1]
    if writer == "export":  # the fingerprint protects a gallery that never saw the original
        assert index_labels(open_gallery(), photo_path) == [None, None]
        gallery.export_xmp()
        assert index_labels(open_gallery(), photo_path) == [None, "Ada" if is_mirrored else None]


def test_withdrawn_label_does_not_revive_a_stale_tag(open_gallery, compose_group, photo_path):
    group, first, second = compose_group("Ada", "Bob"), open_gallery(), open_gallery()
    save_photo(group.image, photo_path)
    photo_path.with_suffix(".xmp").write_bytes(group.create_packet())
    assert index_labels(first, photo_path) == index_labels(second, photo_path) == ["Ada", "Bob"]
    save_photo(ImageOps.mirror(group.image), photo_path)
    assert index_labels(first, photo_path) == ["Bob", "Ada"]
    first.export_xmp()
    assert index_labels(second, photo_path) == ["Bob", "Ada"]
    first.clear_labels(list_faces(first, photo_path)[0].face_id)
    first.export_xmp()
    assert index_labels(second, photo_path) == ["Bob", "Ada"]


def remove_format_3_fields(photo_path):
    """Turn the sidecar into one that version 0.2.0 wrote."""
    sidecar = photo_path.with_suffix(".jpg.xmp")
    lines = sidecar.read_text("utf-8").splitlines(keepends=True)
    fields = "<facespan:Export>", "<facespan:Fingerprint>"
    sidecar.write_text("".join(x for x in lines if not x.strip().startswith(fields)), "utf-8")


def test_recognition_contradicts_a_tag(open_gallery, compose_group, photo_path):
    group = compose_group("Ada", "Cy", "Dee")
    save_photo(group.image, photo_path, xmp=group.create_packet(["Eve", "Bob", "Dee"]))
    assert index_labels(open_gallery("Ada", "Bob"), photo_path) == [None, None, "Dee"]


def test_tags_of_one_run_check_each_other(open_gallery, compose_group, photo_path):
    for index, name in enumerate(["Ada", "Ada", "Bob"]):
        group = compose_group(name, index=index)
        save_photo(
            group.image, photo_path.with_stem(name + str(index)), 1, group.create_packet(["Ada"])
        )
    group = compose_group("Ada", index=3)
    save_photo(group.image, photo_path, xmp=group.create_packet(size=(900, 100)))
    assert index_labels(gallery := open_gallery(), photo_path) == ["Ada"]
    assert index_labels(gallery, photo_path.with_stem("Bob2")) == [None]


def test_stale_tag_gives_a_similar_stranger_no_label(open_gallery, compose_group, photo_path):
    stranger = compose_group("Stranger")
    (gallery := open_gallery()).enroll("Ada", compose_group("Lookalike", index=1).image)
    for path in photo_path, photo_path.with_stem("copy"):  # a copy corroborates nothing
        save_photo(
            stranger.image, path, xmp=stranger.create_packet(["Ada"], extra=f"<!--{path.stem}-->")
        )
    [row] = gallery.identify(photo_path)
    assert 0.26 < row.score < 0.36 and row.name is None
    assert gallery.index_files(photo_path.parent).xmp_doubtful == 2
    assert [(each.name, each.samples) for each in gallery.people()] == [("Ada", 1)]
    assert not gallery.find_faces(people="Ada")


def test_tags_that_only_corroborate_each_other_add_no_sample(
    open_gallery, compose_group, photo_path
):
    gallery = open_gallery("Bob")  # the samples are as unlike the tagged faces as another age
    for indices, label_count in ((0, 1), 0), ((3, 4, 5), 3), ((6,), 1):  # two may be outdated
        for index in indices:
            group = compose_group("Ada", index=index)
            save_photo(
                group.image, photo_path.with_stem(str(index)), xmp=group.create_packet(["Bob"])
            )
        assert gallery.index_files(photo_path.parent).xmp_labels == label_count
    assert [each.samples for each in gallery.people()] == [2]


def test_changed_tag_is_checked_and_can_swap_names(open_gallery, compose_group, photo_path):
    group, gallery = compose_group("Ada", "Bob"), open_gallery("Cy")
    save_photo(group.image, photo_path)
    for names, expected in [("BA", "BA"), ("AB", "AB"), (["Cy", "B"], "AB")]:
        photo_path.with_suffix(".xmp").write_bytes(group.create_packet(names))
        assert index_labels(gallery, photo_path) == [*expected]
    assert list_suggestions(gallery) == ["Cy"]


def test_regions_on_no_face_are_counted(run_cli, compose_group, photo_path):
    group = compose_group("Ada", "Bob")
    image = Image.new("RGB", (440, 880), "gray")
    image.paste(group.image)
    save_photo(image, photo_path, xmp=group.create_packet())
    assert (
        "Skipped 2 XMP tags on no detected face"
        in run_cli("index", "photos", "--engine", "sface").err
    )


def test_shared_sidecar_needs_confirmation(open_gallery, compose_group, photo_path):
    other_path, group = photo_path.with_suffix(".png"), compose_group("Ada", index=0)
    save_photo(group.image, photo_path)
    compose_group("Bob", index=2).image.save(other_path)
    photo_path.with_suffix(".xmp").write_bytes(group.create_packet())
    for names, expected in [((), None), (("Ada",), "Ada")]:
        assert index_labels(gallery := open_gallery(*names), photo_path) == [expected]
        assert index_labels(gallery, other_path) == [None]


@pytest.mark.parametrize("name", ["IMG_0001.dng.xmp", "IMG_0001.dng"])
def test_other_tag_locations_of_a_raw_file(open_gallery, copy_case, find_program, name):
    (directory := copy_case("xmp_raw_pair")).chmod(0o755)
    sidecar = directory / "IMG_0001.xmp"
    if name.endswith(".xmp"):
        sidecar.rename(directory / name)
    else:
        subprocess.run([find_program("exiftool"), "-q", f"-xmp<={sidecar}", directory / name])
        sidecar.unlink()
    assert index_labels(open_gallery(), directory / "IMG_0001.jpg") == ["person03"]


def test_acdsee_guesses_and_denials_are_not_labels(open_gallery, compose_group, photo_path):
    group = compose_group("Ada", "Bob", "Cy")
    packet = group.create_packet(schema="acdsee")
    for name, kind in zip(group.names, ["manual", "auto", "denied"], strict=True):
        packet = packet.replace(
            f'"{name}"'.encode(), f'"{name}" acdsee-rs:NameAssignType="{kind}"'.encode()
        )
    save_photo(group.image, photo_path, xmp=packet)
    assert index_labels(open_gallery(), photo_path) == ["Ada", None, None]


def test_corrected_sidecar_applies_after_restore(open_gallery, compose_group, photo_path, tmp_path):
    group, gallery = compose_group("Ada", "Bob"), open_gallery()
    save_photo(group.image, photo_path, xmp=group.create_packet())
    gallery.index_files(photo_path)
    gallery.rename("Bob", "Robert")
    gallery.export(tmp_path / "backup.zip")
    photo_path.with_suffix(".xmp").write_bytes(group.create_packet(["Ann", "Bob"]))
    (restored := open_gallery()).import_(tmp_path / "backup.zip")
    assert index_labels(restored, photo_path) == ["Ann", "Robert"]


def test_doubtful_tags_are_counted_and_reviewed(run_cli, compose_group, photo_path):
    group = compose_group("Ada", "Bob")
    save_photo(group.image, photo_path, xmp=group.create_packet(size=(660, 220)))
    result = run_cli("index", "photos", "--engine", "sface")
    assert "Skipped 2 doubtful XMP tags. To review: facespan find --uncertain" in result.err
    rows = run_cli("find", "--uncertain", "--format", "jsonl").rows
    assert {(row["name"], row["source"]) for row in rows} == {(None, "xmp")}
    face_ids = {row["nearest"]: row["face_id"] for row in rows}
    assert run_cli("label", face_ids["Ada"], "--name", "Ada").code == 0
    assert "Bob" in run_cli("find", "photos", "--uncertain").out
    assert run_cli("label", face_ids["Bob"], "--not", "Bob").code == 0
    assert "doubtful" not in run_cli("index", "photos", "--rescan").err
    assert not run_cli("find", "--uncertain", "--format", "jsonl").rows
    assert run_cli("find", "--uncertain", "--unknown").code == 2


def test_undo_returns_a_tag_to_the_review(open_gallery, compose_group, photo_path):
    group, gallery = compose_group("Ada"), open_gallery()
    save_photo(group.image, photo_path, xmp=group.create_packet(size=(660, 220)))
    gallery.index_files(photo_path)
    change = gallery.label_face(list_faces(gallery, photo_path)[0].face_id, "Ada")
    assert not gallery.find_uncertain_faces()
    gallery.set_labels(change.previous)
    assert [row.nearest for row in gallery.find_uncertain_faces()] == ["Ada"]


def test_random_operations_of_two_galleries(sface_engine, data_directory):
    counts = xmp_sequences.run_sequence(3, 20, 3, sface_engine)
    assert counts["imported labels"] and counts["doubtful tags"] and counts["written sidecars"]
