"""One browser and one server for the package. The gallery is reset after each test."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.datastructures import MutableHeaders

from facespan import Gallery
from facespan.server import create_app
from tests.browser import open_checked_page
from tests.server.conftest import ApiClient, run_server

CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync"
    " --use-fake-device-for-media-stream --use-fake-ui-for-media-stream"
    # Each new window would render its address bar's popups in another process. This flag replaces
    # Playwright's, so the other features repeat those of its list that apply here.
    " --disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,AimEnabled,LensOverlay,MediaRouter,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,PaintHolding,"
    "HttpsFirstBalancedModeAutoEnable,NetworkTimeServiceQuerying,OptimizationHints,"
    "PreconnectToSearch,SuppressFullscreenFromUnfocusedView,ThirdPartyStoragePartitioning"
)
TIMEOUT_MILLISECONDS = 60_000
expect.set_options(timeout=TIMEOUT_MILLISECONDS)


@pytest.fixture(scope="package")
def browser_context(find_program, input_cases_directory, tmp_path_factory):
    """Chromium with a fake camera that shows a person who is not enrolled."""
    camera = shutil.copy(
        input_cases_directory / "stranger.jpg", tmp_path_factory.mktemp("camera") / "face.mjpeg"
    )
    flags = [*CHROMIUM_FLAGS.split(), f"--use-file-for-fake-video-capture={camera}"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=flags)
        context = browser.new_context()
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield context


def cache_static_files(app):
    """Wrap `app` so that the browser downloads the scripts and styles once, not for each test."""

    async def call_app(scope, receive, send):
        async def send_cacheable(message):
            if "headers" in message:
                MutableHeaders(scope=message)["cache-control"] = "max-age=3600"
            await send(message)

        await app(scope, receive, send_cacheable if "/page/" in scope.get("path", "") else send)

    return call_app


@pytest.fixture(scope="package")
def shared_api(copy_enrolled_gallery, sface_reference, tmp_path_factory):
    """A server under a root path, so that every test also checks the page's URLs."""
    location = copy_enrolled_gallery(sface_reference, tmp_path_factory.mktemp("page"))
    with ExitStack() as stack:
        gallery = stack.enter_context(Gallery(location))
        app = create_app(gallery, ApiClient.token)
        app.root_path = "/faces"
        port = stack.enter_context(run_server(cache_static_files(app)))
        client = stack.enter_context(ApiClient(port, gallery, location, None))
        client.url = client.base_url = f"{client.url}/faces"
        yield client


@pytest.fixture
def api(shared_api):
    gallery = shared_api.gallery
    initial_samples = {person.name: gallery.samples(person.name) for person in gallery.people()}
    yield shared_api
    shared_api.delete("/v1/kept?archive=true&labels=true").raise_for_status()
    for person in gallery.people():
        if person.name not in initial_samples:
            gallery.remove(person.name)
            continue
        for sample in {*gallery.samples(person.name)} - {*initial_samples[person.name]}:
            gallery.remove(person.name, sample=sample.id)
    gallery.kept.clear(labels=True)  # an erased name would suppress the XMP tags of later tests


@pytest.fixture
def page(browser_context, api):
    """A signed-in page. Teardown fails on a console error, an alert or a cross-origin request."""
    with open_checked_page(browser_context) as page:
        page.goto(f"{api.url}/#token={api.token}")
        expect(page.get_by_role("heading", name="Identify")).to_be_visible()
        yield page


@pytest.fixture
def index_unknown_people(api, datasets_directory):
    """A function that indexes frontal photos of people who are not enrolled."""

    def index_photos(person_count, photo_count):
        directories = sorted((datasets_directory / "cfp").iterdir())[:person_count]
        people = [sorted(directory.iterdir())[:photo_count] for directory in directories]
        api.gallery.index_files([photo for photos in people for photo in photos])
        return people

    return index_photos
