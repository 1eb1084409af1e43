import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence

import facespan
from benchmarks import scenes
from benchmarks.accuracy import redaction as benchmark
from facespan.matching.thresholds import IdentityThresholds
from facespan.media.image.decoding import read_image
from facespan.media.video.reader import read_video
from facespan.redaction.association import associate_faces
from facespan.redaction.finding import MaskFinder
from facespan.redaction.mask_paths import create_masks
from facespan.redaction.redactor import Redactor
from facespan.redaction.scanning import Scan, ScannedFace, ScannedFrame
from facespan.redaction.selection import PersonSelection
from facespan.templates import FaceObservation, FaceQuality


@pytest.fixture(scope="module")
def redactor(engine):
    return Redactor(MaskFinder(facespan.FaceAnalyzer(engine)), "solid")


@pytest.fixture(scope="module")
def portrait(input_cases_directory, engine):
    """The pixels of a photo, and the box of its face."""
    pixels = read_image(input_cases_directory / "clean.jpg")
    return pixels, engine.detect_faces(pixels)[0].box


@pytest.fixture
def pair_photo(known_subjects, tmp_path):
    """A photo of two enrolled people, person03 on the left."""
    halves = [read_image(subject.pose_images[2]) for subject in known_subjects[:2]]
    Image.fromarray(np.hstack(halves)).save(tmp_path / "pair.png")
    return tmp_path / "pair.png"


def is_black(pixels, box):
    return benchmark.is_covered(benchmark.find_solid_masks(pixels), box)


def list_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def list_hidden_names(gallery, photo, **options):
    [result] = gallery.redact_files(
        photo, photo.parent / "out", style="solid", overwrite=True, **options
    )
    faces = sorted(gallery.engine.detect_faces(read_image(photo)), key=lambda face: face.box)
    names = zip(("person03", "person07"), faces, strict=True)
    return [name for name, face in names if is_black(read_image(result.output), face.box)]


@pytest.mark.parametrize("degrees", [45, 90, 135, 180, 270, 315])
@pytest.mark.real_data("YuNet")
def test_rotated_face_beside_upright_face_is_covered(redactor, portrait, degrees):
    pixels, (x, y, width, height) = portrait
    matrix = cv2.getRotationMatrix2D((x + width / 2, y + height / 2), degrees, 1)
    image = np.hstack([cv2.warpAffine(pixels, matrix, pixels.shape[1::-1]), pixels])
    mask = benchmark.find_image_mask(redactor.mask_source, image)
    assert benchmark.is_covered(mask, (x, y + (height - width) / 2, width, width))


@pytest.mark.parametrize(("face_height", "offset"), [(12, 100), (40, 2030), (1500, 0)])
@pytest.mark.real_data("YuNet")
def test_tiny_face_face_on_tile_border_and_huge_face_are_covered(
    redactor, portrait, face_height, offset
):
    pixels, (x, y, width, height) = portrait
    scale = face_height / height
    box = np.multiply((x, y, width, height), scale).round().astype(int)
    image = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    if offset:
        image = np.pad(image, ((0, 0), (offset - box[0], 200), (0, 0)), "edge")
    else:  # the face fills the image
        image, box[1] = image[box[1] : box[1] + box[3], box[0] : box[0] + box[2]], 0
    mask = benchmark.find_image_mask(redactor.mask_source, image)
    assert benchmark.is_covered(mask, (offset, *box[1:]))


def test_command_needs_no_gallery_and_keeps_structure_without_metadata(
    run_cli, input_cases_directory, engine_file
):
    names = {
        "a.jpg": "exif6.jpg",
        "a.heic": "photo.heic",
        "trip/b.png": "rgba.png",
        "trip/broken.jpg": "truncated.jpg",
        "trip/broken.mp4": "truncated.mp4",
        "private/c.jpg": "clean.jpg",
    }
    for name, case in names.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(input_cases_directory / case, Path("in", name))
    options = "--output-directory", "in/out", "--engine", engine_file, "--exclude", "private"
    result = run_cli("redact", "in", *options)
    expected = ["a.heic.jpg", "a.jpg", "trip/b.png"]
    assert (result.code, list_files("in/out")) == (1, expected)
    assert result.err.count("Not redacted") == 2
    assert not Path("faces.db").exists()
    for name in expected:
        with Image.open(Path("in/out", name)) as image:
            assert not image.getexif()
            assert all(key.startswith("jfif") for key in image.info)
    rerun = run_cli("redact", "in", *options, "--exclude", "broken.*")
    assert (rerun.code, rerun.err.count("exists")) == (2, 3)
    assert run_cli("redact", "in", *options, "--exclude", "broken.*", "--overwrite").code == 0
    assert list_files("in/out") == expected


