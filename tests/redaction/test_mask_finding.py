import cv2
import numpy as np
import pytest
from PIL import Image

import facespan
from benchmarks import scenes
from benchmarks.accuracy import redaction as benchmark
from facespan import Box
from facespan.media.image.decoding import read_image
from facespan.media.sources.source import Source
from facespan.redaction.finding import MaskFinder
from facespan.redaction.labels import Label
from facespan.redaction.masks import FileMasks
from facespan.redaction.named_people import create_finder
from facespan.redaction.scanning import Scan, ScannedFace, ScannedFrame
from facespan.tracking.trajectory import HIDDEN_BOX

FRAME_RATE = 25


@pytest.fixture(scope="module")
def finder(engine):
    return MaskFinder(facespan.FaceAnalyzer(engine))


def plan_detections(finder, detections, frame_count, labels=()):
    """Plan a video from (frame index, box, confidence); return the result and each frame's mask."""
    frames = [
        ScannedFrame([], (640, 360), index / FRAME_RATE, (index + 1) / FRAME_RATE)
        for index in range(frame_count)
    ]
    for index, box, confidence in detections:
        frames[index].faces.append(ScannedFace(index, box, confidence))
    scan = Scan(frames, [range(frame_count)], is_video=True)
    found = finder.plan_masks(FileMasks(file="a", masks=()), [scan], labels)
    return found, benchmark.rasterize_video_masks(found.entry.masks, frames)


def redact_photo(gallery, path, **options):
    [result] = gallery.redact_files(
        path, path.parent / "out", style="solid", overwrite=True, **options
    )
    return result, benchmark.find_solid_masks(read_image(result.output))


def test_jittering_and_jumping_face_is_covered_by_few_keyframes(finder):
    jitter = np.random.default_rng(0).integers(-2, 3, (100, 4))
    boxes = [
        Box(*np.add((100 + 2 * i + 30 * (i > 50), 80, 60, 80), jitter[i]).tolist())
        for i in range(100)
    ]
    found, masks = plan_detections(finder, [(i, box, 0.9) for i, box in enumerate(boxes)], 100)
    [mask] = found.entry.masks
    assert len(mask.keyframes) <= 12
    assert all(map(benchmark.is_covered, masks, boxes))


@pytest.mark.real_data("the scores of YuNet and SFace")
def test_weak_detections_are_masked_only_with_confirmation(finder):
    hand, face = Box(400, 100, 90, 90), Box(100, 100, 60, 80)
    detections = [(i, hand, 0.35) for i in range(50)]
    detections += [(i, face, 0.9 if i == 40 else 0.2) for i in range(50)]
    found, masks = plan_detections(finder, detections, 50)
    for mask in masks:
        assert benchmark.is_covered(mask, face)
        assert not mask[benchmark.select_center(hand)].any()
    assert [(item.reason_code, item.boxes) for item in found.review_items] == [
        ("uncertain_face", (hand,))
    ]


@pytest.mark.real_data("the scores of YuNet and SFace")
def test_moments_are_few_short_and_ranked(finder):
    boxes = [Box(50 + 250 * (i % 2), 100, 20 + i, 20 + i) for i in range(15)]
    detections = [(100 * i + j, box, 0.9) for i, box in enumerate(boxes) for j in range(10)]
    items = plan_detections(finder, detections, 1500)[0].review_items
    assert 3 <= len(items) <= 7
    assert all(item.end - item.start <= 1.5 for item in items)
    assert items[0].boxes == (boxes[-1],)


def test_labeled_track_is_masked_without_detections(finder):
    box = Box(100, 100, 60, 80)
    label = Label("Ada", box, trajectory=((1, box), (2, HIDDEN_BOX)))
    masks = [*plan_detections(finder, [], 100, [label])[1]]
    assert all(benchmark.is_covered(mask, box) for mask in masks[25:50])
    assert not masks[-1].any()


