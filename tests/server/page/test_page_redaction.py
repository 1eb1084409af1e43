import json
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from benchmarks import scenes
from benchmarks.accuracy.redaction import find_solid_masks, is_covered
from facespan.media.image.decoding import read_image
from facespan.media.video.reader import read_video
from tests.server.page.steps import click_button, expect_notice, open_route, upload_files

SIZE, FRAME_COUNT, FALSE_BOX = (400, 200), 6, [170, 4, 40, 24]


@pytest.fixture
def open_editor(page, api):
    """A function that uploads a file, waits for its editor and returns the redaction's URL."""

    def upload_and_wait(path):
        open_route(page, "redact")
        upload_files(page, path)
        expect(page.locator(".mask-editor")).to_be_visible(timeout=120_000)
        return f"/v1/redactions/{page.url.rpartition('/')[2]}"

    yield upload_and_wait
    page.goto("about:blank")  # an open editor would report its deleted upload
    for redaction in api.get("/v1/redactions").json():
        api.delete(f"/v1/redactions/{redaction['id']}")


def get_badge_box(index):
    return 160 + 6 * index, 82, 36, 36


def press_key(page, role, name, key="Enter"):
    """Reach a control with the Tab key alone, and press `key` on it."""
    control = page.get_by_role(role, name=name, exact=True)
    expect(control).to_be_enabled()
    for _ in range(80):
        if control.evaluate("(node) => node === document.activeElement"):
            return page.keyboard.press(key)
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach the {role} {name!r}")


def download_copy(page):
    with page.expect_download(timeout=120_000) as download:
        press_key(page, "button", "Download copy")
    return download.value.path().read_bytes()


def drag_pointer(page, start, end):
    """Drag between two points, given as fractions of the picture."""
    bounds = page.locator(".mask-canvas").bounding_box()
    for (x, y), press_button in (start, page.mouse.down), (end, page.mouse.up):
        page.mouse.move(bounds["x"] + x * bounds["width"], bounds["y"] + y * bounds["height"])
        press_button()


@pytest.mark.real_data("SFace")
def test_keyboard_shows_one_person_adds_and_deletes_masks_and_downloads(
    page, api, open_editor, known_subjects, tmp_path
):
    stranger = scenes.load_pointing_subjects()[0]
    appearances = [
        scenes.create_static_appearance(subject, 0, FRAME_COUNT / 10, 0.36, x)
        for subject, x in ((known_subjects[0], 0.15), (stranger, 0.85))
    ]
    frames = [*scenes.Scene(appearances, SIZE, 10).render_frames()]
    badge = np.random.default_rng(0).integers(60, 255, (6, 6, 3), np.uint8)
    for index, frame in enumerate(frames):
        x, y, width, height = get_badge_box(index)
        frame[y : y + height, x : x + width] = badge.repeat(6, 0).repeat(6, 1)
    url = open_editor(scenes.encode_video(tmp_path / "party.mp4", frames, SIZE, 10))
    document = api.get(f"{url}/masks").json()
    keyframes = [{"time": time, "box": FALSE_BOX} for time in (0, 0.5)]
    document["files"][0]["masks"].append({"id": 99, "keyframes": keyframes})
    api.put(f"{url}/masks", json=document).raise_for_status()
    page.reload()

    expect(page.get_by_role("checkbox", name="person03")).not_to_be_checked()
    [index] = [i for i, each in enumerate(api.get(url).json()["people"]) if not each["name"]]
    press_key(page, "combobox", "Style", "s")
    press_key(page, "checkbox", f"Person {index + 1}", "Space")
    press_key(page, "button", "Mask 99")
    page.keyboard.press("Delete")
    page.keyboard.press("Control+z")
    press_key(page, "button", "Mask 99")
    for key in "Delete", ".", ".", ".", "Enter", "ArrowLeft", "Shift+ArrowRight", "Enter":
        page.keyboard.press(key)
    expect(page.locator(".clock")).to_have_text("0:00.30")

    copy = [each.pixels for each in read_video(download_copy(page), decode_all_frames=True)]
    assert len(copy) == FRAME_COUNT
    for index, masked in enumerate(map(find_solid_masks, copy)):
        assert is_covered(masked, scenes.create_face_box(60, 100, 72))
        assert is_covered(masked, get_badge_box(index))
        assert masked[80:120, 325:355].mean() < 0.1  # the stranger
        assert not masked[4:28, 170:210].any()
    masks = api.get(f"{url}/masks").json()["files"][0]["masks"]
    assert masks[-1]["keyframes"][0]["box"][0] < masks[-1]["keyframes"][-1]["box"][0] - 20
    press_key(page, "button", "Play")
    expect(page.locator(".clock")).to_have_text("0:00.50")


