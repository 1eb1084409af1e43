"""The choices of the review queue, close calls and collapsed clusters, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.server.page.steps import (
    click_button,
    download_text,
    expect_notice,
    open_clusters,
    open_route,
)

pytestmark = pytest.mark.real_data("SFace and CFP")
QUEUE_URL = "**/faces/uncertain*"


@pytest.fixture
def close_calls(api, datasets_directory):
    """The close calls of the queue. Two photos of one person under two names stand for twins."""
    photos = sorted((datasets_directory / "cfp" / "002").glob("frontal-*"))[:6]
    api.gallery.index_files(photos)
    for row, name in zip(api.gallery.find_faces(), ("Ada", "<b>Eve"), strict=False):
        api.gallery.label_face(row.face_id, name, force=True)
    rows = api.get("/v1/faces/uncertain", params={"top_k": 2}).json()
    return [row for row in rows if row["close_call"]]


def get_tile(page, face_id):
    return page.locator(f".tile[data-id='{face_id}']")


def list_tile_ids(page):
    return page.locator(".tile").evaluate_all("all => all.map((tile) => Number(tile.dataset.id))")


def test_close_call_shows_both_people_and_takes_one_key_or_click(page, api, close_calls):
    page.expected_errors.append("status of 404")  # a deletion can overtake a lazy image

    def undo_answer():
        page.keyboard.press("Control+z")
        expect_notice(page, "Undone")
        expect(tile).to_be_focused()
        [labels] = api.gallery.get_labels(face_id)
        assert (labels.name, labels.rejected) == (None, ())

    row = close_calls[0]
    face_id, (first, second) = row["face_id"], (each["name"] for each in row["candidates"])
    assert (row["status"], {first, second}) == ("unknown", {"Ada", "<b>Eve"})
    tile, title = get_tile(page, face_id), f"{first} or {second}?"
    open_route(page, "review/unknown")
    expect(tile.locator("strong")).to_have_text(title)
    open_route(page, "review/uncertain")
    expect(tile.locator("strong")).to_have_text(title)
    expect(tile.locator(".choice .name")).to_have_text([first, second])  # no unrelated person
    rows = map(json.loads, download_text(page, page, "JSON Lines").splitlines())
    assert [each["face_id"] for each in rows] == list_tile_ids(page)

    tile.focus()
    for key in "3", "2":
        page.keyboard.press(key)
    expect_notice(page, f"Named 1 face as {second}")
    undo_answer()
    tile.locator(".choice").first.dblclick()
    expect_notice(page, f"Named 1 face as {first}")
    undo_answer()
    assert sum(each.source == "label" for each in api.gallery.find_faces()) == 2
    page.keyboard.press("n")
    expect_notice(page, "Rejected 1 face")
    assert {*api.gallery.get_labels(face_id)[0].rejected} == {first, second}
    undo_answer()

    page.keyboard.press("Enter")
    expect(page.locator(".viewer .label")).to_have_text([title])
    click_button(page.locator(".viewer"), "Name")
    click_button(page.get_by_role("group", name="Likely people"), second)
    expect(page.locator(".viewer .label")).to_have_text([second])


def test_refresh_after_an_answer_keeps_the_keyboard_position(page, api, close_calls):
    page.expected_errors.append("status of 404")  # a deletion can overtake a lazy image
    rows = api.get("/v1/faces", params={"top_k": 3}).json()["faces"]
    face_ids = [row["face_id"] for row in rows]
    queue = [0, 1, 2, 3, 4, 5]  # indices of rows, whatever their scores
    page.route(QUEUE_URL, lambda route: route.fulfill(json=[rows[index] for index in queue]))
    open_route(page, "review/uncertain")
    page.keyboard.press("ArrowRight")
    queue = [5, 4, 2, 0]  # the answer about face 1 settles face 3
    page.keyboard.press("i")
    expect(page.locator(".tile")).to_have_count(4)
    assert list_tile_ids(page) == [face_ids[index] for index in (0, 2, 5, 4)]
    expect(get_tile(page, face_ids[2])).to_be_focused()

    # The next answer settles the face that gets the focus. A key that was meant for it is ignored.
    page.evaluate("performance.now = () => 0")
    queue = [4, 0]
    page.keyboard.press("i")
    expect(get_tile(page, face_ids[4])).to_be_focused()
    page.keyboard.press("i")
    assert list_tile_ids(page) == [face_ids[0], face_ids[4]]
    page.evaluate("performance.now = () => 1000")
    page.keyboard.press("i")
    expect(get_tile(page, face_ids[4])).to_have_count(0)


def test_single_faces_are_collapsed_until_expanded_or_alone(page, api, datasets_directory):
    photos = sorted((datasets_directory / "cfp").glob("*/frontal-0[12].jpg"))
    api.gallery.index_files([photos[1], *photos[:6:2]])
    cards = open_clusters(page, 1)
    expect(page.locator(".caption")).to_contain_text("1 cluster and 2 single faces")
    headers = api.get("/v1/clusters").headers
    assert (headers["x-total-count"], headers["x-single-count"]) == ("3", "2")
    click_button(page, "Show 2 single faces")
    expect(cards).to_have_count(3)
    expect(cards.nth(1).locator("input")).to_be_focused()
    click_button(page, "Hide 2 single faces")
    expect(cards).to_have_count(1)

    cards.locator("input").focus()
    page.keyboard.type("Ada\n")
    expect(cards).to_have_count(2)
    expect(cards.first.locator("input")).to_be_focused()
    page.keyboard.type("Eve\n")
    expect_notice(page, "Named 1 face as Eve")
