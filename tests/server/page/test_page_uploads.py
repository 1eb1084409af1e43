"""Uploads, the viewer, enrollment and signing in, in Chromium."""

import base64
import re
import socket
from itertools import combinations

import pytest
from PIL import Image
from playwright.sync_api import expect

from facespan.server import create_app
from tests.server.conftest import run_server
from tests.server.page.steps import (
    click_button,
    delay_requests,
    download_text,
    expect_notice,
    open_clusters,
    open_route,
    submit_name_dialog,
    tag_face,
    upload_files,
)

LIST_RECTANGLES = """(nodes) => nodes.map((node) => node.getBoundingClientRect())
    .map(({ left, top, right, bottom }) => [left, top, right, bottom])"""


def list_rectangles(scope, selector):
    return scope.locator(f"{selector}:visible").evaluate_all(LIST_RECTANGLES)


def is_overlapping(a, b):
    return min(a[2], b[2]) - max(a[0], b[0]) > 0.5 and min(a[3], b[3]) - max(a[1], b[1]) > 0.5


def measure_box(scope, original_width):
    """Return the first box in the coordinates of the original."""
    frame, box = scope.locator(".frame").bounding_box(), scope.locator(".box").first.bounding_box()
    values = box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]
    return pytest.approx([value * original_width / frame["width"] for value in values], abs=1.5)