def test_input_is_never_replaced(redactor, pair_photo, tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path)
    with pytest.raises(facespan.UsageError, match="is an input"):
        redactor.redact_files(pair_photo, tmp_path / "alias", overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--except", "person3"), "no person named 'person3'"),
        (("--only", "person3"), "no person named 'person3'"),
        (("--except", "person03", "--only", "person07"), "cannot be combined"),
    ],
)
def test_invalid_names_write_nothing(run_cli, enrolled_gallery_path, pair_photo, options, message):
    result = run_cli("redact", pair_photo, "--output-directory", "out", *options)
    assert result.code == 2
    assert message in result.err
    assert not Path("out").exists()


def test_except_and_only_select_people_and_labels_outrank_scores(enrolled_gallery_path, pair_photo):
    with facespan.Gallery(enrolled_gallery_path) as gallery:
        assert list_hidden_names(gallery, pair_photo, except_people=["person03"]) == ["person07"]
        assert list_hidden_names(gallery, pair_photo, only_people="person03") == ["person03"]
        with pytest.raises(facespan.UsageError, match="only_people is empty"):
            list_hidden_names(gallery, pair_photo, only_people=[])
        gallery.index_files(pair_photo)
        [face] = gallery.find_faces(people=["person03"])
        gallery.reject_face(face.face_id, "person03")
        assert len(list_hidden_names(gallery, pair_photo, except_people="person03")) == 2


@pytest.mark.parametrize("style", ["blur", "pixelate"])
def test_redacted_output_has_no_match(sface_gallery, pair_photo, tmp_path, style):
    [result] = sface_gallery.redact_files(pair_photo, tmp_path / "out", style=style)
    assert result.hidden_count == 2
    assert not any(row.name for row in sface_gallery.identify(result.output))


def test_every_tiff_page_is_masked(redactor, portrait, tmp_path):
    pixels, box = portrait
    pages = [Image.fromarray(each) for each in (pixels, np.full_like(pixels, 200), pixels)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:], description="secret")
    [result] = redactor.redact_files(tmp_path / "a.tif", tmp_path / "out")
    with Image.open(result.output) as image:
        assert [is_black(page, box) for page in ImageSequence.Iterator(image)] == [1, 0, 1]
    assert ("no_face", 2) in [(item.reason_code, item.page) for item in result.review_items]
    assert b"secret" not in result.output.read_bytes()


def test_face_under_transparency_is_removed(redactor, portrait, tmp_path):
    Image.fromarray(np.pad(portrait[0], ((0, 0), (0, 0), (0, 1)))).save(tmp_path / "a.png")
    [result] = redactor.redact_files(tmp_path / "a.png", tmp_path / "out")
    assert np.asarray(Image.open(result.output)).min() == 255


def test_every_frame_of_animation_is_masked(redactor, portrait, tmp_path):
    pixels, box = portrait
    frames = [Image.fromarray(each) for each in (np.full_like(pixels, 200), pixels)]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=200)
    [result] = redactor.redact_files(tmp_path / "a.gif", tmp_path / "out")
    assert result.output.name == "a.mp4"
    assert is_black(list(read_video(result.output, decode_all_frames=True))[1].pixels, box)


@pytest.mark.real_data("YuNet")
def test_video_keeps_timing_and_sound_and_drops_other_streams(
    redactor, portrait, ffmpeg, input_cases_directory, tmp_path
):
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:00,400\nsecret\n")
    photo = input_cases_directory / "clean.jpg"
    video = ffmpeg(
        "a.mkv",
        *("-loop", 1, "-r", 10, "-t", 0.5, "-i", photo, "-f", "lavfi", "-i", "sine=d=0.5"),
        *("-i", tmp_path / "a.srt", "-map", 0, "-map", 0, "-map", 1, "-map", 2, "-c:a", "flac"),
        *("-attach", photo, "-metadata:s:t", "mimetype=image/jpeg", "-metadata", "title=secret"),
    )
    [result] = redactor.redact_files(video, tmp_path / "out")
    with av.open(result.output) as container:
        assert [stream.type for stream in container.streams] == ["video", "audio"]
    frames = list(read_video(result.output, decode_all_frames=True))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4], abs=0.002)
    assert all(is_black(frame.pixels, portrait[1]) for frame in frames)
    assert b"secret" not in result.output.read_bytes()
    assert result.review_items[0].reason_code == "streams_dropped"


@pytest.mark.parametrize("exempt_index", [0, 1])
@pytest.mark.parametrize("build_scene", [scenes.build_crossing_scene, scenes.build_cut_scene])
@pytest.mark.real_data("the scores of YuNet and SFace")
def test_exemption_never_passes_to_another_person(
    sface_gallery, known_subjects, tmp_path, build_scene, exempt_index
):
    scene = build_scene(known_subjects, np.random.default_rng(2))
    scene = scenes.Scene(scene.appearances, (480, 270), frame_rate=8)
    name = known_subjects[exempt_index].name
    masks = benchmark.redact_video(
        sface_gallery, scene.write_video(tmp_path / "a.mp4"), except_people=name
    )
    counts = benchmark.count_scene_frames(scene, masks, name)
    assert counts["leak"] == 0 < counts["stranger"]
    assert counts["clear"] >= 0.8 * counts["exempt"] > 0


