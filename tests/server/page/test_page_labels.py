"""The review queue, clusters and people, in Chromium."""

import csv
import io
import os
import re
from itertools import pairwise
from pathlib import Path

import pytest
from PIL import Image, ImageFilter
from playwright.sync_api import expect

from facespan.collection.records import FaceLabels
from tests.collection.faces import write_group_photo
from tests.server.page.steps import (
    click_button,
    delay_requests,
    download_text,
    expect_notice,
    open_clusters,
    open_route,
    submit_name_dialog,
    upload_files,
)


def list_names(api):
    return [row.name for row in api.gallery.find_faces()]


def test_renaming_a_named_face_moves_it_and_can_be_undone(page, api, unenrolled_images):
    upload_files(page, unenrolled_images[0])
    for old_name, name in pairwise(["", "<img src=x onerror=alert(1)>", "Second"]):
        click_button(page, "Name")
        expect(page.get_by_role("combobox")).to_have_value(old_name)
        submit_name_dialog(page, name)
        expect(page.locator(".label")).to_have_text([name])
    assert [name for name in api.get_person_ids() if "person" not in name] == ["Second"]
    page.keyboard.press("Control+z")
    expect(page.locator(".label")).to_have_text(["<img src=x onerror=alert(1)>"])
    click_button(page, "Not this person")
    expect(page.locator(".label")).to_have_text(["Unknown"])
    click_button(page, "Ignore")
    expect(page.locator(".label")).to_have_text(["Ignored"])
    expect(page.locator(".result > header span")).to_have_text("1 ignored")

    page.expected_errors.append("status of 422")
    click_button(page, "Name")
    page.keyboard.type("Unknown\n")
    expect(page.get_by_role("dialog")).to_contain_text("is reserved")
    expect(page.get_by_role("combobox")).to_have_value("Unknown")
    page.get_by_role("combobox").fill("PERSON\u200b03")
    expect(page.get_by_role("dialog")).to_contain_text("person03 is already enrolled")
    page.keyboard.press("Enter")
    expect_notice(page, "Named 1 face as person03. person03 got no sample: ")


def test_face_left_out_of_a_cluster_stays_unknown_and_reachable(page, api, unenrolled_images):
    api.gallery.index_files(unenrolled_images)
    tile = open_clusters(page, 1).locator(".tile").last
    face_id = int(tile.get_attribute("data-id"))
    tile.click()
    page.get_by_placeholder("Who is this?").fill("Ada")
    page.keyboard.press("Enter")
    expect(page.locator(".cluster .tile")).to_have_count(1)
    assert [row.face_id for row in api.gallery.find_faces(unknown=True)] == [face_id]
    click_button(page.locator("#notices"), "Undo")
    expect(page.locator(".cluster header span")).to_have_text(["4 faces"])
    assert list_names(api) == [None] * 4


def test_action_in_a_stale_view_keeps_the_newer_decision(page, api, unenrolled_images):
    def expect_conflict(subject):
        expect_notice(page, f"Nothing was changed, because {subject} is now named Ada.")

    page.expected_errors.append("status of 409")
    api.gallery.index_files(unenrolled_images[:2])
    cards = open_clusters(page, 1)
    cards.locator("input").fill("Eve")
    [cluster] = api.gallery.clusters()
    change = api.gallery.label_cluster(cluster.id, "Ada")
    page.keyboard.press("Enter")
    expect_conflict(f"cluster {cluster.id}")
    expect(cards).to_have_count(0)
    assert list_names(api) == ["Ada"] * 2

    api.gallery.set_labels(change.previous)
    first_id, second_id = (row.face_id for row in api.gallery.find_faces())
    open_route(page, "review/unknown")
    page.keyboard.press("i")
    expect_notice(page, "Ignored 1 face")
    api.gallery.label_face([first_id, second_id], "Ada")
    page.keyboard.press("i")
    expect_conflict(f"face {second_id}")
    page.keyboard.press("Control+z")
    expect_conflict(f"face {first_id}")
    assert list_names(api) == ["Ada"] * 2


