"""The whole job of an archivist, from an empty gallery, in Chromium."""

import zipfile

import pytest
from PIL import Image
from playwright.sync_api import expect

from facespan import Gallery
from facespan.gallery import import_backup
from facespan.server import create_app
from facespan.xmp.reader import read_image_regions
from tests.server.conftest import ApiClient, run_server
from tests.server.page.steps import click_button, expect_notice, submit_name_dialog
from tests.server.page.test_page_search import save_dated_photo


@pytest.fixture
def album(tmp_path, datasets_directory):
    """Three photos of one person, two of another, one without a face and a damaged one."""
    (album := tmp_path / "root" / "Zoë's <album> #1").mkdir(parents=True)
    first, second = (sorted((datasets_directory / "cfp" / key).iterdir()) for key in ("002", "003"))
    Image.new("RGB", (400, 300), "gray").save(blank := tmp_path / "blank.png")
    for name, source, year in [
        *[("a/photo", first[0], 1987), ("b/photo", first[1], 1987), ("later", first[2], 2001)],
        *[("other-1", second[0], 1987), ("other-2", second[1], 1987), ("missed", blank, 1987)],
    ]:
        save_dated_photo(source, album / f"{name}.jpg", f"{year}:06:05")
    (album / "damaged.jpg").write_text("text")
    return album


@pytest.fixture
def api(album, tmp_path, sface_reference):
    with Gallery(tmp_path / "faces.db", sface_reference) as gallery:
        app = create_app(gallery, ApiClient.token, roots=[album.parent])
        app.root_path = "/faces"
        with run_server(app) as port, ApiClient(port, gallery, None, None) as client:
            client.url += "/faces"
            yield client


def open_link(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def download_file(page, button_name):
    with page.expect_download() as download:
        click_button(page, button_name)
    assert download.value.url.startswith("http:") and ApiClient.token not in download.value.url
    return download.value.path()


def test_archivist_finishes_the_job_in_the_browser(page, api, album, tmp_path):
    open_link(page, "Directories")
    click_button(page, "Add a directory")
    click_button(page.get_by_role("dialog"), album.name)
    expect(page.locator(".picker li")).to_have_text(["a", "b"])
    click_button(page, "Add this directory")
    expect(job := page.locator(".directory-job")).to_contain_text("6 added, 0 updated, 0 moved")
    job.get_by_text("1 error").click()
    expect(job.get_by_role("listitem")).to_contain_text("damaged.jpg")
    expect(page.locator(".directories li")).to_contain_text(f"{album}6 files")

    open_link(page, "Review the faces")
    for name, remaining_count in ("Ada", 1), ("Bob", 0):
        page.locator(".cluster input").first.fill(name)
        page.keyboard.press("Enter")
        expect(page.locator(".cluster")).to_have_count(remaining_count)

    open_link(page, "Search")
    open_link(page, "No face found")
    page.locator(".large .tile").click()
    expect(page.locator(".viewer .frame img")).to_be_visible()
    for key in "t", "Enter":
        page.keyboard.press(key)
    submit_name_dialog(page, "Ada")
    expect_notice(page, "Tagged 1 face as Ada")
    page.go_back()

    open_link(page, "People")
    page.get_by_role("link", name="Ada").click()
    open_link(page, "1987, 3 files")
    expect(page.locator(".tile")).to_have_count(3)
    expected = [album / f"{name}.jpg" for name in ("a/photo", "b/photo", "missed")]
    with zipfile.ZipFile(download_file(page, "Download photos")) as archive:
        assert [*map(archive.read, archive.namelist())] == [path.read_bytes() for path in expected]

    open_link(page, "Directories")
    click_button(page, "Write XMP")
    click_button(page.get_by_role("dialog"), "Write")
    expect(job).to_contain_text("Wrote 6 sidecars")
    [packet] = read_image_regions(album / "missed.jpg").packets
    assert [region.name for region in packet.regions] == ["Ada"]

    (album / "later.jpg").rename(album / "renamed.jpg")
    click_button(page, "Update")
    expect(job).to_contain_text("0 added, 0 updated, 1 moved, 0 removed")
    click_button(page, f"Remove {album}")
    click_button(page.get_by_role("dialog"), "Remove")
    expect(page.get_by_role("heading", name="No directories yet")).to_be_visible()

    import_backup(download_file(page, "Back up"), tmp_path / "restored.db")
    with Gallery(tmp_path / "restored.db") as restored:
        restored.index_files(album, xmp=False)
        labels = [row.name for row in restored.find_faces() if row.source == "label"]
    assert sorted(labels) == ["Ada"] * 4 + ["Bob"] * 2
