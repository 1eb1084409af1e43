"""The first visit to the review view, and notices on a narrow screen, in Chromium."""

from playwright.sync_api import expect

from tests.server.page.steps import click_button, expect_notice, open_clusters, open_route


def test_review_guides_a_new_user_to_index_and_then_to_clusters(page, index_unknown_people):
    open_route(page, "review")
    expect(page.locator("main")).to_contain_text("facespan index DIRECTORY")
    page.locator("main").get_by_role("link", name="Directories").click()
    expect(page.locator("main")).to_contain_text("facespan serve --root DIRECTORY")
    index_unknown_people(1, 1)
    page.route("**/v1/people", lambda route: route.fulfill(json=[]))
    open_route(page, "review")
    expect(page.locator(".tabs [aria-current]")).to_have_text("Clusters")
    expect(page.locator(".cluster")).to_have_count(1)


def test_notice_covers_no_control_at_360_pixels(page, index_unknown_people):
    def expect_above_notice(selector):
        def get_bottom():
            bounds = page.locator(selector).last.bounding_box()
            return bounds["y"] + bounds["height"]

        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        assert get_bottom() <= page.locator("#notices").bounding_box()["y"] + 1

    index_unknown_people(3, 2)
    page.set_viewport_size({"width": 360, "height": 640})
    open_route(page, "review/unknown")
    page.locator(".tile").last.focus()
    page.keyboard.press("i")
    expect_notice(page, "Ignored 1 face")
    expect_above_notice(":focus")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect_above_notice(".tile")
    page.keyboard.press("Enter")
    click_button(page.locator(".viewer"), "Ignore")
    expect(page.locator(".viewer .toast")).to_be_visible()
    expect_above_notice(".viewer .panel")


def test_clusters_appear_when_another_view_has_updated_them(page, index_unknown_people):
    def repeat_request(route):
        route.fetch()  # the other view's update, after which this one is skipped
        route.continue_()

    index_unknown_people(1, 1)
    page.route("**/clusters/update*", repeat_request)
    open_clusters(page, 1)
