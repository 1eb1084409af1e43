"""User steps that the page tests share."""

from contextlib import contextmanager

from playwright.sync_api import expect


def open_route(page, route):
    """Show a view, even if it is the current one, and wait until it is rendered."""
    page.evaluate(
        """(route) => {
            document.querySelector("main").replaceChildren();
            history.pushState(null, "", `#${route}`);
            dispatchEvent(new Event("hashchange"));
        }""",
        route,
    )
    expect(page.locator("main h1")).to_be_visible()


def open_clusters(page, expected_count):
    open_route(page, "review/clusters")
    expect(page.locator(".cluster")).to_have_count(expected_count)
    expect(page.locator(".cluster input").first).to_be_focused()
    return page.locator(".cluster")


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def submit_name_dialog(page, name):
    page.get_by_role("dialog").get_by_role("combobox").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("dialog form")).to_have_count(0)


def tag_face(page, name):
    """In the viewer, draw a box from 10% to 30% of the image's width and height, and name it."""
    click_button(page, "Tag a face")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    x, y, width, height = page.locator(".viewer .frame").bounding_box().values()
    for fraction, press_button in (0.1, page.mouse.down), (0.3, page.mouse.up):
        page.mouse.move(x + fraction * width, y + fraction * height)
        press_button()
    submit_name_dialog(page, name)


def expect_notice(page, text):
    expect(page.locator("#notices")).to_contain_text(text)


def upload_files(page, files):
    page.set_input_files("input[type=file]", files)


def download_text(page, scope, format_label):
    click_button(scope, "Download")
    page.get_by_label(format_label, exact=True).check()
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    return download.value.path().read_text()


@contextmanager
def delay_requests(page, pattern):
    """Hold the requests that match `pattern` until the context exits."""
    routes, is_holding = [], True
    page.route(pattern, lambda route: routes.append(route) if is_holding else route.continue_())
    yield routes
    is_holding = False
    for route in routes:
        route.continue_()