def test_boxes_of_a_dropped_heic_file_follow_zoom_and_full_screen(page, api, input_cases_directory):
    api.gallery.index_files(input_cases_directory / "rotated.heic")  # the same content
    page.evaluate(
        """(text) => {
            const dataTransfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
            dataTransfer.items.add(new File([bytes], "<b>.heic"));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        base64.b64encode((input_cases_directory / "rotated.heic").read_bytes()).decode(),
    )
    expect(page.locator(".label")).to_have_text(["person15"])
    [job] = api.get("/v1/jobs").json()
    box, width = job["sightings"][0]["box"], job["preview"]["width"]
    assert measure_box(page, width) == box
    assert download_text(page, page, "JSON Lines").startswith('{"file": "<b>.heic"')
    click_button(page, "Open <b>.heic")
    viewer = page.locator(".viewer")
    expect(viewer.locator(".box")).to_be_visible()
    expect(viewer.locator("h2")).to_have_text("<b>.heic")
    fitted_width = viewer.locator(".frame").bounding_box()["width"]
    page.keyboard.press("+")
    assert viewer.locator(".frame").bounding_box()["width"] == pytest.approx(2 * fitted_width, 0.01)
    page.keyboard.press("ArrowUp")
    assert measure_box(viewer, width) == box
    click_button(viewer, "Full screen")
    expect(page.locator(":fullscreen .box")).to_be_visible()


def test_portraits_show_their_frame_and_unknown_people_have_their_own_lanes(
    page, api, datasets_directory, ffmpeg, tmp_path
):
    people = [sorted((datasets_directory / "cfp" / name).iterdir()) for name in ("001", "002")]
    for index, photo in enumerate([people[0][0], people[1][0], people[0][1], people[1][1]]):
        canvas = Image.new("RGB", (320, 240), "gray")
        canvas.paste(Image.open(photo), (20 + 140 * (index % 2), 40))
        canvas.save(tmp_path / f"{index}.png")
    shots = "-framerate", "0.9", "-i", tmp_path / "%d.png"
    upload_files(page, ffmpeg("shots.mp4", *shots, "-r", "30000/1001", "-pix_fmt", "yuv420p"))
    expect(page.locator(".timeline .name")).to_have_text(["Unknown 1", "Unknown 2"])
    expect(video := page.locator("video")).to_have_js_property("readyState", 4)
    [job] = api.get("/v1/jobs").json()
    assert len(job["sightings"]) >= 2
    video.evaluate(
        """(video) => video.requestVideoFrameCallback(function record(_, { mediaTime }) {
            video.frameTime = mediaTime;
            video.requestVideoFrameCallback(record);
        })"""
    )
    for index, row in reversed(list(enumerate(job["sightings"]))):
        page.locator(".portrait").nth(index).click()
        api.wait_until(
            lambda row=row: (
                video.evaluate("v => v.frameTime") == pytest.approx(row["time"], abs=0.002)
            )
        )
        expect(page.locator(".box")).to_have_count(1)
        assert measure_box(page, 320) == row["box"]
    expect(summary := page.locator(".result > header span")).to_have_text("2 unknown")
    click_button(page.locator(".faces li").first, "Name")
    submit_name_dialog(page, "Ada")
    expect(page.locator(".timeline .name")).to_have_text(["Ada", "Unknown 2"])
    expect(summary).to_have_text("1 person, 1 unknown")
    click_button(page, "Open shots.mp4")
    expect(page.locator(".viewer .box")).to_be_visible()
    click_button(page.locator(".viewer"), "Download")
    expect(page.locator(".choices label").last).to_have_text("WebVTT subtitles")  # no timeline


def test_indexed_video_opens_at_the_moment_and_plays(page, api, input_cases_directory):
    api.gallery.index_files(input_cases_directory / "hard_cut.mp4")
    open_route(page, f"people/{api.get_person_ids()['person13']}")
    expect(page.locator(".tile .video-badge")).to_have_text(re.compile(r"^0:\d\d$"))
    page.set_viewport_size({"width": 740, "height": 360})  # a phone in landscape
    page.locator(".tile").click()
    viewer = page.locator(".viewer")
    expect(viewer.locator(".label")).to_have_text(["person13"])
    assert viewer.locator(".stage").bounding_box()["height"] > 250
    assert "person07" in download_text(page, viewer, "SRT subtitles")
    viewer.get_by_role("button", name="Show person07").click()
    expect(viewer.locator(".label")).to_have_text(["person07"])
    viewer.locator(".segment").last.click()
    expect(viewer.locator("video")).to_have_js_property("paused", True)
    expect(viewer.locator(".label")).to_have_text(["person13"])
    tag_face(page, "Ada")
    expect(viewer.locator(".label", has_text="Ada")).to_have_count(1)
    click_button(viewer, "Play")
    expect(viewer.locator("video")).to_have_js_property("ended", True)
    open_route(page, "identify")
    expect(page.locator(".result")).to_have_count(0)


def test_truncated_video_has_a_player(page, truncated_video):
    upload_files(page, truncated_video)
    expect(page.locator(".failure")).to_contain_text("truncated")
    expect(page.locator("video")).to_have_js_property("readyState", 4)
    page.locator(".portrait").click()
    expect(page.locator(".label")).to_contain_text("person")


def test_erasing_an_upload_erases_its_faces(page, api, unenrolled_images):
    page.expected_errors.append("status of 404")  # a deletion can overtake a lazy image
    upload_files(page, unenrolled_images[0])
    expect(page.locator(".box")).to_have_count(1)
    open_clusters(page, 1)
    open_route(page, "identify")
    click_button(page, f"Erase {unenrolled_images[0].name}")
    expect(page.locator(".result")).to_have_count(0)
    open_route(page, "review/clusters")
    expect(page.get_by_text("No faces to review yet")).to_be_visible()
    assert api.gallery.kept.files() == []


def test_labels_of_many_faces_do_not_overlap(page, api, datasets_directory):
    job = api.run_job(datasets_directory / "solvay-1927.jpg", review=True)
    for index, face_id in enumerate(job["faces"][::4]):
        api.gallery.label_face(face_id, f"Professor {index} with a very long name indeed")
    for width in 1280, 320:
        page.set_viewport_size({"width": width, "height": 720})
        open_route(page, "identify")
        click_button(page, "Open solvay-1927.jpg")
        expect((viewer := page.locator(".viewer")).locator(".box")).to_have_count(29)
        for _ in range(2):
            labels, obstacles = (list_rectangles(viewer, s) for s in (".label", ".box, .controls"))
            assert not any(is_overlapping(*pair) for pair in combinations(labels, 2))
            assert not any(is_overlapping(label, other) for label in labels for other in obstacles)
            page.keyboard.press("+")
        expect(viewer.locator(".label:visible", has_text="Professor").first).to_be_visible()
        page.keyboard.press("Escape")


def test_reload_warns_and_lists_the_unsent_files(page):
    page.locator("h1").click()  # a browser warns only after an interaction
    page.route("**/v1/jobs?review=true", lambda _: None)
    files = [{"name": f"{i}.jpg", "mimeType": "image/jpeg", "buffer": b"x"} for i in range(20)]
    upload_files(page, files)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("20 files were not sent.*19.jpg"))
    assert page.unload_warnings == ["beforeunload"]


def test_failed_upload_can_be_retried(page, input_cases_directory):
    page.expected_errors.append("net::ERR_FAILED")
    page.route("**/v1/jobs?review=true", lambda route: route.abort(), times=1)
    upload_files(page, input_cases_directory / "clean.jpg")
    click_button(page, "Try again")
    expect(page.locator(".label")).to_have_text(["person03"])


def test_server_restart_during_a_job_shows_a_message_and_then_sign_in(
    page, api, input_cases_directory, monkeypatch
):
    def block_until_stopped(resources, source, options):
        options.stop.wait()

    page.expected_errors += "net::ERR_", "status of 401"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with monkeypatch.context() as patch, run_server(create_app(api.gallery, "first"), port):
        patch.setattr("facespan.server.jobs.identify_upload", block_until_stopped)
        page.goto(f"http://127.0.0.1:{port}/#token=first")
        upload_files(page, input_cases_directory / "clean.jpg")
        expect(page.locator(".result")).to_contain_text("Reading")
    expect_notice(page, "The server is not responding")
    expect(page.locator(".result")).to_contain_text("Interrupted")
    with run_server(create_app(api.gallery, "second"), port):
        page.get_by_label("Token").fill("second")
        page.keyboard.press("Enter")
        click_button(page, "Try again")
        expect(page.locator(".label")).to_have_text(["person03"])
        page.close()


def test_sign_in_accepts_the_printed_link_and_survives_a_mangled_token(page, api):
    page.expected_errors.append("status of 401")
    for token in "%E0%A4%A", "caf%C3%A9%E2%80%A6", "":
        page.goto(f"{api.url}/#token={token}")
        expect(page.get_by_role("alert")).to_contain_text("not this server's")
        page.get_by_label("Token").fill(f"Review page: {api.url}/#token={api.token} ")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Identify")).to_be_visible()
        assert api.token not in page.url


def test_enrollment_offers_an_override_only_for_the_file_that_it_can_help(
    page, api, input_cases_directory
):
    open_route(page, "enroll")
    upload_files(page, [input_cases_directory / name for name in ("blank.jpg", "stranger.jpg")])
    page.get_by_label("Name", exact=True).fill("person03")
    page.keyboard.press("Enter")
    rows = page.locator(".file-list li")
    expect(rows.first).to_contain_text("Choose another photo")
    expect(rows.first.get_by_role("button", name="Enroll anyway")).to_have_count(0)
    click_button(rows.last, "Enroll anyway")
    expect_notice(page, "Added 1 sample of person03")
    with page.expect_request("**/v1/enroll*") as request:
        click_button(page, "Enroll")
    assert "force" not in request.value.url


def test_enrollment_reports_progress_and_outcome_in_other_views(page, api, input_cases_directory):
    for name, outcome in ("person13", "refused"), ("person03", "Added"):
        open_route(page, "enroll")
        if name == "person13":
            upload_files(page, [input_cases_directory / f for f in ("plain.mp4", "photo.heic")])
            for thumbnail in page.locator(".file-list img").all():
                expect(thumbnail).not_to_have_js_property("naturalWidth", 0)
            click_button(page, "Remove photo.heic")
        page.get_by_label("Name", exact=True).fill(name)
        with delay_requests(page, "**/v1/enroll"):
            page.keyboard.press("Enter")
            open_route(page, "people")
            expect(page.locator("#notices progress")).to_be_visible()
        expect_notice(page, outcome)
        expect(page.locator("h1")).to_have_text("People")


def test_camera_enrolls_by_keyboard_and_stops_with_the_view(page, api, input_cases_directory):
    open_route(page, "enroll")
    page.get_by_role("button", name="Use the camera").press("Enter")
    expect(page.get_by_role("button", name="Take photo")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_text("camera-1.jpg")).to_be_visible()
    track = page.evaluate_handle("document.querySelector('video').srcObject.getTracks()[0]")
    page.get_by_label("Name", exact=True).fill("Ada")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Show").press("Enter")
    expect(page.locator("h1")).to_have_text("Ada")
    assert track.evaluate("track => track.readyState") == "ended"
    assert api.gallery.identify(input_cases_directory / "stranger.jpg")[0].name == "Ada"
