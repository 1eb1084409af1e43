"""Filters, searches by example and tagging of missed faces, in Chromium."""

import csv
import io

import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.collection.faces import write_group_photo
from tests.server.page.steps import (
    click_button,
    download_text,
    expect_notice,
    open_clusters,
    open_route,
    submit_name_dialog,
    tag_face,
    upload_files,
)


def save_dated_photo(source, path, date):
    exif = Image.Exif()
    if date:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{date} 12:00:00"
    path.parent.mkdir(exist_ok=True)
    Image.open(source).save(path, quality=95, exif=exif)


def test_photos_are_found_by_example_cluster_year_and_directory(
    page, api, unenrolled_images, input_cases_directory, tmp_path
):
    dates = {"a/1.jpg": "1987:06:05", "a/2.jpg": "2001:01:01", "b?#/3.jpg": "1987:12:31"}
    for source, (name, date) in zip(unenrolled_images, dates.items(), strict=False):
        save_dated_photo(source, tmp_path / name, date)
    save_dated_photo(input_cases_directory / "stranger.jpg", tmp_path / "a/4.jpg", None)
    api.gallery.index_files([tmp_path / "a", tmp_path / "b?#"])
    open_clusters(page, 1).get_by_role("link", name="Find these photos").click()
    expected = ["1987-06-05, 1.jpg", "2001-01-01, 2.jpg", "1987-12-31, 3.jpg"]
    expect(details := page.locator(".medium .tile small")).to_have_text(expected)
    page.get_by_role("link", name="All faces").click()
    page.get_by_role("link", name="No date, 1 file").click()
    expect(details).to_have_text(["4.jpg"])
    assert page.locator(".medium .tile").get_attribute("aria-label").count("4.jpg") == 1
    page.get_by_role("link", name="Reset").click()
    expect(details).to_have_count(4)

    pair = input_cases_directory / "stranger.jpg", unenrolled_images[3]
    upload_files(page, write_group_photo(tmp_path / "example.jpg", pair))
    page.locator(".example-faces label").last.click()
    click_button(page.get_by_role("dialog"), "Search")
    expect(details).to_have_text(expected)
    click_button(page, "Select all")
    click_button(page.locator(".toolbar"), "Name")
    submit_name_dialog(page, "Ada")

    open_route(page, f"people/{api.get_person_ids()['Ada']}")
    expect(page.get_by_role("link", name="All years, 4 files")).to_be_visible()  # with the upload
    page.get_by_role("link", name="1987, 2 files").click()
    expect(names := page.locator(".tile strong")).to_have_text(["1.jpg", "3.jpg"])
    page.expected_errors.append("status of 422")
    page.get_by_label("Until", exact=True).fill("1987-13")
    for directory, message in ("absent", "0 listed directories"), (str(tmp_path / "a"), "1987-13"):
        page.get_by_label("Directory").fill(directory)
        click_button(page, "Filter")
        expect(page.get_by_role("search").get_by_role("alert")).to_contain_text(message)
    page.get_by_label("Until", exact=True).fill("1987-12")
    page.get_by_label("Directory").fill("B?#/")
    click_button(page, "Filter")
    expect(names).to_have_text(["3.jpg"])
    [row] = csv.DictReader(io.StringIO(download_text(page, page, "CSV")))
    assert row["file"] == str(tmp_path / "b?#/3.jpg")
    page.go_back()
    expect(names).to_have_text(["1.jpg", "3.jpg"])
    page.locator(".tile").first.press("Enter")
    expect(page.locator(".viewer hgroup p")).to_have_text("1987-06-05, a")


def test_missed_faces_are_tagged_by_pointer_and_keyboard(page, api, tmp_path):
    Image.new("RGB", (400, 300), "gray").save(path := tmp_path / "missed.jpg")
    api.gallery.index_files(path)
    open_route(page, "search/faceless")
    page.locator(".tile").click()
    viewer = page.locator(".viewer")
    expect(viewer.locator(".frame img")).to_be_visible()
    tag_face(page, "Ada")
    expect(viewer.locator(".label")).to_have_text(["Ada"])
    expect_notice(page, "Tagged 1 face as Ada")

    for key in "t", "Escape", "t", "ArrowRight", "Shift+ArrowDown", "Enter":
        page.keyboard.press(key)
    submit_name_dialog(page, "PERSON03")
    expect_notice(page, "Tagged 1 face as person03")
    assert {row.name: [*row.box] for row in api.gallery.find_faces()} == {
        "Ada": pytest.approx([40, 30, 80, 60], abs=1),
        "person03": [167, 113, 75, 79],
    }
    page.keyboard.press("Control+z")
    expect(viewer.locator(".label")).to_have_text(["Ada"])