def test_stale_view_neither_renames_nor_recreates_a_renamed_person(page, api, unenrolled_images):
    api.gallery.enroll("Old", unenrolled_images[0])
    api.gallery.index_files(unenrolled_images[1])
    open_route(page, f"people/{api.get_person_ids()['Old']}")
    api.gallery.rename("Old", "New")
    page.locator(".tile").focus()
    page.keyboard.press("y")
    expect_notice(page, "Nothing was changed, because Old was renamed or removed.")
    expect(page.locator("h1")).to_have_text("New")
    click_button(page, "Rename")
    api.gallery.rename("New", "Newer")
    page.get_by_role("dialog").get_by_role("combobox").fill("Stale")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("New was renamed or removed")
    assert list_names(api) == ["Newer"]


def test_restoring_or_undoing_an_ignore_keeps_the_rejection(page, api, unenrolled_images):
    api.gallery.index_files(unenrolled_images[0])
    [row] = api.gallery.find_faces()
    api.gallery.reject_face(row.face_id, "person03")
    for route, key, notice in [
        ("unknown", "i", "Ignored"),
        ("ignored", "Control+z", "Undone"),
        ("unknown", "i", "Ignored"),
        ("ignored", "c", "Restored"),
    ]:
        open_route(page, f"review/{route}")
        page.keyboard.press(key)
        expect_notice(page, notice)
    assert api.gallery.get_labels(row.face_id) == [FaceLabels(row.face_id, None, ("person03",))]


@pytest.mark.real_data("CFP")
def test_naming_a_cluster_preserves_work_in_others_and_few_keys_reach_any(
    page, api, index_unknown_people
):
    index_unknown_people(24, 1)
    cards = open_clusters(page, 12)
    click_button(page, "Show more")
    expect(cards).to_have_count(24)
    inputs = cards.locator("input")
    inputs.nth(5).focus()
    for key in [*["PageDown"] * 4, "Tab"]:
        page.keyboard.press(key)
    expect(inputs.nth(18)).to_be_focused()

    cards.nth(2).locator(".tile").click()
    inputs.nth(2).fill("Third")
    inputs.first.focus()
    with page.expect_response(re.compile(r"clusters\?limit=24")):
        page.keyboard.type("First\nSec")
    page.keyboard.type("ond")
    expect(cards).to_have_count(23)
    expect(inputs.first).to_be_focused()
    assert inputs.evaluate_all("all => all.slice(0, 2).map((x) => x.value)") == ["Second", "Third"]
    expect(cards.nth(1).get_by_role("option", selected=True)).to_have_count(1)
    page.keyboard.press("Alt+i")
    expect_notice(page, "Ignored 1 face")
    open_route(page, "review/ignored")
    page.keyboard.press("c")
    expect(page.get_by_text("No ignored faces")).to_be_visible()


def test_dismissed_clusters_stay_apart_under_ignored(page, api, datasets_directory):
    photos = sorted((datasets_directory / "cfp").glob("00[12]/frontal-0[12].jpg"))
    for photo in photos[::2] + photos[1::2]:  # the two people alternate in the order of indexing
        api.gallery.index_files(photo)
    first, second = clusters = api.gallery.cluster()
    for cluster in clusters:
        api.gallery.label_cluster(cluster.id, ignore=True)
    open_route(page, "review/ignored")
    titles = [f"Cluster {cluster.id}" for cluster in clusters for _ in cluster.faces]
    expect(page.locator(".tile strong")).to_have_text(titles)
    expect(page.locator(".group-start")).to_have_count(2)
    click_button(page, "Select cluster")
    click_button(page, "Restore")
    expect_notice(page, "Restored 2 faces")
    expect(page.locator(".tile strong")).to_have_text([f"Cluster {second.id}"] * 2)
    assert api.gallery.clusters() == [first]