@pytest.mark.real_data("different people who were recorded in one room")
def test_non_mated_face_in_scene_of_enrolled_video_is_hidden(
    sface_reference, datasets_directory, ffmpeg
):
    clips = datasets_directory / "clips"
    with facespan.Gallery(":memory:", sface_reference) as gallery:
        gallery.enroll("Ada", clips / "signer-a/again.mkv")
        videos = [
            ffmpeg(f"{index}.mp4", "-i", clips / name, "-r", 4, "-t", 1.5)
            for index, name in enumerate(["signer-a/help.mkv", "signer-b/milk.mkv"])
        ]
        results = gallery.redact_files(videos, videos[0].parent / "out", except_people="Ada")
    assert [result.visible_count for result in results] == [1, 0]


@pytest.mark.parametrize(("sample_count", "expected_state"), [(1, "hidden"), (3, "verified")])
def test_only_needs_lower_similarity_to_exclude_person_with_few_samples(
    sample_count, expected_state
):
    quality = FaceQuality(100, 0.0, 0.0, 0.9, 1.0)
    box, samples = facespan.Box(0, 0, 100, 100), np.tile([1.0, 0.0], (sample_count, 1))
    observation = FaceObservation(box, np.array([0.2, 0.98]), quality)
    face = ScannedFace(0, box, 0.9, observation, is_reliable=True)
    selection = PersonSelection(False, {"Ada": samples}, IdentityThresholds(0.4), None)
    selection.decide_track([face], [ScannedFrame([face], (100, 100))])
    assert face.state == expected_state


def test_only_hides_named_person_through_cuts(sface_gallery, known_subjects, tmp_path):
    scene = scenes.build_cut_scene(known_subjects, np.random.default_rng(2))
    scene = scenes.Scene(scene.appearances, (320, 240), frame_rate=5)
    names = [subject.name for subject in known_subjects]
    masks = benchmark.redact_video(
        sface_gallery, scene.write_video(tmp_path / "a.mp4"), only_people=names[::2]
    )
    counts = benchmark.count_scene_frames(scene, masks, names[1])
    assert counts["leak"] == 0 < counts["stranger"]
    assert counts["clear"] == counts["exempt"] > 0


def test_classic_engine_masks_and_warns(portrait, tmp_path):
    [result] = facespan.redact_files([portrait[0]], tmp_path, "classic", style="solid")
    assert is_black(read_image(result.output), portrait[1])
    assert result.review_items[0].reason_code == "weak_detector"


def test_rejected_track_is_hidden(enrolled_gallery_path, known_subjects, tmp_path):
    appearance = scenes.create_static_appearance(known_subjects[0], 0, 1, 0.4)
    video = scenes.Scene([appearance], (320, 240), 8).write_video(tmp_path / "a.mp4")
    with facespan.Gallery(enrolled_gallery_path) as gallery:
        [before] = gallery.redact_files(video, tmp_path / "before", except_people="person03")
        gallery.index_files(video)
        gallery.reject_face(gallery.find_faces()[0].face_id, "person03")
        [after] = gallery.redact_files(video, tmp_path / "after", except_people="person03")
    assert (before.visible_count, after.visible_count) == (1, 0)


def test_masks_are_held_in_both_directions_and_interpolated():
    boxes = {20: facespan.Box(100, 100, 50, 50), 45: facespan.Box(125, 100, 50, 50)}
    frames = [
        ScannedFrame([ScannedFace(i, boxes[i], 0.9)] if i in boxes else [], (320, 240), *times)
        for i, times in enumerate((i / 10, (i + 1) / 10) for i in range(70))
    ]
    [track] = associate_faces(frames, IdentityThresholds(0.4))
    [mask] = create_masks(track, Scan(frames, [range(70)], is_video=True))
    assert [mask.keyframes[index].time for index in (0, -1)] == [1.0, 5.5]
    x, _, width, _ = mask.get_box(3.2, 3.3)
    assert x + width / 2 == pytest.approx(137, abs=2)


@pytest.mark.parametrize(("similarity", "track_count"), [(0.38, 1), (0.3, 2)])
def test_fast_dissolve_stays_one_track(similarity, track_count):
    box, quality = facespan.Box(0, 0, 100, 100), FaceQuality(100, 0.0, 0.0, 0.9, 1.0)
    embeddings = np.array([[1, 0], [similarity, np.sqrt(1 - similarity**2)]])
    faces = [
        ScannedFace(index, box, 0.9, FaceObservation(box, embedding, quality), is_reliable=True)
        for index, embedding in enumerate(embeddings)
    ]
    frames = [ScannedFrame([face], (100, 100), i / 8, (i + 1) / 8) for i, face in enumerate(faces)]
    assert len(associate_faces(frames, IdentityThresholds(0.364))) == track_count