def test_pointer_boxes_match_a_rotated_video_with_wide_pixels(page, open_editor, tmp_path):
    with av.open(tmp_path / "rotated.mp4", "w") as output:
        stream = output.add_stream("libx264", 5, width=80, height=60)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)
        white = av.VideoFrame.from_ndarray(np.full((60, 80, 3), 255, np.uint8))
        output.mux([*stream.encode(white), *stream.encode(white), *stream.encode()])
    open_editor(tmp_path / "rotated.mp4")
    bounds = page.locator(".mask-canvas video").bounding_box()
    assert bounds["height"] / bounds["width"] == pytest.approx(160 / 60, 0.01)
    page.get_by_label("Style").select_option("solid")
    drag_pointer(page, (0.2, 0.6), (0.7, 0.8))
    for frame in read_video(download_copy(page), decode_all_frames=True):
        masked = find_solid_masks(frame.pixels)
        assert masked[98:126, 14:40].all() and not masked[:75].any()


@pytest.mark.real_data("YuNet, because the cascade adds a moment to check")
def test_photo_edits_survive_failures_and_every_download_is_current(
    page, api, open_editor, tmp_path
):
    Image.new("RGB", (200, 100), "white").save(photo := tmp_path / "white.png")
    url = open_editor(photo)

    def expect_masked_box(x, y, width, height):
        expected = np.zeros((100, 200), bool)
        expected[y : y + height, x : x + width] = True
        assert np.array_equal(find_solid_masks(read_image(download_copy(page))), expected)

    page.get_by_label("Style").select_option("solid")
    click_button(page, "Previous moment")
    expect(page.get_by_text("no face was detected")).to_be_visible()
    drag_pointer(page, (0.1, 0.1), (0.3, 0.4))
    expect_masked_box(20, 10, 40, 30)
    with page.expect_download() as download:
        click_button(page, "Save masks")
    download.value.save_as(tmp_path / "masks.json")
    assert json.loads((tmp_path / "masks.json").read_text())["format"] == 1

    page.expected_errors += ["ERR_FAILED", "status of 404"]
    page.route("**/masks", lambda r: r.abort() if r.request.method == "PUT" else r.continue_())
    page.keyboard.press("Escape")
    drag_pointer(page, (0.2, 0.2), (0.6, 0.5))
    expect_notice(page, "not saved yet")
    page.unroute("**/masks")
    api.delete(url)  # as when it expires, or the server restarts
    page.reload()
    open_editor(photo)
    expect_masked_box(100, 40, 40, 30)
    click_button(page, "Mask 1")
    page.locator("[data-corner='11']").hover()
    page.mouse.down()
    page.mouse.move(2000, 2000)
    page.mouse.up()
    expect_masked_box(100, 40, 100, 60)
    upload_files(page, tmp_path / "masks.json")
    expect_notice(page, "Loaded masks.json")
    expect_masked_box(20, 10, 40, 30)


def test_editor_fits_320_pixels_and_has_no_axe_violation(page, open_editor, input_cases_directory):
    if not os.environ.get("FACESPAN_AXE"):
        pytest.skip("FACESPAN_AXE does not name the file axe.min.js")
    page.evaluate(Path(os.environ["FACESPAN_AXE"]).read_text())
    open_editor(input_cases_directory / "clean.jpg")
    page.locator(".mask-list button").first.click()
    for scheme, width in ("light", 1280), ("dark", 320):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("axe.run({ preload: false })")["violations"] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