def test_double_click_does_not_override_a_refusal(page, api, index_unknown_people):
    index_unknown_people(1, 3)
    card = open_clusters(page, 1)
    card.locator("input").fill("person03")
    bounds = card.get_by_role("button", name="Name", exact=True).bounding_box()
    page.mouse.move(bounds["x"] + 20, bounds["y"] + 20)
    for click_count in 1, 2:
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        expect(card.get_by_role("alert")).to_contain_text("person03")
    assert list_names(api) == [None] * 3
    click_button(card, "Name anyway")
    expect_notice(page, "Named 3 faces as person03")
    assert "was not changed" not in page.inner_text("#notices")
    assert (list_names(api), len(api.gallery.samples("person03"))) == (["person03"] * 3, 1)


def test_uncertain_matches_are_labeled_by_toolbar_and_keyboard(page, api, datasets_directory):
    page.expected_errors.append("status of 404")  # a deletion can overtake a lazy image

    def list_unlabeled_faces(route):  # whatever their scores
        faces = api.get("/v1/faces").json()["faces"]
        route.fulfill(json=[face for face in faces if face["source"] != "label"])

    page.route("**/faces/uncertain*", list_unlabeled_faces)
    photos = sorted((datasets_directory / "cfp" / "001").iterdir())
    api.gallery.enroll("Ada", photos[0])
    api.gallery.index_files(photos[1:7])
    open_route(page, "review")
    tiles = page.locator(".tile")
    expect(tiles.locator("strong")).to_have_text(["Ada?"] * 6)
    face_ids = tiles.evaluate_all("all => all.map((tile) => Number(tile.dataset.id))")
    for key in "Shift+ArrowRight", "Shift+ArrowRight":
        page.keyboard.press(key)
    click_button(page.locator(".toolbar"), "Confirm")
    for key in "n", "i", "r":
        page.keyboard.press(key)
    submit_name_dialog(page, "Bob")
    expect_notice(page, "Named 1 face as Bob")
    labels = [api.gallery.get_labels(face_id)[0] for face_id in face_ids]
    assert [(each.name, each.rejected, each.ignored) for each in labels] == [
        *[("Ada", (), False)] * 3,
        *[(None, ("Ada",), False), (None, (), True), ("Bob", (), False)],
    ]
    for _ in range(4):
        page.keyboard.press("Control+z")
    expect_notice(page, "Undone: Confirmed 3 faces")
    expect(tiles).to_have_count(6)
    assert len(api.gallery.samples("Ada")) == 1


@pytest.mark.real_data("CFP")
def test_cluster_merges_into_the_suggested_person(page, api, datasets_directory, tmp_path):
    photos = sorted((datasets_directory / "cfp" / "001").iterdir())
    api.gallery.enroll("Ada", photos[0])
    # Blur lowers the score until the face is unknown, but the suggestion remains.
    for radius in range(3, 12):
        Image.open(photos[1]).filter(ImageFilter.GaussianBlur(radius / 1.5)).save(
            path := tmp_path / "blurred.png"
        )
        api.gallery.index_files(path)
        if [cluster.suggestion for cluster in api.gallery.cluster()] == ["Ada"]:
            break
    expect(open_clusters(page, 1)).to_contain_text("Merge into Ada")
    page.keyboard.press("Shift+Enter")
    expect_notice(page, "Named 1 face as Ada")
    assert list_names(api) == ["Ada"]


