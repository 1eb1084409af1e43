"""The review of doubtful XMP tags, in Chromium."""

import pytest
from playwright.sync_api import expect

from benchmarks import tagged_photos
from tests.server.page.steps import expect_notice, open_route


@pytest.mark.real_data("SFace and CFP")
def test_doubtful_tags_are_confirmed_and_rejected(page, api, datasets_directory, tmp_path):
    portraits = [datasets_directory / f"cfp/00{number}/frontal-01.jpg" for number in (1, 2, 3)]
    names = "<b>Ada", "Bob", "person03"
    regions = [
        (name.replace("<", "&lt;"), ((index + 0.5) / 3, 0.5, 0.17, 0.6))
        for index, name in enumerate(names)
    ]
    packet = tagged_photos.create_packet(*regions, size=(900, 220))
    image = tagged_photos.compose_photo(portraits)
    api.gallery.index_files(tagged_photos.save_photo(image, tmp_path / "a.jpg", xmp=packet))
    rows = api.get("/v1/faces/uncertain").json()
    assert {(row["source"], row["nearest"]) for row in rows} == {("xmp", name) for name in names}

    open_route(page, "review/uncertain")
    tiles = page.locator(".tile")
    expect(tiles.locator("strong")).to_have_text([f"{row['nearest']}?" for row in rows])
    expect(tiles.locator("small")).to_have_text(["Doubtful photo tag"] * 3)
    for name, key, verb in ("<b>Ada", "y", "Confirmed"), ("Bob", "n", "Rejected"):
        tiles.filter(has_text=name).focus()
        page.keyboard.press(key)
        expect_notice(page, f"{verb} 1 face as {name}")
    labels = {row["nearest"]: api.gallery.get_labels(row["face_id"])[0] for row in rows}
    assert (labels["<b>Ada"].name, labels["Bob"].rejected) == ("<b>Ada", ("Bob",))
    assert [row["nearest"] for row in api.get("/v1/faces/uncertain").json()] == ["person03"]