@pytest.mark.parametrize("lit_width", [0, 200])
@pytest.mark.real_data("YuNet")
def test_face_at_five_percent_brightness_is_covered(finder, known_subjects, lit_width):
    pixels = read_image(known_subjects[0].portrait)
    [face] = finder.analyzer.detect_faces(pixels)
    jpeg = cv2.imencode(".jpg", (pixels * 0.05).round().astype(np.uint8))[1]
    image = np.pad(cv2.imdecode(jpeg, 1), ((0, 0), (0, lit_width), (0, 0)), constant_values=255)
    assert benchmark.is_covered(benchmark.find_image_mask(finder, image), face.box)


@pytest.mark.real_data("the scores of YuNet and SFace")
def test_wrong_label_does_not_exempt_face(sface_gallery_path, known_subjects, tmp_path):
    photos = [tmp_path / "own.png", tmp_path / "other.png"]
    for photo, subject in zip(photos, known_subjects, strict=False):
        Image.fromarray(read_image(subject.pose_images[2])).save(photo)
    with facespan.Gallery(sface_gallery_path) as gallery:
        gallery.remove(known_subjects[1].name)
        gallery.index_files(photos)
        for face in gallery.find_faces():
            gallery.label_face(face.face_id, known_subjects[0].name, force=True)
        own, other = (
            redact_photo(gallery, p, except_people=known_subjects[0].name)[0] for p in photos
        )
    assert (own.visible_count, other.visible_count) == (1, 0)
    assert other.review_items[0].reason_code == "label_conflict"


def test_tracks_of_one_person_are_grouped_across_cuts(sface_gallery, known_subjects, tmp_path):
    stranger = scenes.load_pointing_subjects()[0]
    cast = known_subjects[0], stranger, known_subjects[0], stranger
    appearances = [
        scenes.create_static_appearance(s, i, i + 1, 0.4, 0.25 + 0.5 * (i % 2))
        for i, s in enumerate(cast)
    ]
    video = scenes.Scene(appearances, (320, 240), 3).write_video(tmp_path / "a.mp4")
    finder = create_finder(sface_gallery._resources, group_people=True)
    found = finder.find_masks(Source.from_input(video))
    assert all(mask.hidden for mask in found.entry.masks)
    sides = {person.name: person.box.x < 160 for person in found.people}
    assert (len(found.people), sides) == (2, {known_subjects[0].name: True, None: False})
    for person in found.people:
        masks = [mask for mask in found.entry.masks if mask.id in person.mask_ids]
        assert {k.box.x < 160 for mask in masks for k in mask.keyframes} == {sides[person.name]}


@pytest.mark.real_data("the scores of YuNet and SFace")
def test_drawn_face_is_masked_in_photo_and_video(sface_gallery_path, tmp_path):
    pixels, box = (
        np.random.default_rng(0).integers(150, 256, (96, 128, 3), np.uint8),
        (40, 30, 30, 40),
    )
    Image.fromarray(pixels).save(photo := tmp_path / "a.png")
    video = scenes.encode_video(tmp_path / "a.mp4", [pixels] * 6, (128, 96), 3)
    with facespan.Gallery(sface_gallery_path) as gallery:
        gallery.index_files([photo, video])
        gallery.add_face(photo, box, "person03")
        gallery.add_face(video, box, "person03", time=0.7)
        assert benchmark.is_covered(benchmark.redact_video(gallery, video)[2], box)
        for options in {}, {"only_people": "person03"}, {"except_people": "person07"}:
            assert benchmark.is_covered(redact_photo(gallery, photo, **options)[1], box)
        result, mask = redact_photo(gallery, photo, except_people="person03")
    assert (mask.any(), result.review_items[0].reason_code) == (False, "unverified_face")


@pytest.mark.real_data("CFP")
@pytest.mark.parametrize(("person", "number"), [("007", 2), ("198", 1), ("230", 3)])
def test_only_hides_profile_of_named_person(
    sface_reference, datasets_directory, tmp_path, person, number
):
    directory = datasets_directory / "cfp" / person
    with facespan.Gallery(":memory:", sface_reference) as gallery:
        gallery.enroll("Ada", sorted(directory.glob("frontal-*"))[:3])
        [result] = gallery.redact_files(
            directory / f"profile-0{number}.jpg", tmp_path, only_people="Ada"
        )
    assert (result.hidden_count, result.visible_count) == (1, 0)