def test_person_page_lists_opens_downloads_and_counts_before_removal(
    page, api, index_unknown_people, known_people_directory, tmp_path
):
    page.expected_errors.append("status of 404")  # a deletion can overtake a lazy image
    [photos] = index_unknown_people(1, 3)
    api.gallery.enroll("Ada", photos[0])
    companion = next((known_people_directory / "person03").iterdir())
    api.gallery.index_files(write_group_photo(tmp_path / "both.jpg", [photos[1], companion]))
    open_route(page, "people")
    page.get_by_label("Select Ada").check()
    page.get_by_label("Select person03").check()
    click_button(page, "Show together")
    expect(page.locator(".tile strong")).to_have_text(["both.jpg"])
    expect(page.locator(".tile img")).to_have_css("object-fit", "contain")
    for close_viewer in page.go_back, lambda: page.keyboard.press("Escape"):
        page.locator(".tile").click()
        expect(page.locator(".viewer .label")).to_have_text(["Ada", "person03"])
        close_viewer()
        expect(page.locator(".viewer")).to_have_count(0)
        expect(page.locator("h1")).to_have_text("Ada and person03")
    page.go_back()
    expect(page.locator("h1")).to_have_text("People")

    open_route(page, f"people/{api.get_person_ids()['Ada']}")
    expect(page.locator(".tile")).to_have_count(4)
    rows = csv.DictReader(io.StringIO(download_text(page, page, "CSV")))
    assert [row["name"] for row in rows] == ["Ada"] * 4
    click_button(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("1 sample, 0 labels and 4 faces in 4 files")
    click_button(page.get_by_role("dialog"), "Remove")
    expect(page.locator(".person")).to_have_count(5)
    assert list_names(api) == ["person03"]


def test_cancel_and_back_during_a_rename_leave_a_consistent_page(page, api, unenrolled_images):
    api.gallery.enroll("Old", unenrolled_images[0])
    open_route(page, "people")
    page.get_by_role("link", name="Old").click()
    for name, leaves_view in ("a/b", False), ("../x", True):
        click_button(page, "Rename")
        page.get_by_role("combobox").fill(name)
        with delay_requests(page, re.compile(r"v1/people/\d+$")):
            for key in "Enter", "Escape", "Escape":
                page.keyboard.press(key)
            expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
            if leaves_view:
                page.go_back()
        expect(page.get_by_role("dialog")).to_have_count(0)
        expect(page.locator(".person" if leaves_view else "h1", has_text=name)).to_be_visible()
    page.keyboard.press("Control+z")
    page.get_by_role("link", name="a/b").click()
    click_button(page, "Merge")
    submit_name_dialog(page, "Person03")
    expect(page.locator("h1")).to_have_text("person03")
    page.get_by_role("link", name="Samples", exact=True).click()
    click_button(page.locator(".sample").last, "Someone else")
    submit_name_dialog(page, "Other")
    expect(page.locator(".sample")).to_have_count(1)
    for description in "Moved a sample", "Merged a/b into person03", "Renamed Old":
        page.keyboard.press("Control+z")
        expect_notice(page, f"Undone: {description}")
    assert [each.file for each in api.gallery.samples("Old")] == [str(unenrolled_images[0])]


def test_views_fit_320_pixels_and_have_no_serious_axe_violation(
    page, api, index_unknown_people, input_cases_directory
):
    if not os.environ.get("FACESPAN_AXE"):
        pytest.skip("FACESPAN_AXE does not name the file axe.min.js")
    page.evaluate(Path(os.environ["FACESPAN_AXE"]).read_text())
    violations = []

    def check_view(name):
        for scheme, width in ("light", 1280), ("dark", 320):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 720})
            result = page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })")
            violations.extend(
                (name, scheme, each["id"], each["nodes"][0]["html"])
                for each in result["violations"]
                if each["impact"] in ("serious", "critical")
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name

    people = index_unknown_people(2, 3)
    api.gallery.enroll("W" * 200, people[0][0])
    api.gallery.ignore_face(api.gallery.find_faces()[-1].face_id)
    api.run_job(input_cases_directory / "hard_cut.mp4", review=True)
    api.gallery.cluster()
    person = f"people/{api.get_person_ids()['W' * 200]}"
    tabs = [f"review/{tab}" for tab in ("uncertain", "clusters", "unknown", "ignored")]
    for route in (
        "identify",
        *tabs,
        "people",
        "people/1,2",
        "search",
        "enroll",
        f"{person}/samples",
        person,
    ):
        open_route(page, route)
        check_view(route)
    page.locator(".tile").first.click()
    expect(page.locator(".viewer .box")).to_be_visible()
    check_view("viewer")
    click_button(page.locator(".viewer"), "Name")
    check_view("dialog")
    page.expected_errors.append("status of 401")
    page.goto(f"{api.url}/#token=wrong")
    expect(page.get_by_label("Token")).to_be_visible()
    check_view("sign-in")
    assert violations == []
